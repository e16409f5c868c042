import numpy as np
import pytest

from truthgap.analyses.learning_models import MODELS, fit, simulate
from truthgap.analyses.reversal.data import simulated_source
from truthgap.analyses.reversal.models import fit_all, fit_hierarchically, fit_models, regressors
from truthgap.analyses.reversal.settings import Settings
from truthgap.stats.groups import model_frequencies

PLANTED = {"beta": (2, 6), "hazard": (0.02, 0.2), "reliability": (0.65, 0.9), "counterfactual": (0.05, 0.3)}


def learners(model, n_people=40, n_trials=140):
    rng = np.random.default_rng(0)
    planted = {name: rng.uniform(*PLANTED.get(name, (0.3, 0.8)), n_people) for name in MODELS[model]}
    payoff = np.where((np.arange(n_trials) // 20 % 2)[:, None] == np.arange(2), 0.8, 0.2)
    return planted, simulate(planted, np.tile(payoff, (n_people, 1, 1)), rng)


@pytest.mark.parametrize("model", ["plain", "counterfactual", "hidden_state"])
def test_hierarchical_fits_lie_nearer_to_the_planted_parameters_than_separate_ones(model):
    planted, choices = learners(model)
    separate = fit(choices, model)
    together = fit_hierarchically(choices, model, separate)
    for name, truth in planted.items():
        assert np.std(together.parameters[name] - truth) < np.std(separate.parameters[name] - truth), name


@pytest.mark.parametrize("model", ["plain", "hidden_state"])
def test_the_model_that_made_the_choices_wins(model):
    assert fit_models(learners(model)[1], starts=2).best == model


def test_model_frequencies_count_people_and_are_even_without_evidence():
    decided = model_frequencies(np.repeat([[0, -50], [-50, 0]], [15, 3], axis=0))
    assert decided.expected == pytest.approx([16 / 20, 4 / 20])
    assert model_frequencies(np.zeros((18, 2))).exceedance == pytest.approx([0.5, 0.5], abs=0.01)


def test_regressors_follow_the_delta_rule_with_each_persons_fit():
    people, settings = simulated_source(2, 60).people, Settings(regressors_model="plain", starts=1)
    fits = fit_all(people, settings)
    table = regressors(people, fits, settings).tables["regressors"].frame
    own, values = table[table.subject == people[1].name], {"option 1": 0.5, "option 2": 0.5}
    assert len(own) == 60
    for row in own.itertuples():
        assert (row.value_chosen, row.prediction_error) == pytest.approx(
            (values[row.choice], row.reward - values[row.choice]), abs=1e-5
        )
        values[row.choice] += fits.estimates("plain")["alpha"][1] * (row.reward - values[row.choice])
