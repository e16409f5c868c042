"""Which channels are scalp EEG, whether their amplitudes are those of EEG, and which of them are faulty."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import mne
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.analyses.eeg.settings import Channels, channel_key
from truthgap.base.errors import Note, UserError, setting
from truthgap.tables import read_table

Microvolts = NDArray[np.float32]  # (epochs, channels, times)

# Simulated recordings carry a channel of this name, which survives copying and conversion.
SIMULATED_CHANNEL = "SIMULATED"
MARKED_BAD, ABSENT, MISSING, DEAD, NOISY = "marked bad", "not in the file", "missing samples", "dead", "noisy"

_NOT_SCALP = re.compile(rf"eog|ecg|ekg|emg|^(exg|gsr|erg|resp|plet|temp|status|trig)|{SIMULATED_CHANNEL}", re.I)
# What BIDS allows beside EEG. Any other type is likelier a slip than a wish to leave the channel out.
_OTHER_TYPES = re.compile(
    r"meg\w*|[hv]?eog|ecg|emg|ecog|seeg|dbs|audio|eyegaze|pupil|pd|gsr|misc|ppg|ref|resp|sysclock|temp|trig|adc|dac|other"
)
_VOLTS_IN = {"uv": 1e-6, "μv": 1e-6, "microv": 1e-6, "mv": 1e-3, "nv": 1e-9}
# Peak to peak in an epoch. Scalp EEG has 10 to 200 µV, so a wrong unit, at 1,000 times or more, falls outside.
_PLAUSIBLE_MICROVOLTS = (1, 2000)
_USUAL_MICROVOLTS, _TYPICAL_MICROVOLTS = (4, 250), 40  # outside the first, a gain may be wrong, or the session bad
_QUIET_SHARE, _ARTEFACT_TIMES = 0.1, 3
_DEAD_SHARE = 0.04  # of the typical channel's amplitude
_NOISY_TIMES, _NOISY_TIMES_OVER_LIMIT = 4, 2.5
_SHARED_CORRELATION = 0.7  # a blink is as large as an electrode's noise, but its neighbours have it too
_NO_BLINK_MICROVOLTS = 1000
_BLINK_HERTZ, _BLINK_POWER_SHARE = 8, 0.7  # most of a blink's power is slower than that
_FAR_FROM_EYES = re.compile(r"(fc|cp|p|po|o|t|tp|i|m)(z|[1-9]|10)|c[z1-6]")
_MAX_FAULTY_EPOCHS = 0.25
_MIN_FOR_A_MEDIAN = 4


class UnitsError(UserError):
    """Amplitudes that are not those of EEG."""

    code = "wrong_units"


@dataclass(frozen=True)
class Cap:
    """A recording's scalp channels, by `channel_key` of their names after renaming."""

    picks: dict[str, int]  # the index in the file of each that is not marked bad
    spellings: dict[str, str]
    unusable: dict[str, str]  # and why
    stated_unit: str | None  # in channels.tsv


class Scale(NamedTuple):
    factor: float = 1  # by which the values become microvolts
    notes: tuple[Note, ...] = ()
    warnings: tuple[Note, ...] = ()


def get_cap(info: mne.Info, sidecar: Path | None, channels: Channels) -> Cap:
    """The recording's scalp channels, by its header, its channels.tsv and the mapping."""
    stated = _stated(sidecar)
    renamed = {channel_key(old): new for old, new in channels.rename.items()}
    ignored = set(map(channel_key, channels.ignore))
    kinds = info.get_channel_types()
    scalp_kind = "eeg" if "eeg" in kinds or "eeg" in set(stated["type"]) else "misc"
    in_file = {channel_key(name) for name in info.ch_names}
    absent = [(name, "") for key, name in stated["name"].items() if key not in in_file]
    picks: dict[str, int] = {}
    spellings, unusable = {}, {}
    for index, (name, kind) in enumerate([*zip(info.ch_names, kinds, strict=True), *absent]):
        own = channel_key(name)
        spelling = renamed.get(own, name.strip(". "))
        key = channel_key(spelling)
        # ds004295 gives every type as n/a, so the file's own type counts wherever none is stated.
        stated_kind = stated["type"].get(own) or kind
        is_mistyped = kind == scalp_kind != stated_kind and not _OTHER_TYPES.fullmatch(stated_kind)
        if (stated_kind != scalp_kind and not is_mistyped) or _NOT_SCALP.search(key) or ignored & {key, own}:
            continue
        if key in picks:
            raise UserError(
                f"Two channels are called {name}. List one under channels.ignore in the mapping.", "repeated_channel"
            )
        spellings[key] = spelling
        if own not in in_file:
            unusable[key] = ABSENT
        elif name in info["bads"] or stated["status"].get(own) == "bad":
            unusable[key] = MARKED_BAD
        elif is_mistyped:
            unusable[key] = f'of the unknown type "{stated_kind}" in channels.tsv'
        else:
            picks[key] = index
    if not picks:
        raise UserError(
            "It has no EEG channel that is not marked bad. Check the channels' types and status.", "no_channels"
        )
    units = set(stated["units"][stated.index.isin(in_file) & stated.index.isin(list(picks))])
    return Cap(picks, spellings, unusable, units.pop() if len(units) == 1 else None)


def _stated(sidecar: Path | None) -> pd.DataFrame:
    """What channels.tsv says of each channel, in lower case, and empty where it says nothing."""
    stated = pd.DataFrame(columns=["name", "type", "status", "units"])
    if sidecar is None:
        return stated
    table = read_table(sidecar)
    stated["name"] = table.words(table.column("name")).fillna("")
    if (stated["name"] == "").all():
        raise UserError(
            f'{table.name}, column "name" is empty. Write each channel\'s name, as the recording has it.',
            "empty_column",
        )
    for name in stated.columns[1:]:
        found = table.find(name)
        stated[name] = table.words(found).fillna("").str.casefold().str.removesuffix(".") if found else ""
    stated.index = pd.Index(stated["name"].map(channel_key))
    return stated[~stated.index.duplicated() & (stated.index != "")]


def get_scale(epochs: Microvolts, stated_unit: str | None, rescale: float | None) -> Scale:
    """`rescale` applies only where it brings the amplitudes nearer to EEG's, since a dataset may mix units."""
    spans = np.ptp(epochs, axis=-1)
    if not (spans > 0).any():
        return Scale()
    typical, (low, high) = float(np.median(spans[spans > 0])), _PLAUSIBLE_MICROVOLTS
    is_plausible, decades = low <= typical <= high, np.log10(_TYPICAL_MICROVOLTS / typical)
    if not is_plausible and low <= typical * (factor := _VOLTS_IN.get(stated_unit or "", 1)) <= high:
        return Scale(
            factor, (Note("Its header gives no usable unit, so that of channels.tsv was taken.", "unit_from_table"),)
        )
    if rescale == 1:
        return Scale()
    if rescale and low <= typical * rescale <= high and abs(decades - np.log10(rescale)) < abs(decades):
        return Scale(rescale, (Note(f"Its values were multiplied by {rescale:g}, as asked.", "rescaled"),))
    notes = (
        (Note(f"Its values were not multiplied by {rescale:g}: they are nearer to EEG's as they are.", "not_rescaled"),)
        if rescale
        else ()
    )
    # A wrong gain is in every epoch. Where the quiet ones are as usual, the others hold artefacts.
    quiet = np.quantile(np.median(np.nan_to_num(spans), axis=1), _QUIET_SHARE)
    judged = quiet if _USUAL_MICROVOLTS[0] <= quiet < typical / _ARTEFACT_TIMES else typical
    if _USUAL_MICROVOLTS[0] <= judged <= _USUAL_MICROVOLTS[1]:
        return Scale(notes=notes)
    likely = 10.0 ** round(decades) if is_plausible else 1000.0 ** round(decades / 3)
    size = "small" if decades > 0 else "large"
    question = (
        f"Is the file's unit right? Its epochs span about {float(f'{typical:.2g}'):g} µV, too {size} for EEG, which "
        f"spans 10 to 200. If the values are {max(likely, 1 / likely):,.0f} times too {size}, give "
        f"{setting('rescale', f'{likely:g}')}; to take them as they are, {setting('rescale', '1')}."
    )
    if not is_plausible:
        raise UnitsError(question)
    return Scale(1, notes, (Note(question, "wrong_units"),))


def faulty_channels(
    epochs: Microvolts, names: list[str], rate: float, limit: float
) -> tuple[dict[int, str], NDArray[np.bool_], NDArray[np.float32]]:
    """Judge the channels before any average reference spreads one's fault over all.

    Returns the fault of each bad channel, and for each epoch and channel whether it is flat and how far it swings
    against the median of the channels.
    """
    spans = np.ptp(epochs, axis=-1)
    missing = ~np.isfinite(spans)
    flat = spans <= _DEAD_SHARE * (np.median(spans[spans > 0]) if (spans > 0).any() else 0)
    # When all channels drop out together, the fault is the epoch's.
    telling = (missing | flat).mean(axis=1) < 1
    faults: dict[int, str] = {}
    for fault, found in ((DEAD, flat), (MISSING, missing)):
        shares = found[telling].mean(axis=0) if telling.any() else found.mean(axis=0)
        faults |= dict.fromkeys(np.flatnonzero(shares > _MAX_FAULTY_EPOCHS).tolist(), fault)

    live = [channel for channel in range(epochs.shape[1]) if channel not in faults]
    swings = np.zeros_like(spans)
    if not live:
        return faults, flat, swings
    apart = np.nan_to_num(epochs[:, live], copy=False)
    apart -= apart.mean(axis=-1, keepdims=True)
    if len(live) >= _MIN_FOR_A_MEDIAN:
        for epoch in apart:
            epoch -= np.median(epoch, axis=0)
    swings[:, live] = own = np.ptp(apart, axis=-1)
    typical = np.median(own, axis=1, keepdims=True)
    large = (own > _NOISY_TIMES * typical) | ((own > _NOISY_TIMES_OVER_LIMIT * typical) & (own > limit))
    for index in np.flatnonzero(large.mean(axis=0) > _MAX_FAULTY_EPOCHS):
        when = large[:, index]
        # What neighbours share is a rhythm of the brain while it costs no epochs. Larger, it is blinks or a fault.
        costs_epochs = (when & (own[:, index] > limit)).mean() > _MAX_FAULTY_EPOCHS
        may_be_blinks = not is_far_from_eyes(names[live[index]]) and _is_slow(apart[when, index], rate)
        is_spared = (may_be_blinks or not costs_epochs) and _is_shared(apart[when], int(index))
        if np.median(own[when, index]) > _NO_BLINK_MICROVOLTS or not is_spared:
            faults[live[index]] = NOISY
    return faults, flat, swings


def is_far_from_eyes(name: str) -> bool:
    """Whether its name in the 10-10 system rules out blinks."""
    return bool(_FAR_FROM_EYES.fullmatch(channel_key(name)))


def _is_slow(epochs: NDArray[np.float32], rate: float) -> bool:
    power = (np.abs(np.fft.rfft(epochs)) ** 2).sum(axis=0)
    is_slow = np.fft.rfftfreq(epochs.shape[-1], 1 / rate) < _BLINK_HERTZ
    return bool(power[is_slow].sum() > _BLINK_POWER_SHARE * power.sum())


def _is_shared(epochs: Microvolts, channel: int) -> bool:
    products = np.einsum("ect,et->c", epochs, epochs[:, channel], dtype=float)
    squares = np.einsum("ect,ect->c", epochs, epochs, dtype=float)
    shared = np.abs(products) > _SHARED_CORRELATION * np.sqrt(squares * squares[channel])
    return bool(np.delete(shared, channel).any())
