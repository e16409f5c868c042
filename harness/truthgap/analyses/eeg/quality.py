"""The quality page of an EEG dataset, with its scalp maps."""

from collections import Counter
from collections.abc import Sequence

import mne
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap import stats
from truthgap.analyses.eeg.channels import MARKED_BAD, is_far_from_eyes
from truthgap.analyses.eeg.extraction import NO_SIGNALS, EEGTrials, Exclusion
from truthgap.analyses.eeg.neural import task_colors
from truthgap.analyses.eeg.settings import Settings, channel_key
from truthgap.analyses.eeg.signals import Health, Signals, within
from truthgap.base.errors import Note, listing
from truthgap.base.io import natural_order
from truthgap.results.figures import INK, NULL, SERIES, Figure, band, legend, literal, name_rows, panels, zero_line
from truthgap.results.result import ResultTable, Section

# --- Where on the scalp positive and negative feedback differ.

MONTAGE = "spherical_1005"
_MIN_FOR_A_MAP = 8
_ERP_STEP_SECONDS = 0.002


def mean_epoch(runs: Sequence[Signals], task: str, feedback: int, settings: Settings) -> tuple[pd.DataFrame, int]:
    """A person's ERP over all runs, a column a channel, and how many trials are in it.

    It is put on one grid of times, since recordings may differ in rate.
    """
    start, end = settings.signal.epoch
    grid = np.linspace(start, end, round((end - start) / _ERP_STEP_SECONDS) + 1).round(6)
    parts = [
        (n, _on_grid(erp, run, grid))
        for run in runs
        for (its_task, its_feedback, n), erp in zip(run.conditions, run.erps, strict=True)
        if (its_task, its_feedback) == (task, feedback)
    ]
    total = sum(n for n, _ in parts)
    if not total:
        return pd.DataFrame(index=grid), 0
    # A channel that is bad in one run is the mean of the others.
    sums = pd.concat([erp * n for n, erp in parts]).groupby(level=0).sum(min_count=1)
    return sums / pd.concat([erp.notna() * n for n, erp in parts]).groupby(level=0).sum(), total


def _on_grid(erp: NDArray[np.float64], run: Signals, grid: NDArray[np.float64]) -> pd.DataFrame:
    frame = pd.DataFrame(np.array([np.interp(grid, run.times, row) for row in erp]).T, grid, run.channels)
    frame.loc[(grid < run.times[0] - 1 / run.rate) | (grid > run.times[-1] + 1 / run.rate)] = np.nan
    return frame


def scalp_section(sample: EEGTrials, settings: Settings) -> Section:
    """Where on the scalp positive and negative feedback differ."""
    section, rows, maps = Section(), [], {}
    montage = mne.channels.make_standard_montage(MONTAGE)
    spelling = {channel_key(name): name for name in montage.ch_names}
    for task in sample.tasks:
        differences = _differences(sample, task, settings)
        if differences.empty:
            continue
        frontal, posterior = (
            differences.reindex(columns=list(dict.fromkeys(map(channel_key, names)))).mean(axis=1)
            for names in (settings.mapping.channels.frontal, settings.mapping.channels.posterior)
        )
        test = stats.one_sample(frontal - posterior)
        means = differences.mean().dropna().rename(index=spelling)
        peak = str(means.abs().idxmax())
        section.record(
            f"{task}.", scalp_n=len(differences), scalp_frontal=frontal.mean(), scalp_posterior=posterior.mean()
        )
        section.record(f"{task}.", scalp_difference=test.mean, scalp_difference_p=test.p, scalp_peak=peak)
        rows.append(
            {"Task": task, "People": len(differences), "Frontal": frontal.mean(), "Posterior": posterior.mean()}
            | {"t": test.t, "p": test.p, "Largest at": peak}
        )
        if len(placed := means[means.index.isin(montage.ch_names)]) >= _MIN_FOR_A_MAP:
            maps[task] = placed
    start, end = (round(1000 * time) for time in settings.signal.scalp_window)
    measure = f"The ERP after positive minus negative feedback, {start} to {end} ms, in µV"
    section.add_table("scalp", rows, f"{measure}; t is frontal minus posterior.", hide_empty=True)
    if maps:
        section.figures["scalp"] = _scalp_maps(maps, montage, f"{measure}: the mean over people.")
    return section


def _differences(sample: EEGTrials, task: str, settings: Settings) -> pd.DataFrame:
    """A row for each person with enough trials of both kinds, a column a channel."""
    rows = []
    for runs in sample.signals.values():
        (negative, n_negative), (positive, n_positive) = (mean_epoch(runs, task, kind, settings) for kind in (0, 1))
        if min(n_negative, n_positive) >= settings.min_scalp_trials:
            window = within(positive.index.to_numpy(), settings.signal.scalp_window)
            rows.append((positive - negative)[window].mean(skipna=False))
    return pd.DataFrame(rows).dropna(how="all")


def _scalp_maps(maps: dict[str, pd.Series], montage: mne.channels.DigMontage, caption: str) -> Figure:
    axes = panels(len(maps))
    limit = max(values.abs().max() for values in maps.values())
    for ax, (task, values) in zip(axes, maps.items(), strict=True):
        info = mne.create_info(list(values.index), 1.0, "eeg").set_montage(montage)
        image, _ = mne.viz.plot_topomap(
            values.to_numpy(), info, axes=ax, vlim=(-limit, limit), image_interp="linear", show=False
        )
        ax.set_title(literal(task))
        ax.figure.colorbar(image, ax.inset_axes((1.05, 0.1, 0.05, 0.8)), label="Positive − negative (µV)")
    return Figure.of(axes, caption)


# --- The quality page: who needs a look, kept epochs, ERPs, and who was left out and why.

_MAX_NAMED_IN_NOTES = 6
_PEOPLE_A_PANEL = 20
_MAX_MARKED_CHANNELS = 0.1  # as a share of the cap
_MIN_LAPSE_SHARE, _MIN_LAPSE_EPOCHS = 0.05, 3  # from which a channel's fault is more than a glitch


def quality_section(sample: EEGTrials, exclusions: Sequence[Exclusion], settings: Settings) -> Section:
    """The page on the data's quality: who was left out, and who needs a look."""
    section = Section(values={"n_exclusions": len(exclusions)})
    _add_summary(section, sample, exclusions, settings)
    ordered = sorted(exclusions, key=lambda exclusion: natural_order(exclusion.subject))
    rows = [dict(zip(("Subject", "Recording or task", "Left out of", "Reason"), row, strict=True)) for row in ordered]
    section.add_table("quality_exclusions", rows, "Who was left out, and why.", hide_empty=True)
    by_reason: dict[tuple[str, str], dict[str, None]] = {}
    for subject, what, left_out_of, reason in ordered:
        name = what if what not in sample.tasks else f"{subject} ({what})" if len(sample.tasks) > 1 else subject
        by_reason.setdefault((left_out_of, reason), {})[f"subject {name}" if name[0].isdecimal() else name] = None
    notes = [
        Note(f"Left {listing(names, 6)} out of {part}: {reason}", "excluded")
        for (part, reason), names in by_reason.items()
    ]
    section.notes += notes[:_MAX_NAMED_IN_NOTES]
    if len(notes) > _MAX_NAMED_IN_NOTES:
        section.notes.append(Note(f"The quality page has all {len(exclusions)} exclusions.", "more_exclusions"))
    remarks = [{"Subject": subject, "Remark": remark} for subject, remark in sample.remarks.items()]
    section.add_table(
        "quality_remarks", remarks, "What the dataset's authors remark. It excludes nobody here.", hide_empty=True
    )
    if sample.features or sample.signals:
        _add_epochs(section, sample, settings)
    if sites := _erp_sites(sample, settings):
        section.figures["quality_erps"] = _erps(sample, sites, settings)
    section.quality = [*section.tables, *section.figures]
    return section


def _add_summary(section: Section, sample: EEGTrials, exclusions: Sequence[Exclusion], settings: Settings) -> None:
    """A row a person and task, those who need a look first."""
    measured = bool(sample.features or sample.signals)
    rows, set_aside = [], []
    for task in sample.tasks:
        for subject, trials in sample.of_task(task):
            runs = [run for run in sample.signals.get(subject, []) if task in run.health]
            bad = dict(item for run in runs for item in run.health[task].bad_channels.items())
            health = [run.health[task] for run in runs]
            lapses = {name: fault for name, fault in _lapses(health, len(trials)).items() if name not in bad}
            if bad:
                set_aside.append(f"{subject}: {_with_faults(bad)}")
            # A recording of which nothing is known may have been of any task.
            places = {task, *trials["run"]}
            own = [
                e for e in exclusions if e.subject == subject and (e.what in places or e.left_out_of == "everything")
            ]
            reasons = _losses(trials, health, settings) if measured else []
            reasons += [doubt for run in _runs_of(sample, subject, task) for doubt in run.warnings]
            reasons += _channel_faults(bad, max((len(run.channels) for run in runs), default=0))
            if lapses:
                reasons.append(
                    f"{_with_faults(lapses)}: to do without a channel and keep those trials, mark it bad in this "
                    "recording or its channels.tsv, or list it for everyone under channels.ignore in the mapping."
                )
            if lacking := _lacking_features(sample, trials):
                reasons.append(f"No {listing(lacking)} feature.")
            if reasons:  # which tell of the lost epochs already
                own = [e for e in own if not (e.what == task and getattr(e.reason, "code", "") == "few_epochs")]
            reasons += [e.reason for e in own]
            rows.append(
                {"Subject": subject, "Task": task, "Trials": len(trials)}
                | {"Kept": (trials["rejected"] == "").sum() if measured else None}
                | {"Bad channels": _with_faults(lapses | bad)}
                | {"Needs a look": " ".join(dict.fromkeys(reasons))}
            )
    present = set(sample.frame["subject"])
    for subject in dict.fromkeys(e.subject for e in exclusions if e.subject not in present):
        reasons = list(dict.fromkeys(e.reason for e in exclusions if e.subject == subject))
        rows.append(
            {"Subject": subject, "Task": "", "Trials": 0, "Kept": 0 if measured else None, "Bad channels": ""}
            | {"Needs a look": " ".join(reasons)}
        )
    rows.sort(key=lambda row: (not row["Needs a look"], natural_order(str(row["Subject"]))))
    summary = pd.DataFrame(rows).dropna(axis=1, how="all")
    section.tables["quality_summary"] = ResultTable(summary, "A row for each person and task.", in_report=False)
    names = list(dict.fromkeys(row["Subject"] for row in rows if row["Needs a look"]))
    section.values["n_need_a_look"] = len(names)
    if names:
        section.notes.append(
            Note(f"These need a look, for reasons that the quality page gives: {listing(names, 8)}.", "needs_a_look")
        )
    if named := listing(dict.fromkeys(set_aside), 4):
        section.notes.append(Note(f"Bad channels, which were kept out of any new reference: {named}.", "bad_channels"))


def _runs_of(sample: EEGTrials, subject: str, task: str) -> list[Signals]:
    """Those that hold the task, and those of which no epoch at all could be cut."""
    return [run for run in sample.signals.get(subject, []) if task in run.health or not run.health]


def _with_faults(faults: dict[str, str]) -> str:
    return ", ".join(f"{name} ({fault})" for name, fault in faults.items())


def _lapses(health: Sequence[Health], n_trials: int) -> dict[str, str]:
    """Channels that fail for a part of a task, too short for them to be set aside. Blinks are no such fault."""
    dead = sum((Counter(own.dead_epochs) for own in health), Counter[str]())
    large = sum((Counter(own.too_large) for own in health), Counter[str]())
    counts = [(name, "noisy", n) for name, n in large.items() if is_far_from_eyes(name)]
    counts += [(name, "dead", n) for name, n in dead.items()]
    least = max(_MIN_LAPSE_EPOCHS, _MIN_LAPSE_SHARE * n_trials)
    return {name: f"{fault} in {n} of {n_trials} trials" for name, fault, n in counts if n >= least}


def _losses(trials: pd.DataFrame, health: Sequence[Health], settings: Settings) -> list[str]:
    causes = trials["rejected"][trials["rejected"] != ""]
    kept = len(trials) - len(causes)
    if kept >= settings.min_kept_share * len(trials) or (causes == NO_SIGNALS).sum() == len(trials):
        return []
    reasons = [f"Kept {kept} of {len(trials)} trials; the commonest cause: {causes.mode()[0]}."]
    large = sum((Counter(own.too_large) for own in health), Counter[str]())
    large = Counter({name: n for name, n in large.items() if not any(name in own.bad_channels for own in health)})
    if large.total() > len(causes) / 2:
        names = [name for name, n in large.most_common(4) if n >= large.total() / 10]
        blinks = "" if all(map(is_far_from_eyes, names)) else " If those are blinks, remove them first, such as by ICA."
        reasons += [f"The largest swings are at {listing(names)}.{blinks}"] if names else []
    return reasons


def _channel_faults(bad: dict[str, str], n_channels: int) -> list[str]:
    """A channel that the user has marked bad has had its look, unless there are many."""
    found = [f"{name}: {fault}." for name, fault in bad.items() if fault != MARKED_BAD]
    n_marked = len(bad) - len(found)
    many = n_marked > _MAX_MARKED_CHANNELS * (n_channels + n_marked)
    return [*found, f"{n_marked} of {n_channels + n_marked} channels are marked bad."] if many else found


def _lacking_features(sample: EEGTrials, trials: pd.DataFrame) -> list[str]:
    """Those that this person has not. One that the cap or the epochs give to nobody is a note on the dataset."""
    kept = trials[trials["rejected"] == ""]
    return [feature for feature in sample.features if kept[feature].isna().any()]


def _add_epochs(section: Section, sample: EEGTrials, settings: Settings) -> None:
    """The table and figure of kept and rejected epochs."""
    rows, shares = [], {}
    for task in sample.tasks:
        for subject, trials in sample.of_task(task):
            reasons = Counter(trials["rejected"])
            kept = reasons.pop("", 0)
            runs = [run for run in sample.signals.get(subject, []) if task in run.health]
            too_large = sum((Counter(run.health[task].too_large) for run in runs), Counter[str]())
            shares[subject, task] = kept / len(trials)
            rows.append(
                {"Subject": subject, "Task": task, "Trials": len(trials), "Kept": kept}
                | {"Rejected": "; ".join(f"{n}: {reason}" for reason, n in reasons.most_common())}
                | {"Noisiest channel": too_large.most_common(1)[0][0] if too_large else None}
                | {"Rate (Hz)": listing(sorted({f"{run.rate:g}" for run in runs})) or None}
            )
        section.record(
            f"{task}.", n_epochs_kept=int(((sample.frame["task"] == task) & (sample.frame["rejected"] == "")).sum())
        )
    rows.sort(key=lambda row: natural_order(str(row["Subject"])))
    section.add_table(
        "quality_epochs", rows, "Each person's kept epochs, and why the others were rejected.", hide_empty=True
    )

    subjects = list(sample.frame["subject"].unique())
    axes = panels(-(-len(subjects) // _PEOPLE_A_PANEL))
    width = 0.8 / len(sample.tasks)
    for ax, start in zip(axes, range(0, len(subjects), _PEOPLE_A_PANEL), strict=True):
        own = subjects[start : start + _PEOPLE_A_PANEL]
        for index, (task, color) in enumerate(task_colors(sample.tasks).items()):
            percents = [100 * shares.get((subject, task), np.nan) for subject in own]
            ax.barh(
                np.arange(len(own)) - 0.4 + (index + 0.5) * width, percents, width, color=color, label=literal(task)
            )
        name_rows(ax, own)
        ax.axvline(100 * settings.min_kept_share, color=INK, linewidth=0.8, linestyle="--")
        ax.set(ylabel="Subject", xlabel="Epochs kept (%)", xlim=(0, 100))
    legend(axes[0])
    caption = "The share of each person's trials that has features. Short of the dashed line, a person needs a look."
    section.figures["quality_epochs_kept"] = Figure.of(axes, caption)


def _erp_sites(sample: EEGTrials, settings: Settings) -> list[str]:
    """Those of theta and the P300, or where the cap has neither, its first channel."""
    runs = [run for runs in sample.signals.values() for run in runs]
    known = [name for run in runs for n, name in enumerate(run.channels) if np.isfinite(run.erps[:, n]).any()]
    usual = dict.fromkeys([settings.mapping.channels.theta[0], settings.mapping.channels.p300[0]])
    return [site for site in usual if channel_key(site) in known] or [name.upper() for name in known[:1]]


def _erps(sample: EEGTrials, sites: list[str], settings: Settings) -> Figure:
    axes = panels(len(sites) * len(sample.tasks), columns=len(sites), sharey=True)
    for row, task in enumerate(sample.tasks):
        for feedback, name, color in ((1, "positive", SERIES[2]), (0, "negative", SERIES[4])):
            found = [mean_epoch(runs, task, feedback, settings) for runs in sample.signals.values()]
            erps = [erp for erp, n_trials in found if n_trials]
            for ax, site in zip(axes[row * len(sites) :], sites, strict=False):
                ax.set(title=literal(f"{task}, {site}"), xlabel="Time from feedback (ms)", ylabel="Amplitude (µV)")
                if here := [erp[channel_key(site)] for erp in erps if channel_key(site) in erp]:
                    curves, times = np.array(here), erps[0].index.to_numpy() * 1000
                    ax.plot(times[::2], curves.T[::2], color=NULL, linewidth=0.3, zorder=0)
                    band(ax, times, curves, color, f"{name} feedback")
    for ax in axes:
        zero_line(ax)
        ax.axvline(0, color=INK, linewidth=0.6)
    legend(next(ax for ax in axes if ax.get_legend_handles_labels()[0]))
    return Figure.of(axes, "ERPs of the kept epochs: the mean over people with its 95% interval; each person in grey.")
