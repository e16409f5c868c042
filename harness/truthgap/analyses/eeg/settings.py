"""The settings of the EEG study, and what an experiment's event codes and channels mean."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, PositiveFloat, StringConstraints, field_validator, model_validator

from truthgap.analyses.trials.settings import Names, PeopleSettings, TrialFileOptions
from truthgap.analyses.trials.settings import column as column_flag
from truthgap.analyses.trials.vocabulary import event_key
from truthgap.base.config import Config, OneOrMore, find, merged, read_yaml, validate
from truthgap.base.settings import Flag, pairs

# --- What an experiment's event codes and channels mean.

PAPER_MAPPING = "ds004295"

ChannelNames = Annotated[tuple[str, ...], Field(min_length=1)]
TaskName = Annotated[str, StringConstraints(pattern=r"^\w[\w -]{0,39}$")]
Measure = Literal["win_stay", "lose_shift", "learning_rate", "inverse_temperature", "decay"]


class Meaning(NamedTuple):
    """An event sets one column of a trial of one task."""

    task: str
    column: str
    value: int


class TaskCodes(Config):
    positive: ChannelNames
    negative: ChannelNames
    expected: tuple[str, ...] = ()
    unexpected: tuple[str, ...] = ()
    choices: tuple[str, ...] | None = None  # a code for each option
    bids_tasks: Annotated[tuple[str, ...], OneOrMore] = ()  # the labels, task-LABEL, of the recordings that hold it
    # Columns of participants.tsv that replace what the events would give.
    participant_columns: dict[Measure, str] = Field(default_factory=dict)

    @field_validator("choices")
    @classmethod
    def _offers_a_choice(cls, codes: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if codes is not None and len(codes) < 2:
            raise ValueError("give a code for each option, and so at least two.")
        return codes

    def events(self) -> list[tuple[str, str, int]]:
        """Each code, with the column of a trial that it sets and the value."""
        groups: dict[str, tuple[tuple[str, ...], ...]] = {
            "feedback": (self.negative, self.positive),
            "expectation": (self.unexpected, self.expected),
            "choice": tuple((code,) for code in self.choices or ()),
        }
        return [
            (code, column, value)
            for column, pair in groups.items()
            for value, codes in enumerate(pair)
            for code in codes
        ]


class Channels(Config):
    """Where each feature is measured, and the regions of the scalp map. The defaults are the paper's."""

    theta: ChannelNames = ("FCz",)
    beta: ChannelNames = ("F3", "F4", "Fz", "FC1", "FC2")
    p300: ChannelNames = ("Pz",)
    frontal: ChannelNames = (
        "F3",
        "F4",
        "F7",
        "F8",
        "Fz",
        "FC1",
        "FC2",
        "FC5",
        "FC6",
        "FCz",
        "AF3",
        "AF4",
        "Fp1",
        "Fp2",
    )
    posterior: ChannelNames = ("P3", "P4", "P7", "P8", "Pz", "PO3", "PO4", "O1", "O2", "Oz")
    rename: dict[str, str] = Field(default_factory=dict)
    ignore: tuple[str, ...] = ()
    reference: str | None = None  # the electrode that the others were recorded against

    @property
    def of_features(self) -> dict[str, tuple[str, ...]]:
        return {"theta": self.theta, "beta": self.beta, "p300": self.p300}


class EventMapping(Config):
    tasks: Annotated[dict[TaskName, TaskCodes], Field(min_length=1)]
    channels: Channels = Channels()
    event_column: str | None = None  # of events.tsv; by default whichever of value and trial_type has the codes
    trigger_mask: int | None = Field(None, ge=1, le=0xFFFF)  # the trigger lines that carry the codes, as bits
    choices_are_sides: bool = False
    remark_columns: tuple[str, ...] = ()  # of participants.tsv, for the quality page

    @model_validator(mode="after")
    def _each_code_has_one_meaning(self) -> Self:
        for label in {None, *(label for codes in self.tasks.values() for label in codes.bids_tasks)}:
            seen: dict[str, tuple[str, int]] = {}
            for task, codes in self.of_recording(label).tasks.items():
                for code, column, value in codes.events():
                    # Tasks may share the codes of choices and ratings: the feedback that follows names the task.
                    meaning = (task if column == "feedback" else column, value)
                    if seen.setdefault(event_key(code), meaning) != meaning:
                        raise ValueError(
                            f'the code "{code}" has two meanings. Give it one, or give each task its bids_tasks.'
                        )
        return self

    def of_recording(self, label: str | None) -> Self:
        """With only the tasks that a recording of this BIDS task may hold."""
        tasks = {name: codes for name, codes in self.tasks.items() if label in (codes.bids_tasks or [label])}
        return self.model_copy(update={"tasks": tasks})

    def meanings(self) -> dict[str, list[Meaning]]:
        """What each code, as `event_key` spells it, stands for."""
        found: dict[str, list[Meaning]] = {}
        for task, codes in self.tasks.items():
            for code, column, value in codes.events():
                found.setdefault(event_key(code), []).append(Meaning(task, column, value))
        return found


def read_mapping(name: str | Path) -> EventMapping:
    """A shipped mapping, or a user's YAML file."""
    path = find("datasets/mappings/eeg", name, "EEG mapping")
    return validate(EventMapping, read_yaml(path), str(path))


def channel_key(name: str) -> str:
    """One spelling for `FCz`, `Fcz.` and EDF's `EEG FCz-Ref`."""
    return re.sub(r"^eeg[ _-]|-ref$", "", name.casefold().strip(". "))


# --- Every choice of the EEG study, with its default.


def _rising(span: tuple[float, float]) -> tuple[float, float]:
    if span[0] >= span[1]:
        raise ValueError(f"the first number must be below the second, not {list(span)}.")
    return span


Second = Annotated[float, Field(ge=-10, le=10)]
Hertz = Annotated[float, Field(ge=0.05, le=500)]
Seconds = Annotated[tuple[Second, Second], AfterValidator(_rising)]
Band = Annotated[tuple[Hertz, Hertz], AfterValidator(_rising)]
Share = Annotated[float, Field(gt=0, lt=1)]
Majority = Annotated[float, Field(ge=0.5, le=1)]
Step = Literal["filter", "reference", "baseline", "reject"]
Pooled = Literal["task", "session", "acquisition", "processing", "version"]
Role = Literal["subject", "task", "trial", "feedback", "expectation", "choice"]


class Wavelets(Config):
    band: Band
    cycles: float = Field(ge=1, le=20)


class SignalSettings(Config):
    """From a recording to features (the paper's Supplement 2.3.2 and 2.3.3). Times are seconds from feedback."""

    passband: Band = (1, 40)
    epoch: Seconds = (-0.2, 0.6)
    reject_microvolts: PositiveFloat = 150
    theta: Wavelets = Wavelets(band=(4, 8), cycles=4)
    beta: Wavelets = Wavelets(band=(13, 30), cycles=7)
    power_window: Seconds = (0.2, 0.4)
    p300_window: Seconds = (0.25, 0.45)
    scalp_window: Seconds = (0.2, 0.4)

    @field_validator("theta", "beta", mode="before")
    @classmethod
    def _keep_the_rest(cls, given: Any, info: Any) -> Any:
        default = cls.model_fields[info.field_name].default
        return merged(default.model_dump(), given) if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        start, end = self.epoch
        if start >= 0 or end <= 0:
            raise ValueError("the epoch must start before feedback, for its baseline, and end after it.")
        for name in ("power_window", "p300_window", "scalp_window"):
            first, last = getattr(self, name)
            if first < start or last > end or last - first < 0.02:
                raise ValueError(f"{name} must lie within the epoch, {start} to {end} s, and last 0.02 s or more.")
        for name, wavelets in self.bands.items():
            if wavelets.band[0] < self.passband[0] or wavelets.band[1] > self.passband[1]:
                raise ValueError(f"the {name} band must lie within the passband, {list(self.passband)} Hz.")
        return self

    @property
    def bands(self) -> dict[str, Wavelets]:
        return {"theta": self.theta, "beta": self.beta}


class TableSettings(TrialFileOptions):
    """How to read a ready table of features."""

    features: Annotated[tuple[str, ...], OneOrMore, Flag("A table's column to decode from.", "feature", "COLUMN")] = ()
    columns: Annotated[
        dict[Role, str],
        pairs("ROLE=NAME, such as feedback=outcome"),
        Flag("A table's column for subject, task, trial, feedback, expectation or choice.", "column", "ROLE=NAME"),
    ] = Field(default_factory=dict)
    positive: Annotated[str | None, Flag("The value that stands for positive feedback in a table.")] = None
    expects_from: float | None = None  # the lowest rating that counts as expecting to be correct


class Settings(PeopleSettings):
    # Held by content, not by name, so that an edited mapping is another setting.
    mapping: Annotated[
        EventMapping, Flag("Event codes and channels: a built-in name or a YAML file. Default: ds004295.")
    ] = Field(default_factory=lambda: read_mapping(PAPER_MAPPING))
    subjects: Annotated[tuple[str, ...], OneOrMore, Flag("Only this subject.", "subject")] = ()
    one_file_a_person: bool = False  # outside BIDS, whatever their paths have in common
    session: Annotated[Names, column_flag("What tells a person's sittings apart, which are then joined.")] = ()
    workers: Annotated[int | None, Flag("People processed at once. Default: one a core, as memory allows.")] = Field(
        None, ge=1, le=256, exclude=True
    )
    signal: SignalSettings = SignalSettings()
    redo: Annotated[
        tuple[Step, ...],
        OneOrMore,
        Flag(
            "For ready epochs, which are otherwise taken as they are: filter, reference, baseline or reject.",
            metavar="STEP",
        ),
    ] = ()
    rescale: Annotated[
        PositiveFloat | None, Flag("The factor for recordings whose amplitudes, as read, are not those of EEG.")
    ] = None
    pool: Annotated[
        tuple[Pooled, ...],
        OneOrMore,
        Flag("Join a person's recordings that differ in session or task.", metavar="KIND"),
    ] = ()
    table: TableSettings = TableSettings()
    min_kept_share: float = Field(0.75, ge=0, le=1)  # of a person's trials; with less, they need a look
    max_feedback_without_choice: float = Field(0.01, ge=0, le=1)

    folds: int = Field(3, ge=2, le=20)
    contiguous_folds: Annotated[bool, Flag("Hold out stretches of trials instead of scattered ones.")] = False
    min_class_trials: int = Field(5, ge=2)
    permutations: Annotated[int, Flag("Draws of each null. Fewer than 20 could never give p < 0.05.")] = Field(
        500, ge=20, le=10_000
    )
    seed: int = 0

    smoothing: int = Field(15, ge=1, le=200)
    blocks: int = Field(5, ge=2, le=20)
    max_imbalance: Majority = 0.8
    imbalance_sweep: tuple[Majority, ...] = Field((0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 1.0), min_length=1)
    min_scalp_trials: int = Field(20, ge=1)

    slow_rate: Share = 0.02
    hmm_validity: float = Field(0.7, gt=0.5, lt=1)
    hmm_switch: Share = 0.05
    hmm_switch_sweep: tuple[Share, ...] = Field((0.01, 0.02, 0.05, 0.1), min_length=1, max_length=20)

    @field_validator("mapping", mode="before")
    @classmethod
    def _read_mapping(cls, given: Any) -> Any:
        if isinstance(given, str | Path):
            return read_mapping(given)
        changes_only = isinstance(given, dict) and "tasks" not in given
        return merged(read_mapping(PAPER_MAPPING).model_dump(), given) if changes_only else given

    @model_validator(mode="before")
    @classmethod
    def _setting_a_step_asks_for_it(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "redo" in given or not isinstance(given.get("signal"), dict):
            return given
        steps = {"passband": "filter", "reject_microvolts": "reject"}
        return given | {"redo": [step for key, step in steps.items() if key in given["signal"]]}

    @model_validator(mode="after")
    def _every_fold_can_hold_both_classes(self) -> Self:
        if self.min_class_trials < self.folds:
            raise ValueError(f"min_class_trials must be at least the number of folds, {self.folds}. Raise it.")
        return self
