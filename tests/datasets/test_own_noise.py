import re

import numpy as np
import pytest
from processes import config_file
from toys import blobs, config, dataset_of

import truthgap
from truthgap.sweeps.config import SweepConfig, read_config
from truthgap.sweeps.plan import get_noises
from truthgap.sweeps.train import NoisyView, SeedView

DATASET = dataset_of(blobs(6000))
MATRIX = [[0.8, 0.2, 0], [0, 1, 0], [0.1, 0.3, 0.6]]


def noises(folder, **own):
    chosen, _ = read_config(SweepConfig, config_file(folder, config(noise={"types": [{"name": "mine", **own}]})), {})
    return get_noises(chosen.noise, DATASET)


def test_given_labels_follow_the_rows_of_the_matrix(tmp_path):
    (noise,) = noises(tmp_path, matrix=MATRIX)
    view = NoisyView(SeedView(DATASET, 0), noise)
    seen = [np.bincount(view.given[view.split.train.true == true], minlength=3) / 1200 for true in range(3)]
    np.testing.assert_allclose(seen, MATRIX, atol=0.03)
    np.testing.assert_allclose(view.told.transition, MATRIX)
    assert (noise.type, noise.rate) == ("mine", 0.2)


@pytest.mark.parametrize(
    "text",
    [
        "0.8,0.2,0\n0,1,0\n0.1,0.3,0.6\n",
        "Noise\r\n\r\n0,8;0,2;0\r\n0;1;0\r\n0,1;0,3;0,6\r\n",
        "kind 2,kind 0,Kind 1\n60%,10%,30%\n0,80%,20%\n0,0,100%\n",
        ",Kind 0,KIND 1,kind 2\nkind 2,.1,.3,.6\nkind 1,0,1,0\nkind 0,.8,.2,0\n",
        "true\tkind 0\tkind 1\tkind 2\nkind 0\t.8\t.2\t0\nkind 1\t0\t1\t0\nkind 2\t.1\t.3\t.6\n",
        "kind 1,1,0,0\nkind 0,.2,.8,0\nkind 2,.3,.1,.6\n",
    ],
)
def test_a_file_gives_the_same_matrix_however_it_is_laid_out(text, tmp_path):
    (tmp_path / "noise.csv").write_text(text)
    np.testing.assert_allclose(noises(tmp_path, matrix="noise.csv")[0].matrix, MATRIX)


@pytest.mark.parametrize("key", ["matrix", "map"])
def test_a_map_moves_only_its_classes_at_each_rate(key, tmp_path):
    low, high = noises(tmp_path, **{key: {"kind 2": "kind 0"}}, rates=[0.25, 0.5])
    assert (low.rate, high.matrix) == (0.25, ((1, 0, 0), (0, 1, 0), (0.5, 0, 0.5)))


def test_another_matrix_under_the_same_name_makes_new_runs(store):
    sweeps = [config(seeds=1, noise={"types": [{"name": "mine", "matrix": m}]}) for m in (MATRIX, MATRIX, MATRIX[::-1])]
    assert [truthgap.sweep(each).n_trained for each in sweeps] == [1, 0, 1]


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"matrix": [[0.8, 0.2], [0.3, 0.7]]}, "2 x 2, but the dataset has 3 classes"),
        ({"matrix": np.transpose(MATRIX).tolist()}, "row 1 sums to 0.9. Its columns do"),
        ({"matrix": [[1, 0], [1]]}, "must be square"),
        ({"matrix": [[1.2, -0.2], [0, 1]]}, "cannot be negative"),
        ({"matrix": {"setossa": "virginica"}}, 'Did you mean "setosa"'),
        ({"matrix": MATRIX, "rates": [0.2]}, "holds its own rates"),
        ({"matrix": "none.csv"}, "does not exist"),
        ({"matrix": MATRIX, "name": "pair"}, "shipped noise"),
    ],
)
def test_a_noise_that_does_not_fit_is_one_message_before_anything_trains(own, message, truthgap_cli, tmp_path):
    path = config_file(tmp_path, config(noise={"types": ["symmetric", {"name": "mine", **own}]}))
    status, _, err = truthgap_cli("sweep", path, "--store", tmp_path / "store")
    assert (status, (tmp_path / "store").exists()) == (2, False)
    assert re.search(message, err), err
