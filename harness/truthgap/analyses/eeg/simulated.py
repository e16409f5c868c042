"""Simulated EEG with known effects, written as EEGLAB files in a BIDS dataset that is marked as simulated."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import mne
import numpy as np
import pandas as pd
from scipy.signal import lfilter

from truthgap.analyses.eeg.channels import SIMULATED_CHANNEL
from truthgap.analyses.eeg.data import SIMULATOR
from truthgap.analyses.eeg.events import read_events, trials_in
from truthgap.analyses.eeg.quality import MONTAGE
from truthgap.analyses.eeg.recordings import chosen_subjects, find_recordings
from truthgap.analyses.eeg.settings import Channels, EventMapping, read_mapping
from truthgap.analyses.eeg.signals import MICROVOLTS
from truthgap.analyses.learning_models import option_values, simulate
from truthgap.base.hashing import generator

EXAMPLE_MAPPING = "plain"
CAP = (*Channels().frontal, "T7", "C3", "Cz", "C4", "T8", *Channels().posterior)
_SPREAD_METRES = 0.025  # how far over the scalp an effect reaches
_BACKGROUND_MICROVOLTS = 10
_BACKGROUND_KNEE_HERTZ = 3


@dataclass(frozen=True)
class Effects:
    """Peak amplitudes in microvolts. The default is pure noise."""

    theta: float = 0  # a 6 Hz burst at FCz after negative feedback
    beta: float = 0  # a 20 Hz burst at Fz after positive feedback
    positivity: float = 0  # a wave at FCz, at 300 ms, after positive feedback
    p300: float = 0  # a wave at Pz, at 350 ms, when the person expected to be wrong


EXAMPLE_EFFECTS = Effects(theta=9, positivity=4, p300=5)


def simulate_signals(
    trials: pd.DataFrame, effects: Effects, channels: Sequence[str], rate: float, rng: np.random.Generator
) -> mne.io.RawArray:
    """Noise that falls off with frequency, with `effects` after each feedback."""
    signal = np.zeros((len(channels) + 1, round((trials["onset"].max() + 5) * rate)))
    memory = np.exp(-2 * np.pi * _BACKGROUND_KNEE_HERTZ / rate)
    for row in signal[:-1]:
        row[:] = lfilter([_BACKGROUND_MICROVOLTS * np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=len(row)))
    places = mne.channels.make_standard_montage(MONTAGE).get_positions()["ch_pos"]
    cap = np.array([places.get(name, np.full(3, np.inf)) for name in channels])
    times = np.arange(round(0.8 * rate)) / rate
    for amplitude, site, centre, hertz, when in (
        (effects.theta, "FCz", 0.3, 6, trials["feedback"] == 0),
        (effects.beta, "Fz", 0.3, 20, trials["feedback"] == 1),
        (effects.positivity, "FCz", 0.3, 0, trials["feedback"] == 1),
        (effects.p300, "Pz", 0.35, 0, trials["expectation"] == 0),
    ):
        reach = amplitude * np.exp(-0.5 * (np.linalg.norm(cap - places[site], axis=1) / _SPREAD_METRES) ** 2)
        envelope = np.exp(-0.5 * ((times - centre) / (0.11 if hertz else 0.08)) ** 2)
        for start in np.round(trials["onset"][when] * rate).astype(int):
            # A burst's phase is random, so it shows in power and not in the mean epoch.
            wave = np.cos(2 * np.pi * (hertz * times + rng.random())) if hertz else 1
            signal[:-1, start : start + len(times)] += np.outer(reach, envelope * wave)
    signal /= MICROVOLTS
    info = mne.create_info([*channels, SIMULATED_CHANNEL], rate, ["eeg"] * len(channels) + ["misc"])
    return mne.io.RawArray(signal, info, verbose="error")


def lay_signals_over(
    events_root: Path,
    folder: Path,
    mapping: EventMapping,
    effects: Effects,
    *,
    subjects: Sequence[str] = (),
    channels: Sequence[str] = CAP,
    rate: float = 128,
) -> Path:
    """Write to `folder` a dataset with the events and participants of `events_root`, and simulated signals."""
    runs = find_recordings(events_root)
    chosen = chosen_subjects(subjects, [run.subject for run in runs])
    folder.mkdir(parents=True)
    description = {"Name": "Simulated EEG", "BIDSVersion": "1.9.0", "GeneratedBy": [SIMULATOR]}
    (folder / "dataset_description.json").write_text(json.dumps(description, indent=2), encoding="utf-8")
    for file in events_root.glob("participants.*"):
        shutil.copyfile(file, folder / file.name)
    for run in runs:
        if run.subject in chosen and run.events:
            events = folder / run.events.relative_to(events_root.absolute())
            events.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(run.events, events)
            trials = trials_in(read_events(events, mapping), mapping)
            raw = simulate_signals(trials, effects, channels, rate, generator("simulated signals", run.name))
            raw.export(events.with_name(f"{run.name}_eeg.set"), verbose="error")
    return folder


def simulate_events(folder: Path, n_people: int, n_trials: int) -> Path:
    """Events, in the words of the example's mapping, of learners on a 70/30 task that reverses every 25 trials."""
    rng = generator("simulated events")
    first_pays = np.where(np.arange(n_trials) // 25 % 2, 0.3, 0.7)
    payoff = np.tile(np.stack([first_pays, 1 - first_pays], axis=-1), (n_people, 1, 1))
    parameters = {"alpha": rng.uniform(0.15, 0.6, n_people), "beta": rng.uniform(3, 8, n_people)}
    choices = simulate(parameters, payoff, rng)
    values = np.take_along_axis(option_values(choices, parameters), choices.choice[..., None], -1)
    expects = values[..., 0] + rng.normal(0, 0.2, choices.choice.shape) > rng.uniform(0.4, 0.65, (n_people, 1))
    codes = read_mapping(EXAMPLE_MAPPING).tasks["reward"]
    words = {(column, value): code for code, column, value in codes.events()}
    for person in range(n_people):
        steps = {"choice": choices.choice[person], "expectation": expects[person], "feedback": choices.reward[person]}
        rows = [
            (3 + 2.5 * trial + 0.5 * step, 0, words[column, int(series[trial])])
            for trial in range(n_trials)
            for step, (column, series) in enumerate(steps.items())
        ]
        file = folder / f"sub-{person + 1}" / "eeg" / f"sub-{person + 1}_task-bandit_events.tsv"
        file.parent.mkdir(parents=True)
        pd.DataFrame(rows, columns=["onset", "duration", "trial_type"]).to_csv(file, sep="\t", index=False)
    return folder


def write_example(folder: Path) -> Path:
    """The simulated example: 8 learners, 150 trials each, with effects of feedback and of expectation."""
    events = simulate_events(folder / "events", n_people=8, n_trials=150)
    return lay_signals_over(events, folder / "simulated example", read_mapping(EXAMPLE_MAPPING), EXAMPLE_EFFECTS)
