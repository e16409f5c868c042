"""The words in which labs write their trials. Every study of people reads them from here."""

import re
from pathlib import PurePath

import pandas as pd

from truthgap.tables.cells import FALSE_WORDS, TRUE_WORDS, parse_number, tidy

# All are spelled as `code` spells them.
YES = TRUE_WORDS | {
    *("correct", "right", "win", "won", "reward", "rewarded", "gain", "positive", "pos", "+", "expected", "sure"),
}
NO = FALSE_WORDS | {
    *("incorrect", "wrong", "error", "loss", "lose", "lost", "none", "nothing", "negative", "neg"),
    *("no reward", "noreward", "nonreward", "non reward", "unrewarded", "not rewarded", "no win", "nowin"),
    *("punish", "punished", "punishment", "omission", "unexpected", "unsure"),
}
NO_ANSWER = {"missed", "timeout", "time out", "timed out", "too slow", "no response", "noresponse", "no answer", "nr"}
FORCED = {"forced", "force", "instructed"}  # alone, or as a first word
FREE = {"free", "free choice", "free trial"}
CONTROLS = {
    *("control", "controls", "ctrl", "ctl", "hc", "healthy"),
    *("placebo", "pbo", "sham", "vehicle", "saline", "baseline", "off"),
}


def code(text: object) -> str:
    """One spelling for each code: `+1`, `1.0` and `01` are `1`; `No_Reward` is `no reward`."""
    text = tidy(text).casefold()
    if whole := re.fullmatch(r"\+?(-?\d{1,100})(?:[.,]0{1,2})?", text):  # digit by digit: a float would round a long id
        return str(int(whole[1]))
    number = parse_number(text, ".") or parse_number(text, ",")
    if number and not number[1]:
        return str(int(number[0])) if number[0].is_integer() else f"{number[0]:.15g}"
    return re.sub(r"(?<=[a-z])[_-](?=[a-z])|(?<=[a-z])[.!]$", " ", text).strip()


def as_codes(words: pd.Series) -> pd.Series:
    """`code` of each cell that is not empty."""
    return words.map({text: code(text) for text in words.dropna().unique()})


def evident_yes(codes: set[str]) -> set[str] | None:
    """Those of a column's codes that plainly mean yes, or None if it is not plain.

    1 and 2 do not say, nor do -1, 0 and 1, where 0 may be a missed trial.
    """
    if codes <= YES | NO or codes <= (YES | NO | {"-1"}) - {"0"}:
        return codes & YES
    numbers = {own: number[0] for own in codes if (number := parse_number(own, "."))}
    positive = {own for own, value in numbers.items() if value > 0}
    return positive if len(numbers) == len(codes) == 2 and len(positive) == 1 else None


def as_binary(words: pd.Series) -> pd.Series | None:
    """1, 0 and NaN for an empty cell, if the words are a plain way to write yes and no."""
    codes = as_codes(words)
    yes = evident_yes(set(codes.dropna()))
    return None if yes is None else codes.isin(yes).astype(float).where(codes.notna())


def is_control(name: str) -> bool:
    """Whether a group or condition is the one that others are held against."""
    return code(name) in CONTROLS


def person_key(subject: str) -> str:
    """The same for `sub-07`, `07` and `7`."""
    return subject.casefold().removeprefix("sub-").lstrip("0")


def event_key(marker: str) -> str:
    """One spelling for `S 51`, `S_51`, `s51` and BrainVision's `Stimulus/S 51`."""
    return re.sub(r"^(stimulus|response|comment)/|[\s_]+", "", marker.casefold())


# --- The names of BIDS files.

_ENTITY = re.compile(r"([a-z]+)-(.+)")
_BETWEEN_ENTITIES = re.compile(r"[_ ]|-(?=(?:ses|task|acq|run)[-\d])")  # BIDS allows the first alone


def entities(file: PurePath) -> dict[str, str]:
    """`sub-01_task-go_eeg.set` gives `{"sub": "01", "task": "go"}`."""
    parts = _BETWEEN_ENTITIES.split(file.name.partition(".")[0])
    return {found[1]: found[2] for part in parts if (found := _ENTITY.fullmatch(part))}


def path_entities(name: str) -> dict[str, str]:
    """The `entities` of a file and of its folders, where the folders' count first."""
    path = PurePath(name)
    return {key: label for part in (path, *path.parents) for key, label in entities(part).items()}
