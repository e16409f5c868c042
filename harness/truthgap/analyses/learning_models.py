"""Models of how people learn from reward: their likelihood, simulation and fits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol, Self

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
_SIGNATURE = (
    "(i8[:, ::1], f8[:, ::1], b1[:, ::1], b1[:, ::1], i8, i8[::1], f8[:, ::1], f8[:, ::1], b1, f8[:, :, :, ::1])"
)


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
    scored: NDArray[np.bool_],
    n_options: int,
    person: NDArray[np.int64],
    terms: Floats,
    by_parameter: Floats,
    infers_state: bool,
    trace: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Log-likelihood, gradient and Fisher information of each row of `terms`, on the trials of its `person`.

    Every trial teaches, and the `scored` ones count.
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
            total, highest = 0.0, -np.inf
            for k in range(n_options):
                chance[k] = beta * value[k] + perseveration * (k == previous)
                highest = max(highest, chance[k])
            logit = chance[chosen] - highest  # a rare, large amount would overflow the exponent
            for k in range(n_options):
                chance[k] = np.exp(chance[k] - highest)
                total += chance[k]
            for k in range(n_options):
                chance[k] /= total
                if trace.size:
                    trace[row, trial, 0, k], trace[row, trial, 1, k] = value[k], chance[k]
            if scored[who, trial]:
                log_likelihood[row] += logit - np.log(total)
            for p in range(n_parameters if scored[who, trial] else 0):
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
            rate = 0 if outcome > value[chosen] or outcome == value[chosen] > 0 else 1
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
# start at 0.5. The chosen one moves toward the reward by `alpha` (or by `alpha_gain` if it is better than expected
# and `alpha_loss` if not).
# The others move back toward 0.5 by `decay`, or toward the opposite outcome by `counterfactual`. The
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
    forced: NDArray[np.bool_] | None = None  # trials that teach, and are not scored as choices
    amount: Floats | None = None  # learnt in place of `reward`, on a scale where 0.5 is what is expected at first

    @classmethod
    def of(
        cls,
        choice: Sequence[ArrayLike],
        reward: Sequence[ArrayLike],
        session: Sequence[ArrayLike] | None = None,
        *,
        forced: Sequence[ArrayLike] | None = None,
        amount: Sequence[ArrayLike] | None = None,
    ) -> Self:
        """From each person's answered trials, in order; their numbers may differ."""
        options = padded(choice, -1)
        restart = np.zeros(options.shape, dtype=bool)
        if session is not None:
            labels = np.concatenate(session)
            restart[options >= 0] = labels != np.roll(labels, 1)
        restart[:, 0] = True
        return cls(
            options,
            padded(reward, 0.0),
            restart,
            max(2, int(options.max()) + 1),
            None if forced is None else padded(forced, False),
            None if amount is None else padded(amount, 0.0),
        )

    @property
    def scored(self) -> NDArray[np.bool_]:
        return self.choice >= 0 if self.forced is None else (self.choice >= 0) & ~self.forced

    @property
    def outcome(self) -> Floats:
        """What a model learns from."""
        return self.reward if self.amount is None else self.amount


def padded(rows: Sequence[ArrayLike], filler: float) -> np.ndarray:
    """Rows of different lengths as one array, of the filler's type."""
    lengths = np.array([np.size(row) for row in rows])
    array = np.full((len(rows), lengths.max()), filler)
    array[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(rows)
    return array


@dataclass(frozen=True)
class Task:
    """What simulated learners face."""

    payoff: Floats  # each option's chance of a reward, (people, trials, options)
    restart: NDArray[np.bool_]  # (people, trials)
    forced: NDArray[np.int64] | None = None  # the option that must be taken, or -1
    amounts: Floats | None = None  # without a reward and with one, (people, trials, options, 2)


class Learner(Protocol):
    """Many learners at once, a row each."""

    def logits(self) -> Floats: ...

    def learn(self, chosen: NDArray[np.bool_], reward: Floats) -> None: ...


@dataclass(frozen=True)
class Model:
    """A learning model. Fits move through `points` (rows, parameters), which lie within `limits`."""

    name: str
    bounds: Mapping[str, tuple[float, float]]

    @property
    def limits(self) -> Floats:
        """Shape (2, parameters)."""
        return np.array(list(self.bounds.values()), dtype=float).T

    def to_parameters(self, points: Floats) -> dict[str, Floats]:
        return dict(zip(self.bounds, points.T, strict=True))

    def to_points(self, parameters: Parameters) -> Floats:
        return np.column_stack([_named(parameters, name) for name in self.bounds])

    def at_bounds(self, parameters: Parameters) -> dict[str, NDArray[np.bool_]]:
        """For each parameter, whose estimate lies on a bound."""
        low, high = self.limits
        share = (self.to_points(parameters) - low) / (high - low)
        return dict(zip(self.bounds, ((share < 1e-6) | (share > 1 - 1e-6)).T, strict=True))

    def evaluate(self, choices: Choices, person: NDArray[np.intp], points: Floats) -> tuple[Floats, Floats, Floats]:
        """Log-likelihood, gradient and Fisher information at `points`, each for its `person`."""
        return _run(choices, person, self.to_parameters(points), list(self.bounds), np.empty((0, 0, 0, 0)))

    def trial_by_trial(self, choices: Choices, parameters: Parameters) -> tuple[Floats, Floats]:
        return trial_by_trial(choices, parameters)

    def simulate(self, parameters: Parameters, task: Task, rng: np.random.Generator) -> Choices:
        learner = _ShippedLearner(parameters, task.payoff.shape[2])
        return play(learner, task, rng, learner.restart)


class _Counterfactual(Model):
    """With two options, exchanging the two rates leaves the likelihood as it is.

    So the unchosen option learns no faster than the chosen one: a point holds its rate as a share of `alpha`.
    """

    def to_parameters(self, points: Floats) -> dict[str, Floats]:
        alpha, beta, share = points.T
        return {"alpha": alpha, "beta": beta, "counterfactual": share * alpha}

    def to_points(self, parameters: Parameters) -> Floats:
        alpha, beta, rate = super().to_points(parameters).T
        return np.column_stack([alpha, beta, (rate / alpha.clip(min=1e-12)).clip(max=1)])

    def evaluate(self, choices: Choices, person: NDArray[np.intp], points: Floats) -> tuple[Floats, Floats, Floats]:
        log_likelihood, gradient, information = super().evaluate(choices, person, points)
        jacobian = np.tile(np.eye(3), (len(points), 1, 1))
        jacobian[:, 2, 0], jacobian[:, 2, 2] = points[:, 2], points[:, 0]
        by_point = np.einsum("np,npq->nq", gradient, jacobian)
        return log_likelihood, by_point, jacobian.swapaxes(1, 2) @ information @ jacobian


def get_model(model: str | Model) -> Model:
    if isinstance(model, Model):
        return model
    kind = _Counterfactual if model == "counterfactual" else Model
    return kind(model, {name: BOUNDS[name] for name in MODELS[model]})


@dataclass(frozen=True)
class Fit:
    """Every array has a value a person."""

    parameters: dict[str, Floats]
    log_likelihood: Floats
    bic: Floats


def fit(choices: Choices, model: str | Model = "plain", *, starts: int = 5, plain: Fit | None = None) -> Fit:
    """The best of several bounded climbs for each person.

    Given the `plain` fit, one more climb starts there, so that a larger model never fits worse than it.
    """
    model = get_model(model)
    low, high = model.limits
    n_people, n_parameters = len(choices.choice), len(low)
    # Spread evenly, and the same for everyone, so that a person's fit does not depend on the others.
    spread = low + (high - low) * qmc.Halton(n_parameters, scramble=False).random(starts + 1)[1:]
    first = np.repeat(spread[None], n_people, axis=0)
    if plain is not None and model.name in MODELS and "hazard" not in model.bounds:
        first = np.concatenate([first, model.to_points(plain.parameters)[:, None]], axis=1)
    person = np.repeat(np.arange(n_people), first.shape[1])
    points, heights = _fisher_scoring(choices, person, model, first.reshape(-1, n_parameters))
    best = heights.reshape(n_people, -1).argmax(axis=1) + first.shape[1] * np.arange(n_people)
    bic = n_parameters * np.log(choices.scored.sum(axis=1).clip(min=1)) - 2 * heights[best]
    return Fit(model.to_parameters(points[best]), heights[best], bic)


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


def simulate(
    parameters: Parameters, payoff: Floats, rng: np.random.Generator, restart: NDArray[np.bool_] | None = None
) -> Choices:
    """Learners facing `payoff`, each option's chance of a reward. Shape (people, trials, options)."""
    n_people, n_trials, n_options = payoff.shape
    if restart is None:
        restart = np.tile(np.arange(n_trials) == 0, (n_people, 1))
    learner = _ShippedLearner(parameters, n_options)
    return play(learner, Task(payoff, restart), rng, learner.restart)


def play(
    learner: Learner,
    task: Task,
    rng: np.random.Generator,
    restart: Callable[[NDArray[np.bool_]], None] | None = None,
) -> Choices:
    """Let learners choose by a softmax of their logits. `restart` is told whose session begins."""
    n_people, n_trials, n_options = task.payoff.shape
    choice = np.zeros((n_people, n_trials), dtype=np.int64)
    reward, outcome = np.zeros((2, n_people, n_trials))
    everyone = np.arange(n_people)
    for trial in range(n_trials):
        if restart:
            restart(task.restart[:, trial])
        option = (learner.logits() + rng.gumbel(size=(n_people, n_options))).argmax(axis=1)
        if task.forced is not None:
            option = np.where(task.forced[:, trial] < 0, option, task.forced[:, trial])
        won = rng.random(n_people) < task.payoff[everyone, trial, option]
        choice[:, trial], reward[:, trial] = option, won
        outcome[:, trial] = won if task.amounts is None else task.amounts[everyone, trial, option, won.astype(int)]
        learner.learn(option[:, None] == np.arange(n_options), outcome[:, trial, None].copy())
    forced = None if task.forced is None else task.forced >= 0
    return Choices(choice, reward, task.restart, n_options, forced, None if task.amounts is None else outcome)


class _ShippedLearner:
    """The models of `_run_learners`, a trial at a time."""

    def __init__(self, parameters: Parameters, n_options: int) -> None:
        self._terms = {name: _named(parameters, name)[:, None] for name in TERMS}
        self._infers_state = "hazard" in parameters
        self._start = 1 / n_options if self._infers_state else INITIAL_VALUE
        self._values = np.full((len(self._terms["beta"]), n_options), self._start)
        self._chosen = np.zeros(self._values.shape, dtype=bool)

    def restart(self, who: NDArray[np.bool_]) -> None:
        self._values[who], self._chosen[who] = self._start, False

    def logits(self) -> Floats:
        return self._terms["beta"] * self._values + self._terms["perseveration"] * self._chosen

    def learn(self, chosen: NDArray[np.bool_], reward: Floats) -> None:
        terms, values = self._terms, self._values
        self._chosen = chosen
        if self._infers_state:
            values *= np.where(chosen == (reward > 0), terms["reliability"], 1 - terms["reliability"])
            values /= values.sum(axis=1, keepdims=True)
            values += terms["hazard"] * ((1 - values) / (values.shape[1] - 1) - values)
        else:
            learned = np.where(reward > values, terms["alpha_gain"], terms["alpha_loss"]) * (reward - values)
            unchosen = terms["decay"] * (INITIAL_VALUE - values) + terms["counterfactual"] * (1 - reward - values)
            values += np.where(chosen, learned, unchosen)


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
        np.require(choices.outcome, np.float64, ["C", "W"]),
        np.require(choices.restart, np.bool_, ["C", "W"]),
        np.require(choices.scored, np.bool_, ["C", "W"]),
        int(choices.n_options),
        person.astype(np.int64),
        np.require(terms, np.float64, ["C", "W"]),
        by_parameter,
        infers_state,
        trace,
    )


def _fisher_scoring(choices: Choices, person: NDArray[np.intp], model: Model, points: Floats) -> tuple[Floats, Floats]:
    """Fisher scoring within the bounds, damped as in Levenberg-Marquardt, from each of `points`.

    scipy's optimisers take one problem at a time, and would spend their time in Python.
    """
    low, high = model.limits
    points, climbing = points.copy(), np.arange(len(points))
    log_likelihood, gradient, information = model.evaluate(choices, person, points)
    damping = np.ones(len(points))
    for _ in range(_MAX_STEPS):
        here, slope = points[climbing], gradient[climbing]
        free = ~((here <= low) & (slope < 0) | (here >= high) & (slope > 0))
        curvature = information[climbing] * free[:, :, None] * free[:, None, :]
        scale = np.einsum("npp->np", curvature) + 1 / (high - low) ** 2
        curvature += (damping[climbing, None] * scale)[:, :, None] * np.eye(len(low))
        step = np.linalg.solve(curvature, (slope * free)[..., None])[..., 0]
        unfinished = (step * slope).sum(axis=1) > _CONVERGED
        climbing, proposal = climbing[unfinished], (here + step).clip(low, high)[unfinished]
        if not len(climbing):
            break
        found = model.evaluate(choices, person[climbing], proposal)
        better = found[0] > log_likelihood[climbing]
        for kept, new in zip((points, log_likelihood, gradient, information), (proposal, *found), strict=True):
            kept[climbing[better]] = new[better]
        damping[climbing] = np.maximum(damping[climbing] * np.where(better, 0.25, 6.0), 1e-8)
    return points, log_likelihood
