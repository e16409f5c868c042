import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from truthgap.analyses.networks.comparisons import early_features, memorises_late, out_of_fold
from truthgap.results.comparison import compare


def test_prediction_sees_only_early_epochs_and_holding_out_datasets_removes_what_they_give_away():
    rng, dataset = np.random.default_rng(1), pd.Series(np.repeat(np.arange(30), 10))
    train, val = np.hstack([rng.random((30, 15)), np.zeros((30, 35))])[dataset], rng.random((30, 50))[dataset]
    train[:, 34:] = val[:, 34:] + 0.2 * (dataset.to_numpy()[:, None] % 2)
    features, late = early_features(train, val), memorises_late(train, val)
    assert features.shape == (300, 14)
    assert features.equals(early_features(train[:, :15], val[:, :15]))
    by_run, by_dataset = (roc_auc_score(late, out_of_fold(features, late, groups)) for groups in (None, dataset))
    assert by_run > 0.7 > by_dataset


def test_the_dataset_is_the_unit_of_a_comparison_and_both_sides_stop_alike():
    runs = pd.DataFrame(
        {
            "variant": ["dense"] * 3 + ["other"] * 3,
            "dataset": ["a", "a", "b"] * 2,
            "seed": [0, 1, 0] * 2,
            "test_acc_best": [0.5, 0.7, 0.9, 0.65, 0.65, 0.9],
            "test_acc": [0.4, 0.4, 0.6, 0.65, 0.65, 0.9],
            "test_balanced_acc_best": [0.5, np.nan, 0.9, 0.6, 0.6, 0.8],  # an earlier release stored one run
        }
    ).assign(status="finished", noise_type="pair", noise_rate=0.2)
    table = compare(runs).set_index("variant")
    assert table.loc["dense", ["test_acc_best", "test_acc_lost"]].tolist() == pytest.approx([0.75, 0.25])
    assert table.loc["other", ["above_dense", "above_dense_last"]].tolist() == [0.5, 1]
    np.testing.assert_allclose(table["test_balanced_acc_best"], [np.nan, 0.7])


def test_the_runs_of_other_code_are_analysed_given_two_metric_names(store, truthgap_cli):
    run = store.client.create_run(store.experiment("theirs")).info.run_id
    for epoch, gap in enumerate([-0.2, 0.1, 0.2, 0.3]):
        store.client.log_metric(run, "acc/train", 0.0, step=10 * epoch + 5)  # a step without validation
        store.client.log_metric(run, "acc/train", 0.5 + gap, step=10 * epoch + 9)
        store.client.log_metric(run, "acc/val", 0.5, step=10 * epoch + 9)
    store.client.set_terminated(run)
    status, _, err = truthgap_cli("analyze", "networks", "theirs")
    assert (status, "acc/train" in err) == (2, True)
    _, out, _ = truthgap_cli(
        "analyze", "networks", "theirs", "--train-metric", "acc/train", "--val-metric", "acc/val", "--json"
    )
    assert json.loads(out) == {"n_runs": 1, "aug_norm": pytest.approx(0.15), "t_star": 2}
