"""The likelihood of choices under a learning model, with its derivatives: one compiled loop over trials."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import njit
from numpy.typing import NDArray

from truthgap.base.compiling import cache_folder, checked_cache, numba_setting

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
    height, gradient = np.zeros(n_rows), np.zeros((n_rows, n_parameters))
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
            height[row] += np.log(chance[chosen])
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
    return height, gradient, information
