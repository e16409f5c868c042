"""How many people and trials a study needs to detect a difference in learning, by simulation.

Many learners of each kind are simulated and measured once, as `analyze` measures people. Studies of every size are
then drawn from them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from matplotlib.ticker import NullFormatter, ScalarFormatter
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field
from scipy import stats
from threadpoolctl import threadpool_limits

import truthgap
from truthgap.analyses.learning_models import MODELS, Choices, Floats, Model, Parameters, Task, fit, get_model
from truthgap.analyses.reversal.data import Person
from truthgap.analyses.reversal.measures import without_nulls
from truthgap.analyses.reversal.pilot import Pilot, get_design, read_pilot
from truthgap.analyses.reversal.settings import COMPARED, MEASURES, Settings
from truthgap.analyses.reversal.user_model import load_models
from truthgap.base.config import Config, OneOrMore, validate
from truthgap.base.errors import Note, UserError, listing, setting, suggestion
from truthgap.base.hashing import generator
from truthgap.base.io import expanded
from truthgap.base.outputs import check_folder
from truthgap.base.progress import Progress, silent
from truthgap.base.settings import Flag, from_keywords, pairs
from truthgap.results.export import export_result
from truthgap.results.figures import NULL, Figure, house_style, legend, literal, panels
from truthgap.results.result import ResultTable, Section, StudyResult, joined, keyed_under
from truthgap.stats import SIGNIFICANCE
from truthgap.stats.groups import censored_last

# --- The planned study.

MAX_PEOPLE = 500
_SIZES = np.arange(4, MAX_PEOPLE + 1)  # with fewer in a group, no permutation test can pass
_MIN_WITHIN = 6  # the same for sign flips


def _split_at_commas(given: Any) -> Any:
    return given.split(",") if isinstance(given, str) else given


Rate = Annotated[float, Field(ge=0, le=1)]
Spread = Annotated[tuple[float, Annotated[float, Field(gt=0)]], BeforeValidator(_split_at_commas)]


class PowerSettings(Config):
    """What is not given comes from the pilot, or else from `_USUAL`."""

    difference: Annotated[
        dict[str, float],
        pairs("NAME=DIFFERENCE, such as alpha=-0.15"),
        Flag("The difference in a parameter's mean that is to be detected.", metavar="NAME=SIZE"),
    ] = {}
    parameter: Annotated[
        dict[str, Spread],
        pairs("NAME=MEAN,SD, such as alpha=0.5,0.15"),
        Flag("A parameter's mean and SD across people, in place of the pilot's.", metavar="NAME=MEAN,SD"),
    ] = {}
    model: Annotated[str | None, Flag("A shipped model, or FILE.py:NAME. Default: the pilot's best, or plain.")] = None
    people: Annotated[
        tuple[Annotated[int, Field(ge=4, le=MAX_PEOPLE)], ...],
        OneOrMore,
        Flag("People in each group, for whom to state the power. Default: 20,40,80.", takes_commas=True, metavar="N"),
    ] = (20, 40, 80)
    trials: Annotated[
        tuple[Annotated[int, Field(ge=10, le=5000)], ...],
        OneOrMore,
        Flag("Trials a person. Default: the pilot's, or 140; and twice that.", takes_commas=True, metavar="N"),
    ] = ()
    within: Annotated[bool, Flag("The same people do both conditions, each with that many trials.")] = False
    correlation: Annotated[Rate, Flag("With --within: of a person's true parameters between conditions.")] = 0.7
    block_length: Annotated[
        Annotated[int, Field(ge=0)] | None, Flag("Trials between reversals; 0 for none. Default: the pilot's, or 20.")
    ] = None
    reward_rates: Annotated[
        Annotated[tuple[Rate, Rate], BeforeValidator(_split_at_commas)] | None,
        Flag("Of the best option and the others. Default: the pilot's, or 0.8,0.2.", takes=str, metavar="BEST,OTHER"),
    ] = None
    options: Annotated[Annotated[int, Field(ge=2, le=10)] | None, Flag("Default: the pilot's, or 2.")] = None
    sessions: Annotated[
        Annotated[int, Field(ge=1, le=100)] | None,
        Flag("Sessions that a person's trials are divided into, each learnt afresh. Default: the pilot's, or 1."),
    ] = None
    forced_share: Annotated[
        Annotated[float, Field(ge=0, le=0.9)] | None,
        Flag("The share of trials on which a random option is forced. Default: the pilot's, or 0."),
    ] = None
    target: Annotated[float, Field(ge=0.5, lt=1), Flag("The power to reach.")] = 0.8
    learners: Annotated[int, Field(ge=100, le=50_000), Flag("How many are simulated in each group.")] = 2000
    studies: int = Field(2000, ge=100, le=20_000)
    seed: int = 0


_USUAL: dict[str, Any] = {
    "trials": 140,
    "block_length": 20,
    "reward_rates": (0.8, 0.2),
    "options": 2,
    "sessions": 1,
    "forced_share": 0,
}


@dataclass(frozen=True)
class Plan:
    model: Model
    groups: tuple[dict[str, tuple[float, float]], ...]  # of both: each parameter's mean and SD
    trials: tuple[int, ...]
    block_length: int
    reward_rates: tuple[float, float]
    n_options: int
    correlation: float | None  # None between groups
    n_sessions: int = 1
    forced_share: float = 0

    def session(self, n_trials: int) -> NDArray[np.int64]:
        return np.arange(n_trials) * self.n_sessions // n_trials

    def best(self, n_trials: int) -> NDArray[np.int64]:
        session = self.session(n_trials)
        within = np.arange(n_trials) - np.searchsorted(session, session)
        return within // (self.block_length or n_trials) % self.n_options

    def task(self, n_trials: int, n_learners: int, rng: np.random.Generator) -> Task:
        payoff = np.where(self.best(n_trials)[:, None] == np.arange(self.n_options), *self.reward_rates)
        restart = np.diff(self.session(n_trials), prepend=-1) > 0
        forced = None
        if n_forced := round(self.forced_share * n_trials):
            is_forced = rng.permuted(np.tile(np.arange(n_trials) < n_forced, (n_learners, 1)), axis=1)
            forced = np.where(is_forced, rng.integers(self.n_options, size=is_forced.shape), -1)
        return Task(np.tile(payoff, (n_learners, 1, 1)), np.tile(restart, (n_learners, 1)), forced)


def make_plan(pilot: Mapping[str, Any], settings: PowerSettings) -> Plan:
    """`pilot` holds the values of a reversal study, and may be empty."""
    name = settings.model or pilot.get("best_hierarchical_model") or "plain"
    if name not in MODELS and ":" not in name:
        raise UserError(
            f'There is no shipped model "{name}". {suggestion(name, MODELS, "Shipped")} Name your own with '
            f"{setting('model', 'FILE.py:NAME')}.",
            "unknown_name",
        )
    model = get_model(name) if name in MODELS else load_models([name])[0]
    for key in (key for key in (*settings.parameter, *settings.difference) if key not in model.bounds):
        hint = suggestion(key, model.bounds, "Its parameters")
        raise UserError(f'The model {model.name} has no parameter "{key}". {hint}', "unknown_name", name=key)
    if not settings.difference:
        example = setting("difference", f"{next(iter(model.bounds))}=-0.1")
        raise UserError(
            f"Say which difference is to be detected, such as {example}. The model {model.name} has "
            f"{listing(model.bounds)}.",
            "missing_setting",
        )
    first = {key: settings.parameter.get(key) or _from_pilot(pilot, model, key) for key in model.bounds}
    second = {key: (mean + settings.difference.get(key, 0), sd) for key, (mean, sd) in first.items()}
    for key, (mean, sd) in (*first.items(), *second.items()):
        low, high = model.bounds[key]
        if sd**2 >= (mean - low) * (high - mean):
            raise UserError(
                f"{key} lies within {low:g} and {high:g}, so it cannot have a mean of {mean:.3g} with an SD of "
                f"{sd:.3g}. Change {setting('difference')} or {setting('parameter')}.",
                "bad_setting",
            )
    known = get_design(pilot, within=settings.within)
    known |= settings.model_dump(include={*_USUAL} - {"trials"}, exclude_none=True)
    if pilot and not {"reward_rates", "block_length"} <= set(known):
        raise UserError(
            "The pilot does not say which option was best, so give its task with "
            f"{setting('reward_rates', 'BEST,OTHER')} and {setting('block_length')}.",
            "missing_setting",
        )
    known = _USUAL | known
    length = known["trials"]
    trials = tuple(sorted(set(settings.trials))) or (length, 2 * length)
    correlation = settings.correlation if settings.within else None
    task = known["block_length"], known["reward_rates"], known["options"]
    return Plan(model, (first, second), trials, *task, correlation, known["sessions"], known["forced_share"])


def _from_pilot(pilot: Mapping[str, Any], model: Model, key: str) -> tuple[float, float]:
    """The hierarchical fit's distribution: people's own estimates spread too much, or too little if shrunk."""
    mean, sd = (pilot.get(f"{model.name}_{key}_population_{part}") for part in ("mean", "sd"))
    if mean is None or sd is None:
        source = (
            f"The pilot has no hierarchical fit of {model.name}, which needs five people"
            if pilot
            else "There is no pilot"
        )
        raise UserError(
            f"{source}, so give the mean and SD of each of {listing(model.bounds)}, as in "
            f"{setting('parameter', f'{key}=MEAN,SD')}.",
            "missing_setting",
        )
    return mean, sd


# --- Learners, and studies drawn from them.


def draw_parameters(plan: Plan, n: int, rng: np.random.Generator) -> list[Parameters]:
    """For both groups, from beta distributions within the bounds.

    Between groups, both get the same quantiles, so that chance adds little to the difference between the two pools.
    """
    first, fresh = rng.standard_normal((2, len(plan.model.bounds), n))
    r = 1 if plan.correlation is None else plan.correlation
    drawn: list[Parameters] = []
    for group, scores in zip(plan.groups, (first, r * first + np.sqrt(1 - r**2) * fresh), strict=True):
        parameters = {}
        for (name, (low, high)), z in zip(plan.model.bounds.items(), scores, strict=True):
            mean, sd = (group[name][0] - low) / (high - low), group[name][1] / (high - low)
            size = mean * (1 - mean) / sd**2 - 1
            parameters[name] = low + (high - low) * stats.beta.ppf(stats.norm.cdf(z), mean * size, (1 - mean) * size)
        drawn.append(parameters)
    return drawn


def measure_learners(plan: Plan, n_trials: int, n: int, seed: int) -> dict[str, Floats]:
    """What `analyze` would compare. Shape (2, learners) for each measure."""
    tables = []
    for group, parameters in enumerate(draw_parameters(plan, n, generator("power", seed))):
        # The same luck too between groups; within people, each condition needs its own.
        rng = generator("power plays", seed, 0 if plan.correlation is None else group)
        tables.append(_measured(plan, plan.model.simulate(parameters, plan.task(n_trials, n, rng), rng)))
    table = pd.concat(tables, ignore_index=True)
    if "t_recovery" in table:
        table["t_recovery"] = censored_last(table.t_recovery, table.t_recovery_censored.fillna(False).astype(bool))
    keys = [*plan.model.bounds, *(key for key in COMPARED if key in table)]
    return {key: table[key].to_numpy(dtype=float).reshape(2, n) for key in keys}


def _measured(plan: Plan, played: Choices) -> pd.DataFrame:
    settings, n_trials = Settings(), played.choice.shape[1]
    session, best = plan.session(n_trials), plan.best(n_trials)
    people = [
        Person("", session, choice, best, reward, forced=~scored)
        for choice, reward, scored in zip(played.choice, played.reward, played.scored, strict=True)
    ]
    return without_nulls(people, settings).assign(**fit(played, plan.model, starts=settings.starts).parameters)


def p_values(pool: Floats, within: bool, n_studies: int, rng: np.random.Generator) -> Floats:
    """Of the t-test in studies of each of `_SIZES`, drawn from a pool (2, learners). Shape (studies, sizes)."""

    def mean_and_error(values: Floats) -> tuple[Floats, Floats]:
        drawn = rng.choice(values, (n_studies, MAX_PEOPLE))
        mean, square = (own.cumsum(axis=1)[:, _SIZES - 1] / _SIZES for own in (drawn, drawn**2))
        return mean, (square - mean**2).clip(min=1e-30) / (_SIZES - 1)

    if within:
        (difference, variance), df = mean_and_error(pool[1] - pool[0]), _SIZES - 1.0
    else:
        (first, of_first), (second, of_second) = map(mean_and_error, pool)
        difference, variance = second - first, of_first + of_second
        df = (_SIZES - 1) * variance**2 / (of_first**2 + of_second**2)
    p = 2 * stats.t.sf(np.abs(difference) / np.sqrt(variance), df)
    return np.where(within & (_SIZES < _MIN_WITHIN), 1, p)


def _needed(power: Floats, target: float) -> int | None:
    """The smallest size from which the power stays at the target."""
    below = np.flatnonzero(power < target)
    if not len(below):
        return int(_SIZES[0])
    return None if below[-1] == len(_SIZES) - 1 else int(_SIZES[below[-1] + 1])


def _range_of(needed: int, pool: Floats) -> tuple[int, int | None]:
    """Where more learners could move it: it goes with the inverse square of the pools' difference."""
    differences = pool[1] - pool[0]
    doubt = 1.96 * stats.sem(differences) / abs(differences.mean())
    return max(int(_SIZES[0]), int(needed / (1 + doubt) ** 2)), int(
        np.ceil(needed / (1 - doubt) ** 2)
    ) if doubt < 1 else None


# --- The result.


def power(
    pilot: Pilot | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    progress: Progress = silent,
    **flags: Any,
) -> StudyResult:
    """The people and trials that a reversal study needs to detect a difference in a learning model's parameters.

    Parameters
    ----------
    pilot
        Trials, as a file, a folder or a DataFrame; or what `analyze("reversal", ...)` returned or wrote for them. It
        gives the model, its parameters' spread across people, and the task.
    settings
        Changes to settings that have no flag.
    out
        A folder to write the result to, as `export_result` does.
    progress
        Is called with a line of text at each stage.
    **flags
        Any flag of `truthgap power`, such as `difference={"alpha": -0.15}`, `trials=[100, 200]` or `within=True`.

    Returns
    -------
    StudyResult
        For each number of trials and each measure, the people needed and the power at each of `people`.

    Examples
    --------
    >>> given = {"alpha": (0.5, 0.15), "beta": (5, 2)}
    >>> power(parameter=given, difference={"alpha": -0.15}).values["trials_140.alpha_people"]  # doctest: +SKIP
    """
    chosen = validate(PowerSettings, from_keywords(PowerSettings, flags, settings), "power settings")
    inputs = [expanded(pilot)] if isinstance(pilot, str | Path) else []
    if out:
        check_folder(out, kind="study")
        if any(
            expanded(out).resolve() == (path.parent if path.name.endswith("values.json") else path).resolve()
            for path in inputs
        ):
            raise UserError(f"{out} holds the pilot. Name another folder with {setting('out')}.", "bad_setting")
    with house_style(), threadpool_limits(1):
        values: Mapping[str, Any] = {} if pilot is None else read_pilot(pilot, chosen.model, progress)
        plan = make_plan(values, chosen)
        sections = [_design(plan, values), _simulated(plan, chosen, progress)]
    result = joined("power of a reversal study", "simulated", sections)
    for note in export_result(result, out, inputs=inputs) if out else []:
        progress(note)
    return result


def _simulated(plan: Plan, settings: PowerSettings, progress: Progress) -> Section:
    section, rows, curves = Section(), [], dict[int, dict[str, Floats]]()
    who = "people" if settings.within else "people in each group"
    for n_trials in plan.trials:
        progress(f"Simulating and fitting {2 * settings.learners:,} learners with {n_trials:,} trials")
        pools, curves[n_trials], needs = measure_learners(plan, n_trials, settings.learners, settings.seed), {}, {}
        for key, whole in pools.items():
            pool = whole[:, np.isfinite(whole).all(axis=0)]
            if not pool.size or not np.ptp(pool):
                continue
            p = p_values(pool, settings.within, settings.studies, generator("power studies", settings.seed))
            label, curve = MEASURES.get(key, key), (p < SIGNIFICANCE).mean(axis=0)
            needed = _needed(curve, settings.target)
            corrected = _needed((p < SIGNIFICANCE / len(pools)).mean(axis=0), settings.target)
            low, high = _range_of(needed, pool) if needed else (None, None)
            spread = (pool[1] - pool[0]).std() if settings.within else np.sqrt(pool.var(axis=1).mean())
            keyed = keyed_under(f"trials_{n_trials}.{key}_")
            row = {
                "Trials": n_trials,
                "Measure": label,
                "dz" if settings.within else "d": keyed("effect_size", np.diff(pool.mean(axis=1))[0] / spread),
                "People needed": keyed("people", needed),
                "Low": keyed("people_low", low),
                "High": keyed("people_high", high),
                "If corrected": keyed("people_corrected", corrected),
            }
            rows.append(row | {f"Power, {n}": keyed(f"power_{n}", curve[n - _SIZES[0]]) for n in settings.people})
            curves[n_trials][label], needs[key] = curve, (needed or np.inf, corrected)
        section.findings.append(_finding(n_trials, needs, who, settings))
    caption = (
        f"The {who} for a power of {settings.target:.0%} at two-sided p < {SIGNIFICANCE}; a dash is more than "
        f"{MAX_PEOPLE}. Low and High bound the simulation's error. Corrected is over all measures, by Bonferroni."
    )
    section.add_table("power", rows, caption)
    counts = dict.fromkeys(("People needed", "Low", "High", "If corrected"), "Int64")
    section.tables["power"] = ResultTable(section.tables["power"].frame.astype(counts), caption)
    section.figures["power"] = _power_curves(curves, who, settings.target)
    test = "paired t-tests" if settings.within else "Welch's t-tests"
    section.methods.append(
        f"Power was estimated with truthgap {truthgap.__version__} by simulating {settings.learners:,} learners of the "
        f"{plan.model.name} model for each {'condition' if settings.within else 'group'}, with independent "
        f"beta-distributed parameters, fitting each by maximum likelihood, and applying two-sided {test} to "
        f"{settings.studies:,} studies of each size drawn from them."
    )
    return section


def _finding(n_trials: int, needs: Mapping[str, tuple[float, int | None]], who: str, settings: PowerSettings) -> str:
    def said(n: float | None) -> str:
        return f"{n:g}" if n and np.isfinite(n) else f"more than {MAX_PEOPLE}"

    asked = [key for key in settings.difference if key in needs]
    parts = [f"{said(needs[key][0])} {who} for {key} ({said(needs[key][1])} if corrected)" for key in asked]
    text = f"With {n_trials:,} trials, a power of {settings.target:.0%} takes {'; '.join(parts) or said(None)}."
    simplest = min((key for key in needs if key in MEASURES), key=lambda key: needs[key][0], default=None)
    if simplest and np.isfinite(needs[simplest][0]):
        text += (
            f" The most sensitive measure that needs no model is {MEASURES[simplest]}, with {said(needs[simplest][0])}."
        )
    return text


def _design(plan: Plan, pilot: Mapping[str, Any]) -> Section:
    first, second = plan.groups
    facts = {"Model": plan.model.name}
    for name, (mean, sd) in first.items():
        facts[name] = f"mean {mean:.3g}, SD {sd:.3g}" + (
            f"; against {second[name][0]:.3g}" if second[name] != first[name] else ""
        )
    facts |= {
        "Options": str(plan.n_options),
        "Rewarded": "{:.0%} of correct choices, {:.0%} of wrong ones".format(*plan.reward_rates),
        "Reversals": f"every {plan.block_length} trials" if plan.block_length else "none",
        "Sessions a person": str(plan.n_sessions),
        "Forced trials": f"{plan.forced_share:.0%}",
        "Compared": "two groups"
        if plan.correlation is None
        else f"two conditions; true parameters correlate {plan.correlation:g}",
    }
    notes = [
        Note(
            "The learners follow the model exactly. People who lapse or drop out need a larger sample.",
            "simulated",
        )
    ]
    if any(key.startswith("group.") for key in pilot):
        said = f"The pilot's spread is of all its groups together. To state one group's, use {setting('parameter')}."
        notes.append(Note(said, "pilot_with_groups"))
    table = ResultTable(pd.DataFrame(facts.items(), columns=["What", "As simulated"]), "The planned study.")
    return Section(tables={"design": table}, design=["design"], notes=notes)


def _power_curves(curves: Mapping[int, Mapping[str, Floats]], who: str, target: float) -> Figure:
    axes = panels(len(curves), sharey=True)
    for ax, (n_trials, own) in zip(axes, curves.items(), strict=True):
        for label, curve in own.items():
            ax.plot(_SIZES, curve, label=literal(label), linestyle="--" if label in MEASURES.values() else "-")
        ax.axhline(target, color=NULL, linewidth=0.8, zorder=0)
        ax.set(title=f"{n_trials:,} trials", xlabel=who.capitalize(), ylabel="Power", xscale="log", ylim=(0, 1.02))
        ax.set_xticks([5, 10, 20, 50, 100, 200, 500])
        ax.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    legend(axes[0])
    return Figure.of(axes, "The share of simulated studies that detect a difference in each measure, uncorrected.")
