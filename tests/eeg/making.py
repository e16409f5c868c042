"""Small recordings and tables with known content."""

import mne
import numpy as np
import pandas as pd

from truthgap.analyses.eeg.channels import SIMULATED_CHANNEL
from truthgap.analyses.eeg.data import read_dataset
from truthgap.analyses.eeg.measures import decode_person, people_in
from truthgap.analyses.eeg.neural import decoder_section, gap_section
from truthgap.analyses.eeg.settings import Settings
from truthgap.analyses.eeg.simulated import Effects, simulate_signals
from truthgap.base.config import validate
from truthgap.base.parallel import Pool

CHANNELS = ["F3", "F4", "Fz", "FC1", "FC2", "FCz", "Cz", "Pz", "Oz", "T7", "T8", "O1"]
WIN_LOSS = {"tasks": {"reward": {"positive": ["win"], "negative": ["loss"]}}}


def settings(**changes):
    return validate(Settings, {"mapping": WIN_LOSS, "workers": 1, "permutations": 49} | changes, "test")


def read(path, cache, progress=lambda message: None, **changes):
    chosen = settings(**changes)
    with Pool(chosen.workers) as pool:
        return read_dataset(path, chosen, cache, pool, progress)


def make_features(path, cache, **changes):
    return read(path, cache, **changes).frame[["theta", "beta", "p300"]].to_numpy()


def neural_values(sample, **changes):
    """The decoders' and the gap's values, without the time that figures take."""
    chosen = settings(**changes)
    decoded = [decode_person(person, sample.features, chosen) for person in people_in(sample, chosen)]
    by_task = {task: [one for one in decoded if one.person.task == task] for task in sample.tasks}
    return gap_section(by_task, chosen).values | decoder_section(by_task, chosen).values


def recording(n_trials=12, rate=128, channels=CHANNELS, seed=0, gap=2.0, **effects):
    """Alternating wins and losses, as annotations. It has no mark of simulation, like a user's own file."""
    trials = pd.DataFrame({"onset": 3 + gap * np.arange(n_trials), "feedback": np.arange(n_trials) % 2})
    trials["expectation"] = 1 - trials["feedback"]
    raw = simulate_signals(trials, Effects(**effects), channels, rate, np.random.default_rng(seed))
    annotations = mne.Annotations(trials["onset"], 0, np.where(trials["feedback"], "win", "loss"))
    return raw.drop_channels(SIMULATED_CHANNEL).set_annotations(annotations)


def save(raw, file, annotations_as_events=False):
    """Export a recording; optionally with its annotations as a BIDS events file beside it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    (raw.save if ".fif" in file.name else raw.export)(file, overwrite=True, verbose="error")
    if annotations_as_events:
        events = pd.DataFrame({"onset": raw.annotations.onset, "duration": 0, "value": raw.annotations.description})
        events.to_csv(file.with_name(file.stem.removesuffix("_eeg") + "_events.tsv"), sep="\t", index=False)
    return file


def in_bids(root, subject, raw, task="t", session=None, more="", events=True):
    levels = [f"sub-{subject}", *([f"ses-{session}"] if session else [])]
    return save(raw, root.joinpath(*levels, "eeg", f"{'_'.join(levels)}_task-{task}{more}_eeg.set"), events)


def feature_table(n_people=6, n_trials=90, signal=0.0, seed=0, feedback_rate=0.7, expectation_rate=0.5):
    """Theta follows feedback, and the P300 expectation, by `signal` standard deviations."""
    rng = np.random.default_rng(seed)
    n = n_people * n_trials
    feedback, expectation = (rng.random(n) < rate for rate in (feedback_rate, expectation_rate))
    return pd.DataFrame(
        {
            "subject": np.repeat([f"p{person + 1}" for person in range(n_people)], n_trials),
            "trial": np.tile(np.arange(n_trials) + 1, n_people),
            "feedback": feedback.astype(int),
            "expectation": expectation.astype(int),
            "choice": rng.choice(["a", "b"], n),
            "theta": (rng.normal(size=n) + signal * feedback).round(4),
            "beta": rng.normal(size=n).round(4),
            "p300": (rng.normal(size=n) + signal * expectation).round(4),
        }
    )
