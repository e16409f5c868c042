"""Models of how people learn from reward: their likelihood, simulation and fits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray
from scipy.stats import qmc

from truthgap.base.compiling import cache_folder, checked_cache, numba_setting

# --- The likelihood of choices under a learning model, with its derivatives: one compiled loop over trials.

Floats = NDArray[np.float64]
# Every model is a special case of these, in this order.
TERMS = ("alpha_gain", "alpha_loss", "beta", "perseveration", "decay", "counterfactual", "hazard", "reliability")
INITIAL_VALUE = 0.5
_SIGNATURE = "(i8[:, ::1], f8[:, ::1], b1[:, ::1], i8, i8[::1], f8[:, ::1], f8[:, ::1], b1, f8[:, :, :, ::1])"


@cache
def compiled_learners() -> Callable[..., tuple[Floats, Floats, Floats]]:
    """`_run_learners` as machine code. Where no folder can be written, each process compiles it."""
    folder = cache_folder("likelihood")
    if folder is None:
        return njit(_SIGNATURE)(_run_learners)
    with checked_cache(folder), numba_setting("CACHE_DIR", str(folder)):
        return njit(_SIGNATURE, cache=True)(_run_learners)


def _run_learners(
    choice: NDArray[np.int64],
    reward: Floats,
    restart: NDArray[np.bool_],
    n_options: int,
    person: NDArray[np.int64],
    terms: Floats,
    by_parameter: Floats,
    infers_state: bool,
    trace: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Log-likelihood, gradient and Fisher information of each row of `terms`, on the trials of its `person`.

    `by_parameter` (parameters, terms) is each term's derivative by each parameter. Unless it is empty, `trace`
    (rows, trials, 2, options) receives the values before each choice, and the probabilities of the choices.
    """
    n_rows, n_parameters = len(person), len(by_parameter)
    log_likelihood, gradient = np.zeros(n_rows), np.zeros((n_rows, n_parameters))
    information = np.zeros((n_rows, n_parameters, n_parameters))
    value, chance = np.empty(n_options), np.empty(n_options)
    d_value, slope = np.empty((n_parameters, n_options)), np.empty((n_parameters, n_options))
    for row in range(n_rows):
        who, previous = person[row], -1
        beta, perseveration, decay = terms[row, 2], terms[row, 3], terms[row, 4]
        counterfactual, hazard, reliability = terms[row, 5], terms[row, 6], terms[row, 7]
        for trial in range(choice.shape[1]):
            chosen, outcome = choice[who, trial], reward[who, trial]
            if chosen < 0:
                break
            if restart[who, trial]:
                previous = -1
                for k in range(n_options):
                    value[k] = 1 / n_options if infers_state else INITIAL_VALUE
                    for p in range(n_parameters):
                        d_value[p, k] = 0.0
            total = 0.0
            for k in range(n_options):  # the bounds of the parameters keep the exponent small
                chance[k] = np.exp(beta * value[k] + perseveration * (k == previous))
                total += chance[k]
            for k in range(n_options):
                chance[k] /= total
                if trace.size:
                    trace[row, trial, 0, k], trace[row, trial, 1, k] = value[k], chance[k]
            log_likelihood[row] += np.log(chance[chosen])
            for p in range(n_parameters):
                mean = 0.0
                for k in range(n_options):
                    direct = by_parameter[p, 2] * value[k] + by_parameter[p, 3] * (k == previous)
                    slope[p, k] = beta * d_value[p, k] + direct
                    mean += chance[k] * slope[p, k]
                for k in range(n_options):
                    slope[p, k] -= mean
                    for q in range(p + 1):
                        information[row, p, q] += chance[k] * slope[p, k] * slope[q, k]
                gradient[row, p] += slope[p, chosen]
            previous = chosen

            if infers_state:  # the values are beliefs that each option is the best: Bayes' rule, then a reversal
                total = 0.0
                for k in range(n_options):
                    sign = 1.0 if (k == chosen) == (outcome > 0) else -1.0
                    fits = 0.5 + sign * (reliability - 0.5)
                    for p in range(n_parameters):
                        d_value[p, k] = d_value[p, k] * fits + value[k] * sign * by_parameter[p, 7]
                    value[k] *= fits
                    total += value[k]
                kept = 1 - hazard * n_options / (n_options - 1)
                for p in range(n_parameters):
                    d_total = 0.0
                    for k in range(n_options):
                        d_total += d_value[p, k]
                    for k in range(n_options):
                        moved = (1 - n_options * value[k] / total) / (n_options - 1) * by_parameter[p, 6]
                        d_value[p, k] = kept * (d_value[p, k] - value[k] * d_total / total) / total + moved
                for k in range(n_options):
                    value[k] = kept * value[k] / total + hazard / (n_options - 1)
                continue
            rate = 0 if outcome > 0 else 1
            for k in range(n_options):
                if k == chosen:
                    error = outcome - value[k]
                    for p in range(n_parameters):
                        d_value[p, k] = d_value[p, k] * (1 - terms[row, rate]) + by_parameter[p, rate] * error
                    value[k] += terms[row, rate] * error
                else:
                    fading, error = INITIAL_VALUE - value[k], 1 - outcome - value[k]
                    for p in range(n_parameters):
                        pull = by_parameter[p, 4] * fading + by_parameter[p, 5] * error
                        d_value[p, k] = d_value[p, k] * (1 - decay - counterfactual) + pull
                    value[k] += decay * fading + counterfactual * error
        for p in range(n_parameters):
            for q in range(p):
                information[row, q, p] = information[row, p, q]
    return log_likelihood, gradient, information


# --- Rescorla-Wagner learners and one that infers the hidden state, simulated and fitted, all people at once. Values
# start at 0.5. The chosen one moves toward the reward by `alpha` (or by `alpha_gain` after a reward and `alpha_loss`
# after none). The others move back toward 0.5 by `decay`, or toward the opposite outcome by `counterfactual`. The
# hidden-state learner's values are its beliefs that each option is the best: it takes the best to pay with probability
# `reliability`, the others with 1 minus that, and a reversal to come with probability `hazard`. Choices are a softmax
# of `beta` times the values, with `perseveration` added for the previous choice.

Parameters = Mapping[str, Floats]  # a value a person for each name

MODELS = {
    "plain": ("alpha", "beta"),
    "perseveration": ("alpha", "beta", "perseveration"),
    "asymmetric": ("alpha_gain", "alpha_loss", "beta"),
    "decay": ("alpha", "beta", "decay"),
    "counterfactual": ("alpha", "beta", "counterfactual"),
    "hidden_state": ("hazard", "reliability", "beta"),
}
BOUNDS = {
    **dict.fromkeys(("alpha", "alpha_gain", "alpha_loss", "decay", "counterfactual"), (0.0, 1.0)),
    "beta": (0.0, 20.0),
    "perseveration": (-5.0, 5.0),
    "hazard": (0.001, 0.5),
    "reliability": (0.5, 0.999),  # at 1, with no hazard, one surprise would be impossible
}
_MAX_STEPS = 200
_CONVERGED = 1e-5  # gain in log-likelihood


@dataclass(frozen=True)
class Choices:
    """Arrays of shape (people, trials). A choice counts from 0; -1 pads the end of a shorter row."""

    choice: NDArray[np.int64]
    reward: Floats  # 0 or 1
    restart: NDArray[np.bool_]  # a session's first trial, where the learner starts afresh
    n_options: int = 2

    @classmethod
    def of(
        cls, choice: Sequence[ArrayLike], reward: Sequence[ArrayLike], session: Sequence[ArrayLike] | None = None
    ) -> Self:
        """From each person's answered trials, in order; their numbers may differ."""
        lengths = np.array([np.size(row) for row in choice])
        answered = np.arange(lengths.max()) < lengths[:, None]
        options, rewards, restart = np.full(answered.shape, -1), np.zeros(answered.shape), np.zeros_like(answered)
        options[answered], rewards[answered] = np.concatenate(choice), np.concatenate(reward)
        if session is not None:
            labels = np.concatenate(session)
            restart[answered] = labels != np.roll(labels, 1)
        restart[:, 0] = True
        return cls(options, rewards, restart, max(2, int(options.max()) + 1))


@dataclass(frozen=True)
class Fit:
    """Every array has a value a person."""

    parameters: dict[str, Floats]
    log_likelihood: Floats
    bic: Floats


def fit(choices: Choices, model: str = "plain", *, starts: int = 5, plain: Fit | None = None) -> Fit:
    """The best of several bounded climbs for each person.

    Given the `plain` fit, one more climb starts there, so that a larger model never fits worse than it.
    """
    names = MODELS[model]
    low, high = get_bounds(names)
    n_people, n_trials = choices.choice.shape
    # Spread evenly, and the same for everyone, so that a person's fit does not depend on the others.
    spread = low + (high - low) * qmc.Halton(len(names), scramble=False).random(starts + 1)[1:]
    first = np.repeat(spread[None], n_people, axis=0)
    if plain is not None and "hazard" not in names:
        nested = np.stack([_named(plain.parameters, name) for name in names], axis=-1)
        first = np.concatenate([first, nested[:, None]], axis=1)
    person = np.repeat(np.arange(n_people), first.shape[1])
    points, heights = _fisher_scoring(choices, person, names, first.reshape(-1, len(names)))
    best = heights.reshape(n_people, -1).argmax(axis=1) + first.shape[1] * np.arange(n_people)
    bic = len(names) * np.log((choices.choice >= 0).sum(axis=1).clip(1, n_trials)) - 2 * heights[best]
    return Fit(dict(zip(names, points[best].T, strict=True)), heights[best], bic)


def option_values(choices: Choices, parameters: Parameters) -> Floats:
    """What each option was worth before each choice. Shape (people, trials, options)."""
    return trial_by_trial(choices, parameters)[0]


def trial_by_trial(choices: Choices, parameters: Parameters) -> tuple[Floats, Floats]:
    """Each option's expected reward before each choice, and its chance to be chosen: (people, trials, options)."""
    trace = np.full((*choices.choice.shape, 2, choices.n_options), np.nan)
    _run(choices, np.arange(len(trace)), parameters, (), trace)
    values = trace[:, :, 0]
    if "hazard" in parameters:
        values = 0.5 + (2 * values - 1) * (_named(parameters, "reliability")[:, None, None] - 0.5)
    return values, trace[:, :, 1]


def get_bounds(names: Sequence[str]) -> Floats:
    """Shape (2, names)."""
    return np.array([BOUNDS[name] for name in names]).T


def evaluate(
    choices: Choices, person: NDArray[np.intp], names: Sequence[str], points: Floats
) -> tuple[Floats, Floats, Floats]:
    """Log-likelihood, gradient and Fisher information at `points` (rows, parameters), each for its `person`."""
    return _run(choices, person, dict(zip(names, points.T, strict=True)), names, np.empty((0, 0, 0, 0)))


def simulate(
    parameters: Parameters, payoff: Floats, rng: np.random.Generator, restart: NDArray[np.bool_] | None = None
) -> Choices:
    """Learners facing `payoff`, each option's chance of a reward. Shape (people, trials, options)."""
    n_people, n_trials, n_options = payoff.shape
    if restart is None:
        restart = np.tile(np.arange(n_trials) == 0, (n_people, 1))
    gain, loss, beta, perseveration, decay, counterfactual, hazard, reliability = (
        _named(parameters, name)[:, None] for name in TERMS
    )
    infers_state = "hazard" in parameters
    start = 1 / n_options if infers_state else INITIAL_VALUE
    choice, reward = np.zeros((n_people, n_trials), dtype=np.int64), np.zeros((n_people, n_trials))
    values, chosen = np.full((n_people, n_options), start), np.zeros((n_people, n_options), dtype=bool)
    for trial in range(n_trials):
        values[restart[:, trial]], chosen[restart[:, trial]] = start, False
        choice[:, trial] = (beta * values + perseveration * chosen + rng.gumbel(size=values.shape)).argmax(axis=1)
        chosen = choice[:, trial, None] == np.arange(n_options)
        reward[:, trial] = rng.random(n_people) < payoff[:, trial][chosen]
        outcome = reward[:, trial, None]
        if infers_state:
            values *= np.where(chosen == (outcome > 0), reliability, 1 - reliability)
            values /= values.sum(axis=1, keepdims=True)
            values += hazard * ((1 - values) / (n_options - 1) - values)
        else:
            learned = np.where(outcome > 0, gain, loss) * (outcome - values)
            unchosen = decay * (INITIAL_VALUE - values) + counterfactual * (1 - outcome - values)
            values += np.where(chosen, learned, unchosen)
    return Choices(choice, reward, restart, n_options)


def _named(parameters: Parameters, name: str) -> Floats:
    """A parameter, or what it amounts to in a model that lacks it."""
    if name in parameters:
        return np.asarray(parameters[name], dtype=float)
    is_rate = name.startswith("alpha_") and "alpha" in parameters
    return _named(parameters, "alpha") if is_rate else np.zeros(np.shape(parameters["beta"]))


def _run(
    choices: Choices, person: NDArray[np.intp], parameters: Parameters, names: Sequence[str], trace: Floats
) -> tuple[Floats, Floats, Floats]:
    terms = np.column_stack([_named(parameters, term) for term in TERMS])
    by_parameter = np.array([[name in (term, term.split("_")[0]) for term in TERMS] for name in names], dtype=float)
    by_parameter, infers_state = by_parameter.reshape(-1, len(TERMS)), "hazard" in parameters
    # The loop is compiled for these types alone.
    return compiled_learners()(
        np.require(choices.choice, np.int64, ["C", "W"]),
        np.require(choices.reward, np.float64, ["C", "W"]),
        np.require(choices.restart, np.bool_, ["C", "W"]),
        int(choices.n_options),
        person.astype(np.int64),
        np.require(terms, np.float64, ["C", "W"]),
        by_parameter,
        infers_state,
        trace,
    )


def _fisher_scoring(
    choices: Choices, person: NDArray[np.intp], names: Sequence[str], points: Floats
) -> tuple[Floats, Floats]:
    """Fisher scoring within the bounds, damped as in Levenberg-Marquardt, from each of `points`.

    scipy's optimisers take one problem at a time, and would spend their time in Python.
    """
    low, high = get_bounds(names)
    points, climbing = points.copy(), np.arange(len(points))
    log_likelihood, gradient, information = evaluate(choices, person, names, points)
    damping = np.ones(len(points))
    for _ in range(_MAX_STEPS):
        here, slope = points[climbing], gradient[climbing]
        free = ~((here <= low) & (slope < 0) | (here >= high) & (slope > 0))
        curvature = information[climbing] * free[:, :, None] * free[:, None, :]
        scale = np.einsum("npp->np", curvature) + 1 / (high - low) ** 2
        curvature += (damping[climbing, None] * scale)[:, :, None] * np.eye(len(names))
        step = np.linalg.solve(curvature, (slope * free)[..., None])[..., 0]
        unfinished = (step * slope).sum(axis=1) > _CONVERGED
        climbing, proposal = climbing[unfinished], (here + step).clip(low, high)[unfinished]
        if not len(climbing):
            break
        found = evaluate(choices, person[climbing], names, proposal)
        better = found[0] > log_likelihood[climbing]
        for kept, new in zip((points, log_likelihood, gradient, information), (proposal, *found), strict=True):
            kept[climbing[better]] = new[better]
        damping[climbing] = np.maximum(damping[climbing] * np.where(better, 0.25, 6.0), 1e-8)
    return points, log_likelihood
