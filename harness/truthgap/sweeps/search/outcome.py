"""What a search found, checked on seeds that it did not use."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from optuna import Study
from optuna.trial import FrozenTrial, TrialState

from truthgap import stats
from truthgap.base.errors import Note, listing
from truthgap.models.recipes import load_recipe
from truthgap.results.comparison import BASELINE, show_t_star
from truthgap.results.figures import (
    FEEDBACK,
    GAP,
    INK,
    NULL,
    TRUTH,
    Figure,
    house_style,
    legend,
    literal,
    log_scale,
    panels,
)
from truthgap.results.formatting import show, show_interval, show_p
from truthgap.results.result import ResultTable, StudyResult, Value, prefixed
from truthgap.stats import SIGNIFICANCE, mean_band
from truthgap.stats.ranks import compare_methods
from truthgap.sweeps.config import SearchConfig
from truthgap.sweeps.search.trials import Evaluation, failure_cause, worst_trial

# --- A search's figures.


def against_setting(
    name: str, log: bool, trials: Sequence[FrozenTrial], by_seed: Mapping[Any, pd.DataFrame], accuracy: str, label: str
) -> Figure:
    axes = panels(3)
    settings = [trial.params[name] for trial in trials]
    censored = np.array([by_seed[trial.number]["t_star_censored"].mean() > 0 for trial in trials])
    results = {accuracy: (label, TRUTH), "aug_norm": ("AUG_norm", GAP), "t_star": ("T* (epochs)", INK)}
    for ax, (result, (axis, color)) in zip(axes, results.items(), strict=True):
        band = mean_band(np.column_stack([by_seed[trial.number][result] for trial in trials]))
        mean, low, high = np.clip(band, 0, np.inf if result == "t_star" else 1)
        bound = censored & (result == "t_star")
        ax.errorbar(
            settings, mean, np.nan_to_num([mean - low, high - mean]) * ~bound, fmt="none", ecolor=NULL, elinewidth=0.8
        )
        ax.plot(settings, np.where(bound, np.nan, mean), "o", color=color, ms=4)
        ax.plot(settings, np.where(bound, mean, np.nan), "^", color=color, ms=5, fillstyle="none")
        ax.axhline(by_seed[BASELINE][result].mean(), color=FEEDBACK, linestyle="--", label=BASELINE)
        ax.set(xlabel=literal(name), ylabel=axis)
        if log:
            log_scale(ax)
    legend(axes[0])
    caption = f"Each complete trial against {name}: the mean and its 95% interval over seeds."
    bounds = " A triangle is only a lower bound of T*, since the gap never opened in some of its runs."
    return Figure.of(axes, caption + (bounds if censored.any() else ""))


def history(trials: pd.DataFrame, label: str) -> Figure:
    (ax,) = panels()
    ax.scatter(trials["trial"], trials["accuracy"], s=16, color=FEEDBACK, label="complete trial")
    ax.step(trials["trial"], trials["accuracy"].cummax().ffill(), where="post", color=TRUTH, label="best so far")
    ax.set(xlabel="trial", ylabel=label)
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    legend(ax)
    return Figure.of(ax, "The search's history.")


def plot_front(trials: pd.DataFrame, label: str) -> Figure:
    (ax,) = panels()
    best = trials[trials["on_front"]].sort_values("aug_norm")
    ax.scatter(trials["aug_norm"], trials["accuracy"], s=16, color=NULL, label="trial")
    ax.plot(best["aug_norm"], best["accuracy"], "o-", color=TRUTH, drawstyle="steps-post", label="Pareto front")
    ax.set(xlabel="AUG_norm", ylabel=label)
    legend(ax)
    return Figure.of(ax, "Accuracy against memorisation. No trial beats one on the front in both.")


# --- What a search found, checked on seeds that it did not use.

ORACLE = Note("Oracle: this search was steered by true validation labels, which a real user does not have.", "oracle")
_TIE = 1e-12
_BALANCED = "test_balanced_acc_best"


def make_outcome(study: Study, best: FrozenTrial, evaluation: Evaluation) -> StudyResult:
    """Train the best trial, the worst and dense on fresh seeds, and report on them, all stopped early alike."""
    config, trials, worst = evaluation.config, study.get_trials(), worst_trial(study)
    accuracy, label, dense = config.accuracy, config.accuracy_label, load_recipe(BASELINE)
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    searched = evaluation.by_seed(
        {trial.number: evaluation.trial_runs(trial.number, trial.params) for trial in complete}
        | {BASELINE: evaluation.other_runs(dense, config.seeds)},
        [accuracy, "aug_norm", "t_star", "t_star_censored"],
    )
    rivals = {"best": evaluation.recipe(best.params), "worst": evaluation.recipe(worst.params), BASELINE: dense}
    fresh = evaluation.on_fresh_seeds(rivals)

    # Trials at nearby settings share their seeds' luck, so a test across trials would find effects in noise.
    # The best against the worst, on new seeds, is a fair one.
    chosen_by = pd.DataFrame({role: own[accuracy] for role, own in fresh.items()})
    lead = compare_methods(chosen_by, [("best", "worst")], "seed", alternative="greater").iloc[0]
    effect_p, differs = lead["p"], bool(lead["verdict"] > 0)
    n_tied = sum(abs(trial.values[0] - best.values[0]) < _TIE for trial in complete)
    value = _share(searched[best.number][accuracy])
    test, dense_test = (_share(fresh[role][config.test_accuracy]) for role in ("best", BASELINE))
    gain, balanced_gain, last_gain = (
        stats.mean_interval(fresh["best"][result] - fresh[BASELINE][result], within=(-1, 1))
        for result in (config.test_accuracy, _BALANCED, "test_acc")
    )
    states = [trial.state for trial in trials]
    values: dict[str, Value] = {
        "n_trials": len(trials),
        "n_failed": sum(failure_cause(trial) is not None for trial in trials),
        "n_tied": n_tied,
        "n_pruned": states.count(TrialState.PRUNED),
        **prefixed("best_value", value),
        "best_value": best.values[0],
        **{f"best.{name}": setting for name, setting in best.params.items()},
        "oracle": config.uses_true_labels,
        "makes_difference": differs,
        "difference_p": effect_p,
        **prefixed("test_acc", test),
        **prefixed("dense_test_acc", dense_test),
        **prefixed("test_acc_gain", gain),
        **prefixed("balanced_acc_gain", balanced_gain),
        **prefixed("last_epoch_gain", last_gain),
    }

    verdict = verdict_on(best, worst, stats.Interval(*lead[["lead", "low", "high"]]), effect_p, config)
    if 1 < n_tied < len(complete):
        verdict += f" {n_tied} of the {len(trials)} trials tied for the highest value, and this is the first of them."
    findings = [
        verdict,
        f"Its {label} is {show_interval(value)} over the search's {len(config.seeds)} seeds, which flatters it as "
        f"the best of {len(trials)} trials; dense has {show(searched[BASELINE][accuracy].mean())}.",
        f"On the fresh seeds, with both stopped early, its test accuracy is {show_interval(test)}; dense has "
        f"{show_interval(dense_test)}. The paired difference is {show_interval(gain)}, and in balanced accuracy "
        f"{show_interval(balanced_gain)}.",
    ]
    notes = [Note("Brackets are 95% intervals over seeds.", "intervals"), *failure_notes(trials)]
    if config.uses_true_labels:
        notes.append(ORACLE)

    table = _trial_table(trials, searched, accuracy)
    tables = {
        "fresh_seeds": ResultTable(_fresh_table(fresh, config), f"On {config.fresh_seeds} fresh seeds, stopped early"),
        "trials": ResultTable(table, "Every trial", in_report=False),
    }
    with house_style():
        drawn = {
            f"by_{name}": against_setting(name, config.search[name].log, complete, searched, accuracy, label)
            for name in best.params
        }
        drawn["history"] = history(table, label)
        drawn["front"] = plot_front(table, label)
    if config.pareto:
        front = table[table["on_front"]].sort_values("aug_norm")
        front["t_star"] = [show_t_star(t.t_star, t.share_censored > 0, config.epochs) for t in front.itertuples()]
        front = front.drop(columns=["state", "cause", "on_front", "share_censored"], errors="ignore")
        tables["front"] = ResultTable(front, "The Pareto front of accuracy against AUG_norm")
        values["n_front"] = len(front)
    return StudyResult(study.study_name, "own", values, findings, tables, drawn, notes)


def failure_notes(trials: Sequence[FrozenTrial]) -> list[Note]:
    """A sentence for each cause."""
    by_cause = defaultdict(list)
    for trial in trials:
        if cause := failure_cause(trial):
            again = " The same command tries again." if trial.state == TrialState.RUNNING else ""
            by_cause[f"{cause.rstrip('.')}.{again}"].append(trial.number)
    return [
        Note(f"{'Trials' if len(own) > 1 else 'Trial'} {listing(own)} failed: {cause}", "failed_trials")
        for cause, own in by_cause.items()
    ]


def compare_tuned(name: str, entries: Sequence[tuple[Evaluation, FrozenTrial]]) -> StudyResult:
    """Several recipes, each with its best trial, on fresh seeds. Validation orders them, and the test rows check it."""
    first = entries[0][0]
    config, best = first.config, {each.searched.variant: trial for each, trial in entries}
    recipes = {each.searched.variant: each.recipe(trial.params) for each, trial in entries}
    fresh = first.on_fresh_seeds(recipes)
    means = pd.Series({key: own[config.accuracy].mean() for key, own in fresh.items()}).round(12)
    leader, *others = order = list(means.sort_values(ascending=False, kind="stable").index)
    accuracies = pd.DataFrame({key: own[config.test_accuracy] for key, own in fresh.items()})
    tests = compare_methods(accuracies, [(leader, other) for other in others], "seed").set_index("second")
    behind = {test.Index: show_interval(stats.Interval(test.lead, test.low, test.high)) for test in tests.itertuples()}
    table = pd.DataFrame(
        {
            "recipe": key,
            "best trial": _settings(best[key]),
            config.accuracy_label: show_interval(_share(fresh[key][config.accuracy])),
            "test accuracy": show_interval(_share(accuracies[key])),
            "balanced": show_interval(_share(fresh[key][_BALANCED])),
            "behind the first by": behind.get(key, ""),
            "Holm p": tests["holm_p"].get(key, np.nan),
        }
        for key in order
    )
    beaten, beating = (list(tests.index[tests["verdict"] == verdict]) for verdict in (1, -1))
    # A lead in accuracy may come from answering the commonest class.
    turned = [key for key in beaten if fresh[key][_BALANCED].mean() > fresh[leader][_BALANCED].mean() + _TIE]
    tied = [other for other in others if means[other] == means[leader]]
    finding = (
        f"Once tuned, {leader} has the highest {config.accuracy_label} on fresh seeds"
        f"{f', tied with {listing(tied)}' if tied else ''}. Its test accuracy is reliably higher than that of "
        f"{listing(beaten) or 'no other recipe'}"
    )
    finding += f", and reliably lower than that of {listing(beating)}." if beating else "."
    finding += f" By balanced accuracy it is behind {listing(turned)}." if turned else ""
    notes = [Note("Paired t-tests over seeds, Holm-corrected. They speak of these datasets alone.", "paired_tests")]
    if told := [key for key, recipe in recipes.items() if recipe.settings.get("knows_noise") == "told"]:
        notes.append(
            Note(f"Told the noise, which a real user does not know: {listing(told)}.", "told_noise", names=told)
        )
    tables = {
        "recipes": ResultTable(table, f"Each recipe's best trial on {config.fresh_seeds} fresh seeds, stopped early")
    }
    values: dict[str, Value] = {"best_recipe": leader, "n_beaten": len(beaten) - len(turned)}
    return StudyResult(
        name, "own", values, [finding], tables, notes=notes + ([ORACLE] if config.uses_true_labels else [])
    )


def verdict_on(best: FrozenTrial, worst: FrozenTrial, lead: stats.Interval, p: float, config: SearchConfig) -> str:
    names, winner = " and ".join(best.params), _settings(best)
    check = (
        f"on {config.fresh_seeds} fresh seeds its lead over the worst trial ({_settings(worst)}) "
        f"is {show_interval(lead)}"
    )
    if best.params == worst.params:
        return f"No difference beyond seed noise was found for {names}: no trial does better than {winner}, or worse."
    if p < SIGNIFICANCE:
        return f"Best: {winner}. The choice matters: {check}, one-sided {show_p(p)}."
    if lead.high < 0:
        opening = "The search's order was reversed on fresh seeds"
    elif lead.low <= 0:
        opening = f"No difference beyond seed noise was found for {names} in {config.accuracy_label}"
    else:
        opening = "Too few fresh seeds gave a result that could be tested"
    return f"{opening}, so there is no winner to trust. The highest value came at {winner}, but {check}."


def _settings(trial: FrozenTrial) -> str:
    return ", ".join(f"{name} = {f'{v:.3g}' if isinstance(v, float) else v}" for name, v in trial.params.items())


def _trial_table(trials: list[FrozenTrial], searched: dict[object, pd.DataFrame], accuracy: str) -> pd.DataFrame:
    table = pd.DataFrame(
        {"trial": each.number, "state": "fail" if failure_cause(each) else each.state.name.lower(), **each.params}
        for each in trials
    )
    results = {"accuracy": accuracy, "aug_norm": "aug_norm", "t_star": "t_star", "share_censored": "t_star_censored"}
    for column, result in results.items():
        table[column] = [searched[t.number][result].mean() if t.number in searched else np.nan for t in trials]
    gains = np.column_stack([table["accuracy"], -table["aug_norm"]])
    beaten = [((gains >= own).all(axis=1) & (gains > own).any(axis=1)).any() for own in gains]
    causes = [failure_cause(trial) for trial in trials]
    table = table.assign(cause=causes) if any(causes) else table
    return table.assign(on_front=~np.array(beaten) & table["accuracy"].notna())


def _fresh_table(fresh: dict[str, pd.DataFrame], config: SearchConfig) -> pd.DataFrame:
    stopped = {config.accuracy_label: config.accuracy, "test accuracy": config.test_accuracy, "balanced": _BALANCED}
    not_stopped = {"last epoch": "test_acc", "memorised": "memorised", "AUG norm": "aug_norm"}
    return pd.DataFrame(
        {
            "trial": role,
            **{heading: show_interval(_share(own[name])) for heading, name in stopped.items()},
            **{heading: own[name].mean() for heading, name in not_stopped.items()},
        }
        for role, own in fresh.items()
    )


def _share(by_seed: pd.Series) -> stats.Interval:
    return stats.mean_interval(by_seed, within=(0, 1))
