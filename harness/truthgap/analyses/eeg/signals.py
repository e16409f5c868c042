"""Turn a recording into epochs, and each epoch into features."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

import mne
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.analyses.eeg.channels import (
    ABSENT,
    DEAD,
    NOISY,
    SIMULATED_CHANNEL,
    Cap,
    Microvolts,
    faulty_channels,
    get_scale,
)
from truthgap.analyses.eeg.events import Interruptions
from truthgap.analyses.eeg.recordings import Opened, reading
from truthgap.analyses.eeg.settings import Settings, SignalSettings, Step, Wavelets, channel_key
from truthgap.base.errors import Note, listing, setting

# --- Theta and beta power and the P300 of each epoch, and what a recording needs to give them.

FEATURES = ("theta", "beta", "p300")
_WAVELET_SIGMAS = 5  # where MNE cuts a Morlet wavelet off
_NEEDED_SIGMAS = 3  # which hold 99.7% of its envelope; a ready epoch is mirrored for the rest


def within(times: NDArray[np.float64], window: tuple[float, float]) -> NDArray[np.bool_]:
    """From the sample nearest the window's start to the one nearest its end, as MNE crops."""
    first, last = (times[np.abs(times - edge).argmin()] for edge in window)
    return (times >= first) & (times <= last)


def padded_epoch(settings: SignalSettings) -> tuple[float, float]:
    """The epoch, widened so that every wavelet centred in the power window sees real signal."""
    reach = _WAVELET_SIGMAS * max(map(_sigma, settings.bands.values()))
    return (
        min(settings.epoch[0], settings.power_window[0] - reach),
        max(settings.epoch[1], settings.power_window[1] + reach),
    )


def obstacle(feature: str, rate: float, times: NDArray[np.float64], settings: SignalSettings) -> str | None:
    """Why epochs of this rate and length cannot give the feature."""
    start, end = settings.p300_window
    if wavelets := settings.bands.get(feature):
        if rate <= 2 * wavelets.band[1]:
            return f"a sampling rate of {rate:g} Hz is too low for {wavelets.band[1]:g} Hz (signal.{feature}.band)"
        reach = _NEEDED_SIGMAS * _sigma(wavelets)
        start, end = settings.power_window[0] - reach, settings.power_window[1] + reach
    if start < times[0] - 1 / rate or end > times[-1] + 1 / rate:
        return (
            f"it needs epochs from {start:.2f} to {end:.2f} s, and these run from {times[0]:.2f} to {times[-1]:.2f} s"
        )
    return None


def measure_feature(
    feature: str, microvolts: NDArray[np.float64], rate: float, times: NDArray[np.float64], settings: SignalSettings
) -> NDArray[np.float64]:
    """Power in µV²/Hz, or the P300 in µV, over the channels given. Shape (epochs, channels, times) -> (epochs,)."""
    wavelets = settings.bands.get(feature)
    if wavelets is None:
        return microvolts[..., within(times, settings.p300_window)].mean(axis=(1, 2))
    low, high = wavelets.band
    window = np.flatnonzero(within(times, settings.power_window))
    reach = int(np.ceil(_WAVELET_SIGMAS * _sigma(wavelets) * rate))
    seen = np.pad(np.arange(len(times)), reach, "reflect")[window[0] : window[-1] + 2 * reach + 1]
    spectra = mne.time_frequency.tfr_array_morlet(
        microvolts[..., seen],
        rate,
        np.linspace(low, high, round(high - low) + 1),
        n_cycles=wavelets.cycles,
        output="power",
        decim=slice(reach, -reach),
    )
    # MNE's wavelets have a fixed sum of squares, so their power grows with the sampling rate.
    return spectra.mean(axis=(1, 2, 3)) / rate


def _sigma(wavelets: Wavelets) -> float:
    """Of the longest wavelet's envelope, in seconds."""
    return wavelets.cycles / (2 * np.pi * wavelets.band[0])


# --- Epochs around each feedback, on the recording's own reference: cut from a continuous one, or taken ready.

# The recording is read this many seconds at a time, so memory does not grow with its length.
STRETCH_SECONDS = 240
MICROVOLTS = 1e6
_INTERRUPTED = "in a stretch marked bad or cut"


@dataclass(frozen=True)
class Epochs:
    unusable: NDArray[np.str_]  # why each trial has no epoch, or an empty text
    microvolts: Microvolts  # of the other trials; NaN where samples are missing
    times: NDArray[np.float64]


def cut_epochs(
    raw: mne.io.BaseRaw,
    file: Path,
    picks: list[int],
    onsets: NDArray[np.float64],
    breaks: Interruptions,
    padded: tuple[float, float],
    settings: SignalSettings,
) -> Epochs:
    """Filtered epochs over `padded`. Neither the filter nor the padding reaches across a cut."""
    rate = raw.info["sfreq"]
    offsets = np.arange(round(padded[0] * rate), round(padded[1] * rate) + 1)
    proper = (offsets >= round(settings.epoch[0] * rate)) & (offsets <= round(settings.epoch[1] * rate))
    unusable = _unusable(raw, onsets, breaks, padded, settings)
    samples = np.round(onsets[unusable == ""] * rate).astype(int)
    # EEGLAB puts a boundary half-way between two samples, the others on the first sample after it.
    edges = np.unique([0, *np.ceil(np.array(breaks.cuts) * rate - 0.25).clip(0, raw.n_times), raw.n_times]).astype(int)
    segments = np.searchsorted(edges, samples, side="right") - 1
    reach = int(np.abs(offsets).max())
    margin = reach + len(mne.filter.create_filter(None, rate, *_passband(rate, settings)))

    epochs = np.empty((len(samples), len(picks), len(offsets)), dtype=np.float32)
    for _, some in pd.Series(samples).groupby([segments, samples // (STRETCH_SECONDS * rate)]):
        segment = segments[some.index[0]]
        first, stop = max(edges[segment], some.min() - margin), min(edges[segment + 1], some.max() + margin)
        with reading(file):
            volts = raw.get_data(picks, int(first), int(stop))
        mirrored = np.pad(np.arange(stop - first), reach, "reflect")
        places = [mirrored[sample - first + reach + offsets] for sample in some]
        flat = [np.ptp(volts[:, place[proper]], axis=1) == 0 for place in places]
        volts = _filtered(volts, rate, settings)
        for index, place, is_flat in zip(some.index, places, flat, strict=True):
            epochs[index] = volts[:, place] * MICROVOLTS
            epochs[index, is_flat] = 0  # the filter rings into a stretch in which an electrode was off
    return Epochs(unusable, epochs, offsets / rate)


def ready_epochs(
    epochs: mne.BaseEpochs,
    picks: list[int],
    numbers: NDArray[np.float64],
    breaks: Interruptions,
    filtering: SignalSettings | None,
) -> Epochs:
    usable = ~np.isin(numbers, breaks.cuts)
    volts = epochs.get_data(picks)[numbers[usable].astype(int)]
    if filtering and len(volts):
        volts = _filtered(volts.reshape(-1, volts.shape[-1]), epochs.info["sfreq"], filtering).reshape(volts.shape)
    return Epochs(np.where(usable, "", _INTERRUPTED), (volts * MICROVOLTS).astype(np.float32), epochs.times)


def _unusable(
    raw: mne.io.BaseRaw,
    onsets: NDArray[np.float64],
    breaks: Interruptions,
    padded: tuple[float, float],
    settings: SignalSettings,
) -> NDArray[np.str_]:
    step = 1 / raw.info["sfreq"]
    outside = (onsets + padded[0] < step) | (onsets + padded[1] > (raw.n_times - 2) * step)
    bad = np.array([*breaks.bad, *((cut, cut) for cut in breaks.cuts)]).reshape(-1, 2)
    start, end = onsets[:, None] + settings.epoch[0] - step, onsets[:, None] + settings.epoch[1] + step
    overlaps = ((start <= bad[:, 1]) & (end >= bad[:, 0])).any(axis=1)
    repeated = pd.Series(np.round(onsets / step)).duplicated().to_numpy()
    reasons = ["outside the recording", _INTERRUPTED, "at the same time as another"]
    return np.select([outside, overlaps, repeated], reasons, "")


def _passband(rate: float, settings: SignalSettings) -> tuple[float, float | None]:
    low, high = settings.passband
    return low, high if high < rate / 2 else None


def _filtered(volts: NDArray[np.float64], rate: float, settings: SignalSettings) -> NDArray[np.float64]:
    """Shape (signals, times), in place. Missing samples are bridged for the filter, and then missing again."""
    missing = ~np.isfinite(volts)
    for row in np.flatnonzero(missing.any(axis=1)):
        there = np.flatnonzero(~missing[row])
        volts[row] = np.interp(np.arange(volts.shape[1]), there, volts[row, there]) if len(there) else 0
    volts = mne.filter.filter_data(volts, rate, *_passband(rate, settings), copy=False)
    volts[missing] = np.nan
    return volts


# --- From a recording to per-trial features: epoch, set faulty channels aside, re-reference, reject, measure.

_MIN_FOR_AN_AVERAGE = 3  # of two channels, each would become the other's mirror image
_STANDS_OUT_TIMES = 2.5  # the median channel's swing; where all channels are large, none is to blame
OWN_REFERENCE = Note("It has too few good channels for an average reference, and keeps its own.", "own_reference")


@dataclass(frozen=True)
class Health:
    """What was wrong with a recording during one task. Channels are spelt as the recording spells them."""

    bad_channels: dict[str, str] = field(default_factory=dict)  # and their faults
    too_large: dict[str, int] = field(default_factory=dict)  # in how many spoilt epochs each swung furthest
    left_out: dict[str, str] = field(default_factory=dict)  # features, and why
    dead_epochs: dict[str, int] = field(default_factory=dict)  # of the channels that are not bad as a whole


@dataclass(frozen=True)
class Signals:
    """What is kept of a recording. Rows of `erps` follow `conditions`: a task, a feedback and its kept trials."""

    trials: pd.DataFrame  # with the features, and under "rejected" the reason why a trial has none
    channels: list[str]
    times: NDArray[np.float64]
    conditions: list[tuple[str, int, int]]
    erps: NDArray[np.float64]  # (conditions, channels, times), in microvolts; NaN for a bad channel
    rate: float
    seconds: float
    n_recorded_channels: int
    simulated: bool
    ready: bool  # whether the file held epochs
    health: dict[str, Health]  # by task
    notes: list[Note]
    warnings: list[Note]  # for which the person needs a look


@dataclass(frozen=True)
class _Cleaned:
    """One task's epochs. Their channels are the cap's, then the reference if it was restored."""

    microvolts: Microvolts
    good: dict[str, int]
    rejected: NDArray[np.str_]
    bad: dict[str, str]
    too_large: Counter[str]
    dead_epochs: dict[str, int]


def measure(
    opened: Opened,
    file: Path,
    cap: Cap,
    trials: pd.DataFrame,
    chosen: NDArray[np.bool_],
    breaks: Interruptions,
    settings: Settings,
) -> Signals:
    """The features of each trial that is `chosen`, and their mean epoch for each task and feedback."""
    signal, rate, ready = settings.signal, opened.info["sfreq"], isinstance(opened, mne.BaseEpochs)
    steps = settings.redo if ready else get_args(Step)
    picks, onsets = list(cap.picks.values()), trials["onset"].to_numpy()[chosen]
    if ready:
        epochs = ready_epochs(opened, picks, onsets, breaks, signal if "filter" in steps else None)
    else:
        epochs = cut_epochs(opened, file, picks, onsets, breaks, padded_epoch(signal), signal)
    proper = within(epochs.times, signal.epoch)
    scale = get_scale(epochs.microvolts[..., proper], cap.stated_unit, settings.rescale)
    notes, warnings = list(scale.notes), list(scale.warnings)
    seconds = len(opened) * len(opened.times) / rate if ready else float(opened.n_times / rate)
    if not ready and (onsets > seconds).any():
        warnings.append(
            Note(
                "It has events after its last sample. Are their onsets in seconds, and is the file whole?",
                "events_past_end",
            )
        )
    if ready:
        done = f"Only these steps are done again: {listing(steps)}" if steps else "They are taken as they are"
        notes.append(
            Note(
                f"It holds epochs. {done}; {setting('redo')} asks for filter, reference, baseline or reject.",
                "already_epoched",
            )
        )
        if trials["choice"].notna().any():
            notes.append(
                Note(
                    "The analyses of choices take its epochs as consecutive trials, though some may be gone.",
                    "epochs_as_trials",
                )
            )

    reference = channel_key(settings.mapping.channels.reference or "")
    names = list(dict.fromkeys([*cap.picks, *filter(None, [reference])]))
    trials = trials.reset_index(drop=True).assign(**dict.fromkeys(FEATURES, np.nan), rejected="not chosen")
    trials.loc[chosen, "rejected"] = epochs.unusable
    usable = trials[trials["rejected"] == ""]
    conditions, erps, health = [], [], {}
    for task, some in usable.groupby("task", sort=False):
        microvolts = epochs.microvolts[(usable["task"] == task).to_numpy()]
        microvolts *= scale.factor
        cleaned = _clean(microvolts, epochs.times, names, cap, steps, settings)
        trials.loc[some.index, "rejected"] = cleaned.rejected
        kept = cleaned.rejected == ""
        sites, left_out, remarks = _sites(cleaned, rate, epochs.times, settings)
        notes += remarks
        for feature, rows in sites.items() if kept.any() else ():
            at_sites = cleaned.microvolts[:, rows][kept].astype(float)
            trials.loc[some.index[kept], feature] = measure_feature(feature, at_sites, rate, epochs.times, signal)
        for feedback in some["feedback"][kept].unique():
            these = kept & (some["feedback"] == feedback).to_numpy()
            erp = cleaned.microvolts[..., proper][these].mean(axis=0, dtype=float)
            erp[[name not in cleaned.good for name in names]] = np.nan
            conditions.append((str(task), int(feedback), int(these.sum())))
            erps.append(erp)
        if "reference" in steps and len(cleaned.good) < _MIN_FOR_AN_AVERAGE:
            notes.append(OWN_REFERENCE)
        health[str(task)] = Health(
            {cap.spellings[key]: fault for key, fault in cleaned.bad.items()},
            {cap.spellings[key]: n for key, n in cleaned.too_large.items()},
            left_out,
            {cap.spellings[key]: n for key, n in cleaned.dead_epochs.items()},
        )
    return Signals(
        trials,
        names,
        epochs.times[proper],
        conditions,
        np.reshape(erps, (-1, len(names), proper.sum())),
        rate,
        seconds,
        n_recorded_channels=len(opened.ch_names),
        simulated=SIMULATED_CHANNEL in opened.ch_names,
        ready=ready,
        health=health,
        notes=list(dict.fromkeys(notes)),
        warnings=warnings,
    )


def _clean(
    microvolts: Microvolts,
    times: NDArray[np.float64],
    names: list[str],
    cap: Cap,
    steps: tuple[Step, ...],
    settings: Settings,
) -> _Cleaned:
    """Find bad channels, set the reference and the baseline, and reject epochs, as far as `steps` ask."""
    limit, reference = settings.signal.reject_microvolts, channel_key(settings.mapping.channels.reference or "")
    proper = within(times, settings.signal.epoch)
    faults, flat, swings = faulty_channels(microvolts[..., proper], names, 1 / (times[1] - times[0]), limit)
    bad = cap.unusable | {names[index]: fault for index, fault in faults.items()}
    if bad.get(reference) in (DEAD, ABSENT):  # as a reference is
        del bad[reference]
    if len(names) > len(cap.picks):
        microvolts = np.pad(microvolts, [(0, 0), (0, 1), (0, 0)])
    # In epochs that are taken as they are, a noisy channel is named and stays: it spoils no other.
    tolerated = (None,) if {"reference", "reject"} & set(steps) else (None, NOISY)
    good = {name: index for index, name in enumerate(names) if bad.get(name) in tolerated}
    if reference not in cap.picks and "reference" not in steps:
        good.pop(reference, None)  # only a new reference gives it a signal
    rows = list(good.values())

    incomplete = ~np.isfinite(microvolts.sum(axis=-1)[:, rows]).all(axis=1)
    if "reference" in steps and len(rows) >= _MIN_FOR_AN_AVERAGE:
        for epoch in microvolts:
            epoch -= epoch[rows].mean(axis=0)
    if "baseline" in steps and times[0] < 0:
        microvolts -= microvolts[..., within(times, (settings.signal.epoch[0], 0))].mean(axis=-1, keepdims=True)

    causes = {"samples are missing": incomplete}
    culprits: Counter[str] = Counter()
    recorded = {name: index for name, index in good.items() if name in cap.picks and name != reference}
    n_dead = flat[~flat.all(axis=1)].sum(axis=0)  # when all drop out together, no electrode is to blame
    dead_epochs = {name: int(n_dead[index]) for name, index in recorded.items() if n_dead[index]}
    if "reject" in steps:
        causes |= {f"{cap.spellings[name]} is flat": flat[:, index] for name, index in recorded.items()}
        over = (np.ptp(microvolts[..., proper], axis=-1)[:, rows] > limit).any(axis=1)
        causes[f"over {limit:g} µV"] = over
        stands_out = swings.max(axis=1) > _STANDS_OUT_TIMES * np.median(swings, axis=1)
        spoilt = over | (swings > limit).any(axis=1)
        culprits.update(names[index] for index in swings[spoilt & stands_out].argmax(axis=1))
    return _Cleaned(microvolts, good, np.select(list(causes.values()), list(causes), ""), bad, culprits, dead_epochs)


def _sites(
    cleaned: _Cleaned, rate: float, times: NDArray[np.float64], settings: Settings
) -> tuple[dict[str, list[int]], dict[str, str], list[Note]]:
    """The rows at which each feature is measured, why the other features are left out, and notes."""
    sites, left_out, notes = {}, {}, []
    for feature, wanted in settings.mapping.channels.of_features.items():
        keys = {channel_key(name): name for name in wanted}
        lacking = {name: cleaned.bad.get(key, ABSENT) for key, name in keys.items() if key not in cleaned.good}
        described = listing(f"{name} ({fault})" for name, fault in lacking.items())
        if reason := obstacle(feature, rate, times, settings.signal):
            left_out[feature] = reason
        elif len(lacking) == len(keys):
            remedy = f"name another channel under channels.{feature} in the mapping"
            if {DEAD, ABSENT} & set(lacking.values()):
                remedy += ", or set channels.reference if it was the reference"
            left_out[feature] = f"it needs {described}; {remedy}"
        else:
            sites[feature] = [cleaned.good[key] for key in keys if key in cleaned.good]
            if lacking:
                notes.append(Note(f"{feature} is measured without {described}.", "missing_channels", feature=feature))
    return sites, left_out, notes
