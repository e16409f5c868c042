"""Fit learning models to each person, and compare them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import nan
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri
from scipy.stats import qmc

from truthgap import stats
from truthgap.analyses.learning_models import MODELS, Choices, Fit, Model, Parameters, fit, get_model
from truthgap.analyses.reversal import figures
from truthgap.analyses.reversal.data import Person
from truthgap.analyses.reversal.measures import (
    Floats,
    MeasuredPeople,
    Scale,
    Schedules,
    aug_pos,
    get_choices,
    get_lags,
    main_smoother,
)
from truthgap.analyses.reversal.settings import Settings
from truthgap.base.errors import Note, UserError, listing, setting, suggestion
from truthgap.base.hashing import generator
from truthgap.results.formatting import show
from truthgap.results.result import Keyed, ResultTable, Section, keyed_under
from truthgap.stats.groups import correlation, model_frequencies

# --- Hierarchical fits by empirical Bayes: expectation-maximisation with Laplace's approximation (Huys et al. 2011).
# Each parameter is normal across people on the logit scale of its bounds. The sample gives that distribution, which
# then draws each person's estimate toward the others' as far as their own trials leave it open.

MIN_PEOPLE = 5
_MAX_ROUNDS = 200
_CONVERGED = 2e-3  # change of the distribution's mean and SD
_STEPS_A_ROUND = 3
_INSIDE = 0.02  # how far from a bound, which the logit scale lacks, a start is put


@dataclass(frozen=True)
class HierarchicalFit:
    parameters: dict[str, Floats]  # each person's most probable values
    log_evidence: Floats  # of each person's choices, with the parameters integrated out
    ibic: float  # the integrated BIC, which charges for the distribution's means and variances
    population: dict[str, tuple[float, float]]  # each parameter's mean and SD in that distribution


def fit_hierarchically(choices: Choices, model: str | Model, separate: Fit) -> HierarchicalFit:
    """Starts from the `separate` fits of the same model."""
    model = get_model(model)
    low, high = model.limits
    person, identity = np.arange(len(choices.choice)), np.eye(len(low))
    shares = (model.to_points(separate.parameters) - low) / (high - low)
    points = logit(shares.clip(_INSIDE, 1 - _INSIDE))
    mean, variance = np.median(points, axis=0), points.var(axis=0).clip(min=1)

    def likelihood(at: Floats) -> list[Floats]:
        share = expit(at)
        height, gradient, information = model.evaluate(choices, person, low + (high - low) * share)
        stretch = (high - low) * share * (1 - share)
        return [height, gradient * stretch, information * stretch[:, :, None] * stretch[:, None]]

    def posterior(at: Floats, height: Floats) -> Floats:
        return height - ((at - mean) ** 2 / variance).sum(axis=1) / 2

    def move_where_better(proposal: Floats) -> np.ndarray:
        found = likelihood(proposal)
        better = posterior(proposal, found[0]) > posterior(points, state[0])
        for kept, new in zip((points, *state), (proposal, *found), strict=True):
            kept[better] = new[better]
        return better

    state, reach = likelihood(points), np.ones(len(person))
    for _ in range(_MAX_ROUNDS):
        move_where_better(np.tile(mean, (len(person), 1)))  # or someone could stay on a peak that the others rule out
        for _ in range(_STEPS_A_ROUND):
            slope = state[1] - (points - mean) / variance
            step = np.linalg.solve(state[2] + identity / variance, slope[..., None])[..., 0]
            better = move_where_better(points + reach[:, None] * step.clip(-2, 2))
            reach = (reach * np.where(better, 2, 0.3)).clip(0.02, 1)
        curvature = state[2] + identity / variance
        evidence = posterior(points, state[0]) - (np.log(variance).sum() + np.linalg.slogdet(curvature)[1]) / 2
        spread = points.var(axis=0) + np.einsum("npp->p", np.linalg.inv(curvature)) / len(person)
        before = np.array([mean, np.sqrt(variance)])
        # One more person's worth of unit variance keeps a small sample from concluding that all are alike.
        mean, variance = points.mean(axis=0), (len(person) * spread + 1) / (len(person) + 1)
        if np.abs(np.array([mean, np.sqrt(variance)]) - before).max() < _CONVERGED:
            break
    ibic = 2 * len(low) * np.log(choices.scored.sum()) - 2 * evidence.sum()
    quantiles = ndtri(qmc.Halton(len(low), scramble=False).random(2001)[1:])
    drawn = model.to_parameters(low + (high - low) * expit(mean + np.sqrt(variance) * quantiles))
    population = {name: (own.mean(), own.std()) for name, own in drawn.items()}
    return HierarchicalFit(model.to_parameters(low + (high - low) * expit(points)), evidence, float(ibic), population)


# --- Learning models of each person: which fits, how much of the gap it makes, and how far to trust it.

_LEAST_LEAD = 2  # of BIC; less is no evidence (Kass and Raftery, 1995)
MIN_RECOVERED = 60  # a small sample is simulated several times, to reach this many learners
_MANY_AT_BOUNDS = 0.1
_CONFOUNDS = ("noise_rate", "n_trials", "n_reversals")
_OUTCOMES = {"aug_pos": "AUG_pos", "gap_slope": "Gap slope"}


@dataclass(frozen=True)
class Fits:
    choices: Choices
    scale: Scale | None  # of amounts, if the models learn those
    models: dict[str, Model]
    separate: dict[str, Fit]
    hierarchical: dict[str, HierarchicalFit]  # empty for too few people

    @property
    def best_by_bic(self) -> str:
        return min(self.separate, key=lambda model: self.separate[model].bic.sum())

    @property
    def best(self) -> str:
        return min(self.hierarchical, key=lambda model: self.hierarchical[model].ibic, default=self.best_by_bic)

    def estimates(self, model: str) -> Parameters:
        """The best that there are."""
        return (self.hierarchical.get(model) or self.separate[model]).parameters


def fit_models(choices: Choices, starts: int, own: Sequence[Model] = (), scale: Scale | None = None) -> Fits:
    """The shipped models and the user's `own`. The hidden state is inferred from wins and losses, not from amounts."""
    shipped = [get_model(name) for name in MODELS if choices.amount is None or name != "hidden_state"]
    models = {model.name: model for model in (*shipped, *own)}
    separate: dict[str, Fit] = {}
    for name, model in models.items():
        separate[name] = fit(choices, model, starts=starts, plain=separate.get("plain"))
    together = separate if len(choices.choice) >= MIN_PEOPLE else {}
    hierarchical = {name: fit_hierarchically(choices, models[name], fitted) for name, fitted in together.items()}
    return Fits(choices, scale, models, separate, hierarchical)


def fit_all(people: Sequence[Person], settings: Settings, own: Sequence[Model] = ()) -> Fits:
    scale = Scale.of(people) if settings.amounts else None
    return fit_models(get_choices(people, scale), settings.starts, own, scale)


def best_parameters(fits: Fits) -> dict[str, str]:
    """The columns of the best model's separate fits, with their names for readers."""
    return {f"{fits.best}_{name}": f"{name} ({fits.best})" for name in fits.models[fits.best].bounds}


def check_bounds(fits: Fits, compared: Sequence[str]) -> list[Note]:
    """A warning if many of the estimates that are compared lie on a bound."""
    crowded = [
        f"{name} ({key}) for {at_bound.sum()} of {len(at_bound)}"
        for key, model in fits.models.items()
        for name, at_bound in model.at_bounds(fits.separate[key].parameters).items()
        if f"{key}_{name}" in compared and at_bound.mean() >= _MANY_AT_BOUNDS
    ]
    said = f"Take care with estimates that lie on a bound, since the trials do not pin them down: {listing(crowded)}."
    return [Note(said, "parameters_at_bounds")] if crowded else []


def per_person(fits: Fits) -> dict[str, Floats]:
    separate = {
        f"{model}_{name}": column
        for model, fitted in fits.separate.items()
        for name, column in {**fitted.parameters, "bic": fitted.bic}.items()
    }
    return separate | {
        f"{model}_{name}_hierarchical": column
        for model, fitted in fits.hierarchical.items()
        for name, column in fitted.parameters.items()
    }


def comparison(fits: Fits, settings: Settings) -> Section:
    """Which model fits best, by separate and by hierarchical fits."""
    bic = np.column_stack([fitted.bic for fitted in fits.separate.values()])
    n_trials = fits.choices.scored.sum()
    columns: dict[tuple[str, str], np.ndarray] = {
        ("choice_probability", "Mean chance of the choice"): np.exp(
            [fitted.log_likelihood.sum() / n_trials for fitted in fits.separate.values()]
        ),
        ("bic_excess", "BIC above best"): bic.sum(axis=0) - bic.sum(axis=0).min(),
        ("n_best", "Best for"): np.bincount(bic.argmin(axis=1), minlength=len(fits.models)),
    }
    finding = f"Of {len(fits.models)} learning models, {fits.best_by_bic} fits best by the BIC of separate fits"
    inference = "; and Bayesian inference of the hidden state" if "hidden_state" in fits.models else ""
    added = [name for name in fits.models if name not in MODELS]
    methods = [
        "Models with a softmax choice rule were fitted: Rescorla-Wagner learning alone, with perseveration, with "
        "separate rates for positive and negative prediction errors, with decay of unchosen values, and with "
        f"counterfactual updating at no more than the chosen option's rate{inference}.",
        *([f"So were our own models {listing(added)}."] if added else []),
        f"Each participant was fitted by bounded maximum likelihood from {settings.starts} starting points, and models "
        "were compared by summed BIC.",
    ]
    notes = []
    if fits.scale:
        scaled = f"starting from {fits.scale.start:g}; inverse temperatures are per {fits.scale.unit:.3g} of them"
        methods.append(f"The models learnt the outcomes' amounts, {scaled} (twice their standard deviation).")
        notes.append(
            Note(
                f"The models learn amounts, {scaled}. hidden_state knows only wins and losses, so it is not fitted. "
                f"If people learnt only whether an option pays, use {setting('amounts', 'false')}.",
                "amounts_learnt",
            )
        )
    if not fits.hierarchical:
        notes.append(Note(f"Hierarchical fits need {MIN_PEOPLE} people, so none were made.", "no_hierarchy"))
    if fits.hierarchical:
        ibic = np.array([fitted.ibic for fitted in fits.hierarchical.values()])
        shares = model_frequencies(np.column_stack([fitted.log_evidence for fitted in fits.hierarchical.values()]))
        columns |= {
            ("ibic_excess", "iBIC above best"): ibic - ibic.min(),
            ("frequency", "Share of people"): shares.expected,
            ("exceedance", "Exceedance"): shares.exceedance,
        }
        lead, sure = np.sort(ibic)[1] - ibic.min(), shares.exceedance[ibic.argmin()]
        finding += (
            f", and {fits.best} by hierarchical fits (integrated BIC {show(lead)} ahead of the next; the probability "
            f"that it is the commonest among people is {sure:.2f})"
        )
        if lead < _LEAST_LEAD:
            finding += ", which is as good as a tie"
        methods.append(
            "The models were also fitted hierarchically by empirical Bayes (expectation-maximisation with a Laplace "
            "approximation and independent normal priors on the logit scale), and compared by integrated BIC and "
            "protected exceedance probability."
        )
    section = Section(findings=[f"{finding}."], notes=notes, methods=methods)
    rows = [
        {"Model": model} | {label: Keyed(f"{model}_{key}", own[index]) for (key, label), own in columns.items()}
        for index, model in enumerate(fits.models)
    ]
    caption = "Models by the BIC of separate fits and, with enough people, by the evidence of hierarchical ones."
    section.add_table("models", rows, caption)
    section.record(best_model=fits.best_by_bic, best_hierarchical_model=fits.best if fits.hierarchical else None)
    return section


def simulated_gap(sample: MeasuredPeople, schedules: Schedules, fits: Fits, settings: Settings) -> Section:
    """How much of people's gap is made by learners simulated from each model."""
    lags, table = get_lags(settings), sample.table
    # A learner who does nothing already has the chance level, so only what lies above it is there to explain.
    floor = table.aug_pos_null.mean()
    excess = table.aug_pos.mean() - floor
    section, rows, curves = Section(), [], {}
    for model, fitted in fits.separate.items():
        rng = generator("simulated gap", model)
        plays = [
            schedules.played_by_model(fits.models[model], fitted.parameters, rng) for _ in range(settings.simulations)
        ]
        simulated = schedules.gap_curves(plays, sample, main_smoother(settings))
        curves[model], area = simulated.mean(axis=1), aug_pos(simulated, lags).mean(axis=1)
        keyed = keyed_under(f"{model}_")
        rows.append(
            {
                "Model": model,
                "Simulated AUG_pos": keyed("aug_pos_mean", area.mean()),
                "Share explained": keyed("explained_share", (area.mean() - floor) / excess if excess > 0 else nan),
                "r across people": keyed("aug_pos_r", stats.pearson(area, table.aug_pos).r),
            }
        )
    caption = "The gap of learners simulated from each model. The share is of people's AUG_pos above chance."
    section.add_table("model_gaps", rows, caption)
    best, values = fits.best, section.values
    share = f", {values[f'{best}_explained_share']:.0%} of people's excess over chance" if excess > 0 else ""
    finding = f"Learners simulated from the {best} model have an AUG_pos of {show(values[f'{best}_aug_pos_mean'])}"
    section.findings.append(f"{finding}{share}.")
    section.figures["models"] = figures.model_curves(sample, lags, curves)
    return section


def parameters(fits: Fits, schedules: Schedules | None, settings: Settings) -> Section:
    """The estimates and, where the schedules are known, how well each kind of fit recovers planted ones."""
    section, rows, pairs = Section(), [], {}
    for model, fitted in fits.separate.items():
        together = fits.hierarchical.get(model)
        planted, found = _recovered(fits.models[model], fitted, schedules, settings) if schedules else ({}, {})
        at_bounds = fits.models[model].at_bounds(fitted.parameters)
        for name, own in fitted.parameters.items():
            keyed = keyed_under(f"{model}_{name}_")
            row = {"Model": model, "Parameter": name, "Median": keyed("median", np.median(own))}
            row["At a bound"] = keyed("n_at_bound", int(at_bounds[name].sum()))
            if together:
                row["Hierarchical median"] = keyed("hierarchical_median", np.median(together.parameters[name]))
                mean, sd = together.population[name]
                section.record(f"{model}_{name}_population_", mean=mean, sd=sd)
            for kind, again in found.items():
                key = "recovery_rho" if kind == "separate" else f"{kind}_recovery_rho"
                row[f"rho, {kind}"] = keyed(key, stats.spearman(planted[name], again[name]).r)
                row[f"RMSE, {kind}"] = np.sqrt(np.mean((again[name] - planted[name]) ** 2))
            if found and model == fits.best:
                pairs[name] = planted[name], {kind: again[name] for kind, again in found.items()}
            rows.append(row)
    caption = "Fitted parameters."
    if schedules:
        caption += " rho and RMSE say how well each kind of fit recovers the separate estimates, planted in learners."
        section.figures["parameter_recovery"] = figures.parameter_recovery(fits.best, pairs)
    section.add_table("parameters", rows, caption)
    return section


def _recovered(
    model: Model, fitted: Fit, schedules: Schedules, settings: Settings
) -> tuple[Parameters, dict[str, Parameters]]:
    """Plant each person's fitted parameters in a learner, let it play their schedule, and fit it again."""
    repeats, rng = -(-MIN_RECOVERED // len(schedules.best)), generator("recovery", model.name)
    plays = [schedules.played_by_model(model, fitted.parameters, rng) for _ in range(repeats)]
    arrays = [name for name, own in vars(plays[0]).items() if isinstance(own, np.ndarray)]
    stacked: dict[str, Any] = {name: np.concatenate([getattr(play, name) for play in plays]) for name in arrays}
    played = replace(plays[0], **stacked)
    again = fit(played, model, starts=settings.starts)
    found: dict[str, Parameters] = {"separate": again.parameters}
    if len(schedules.best) >= MIN_PEOPLE:
        found["hierarchical"] = fit_hierarchically(played, model, again).parameters
    return {name: np.tile(own, repeats) for name, own in fitted.parameters.items()}, found


def regressors(people: Sequence[Person], fits: Fits, settings: Settings) -> Section:
    model = settings.regressors_model or fits.best
    if model not in fits.models:
        hint = suggestion(model, fits.models, "Models")
        raise UserError(f'No model "{model}" was fitted for {setting("regressors_model")}. {hint}', "unknown_name")
    choices, scale = fits.choices, fits.scale
    values, probs = fits.models[model].trial_by_trial(choices, fits.estimates(model))
    answered = choices.choice >= 0
    values, probs, choice = values[answered], probs[answered], choices.choice[answered]
    outcome, at, is_free = choices.outcome[answered], (np.arange(len(choice)), choice), choices.scored[answered]
    frame = pd.concat([person.trials for person in people], ignore_index=True)
    frame["reward"] = choices.reward[answered].astype(int)
    if scale:
        values, outcome = scale.to_amounts(values), scale.to_amounts(outcome)
        frame["amount"] = outcome
    if not is_free.all():
        frame["forced"] = (~is_free).astype(int)
    frame = frame.assign(
        value_chosen=values[at],
        value_unchosen=(values.sum(axis=1) - values[at]) / (values.shape[1] - 1),
        prediction_error=outcome - values[at],
        choice_probability=np.where(is_free, probs[at], nan),
    )
    kind = "hierarchical" if fits.hierarchical else "separate"
    caption = f"A row an answered trial: expected rewards before the choice, by {kind} fits of the {model} model."
    return Section(
        {"regressors_model": model},
        tables={"regressors": ResultTable(frame.round(6), caption, in_report=False)},
        methods=[f"Trial-by-trial values and prediction errors came from the {kind} fits of the {model} model."],
    )


def parameters_and_gap(sample: MeasuredPeople, fits: Fits) -> Section:
    """How the fitted parameters go with the gap."""
    asymmetric = fits.separate["asymmetric"].parameters
    predictors = {
        "alpha": ("alpha (plain)", fits.separate["plain"].parameters["alpha"]),
        "perseveration": ("perseveration", fits.separate["perseveration"].parameters["perseveration"]),
        "alpha_loss": ("alpha_loss", asymmetric["alpha_loss"]),
        "asymmetry": ("alpha_gain - alpha_loss", asymmetric["alpha_gain"] - asymmetric["alpha_loss"]),
    }
    # A confound that is the same for everyone would only cost a degree of freedom.
    confounds = [sample.table[name] for name in _CONFOUNDS if sample.table[name].nunique() > 1]
    section, rows = Section(), []
    for outcome, outcome_label in _OUTCOMES.items():
        for name, (label, of_everyone) in predictors.items():
            predictor = of_everyone[sample.indices]
            raw = correlation(sample.table[outcome], predictor)
            left = correlation(sample.table[outcome], predictor, *confounds)
            prefix = f"{outcome}_{name}_"
            keyed = keyed_under(prefix)
            section.record(prefix, n=raw.n)
            rows.append(
                {
                    "Outcome": outcome_label,
                    "Parameter": label,
                    "rho": keyed("rho", raw.r),
                    "p": keyed("p", raw.p),
                    "Residualised rho": keyed("residual_rho", left.r),
                    "Residualised p": keyed("residual_p", left.p),
                }
            )
    caption = "Parameters against the gap, raw and with noise rate, trial count and reversal count held constant."
    section.add_table("parameters_and_gap", rows, caption)
    return section
