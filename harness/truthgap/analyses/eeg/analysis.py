"""The EEG study: its findings, methods and tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import isfinite
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import psutil

from truthgap import stats
from truthgap.analyses.eeg import figures
from truthgap.analyses.eeg.behaviour import (
    commitment_section,
    comparison_section,
    learning_section,
    split_by_condition,
    split_half_section,
    truths_section,
)
from truthgap.analyses.eeg.data import read_dataset
from truthgap.analyses.eeg.extraction import DECODED_COLUMNS, NO_SIGNALS, EEGTrials
from truthgap.analyses.eeg.feature_table import read_feature_table
from truthgap.analyses.eeg.figures import smoothed_by_trial
from truthgap.analyses.eeg.measures import DRIFT, OF_THE_GAP, STRETCH, Neural, PersonTask, decode_person, people_in
from truthgap.analyses.eeg.neural import (
    cross_modal_section,
    decoder_section,
    drift_section,
    feature_section,
    gap_section,
    get_draws,
    nan_mean,
    noise_section,
    null_test,
    with_gap,
)
from truthgap.analyses.eeg.quality import quality_section, scalp_section
from truthgap.analyses.eeg.recordings import MAIN_SUFFIXES, recordings_at
from truthgap.analyses.eeg.settings import Settings, read_mapping
from truthgap.analyses.eeg.signals import OWN_REFERENCE
from truthgap.analyses.eeg.simulated import EXAMPLE_MAPPING, write_example
from truthgap.analyses.study import Request
from truthgap.analyses.trials.design import MIN_PEOPLE_TO_CORRELATE, spread, validate_no_row_filters
from truthgap.base.errors import Note, UserError, listing
from truthgap.base.parallel import Pool, core_count
from truthgap.base.progress import Progress
from truthgap.results.formatting import show, show_p
from truthgap.results.result import ResultTable, Section, StudyResult, Value, joined
from truthgap.stats import SIGNIFICANCE
from truthgap.tables import TABLE_SUFFIXES, Table

# --- The study's values in plain sentences.

Values = Mapping[str, Any]  # of one task


def findings(sample: EEGTrials, values: Mapping[str, Value]) -> list[str]:
    """The results in plain sentences."""

    def say(sentence: str, needed: str, phrase: Callable[[Values, str], str], joint: str = " and ") -> list[str]:
        """The sentence with a phrase for each task that has the value `needed`; nothing if none has."""
        phrases = []
        for task in sample.tasks:
            own = {key.removeprefix(f"{task}."): value for key, value in values.items() if key.startswith(f"{task}.")}
            if _is_known(own.get(needed)):
                phrases.append(phrase(own, f" in the {task} task" if len(sample.tasks) > 1 else ""))
        return [sentence.format(joint.join(phrases))] if phrases else []

    gap = say("The neural gap (AUG_pos) is {}.", "neural_aug_pos", _gap, "; it is ")
    found = [
        *gap,
        *say("On held-out trials, {}.", "feedback_auroc", _decoders, "; "),
        *say("Commitment (win-stay minus lose-shift) is {}.", "commitment_mean", _commitment),
        *say(
            "Commitment also counts plain repetition: the chance of staying after positive feedback differs from "
            "that after negative feedback by {}.",
            "feedback_effect",
            lambda v, where: f"{100 * v['feedback_effect']:+.1f} points{where}",
        ),
        *say("Across people, the gap's correlation with commitment is {}.", "commitment_rho", _correlation, "; it is "),
    ]
    if not gap:
        found.append(f"The neural gap is not measured: {_why_no_gap(sample)}.")
        found += say(
            "Random numbers in place of EEG give a neural gap (AUG_pos) of {}, so only a gap above its null says "
            "anything of the brain.",
            "noise_aug_pos",
            lambda v, where: show(v["noise_aug_pos"]) + where,
        )
    if len(found) < 2:
        found.append(f"Trials read: {len(sample.frame):,}. People: {sample.frame['subject'].nunique()}.")
    if sample.features and (n_looks := values["n_need_a_look"]):
        found.append(f"People whose data needs a look: {n_looks}. The quality page says who, and why.")
    if sample.basis == "simulated":
        found[0] = f"These signals are simulated, and say nothing of the paper. {found[0]}"
    return found


def _is_known(value: object) -> bool:
    return isinstance(value, Real) and isfinite(value)


def _beside_null(v: Values, key: str, where: str) -> str:
    null, p = v[f"{key}_null"], v[f"{key}_p"]
    standing = "above" if p < SIGNIFICANCE else "not reliably above"
    return f"{show(v[key])}{where}, {standing} the {show(null)} of permuted features ({show_p(p)})"


def _may_be_drift(v: Values, key: str) -> bool:
    return bool(v[f"{key}_p"] < SIGNIFICANCE <= v[f"{key}{DRIFT}_p"])


def _gap(v: Values, where: str) -> str:
    if _may_be_drift(v, "neural_aug_pos"):
        null, p = v[f"neural_aug_pos{DRIFT}_null"], v[f"neural_aug_pos{DRIFT}_p"]
        return f"{show(v['neural_aug_pos'])}{where}, not reliably above the {show(null)} of slow drift ({show_p(p)})"
    return _beside_null(v, "neural_aug_pos", where)


def _correlation(v: Values, where: str) -> str:
    if (n := v["commitment_rho_n"]) < MIN_PEOPLE_TO_CORRELATE:
        return f"ρ = {show(v['commitment_rho'])}{where}, but {n} people are too few for a test"
    return f"ρ = {_beside_null(v, 'commitment_rho', where)}"


def _commitment(v: Values, where: str) -> str:
    size = f" (d = {v['commitment_d']:.2f})" if _is_known(v["commitment_d"]) else ""
    return f"{show(v['commitment_mean'])}{size}{where}"


def _decoders(v: Values, where: str) -> str:
    def phrase(label: str, key: str) -> str:
        p = v[f"{key}_p"]
        standing = "decoded above chance" if p < SIGNIFICANCE else "not decoded above chance"
        if _may_be_drift(v, key):
            standing, p = "not decoded beyond what slow drift explains", v[f"{key}{DRIFT}_p"]
        return f"{label} is {standing} (AUROC {show(v[key])}, {show_p(p)})"

    keys = {label: f"{label}_auroc" for label in OF_THE_GAP}
    return " and ".join(phrase(label, key) for label, key in keys.items() if _is_known(v.get(key))) + where


def _why_no_gap(sample: EEGTrials) -> str:
    if sample.signals and not sample.features:
        return "no epoch gave a feature"
    if not sample.features:
        failed = any(exclusion.left_out_of == "EEG" for exclusion in sample.exclusions)
        return "no signals could be used" if failed else "the data has events but no signals"
    if sample.frame["expectation"].isna().all():
        return "there are no expectation ratings"
    return "nobody has enough usable trials of each class"


# --- The design as it was read, and the methods paragraph, both from the data and the settings used.


def describe_design(sample: EEGTrials) -> Section:
    facts: dict[str, object] = {"People": sample.frame["subject"].nunique()}
    runs = [run for own in sample.signals.values() for run in own]
    if runs:
        facts["Recordings with signals"] = len(runs)
        facts["Scalp channels"] = spread([len(run.channels) for run in runs])
        facts["Sampling rate (Hz)"] = spread([run.rate for run in runs])
    for task in sample.tasks:
        trials = sample.frame[sample.frame["task"] == task]
        facts[f"{task}: trials a person"] = spread(trials.groupby("subject").size())
        for column in ("feedback", "expectation"):
            if trials[column].notna().any():
                facts[f"{task}: positive {column}"] = f"{trials[column].mean():.0%}"
    facts["Features"] = listing(sample.features) or "none"
    return sample.design_section(facts)


def methods(sample: EEGTrials, settings: Settings, *, n_decoded: int, has_gap: bool, has_commitment: bool) -> list[str]:
    """The methods, in sentences for a paper."""
    trials = sample.frame
    kind = "simulated participants" if sample.basis == "simulated" else "participants"
    sentences = [f"We analysed {len(trials):,} trials of {trials['subject'].nunique()} {kind} with truthgap."]
    sentences += sample.exclusions_sentence
    if sample.signals:
        sentences += [*_preprocessing(sample, settings), _features(sample, settings)]
        kept, recorded = (trials["rejected"] == "").sum(), (trials["rejected"] != NO_SIGNALS).sum()
        sentences.append(f"Of {recorded:,} trials with signals, {kept:,} were kept.")
    elif sample.features:
        sentences.append(f"The features ({listing(sample.features)}) were read from a table, a row a trial.")
    if n_decoded:
        folds = "contiguous" if settings.contiguous_folds else "stratified"
        sentences.append(
            f"For each participant with at least {settings.min_class_trials} trials of each class (n = {n_decoded}), "
            f"{'feedback and expectation were' if has_gap else 'feedback was'} decoded from the features by logistic "
            f"regression (C = 1) in {settings.folds} {folds} folds, with scaling inside each fold."
        )
        if has_gap:
            sentences.append(
                "The neural gap (AUG_pos) is the mean positive part of the held-out probability of positive feedback "
                "minus that of expecting to be correct."
            )
        sentences.append(
            f"Each neural statistic was tested, one-sided, against {settings.permutations:,} permutations of the "
            "features across a participant's trials. The decoders and the gap were also tested against permutations "
            f"within stretches of {STRETCH} trials, which keep slow drift."
        )
    if has_commitment:
        source = ", as the dataset reports them" if any("win_stay" in own for own in sample.reported.values()) else ""
        sentences.append(f"Commitment is the rate of win-stay minus that of lose-shift{source}.")
    return sentences


def _ms(span: tuple[float, float]) -> str:
    return f"{1000 * span[0]:g} to {1000 * span[1]:g} ms"


def _preprocessing(sample: EEGTrials, settings: Settings) -> list[str]:
    """The sentences on what was done to the signals."""
    signal = settings.signal
    steps = {
        "filter": f"filtered at {signal.passband[0]:g} to {signal.passband[1]:g} Hz (zero-phase FIR)",
        "reference": "referenced to the average of the channels not marked bad or found dead, missing or noisy",
        "baseline": f"corrected by their mean from {_ms((signal.epoch[0], 0))}",
        "reject": f"rejected if they exceeded {signal.reject_microvolts:g} µV peak to peak",
    }
    ready = {run.ready for runs in sample.signals.values() for run in runs}
    sentences = []
    if False in ready:
        sentences.append(
            f"With MNE-Python, continuous recordings were {steps['filter']} and {steps['reference']}. Epochs from "
            f"{_ms(signal.epoch)} around feedback were {steps['baseline']}, and {steps['reject']} or touched a cut or "
            "a stretch marked bad."
        )
    runs = [run for own in sample.signals.values() for run in own]
    if n_own := sum(OWN_REFERENCE in run.notes for run in runs):
        sentences.append(
            f"Of {len(runs)} recordings, {n_own} had too few channels for that reference and kept their own."
        )
    if True in ready:
        again = ", ".join(text for step, text in steps.items() if step in settings.redo)
        sentences.append(f"Epochs that had been cut beforehand were {again or 'taken without further preprocessing'}.")
    n_bad = [len({name for health in run.health.values() for name in health.bad_channels}) for run in runs]
    if any(n_bad):
        sentences.append(
            f"Bad channels, at most {max(n_bad)} a recording, were found in {sum(map(bool, n_bad))} of {len(runs)} "
            "recordings and were not interpolated."
        )
    return sentences


def _features(sample: EEGTrials, settings: Settings) -> str:
    signal, sites = settings.signal, settings.mapping.channels.of_features
    described = {
        name: f"{name} power ({own.band[0]:g} to {own.band[1]:g} Hz, Morlet wavelets of {own.cycles:g} cycles, "
        f"{_ms(signal.power_window)})"
        for name, own in signal.bands.items()
    } | {"p300": f"the P300 (mean amplitude, {_ms(signal.p300_window)})"}
    parts = "; ".join(f"{described[name]} at {listing(sites[name])}" for name in sample.features)
    if not parts:
        return "No feature could be measured."
    return f"The features, at those of these channels that were usable, were {parts}."


# --- The long tables: for export, and for the report's comparison of systems.


def export_section(
    sample: EEGTrials, people: Sequence[PersonTask], by_task: dict[str, list[Neural]], settings: Settings
) -> Section:
    section = Section()
    decoded = {(one.person.subject, task): one for task, group in by_task.items() for one in group}
    rows = [_person_row(person, decoded.get((person.subject, person.task))) for person in people]
    section.add_table("people", rows, "A row for each person and task.", in_report=False, hide_empty=True)
    if sample.features:
        caption = "A row a trial. It can be analysed again as a table of features."
        section.tables["trials"] = ResultTable(_trials(sample, list(decoded.values())), caption, in_report=False)

    first = next((group for everyone in by_task.values() if (group := with_gap(everyone))), None)
    if first:
        trials, gaps = smoothed_by_trial(first, "gap", settings.smoothing)
        curve = pd.DataFrame(dict(zip(("x", "mean", "low", "high"), (trials, *stats.mean_band(gaps)), strict=True)))
        aug, task = get_draws(first, "neural_aug_pos"), first[0].person.task
        units = pd.DataFrame(
            {"unit": [one.person.subject for one in first], "gap": aug[:, 0], "null": aug[:, 1:].mean(axis=1)}
            | {"outcome": [one.person.commitment for one in first]}
        )
        curve = curve.dropna(subset="mean")
        section.tables["system_curve"] = ResultTable(curve, f"The smoothed neural gap by trial, {task} task.", False)
        section.tables["system_units"] = ResultTable(units, f"Neural AUG_pos and commitment, {task} task.", False)
    return section


def _person_row(person: PersonTask, neural: Neural | None) -> dict[str, object]:
    row: dict[str, object] = {"subject": person.subject, "task": person.task, "n_trials": len(person.trials)}
    row |= {name: getattr(person, name) for name in ("win_stay", "lose_shift", "commitment", "imbalance")}
    row |= {f"reported_{name}": value for name, value in person.reported.items()}
    row |= {f"fitted_{name}": value for name, value in person.fitted.items()}
    for name, draws in neural.draws.items() if neural else ():
        row[name.removesuffix(DRIFT)] = draws[0]
        if name in ("neural_aug_pos", "balanced_aug_pos", "dominance", "feedback_auroc", "expectation_auroc"):
            test = null_test(draws)
            row |= {f"{name}_null": test.null_mean, f"{name}_p": test.p}
    return row


def _trials(sample: EEGTrials, decoded: Sequence[Neural]) -> pd.DataFrame:
    trials = sample.frame.astype({"task": str})
    named = ["condition"] if "condition" in trials else []
    columns = ["subject", "task", *named, "trial", "feedback", "expectation", "choice", *sample.features, "rejected"]
    trials = trials[columns]
    curves = {(one.person.subject, one.person.task): one.curves for one in decoded if one.curves is not None}
    if curves:
        probabilities = pd.concat(curves, names=["subject", "task"]).rename(columns=DECODED_COLUMNS)
        trials = trials.join(probabilities, on=["subject", "task", "trial"])
    # These marks travel with the table, so that it is never taken for more than it is.
    marks = {"simulated": sample.basis == "simulated", "choices_are_sides": sample.choices_are_sides}
    return trials.assign(**{name: True for name, holds in marks.items() if holds})


# --- The study from end to end.

VERSION = 3
# Every result has these keys, for the paper's two tasks and for its own.
_FIXED_TASKS = ("reward", "punishment")
_FIXED_KEYS = (
    *("n_trials", "commitment_mean", "commitment_t", "feedback_auroc", "expectation_auroc"),
    *("neural_aug_pos", "neural_aug_pos_null", "neural_aug_pos_p"),
)
# Fewer permuted trials than this are decoded sooner than workers start.
_WORTH_WORKERS_TRIALS = 5e6
_TABLES = (*TABLE_SUFFIXES, ".mat")
_WORKER_BYTES = 4e9  # to open a recording of ds004295's size


def analyze(request: Request, settings: Settings) -> StudyResult:
    with Pool(settings.workers or _workers_that_fit()) as pool:
        if request.path is None:
            validate_no_row_filters(settings)
            settings = settings.model_copy(update={"mapping": read_mapping(EXAMPLE_MAPPING)})
            sample = _example(settings, pool, request.progress)
        else:
            sample = _read(request.path, request, settings, pool)
        people = people_in(sample, settings)
        parts = split_by_condition(people, sample)
        decoded = _decode_all([*people, *parts], sample, settings, pool, request.progress)
    whole, by_condition = decoded[: len(people)], decoded[len(people) :]
    compared = comparison_section(whole, by_condition, sample, settings)
    return _result(sample, people, [one for one in whole if _is_recorded(one.person)], compared, settings)


def _workers_that_fit() -> int:
    return max(1, min(core_count(), int(psutil.virtual_memory().available / _WORKER_BYTES)))


def _example(settings: Settings, pool: Pool, progress: Progress) -> EEGTrials:
    progress("Simulating recordings")
    with TemporaryDirectory() as folder:
        return read_dataset(write_example(Path(folder)), settings, Path(folder, "features"), pool, progress)


def _read(path: Path | Table, request: Request, settings: Settings, pool: Pool) -> EEGTrials:
    if isinstance(path, Table):
        return read_feature_table(path, settings)
    has_tables = path.is_dir() and any(file.suffix.lower() in _TABLES for file in path.rglob("*"))
    if (path.is_dir() and not has_tables) or recordings_at(path):
        return read_dataset(path, settings, request.access.cache / "eeg-features", pool, request.progress)
    if path.is_file() and path.suffix and path.suffix.lower() not in _TABLES:
        raise UserError(
            f"{path.name} is neither a recording nor a table. Give a BIDS folder, a recording's main file "
            f"({listing(MAIN_SUFFIXES, 6)}) or a table of features, such as a CSV file.",
            "unsupported_file",
        )
    return read_feature_table(path, settings)


def _is_recorded(person: PersonTask) -> bool:
    return bool((person.trials["rejected"] != NO_SIGNALS).any())


def _decode_all(
    people: Sequence[PersonTask], sample: EEGTrials, settings: Settings, pool: Pool, progress: Progress
) -> list[Neural]:
    recorded = [person for person in people if _is_recorded(person)]
    if recorded:
        progress(f"Decoding, with {settings.permutations} permutations of each person's trials")
    is_small = sum(len(person.trials) for person in recorded) * settings.permutations < _WORTH_WORKERS_TRIALS
    jobs = [(person, sample.features, settings) for person in recorded]
    decoded = {}
    for index, found in pool.map(decode_person, jobs, here=settings.workers is None and is_small):
        if isinstance(found, Exception):
            raise found
        decoded[index] = found
    in_order = (decoded[index] for index in range(len(jobs)))
    return [next(in_order) if _is_recorded(person) else Neural(person) for person in people]


def _result(
    sample: EEGTrials, people: list[PersonTask], decoded: list[Neural], compared: Section, settings: Settings
) -> StudyResult:
    """Put the sections together, with the keys that every result has."""
    by_task = {task: [person for person in people if person.task == task] for task in sample.tasks}
    neural = {task: [one for one in decoded if one.person.task == task] for task in sample.tasks}
    rated = set(sample.frame.dropna(subset="expectation")["task"])
    # A task without ratings has no neural gap for anyone to be left out of.
    undecoded = [one.exclusion for one in decoded if one.exclusion and (one.person.task in rated or not one.draws)]
    exclusions = [*sample.exclusions, *undecoded]

    sections = [
        describe_design(sample),
        compared,
        commitment_section(by_task),
        _behaviour_figures(by_task, sample, settings),
    ]
    if any(one.draws for one in decoded):
        sections += [
            gap_section(neural, settings),
            decoder_section(neural, settings),
            drift_section(neural),
            feature_section(neural, sample.features),
            _neural_figures(neural, sample, settings),
            cross_modal_section(neural, settings),
        ]
    sections += [
        scalp_section(sample, settings),
        noise_section(by_task, settings),
        learning_section(by_task),
        truths_section(by_task, settings),
        split_half_section(by_task, sample, settings),
        quality_section(sample, exclusions, settings),
        export_section(sample, people, neural, settings),
    ]
    values: dict[str, Value] = {f"{task}.{key}": None for task in (*_FIXED_TASKS, *by_task) for key in _FIXED_KEYS}
    values["n_subjects"] = sample.frame["subject"].nunique()
    described = methods(
        sample,
        settings,
        n_decoded=len({one.person.subject for one in decoded if one.draws}),
        has_gap=bool(with_gap(decoded)),
        has_commitment=any(isfinite(person.commitment) for person in people),
    )
    opening = Section(values, notes=list(sample.notes), methods=described)
    result = joined(sample.name, sample.basis, [opening, *sections])
    return replace(result, findings=[*result.answers, *findings(sample, dict(result.values))])


def _behaviour_figures(by_task: dict[str, list[PersonTask]], sample: EEGTrials, settings: Settings) -> Section:
    section = Section()
    people = [person for group in by_task.values() for person in group]
    committed = any(isfinite(person.commitment) for person in people)
    if committed:
        section.figures["commitment"] = figures.behaviour_figure(by_task)
    if chooser := next((person for person in people if person.has_choices), None):
        section.figures["truths"] = figures.hmm_figure(chooser, settings)
    if (sample.frame["choice"] > 1).any():
        section.notes.append(
            Note(
                "With more than two options, choices give win-stay, lose-shift and commitment. The HMM, the RL values "
                "and the fitted parameters are defined for two, and are left out.",
                "many_options",
            )
        )
    if chooser and sample.choices_are_sides:
        win_stay = show(nan_mean([person.win_stay_in_events for person in people]))
        commitment = "comes from participants.tsv" if committed else "cannot be computed"
        section.notes.append(
            Note(
                f"The choice markers give the side of the screen, not the stimulus (win-stay from them is {win_stay}), "
                f"so commitment {commitment}. The HMM and RL truths and the parameters fitted to events rest on those "
                "markers, and so do not describe what people learnt.",
                "choices_are_sides",
            )
        )
    return section


def _neural_figures(by_task: dict[str, list[Neural]], sample: EEGTrials, settings: Settings) -> Section:
    section = Section()
    if any(with_gap(people) for people in by_task.values()):
        section.figures["neural_gap"] = figures.gap_figure(by_task, settings)
    section.figures["decoders"] = figures.decoder_figure(by_task, sample.features)
    return section
