import math

import numpy as np
import pytest
from scipy.optimize import least_squares, minimize

from truthgap.analyses.learning_models import BOUNDS, MODELS, Choices, fit, get_model, option_values, simulate

PLANTED = {"beta": (2, 7), "perseveration": (-1, 1.5), "hazard": (0.02, 0.3), "reliability": (0.6, 0.9)}


def learners(model, n_people, n_trials, n_options=2):
    rng = np.random.default_rng(1)
    planted = {name: rng.uniform(*PLANTED.get(name, (0.1, 0.8)), n_people) for name in MODELS[model]}
    if model == "counterfactual":
        planted["counterfactual"] *= planted["alpha"]
    best = np.arange(n_trials) // 20 % n_options
    payoff = np.where(best[:, None] == np.arange(n_options), 0.8, 0.2)
    return planted, simulate(planted, np.tile(payoff, (n_people, 1, 1)), rng)


def forward_algorithm(choice, reward, n_options, *, hazard, reliability, beta):
    moves = np.where(np.eye(n_options), 1 - hazard, hazard / (n_options - 1))
    belief, total = np.full(n_options, 1 / n_options), 0
    for option, outcome in zip(choice, reward, strict=True):
        total += beta * belief[option] - math.log(np.exp(beta * belief).sum())
        pays = np.where(np.arange(n_options) == option, reliability, 1 - reliability)
        belief = belief * (pays if outcome else 1 - pays)
        belief = moves @ belief / belief.sum()
    return total


def textbook_log_likelihood(choice, reward, n_options, *, beta, alpha=None, perseveration=0, decay=0, **rates):
    if "hazard" in rates:
        return forward_algorithm(choice, reward, n_options, beta=beta, **rates)
    values, previous, total = [0.5] * n_options, None, 0
    for option, outcome in zip(choice, reward, strict=True):
        weights = [math.exp(beta * value + perseveration * (k == previous)) for k, value in enumerate(values)]
        total += math.log(weights[option] / sum(weights))
        rate = rates.get("alpha_gain" if outcome else "alpha_loss", alpha)
        pull, toward = (rates["counterfactual"], 1 - outcome) if "counterfactual" in rates else (decay, 0.5)
        values = [v + (rate * (outcome - v) if k == option else pull * (toward - v)) for k, v in enumerate(values)]
        previous = option
    return total


@pytest.mark.parametrize("n_options", [2, 3])
@pytest.mark.parametrize("model", MODELS)
def test_the_fit_is_the_maximum_that_scipy_finds_for_the_textbook_likelihood(model, n_options):
    names = MODELS[model]
    planted, choices = learners(model, 3, 100, n_options)
    fitted = fit(choices, model)
    for person in range(3):

        def loss(point, person=person):
            trials = choices.choice[person].tolist(), choices.reward[person].tolist()
            return -textbook_log_likelihood(*trials, n_options, **dict(zip(names, point, strict=True)))

        reference = minimize(loss, [planted[name][person] for name in names], bounds=[BOUNDS[name] for name in names])
        ours = loss([fitted.parameters[name][person] for name in names])
        assert fitted.log_likelihood[person] == pytest.approx(-ours)
        assert fitted.bic[person] == pytest.approx(2 * ours + len(names) * math.log(100))
        # With three options the two rates cannot be exchanged, so scipy may pass the limit that ours keeps.
        is_beyond = model == "counterfactual" and n_options == 3 and reference.x[2] > reference.x[0]
        assert is_beyond or ours < reference.fun + 1e-3


@pytest.mark.parametrize("name", MODELS)
def test_no_other_setting_gives_the_same_choice_probabilities(name):
    model = get_model(name)
    planted, choices = learners(name, 1, 60)
    wanted = model.trial_by_trial(choices, planted)[1]

    def misfit(point):
        return (model.trial_by_trial(choices, model.to_parameters(point[None]))[1] - wanted).ravel()

    starts = np.random.default_rng(0).uniform(*model.limits, (12, len(planted)))
    ends = [least_squares(misfit, start, bounds=model.limits, gtol=1e-12) for start in starts]
    same = model.to_parameters(np.array([end.x for end in ends if end.cost < 1e-12]))
    for parameter, value in planted.items():
        assert same[parameter] == pytest.approx(value[0], abs=1e-3)


def test_forced_trials_teach_and_are_not_scored():
    choices = Choices.of([[0, 0]], [[1, 1]], forced=[[True, False]])
    (log_likelihood,), *_ = get_model("plain").evaluate(choices, np.array([0]), np.array([[0.5, 4.0]]))
    assert log_likelihood == pytest.approx(-math.log(1 + math.exp(-4 * (0.75 - 0.5))))


# The two other models' parameters trade off in separate fits; test_hierarchical.py has their recovery.
@pytest.mark.parametrize("model", ["plain", "perseveration", "asymmetric", "decay"])
def test_planted_parameters_are_recovered(model):
    planted, choices = learners(model, 25, 600)
    fitted = fit(choices, model, starts=2).parameters
    for name, truth in planted.items():
        assert np.corrcoef(truth, fitted[name])[0, 1] > 0.8, name
        assert abs(np.median(fitted[name] - truth)) < 0.1 * np.ptp(truth), name


def test_values_follow_the_delta_rule_and_start_afresh_in_each_session():
    choices = Choices.of([[0, 0, 1, 0]], [[1, 0, 1, 1]], session=[["a", "a", "a", "b"]])
    values = option_values(choices, {"alpha": np.array([0.5]), "beta": np.array([1.0])})
    assert values[0].tolist() == [[0.5, 0.5], [0.75, 0.5], [0.375, 0.5], [0.5, 0.5]]


def test_a_short_row_is_fitted_the_same_alone_and_padded():
    _, long = learners("plain", 2, 80)
    alone = fit(Choices.of([long.choice[0, :50]], [long.reward[0, :50]]))
    padded = fit(Choices.of([long.choice[0, :50], long.choice[1]], [long.reward[0, :50], long.reward[1]]))
    assert padded.bic[0] == pytest.approx(alone.bic[0])
    assert padded.parameters["alpha"][0] == pytest.approx(alone.parameters["alpha"][0])
