import io
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from plain_stopping import plain_weights
from refusals import refused

from truthgap import DynamicsCallback, GapCallback, TrainingDynamics
from truthgap.label_quality import stopping

COLUMNS = ["row", "given_label", "suggested_label", "aum", "confidence", "variability", "forgotten"]


@pytest.fixture(autouse=True)
def willing_judge(monkeypatch):
    """The runs here are scripted. test_stopping.py has trained ones, for the fitted rule."""
    monkeypatch.setattr(stopping, "fitted_weights", plain_weights)


def watched(epochs, **options):
    dynamics = TrainingDynamics(**options)
    for batches in epochs:
        for batch in batches:
            dynamics.update(*batch)
        dynamics.end_epoch()
    return dynamics


@pytest.mark.parametrize("name", [int, "photo {:03}.png".format])
def test_the_table_follows_the_definitions_with_rows_repeated_and_skipped(name, monkeypatch):
    monkeypatch.setattr("truthgap.label_quality.visits.BLOCK_VISITS", 16)
    monkeypatch.setattr("truthgap.label_quality.row_history._NAMES_AT_ONCE", 16)
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=40)
    drawn = [[rng.integers(39, size=size) for size in (7, 7, 20, 1)] for _ in range(4)]
    epochs = [[(rows, rng.normal(size=(len(rows), 3)) * 2) for rows in epoch] for epoch in drawn]
    dynamics = watched([[([name(row) for row in rows], z, labels[rows]) for rows, z in epoch] for epoch in epochs])

    lines = []
    for number, epoch in enumerate(epochs):
        for row, z in (pair for batch in epoch for pair in zip(*batch, strict=True)):
            label, probs = labels[row], np.exp(z) / np.exp(z).sum()
            rival = max({0, 1, 2} - {label}, key=z.__getitem__)
            lines.append((name(row), number, label, z[label] - z[rival], probs[label], z.argmax(), rival, probs[rival]))
    visits = pd.DataFrame(lines, columns=["row", "epoch", "label", "margin", "p", "predicted", "rival", "p_rival"])
    by_row, by_epoch = visits.groupby("row"), visits.groupby(["row", "epoch"])
    expected = pd.DataFrame({"given_label": by_row["label"].first(), "aum": by_row["margin"].mean()})
    rivals = visits.groupby(["row", "rival"])["p_rival"].sum().unstack().idxmax(axis=1)
    expected["suggested_label"] = rivals.where(expected["aum"] < 0, expected["given_label"])
    expected["confidence"] = by_epoch["p"].mean().groupby("row").mean()
    expected["variability"] = by_epoch["p"].mean().groupby("row").std(ddof=0)
    expected["forgotten"] = ((by_row["margin"].shift() > 0) & (visits["margin"] < 0)).groupby(visits["row"]).sum()
    pd.testing.assert_frame_equal(
        dynamics.table, expected.sort_values("aum").reset_index()[COLUMNS], check_dtype=False, atol=1e-5
    )
    last = by_epoch["predicted"].last()
    changes = (last != (before := last.groupby("row").shift()))[before.notna()].groupby("epoch").mean()
    assert dynamics.prediction_changes == pytest.approx([np.nan, *changes], nan_ok=True)

    restored, file = TrainingDynamics(), io.BytesIO()
    torch.save(dynamics.state_dict(), file)
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    pd.testing.assert_frame_equal(restored.table, dynamics.table)


@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_one_binary_output_in_half_precision(shape):
    logits = torch.tensor([2.0, -1.0, 3.0], dtype=torch.bfloat16, requires_grad=True).reshape(shape)
    labels = torch.tensor([1.0, 1.0, 0.0]).reshape(shape)
    table = watched([[(torch.tensor([2**60 + 1, 5, -7]), logits, labels)]], classes=["no", "yes"]).table
    assert table[COLUMNS[:4]].to_numpy().tolist() == [
        [-7, "no", "yes", -3],
        [5, "yes", "no", -1],
        [2**60 + 1, "yes", "yes", 2],
    ]
    assert table["confidence"].tolist() == pytest.approx(1 / (1 + np.exp([3, 1, -2])))


def test_a_sigmoids_output_is_refused_and_a_new_networks_small_logits_are_not():
    labels, jitter = np.arange(60) % 2, np.random.default_rng(0).random(60)
    shares = 0.4 * labels + 0.6 * jitter
    with pytest.warns(UserWarning, match="between 0 and 1"):
        dynamics = watched([[(range(60), shares, labels)]] * 2)
    with refused("bad_logits"):
        dynamics.plot()
    dynamics.update(range(60), shares - 0.5, labels)  # logits after all
    dynamics.end_epoch()
    assert len(dynamics.table) == len(watched([[(range(60), np.c_[-shares, shares] / 2, labels)]]).table) == 60
    assert "sigmoid" in str(watched([[(range(60), 0.1 * labels + 0.8 * jitter, labels)]] * 8).summary)


def test_a_diverged_run_is_not_called_free_of_memorising():
    with pytest.warns(UserWarning, match="not finite"):
        summary = watched([[([0, 1], Z * factor, [0, 1])] for factor in [1, 1, *[np.nan] * 8]]).summary
    assert (summary.code, summary.fields) == ("diverged", {"epoch": 3})


@pytest.mark.parametrize("classes", [{"yes": 1, "no": 0}, {1: "yes", 0: "no"}, {"1": "yes", "0": "no"}])
def test_a_mapping_names_the_classes_by_their_numbers(classes):
    table = watched([[([7], [-2.0], [1])]], classes=classes).table
    assert table[COLUMNS[:3]].to_numpy().tolist() == [[7, "yes", "no"]]


@pytest.mark.parametrize("classes", [{"no", "yes"}, {"no": 1, "yes": 2}, {0: 1, 1: 2, 2: 0}])
def test_classes_in_no_clear_order_are_refused(classes):
    with refused("bad_setting"):
        TrainingDynamics(classes=classes)


def test_a_batch_never_waits_for_its_device():
    """A tensor on the meta device has no values, so any look at one raises."""
    rows, labels = torch.arange(4, device="meta"), torch.zeros(4, device="meta")
    dynamics = TrainingDynamics()
    for _ in range(2):
        dynamics.update(rows, torch.zeros(4, 3, device="meta", dtype=torch.float16), labels)
    with pytest.raises(NotImplementedError):
        dynamics.end_epoch()


def test_a_class_beyond_two_bytes_keeps_its_number():
    logits = np.zeros((1, 40_000))
    logits[0, 39_998] = 2
    assert watched([[([7], logits, [39_999])]]).table[COLUMNS[:3]].to_numpy().tolist() == [[7, 39_999, 39_998]]


def test_the_state_grows_with_rows_alone():
    def size(n_epochs, n_classes):
        state = watched([[(range(50), np.ones((50, n_classes)), [0] * 50)]] * n_epochs).state_dict()
        return sum(tensor.nbytes for tensor in state["rows"].values())

    assert size(1, 2) == size(5, 1000) < 50 * 100


Z = torch.tensor([[2.0, 0, -1], [0, 2, -1]])
MISTAKES = {
    "one-hot": ("soft_labels", [([0, 1], Z, torch.eye(3)[:2])]),
    "a fraction": ("soft_labels", [([0, 1], Z[:, 0], [0.3, 1])]),
    "mixup's three": ("soft_labels", [([0, 1], Z, (torch.tensor([0, 1]), torch.tensor([1, 0]), 0.4))]),
    "positions": ("batch_positions", [([0, 1], Z, [0, 1]), ([0, 1], Z, [2, 1])]),
    "labels drawn anew": ("changing_labels", [(["a", "b"], Z, [0, 1]), (["a", "b"], Z, [2, 1])]),
    "classes from 1": ("bad_labels", [([0, 1], Z, [1, 3])]),
    "names": ("bad_labels", [([0, 1], Z, ["oak", "ash"])]),
    "float ids": ("bad_row_ids", [(torch.tensor([0.0, 1.0]), Z, [0, 1])]),
    "two kinds of id": ("bad_row_ids", [([0, 1], Z, [0, 1]), (["a", "b"], Z, [0, 1])]),
    "the batch's number": ("unequal_lengths", [(7, Z, [0, 1])]),
    "tokens": ("bad_logits", [([0, 1], Z[:, :, None], [0, 1])]),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named(mistake):
    code, batches = MISTAKES[mistake]
    with refused(code):
        watched([batches])


def test_ignored_labels_and_overflowed_logits_are_no_visits():
    batches = [([0, 1], Z, [0, -100]), ([0, 2], Z * torch.tensor([[torch.inf], [1]]), [0, 1])]
    with pytest.warns(UserWarning, match="1 row had logits that are not finite"):
        assert watched([batches]).table[["row", "aum"]].to_numpy().tolist() == [[0, 2], [2, 2]]
    with pytest.warns(UserWarning, match="look like probabilities"):
        watched([[([0, 1], Z.softmax(dim=1), [0, 1])]])


@pytest.mark.parametrize("state", [{}, {"epochs": [], "rows": {}}, {"epochs": [[1]], "rows": {}}, None])
def test_another_objects_state_is_refused_and_changes_nothing(state):
    dynamics = watched([[([0, 1], Z, [0, 1])]])
    with refused("bad_state"):
        dynamics.load_state_dict(state)
    assert (len(dynamics.epochs), len(dynamics.table)) == (1, 2)


# --- Shuffled rows, whose order shows what they gain from each other.


@pytest.mark.parametrize(("shuffled", "expected"), [(True, 0.1), (False, np.nan)])
def test_the_shared_gain_is_what_time_adds_and_not_a_rows_own_visits_even_if_resumed(shuffled, expected):
    rng, dynamics = np.random.default_rng(0), TrainingDynamics()
    start = rng.uniform(0.1, 0.3, size=60)
    for epoch in range(3):
        for step, rows in enumerate(np.split(rng.permutation(60) if shuffled else np.arange(60), 6)):
            probs = start[rows] + 0.15 * epoch + 0.1 * (epoch + step / 6)
            dynamics.update(rows, np.log(probs / (1 - probs)), np.ones(10))
            if (epoch, step) == (1, 3):
                state, dynamics = dynamics.state_dict(), TrainingDynamics()
                dynamics.load_state_dict(state)
        dynamics.end_epoch()
    assert dynamics.curves["shared_gain"].tolist() == pytest.approx([np.nan, expected, expected], abs=1e-5, nan_ok=True)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_classes_that_are_masked_with_the_least_float_overflow_nothing():
    labels = torch.arange(60) % 3
    epochs = [
        [(range(60), torch.where(torch.eye(3)[(labels + shift) % 3] > 0, 1, torch.finfo().min), labels)]
        for shift in (0, 1, 0)
    ]
    assert np.isfinite(watched(epochs).table[COLUMNS[3:]]).all(axis=None)


# --- A simulated run of 100 rows in one order, of which these many change their prediction in each epoch.

WAVE = [0, 20, 9, 4, 2, 3, 4, 4, 4, 8, 8, 4]
TRUE = np.arange(100) % 4
WRONG = np.flatnonzero(np.arange(80) % 5 < 2)


def scripted(changes, wrong=WRONG, wavering_epochs=6):
    """Logits (epochs, rows, classes) and labels. It grows sure while some rows waver, then fits wrong labels."""
    given, predicted, logits = np.where(np.isin(np.arange(100), wrong), (TRUE + 1) % 4, TRUE), TRUE.copy(), []
    for epoch, n in enumerate(changes):
        if epoch < wavering_epochs:
            predicted[100 - n :] = np.where(predicted == TRUE, (TRUE + 2) % 4, TRUE)[100 - n :]
        else:
            fitted = np.flatnonzero(predicted != given)[:n]
            predicted[fitted] = given[fitted]
        logits.append(np.eye(4)[predicted] * np.linspace(4, 2, 100)[:, None] * min(1, (epoch + 1) / 6))
    return torch.tensor(np.array(logits), dtype=torch.float32), torch.tensor(given)


def replayed(changes, **options):
    logits, given = scripted(changes, **options)
    return watched([[(range(100), z, given)] for z in logits])


def test_in_a_fixed_order_it_stops_at_the_firmest_dispute_once_that_has_stood_for_five_epochs():
    assert replayed(WAVE[:10]).stop_epoch is None
    assert replayed(WAVE[:11]).stop_epoch == 5
    dynamics = replayed(WAVE + [0] * 8)
    assert (dynamics.stop_epoch, dynamics.summary.code) == (5, "memorising")
    n_suspects = (dynamics.table["suggested_label"] != dynamics.table["given_label"]).sum()
    assert (dynamics.table["aum"] < 0).sum() < n_suspects == round(100 * (1 - dynamics.epochs[4].agreement))


def test_so_it_does_with_shuffled_logits_of_a_pass_in_which_no_weight_moves():
    (logits, given), rng = scripted(WAVE), np.random.default_rng(0)
    epochs = [[(rows, z[rows], given[rows]) for rows in np.split(rng.permutation(100), 5)] for z in logits]
    assert watched(epochs).stop_epoch == 5


@pytest.mark.parametrize(
    ("changes", "options", "code"),
    [
        (WAVE, {"wrong": []}, "no_memorising"),
        (WAVE, {"wavering_epochs": 12}, "no_memorising"),
        (WAVE[:6], {}, "too_few_epochs"),
    ],
    ids=["only hard rows are fitted", "wrong labels stay disputed", "a short run"],
)
def test_without_a_sign_of_memorising_it_names_no_epoch(changes, options, code):
    dynamics = replayed(changes, **options)
    assert (dynamics.stop_epoch, dynamics.summary.code) == (None, code)


def test_a_run_that_fits_every_label_at_once_does_not_clear_them():
    summary = watched([[([0, 1], Z, [0, 1])]] * 8).summary
    assert summary.code == "no_memorising"
    assert "fits 100%" in str(summary)
    assert "fits" not in str(replayed(WAVE, wavering_epochs=12).summary)


def test_a_run_that_memorises_before_it_settles_is_not_called_free_of_it():
    logits, given = scripted([0, 20, 15, 10])  # agrees with 68, 48, 63 and 53 labels
    churning = [torch.eye(4)[(given + shift) % 4] for shift in (1, 2, 3)]
    epochs = [*(z for each in logits for z in (each, *churning)), *[4 * torch.eye(4)[given]] * 10]
    dynamics = watched([[(range(100), z, given)] for z in epochs])
    assert (dynamics.stop_epoch, dynamics.summary.code) == (None, "unclear")
    assert "47% of the labels" in str(dynamics.summary)


# --- The same run under Lightning.


def fit(watch, folder, package="pytorch_lightning", ckpt_path=None, others=(), keys=4, **options):
    pl, (logits, given) = import_module(package), scripted(WAVE)

    class Scripted(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))
            self.register_buffer("epochs_done", torch.tensor(0))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

        def training_step(self, rows):
            self.log("train_acc", 0.8 if self.current_epoch >= 3 else 0.5, on_epoch=True, batch_size=1)
            outputs = {"loss": self.weight**2, "logits": logits[self.current_epoch, rows], "labels": given[rows]}
            return dict(list((outputs | {"rows": [f"r{row}" for row in rows.tolist()]}).items())[:keys])

        def validation_step(self, rows):
            self.log("val_acc", 0.5, batch_size=1)

        def on_train_epoch_end(self):
            self.epochs_done.fill_(self.current_epoch + 1)

    options = {"max_epochs": len(WAVE), "accelerator": "cpu", "logger": False, "enable_checkpointing": False, **options}
    options |= {"enable_progress_bar": False, "enable_model_summary": False, "default_root_dir": folder}
    trainer, module = pl.Trainer(callbacks=[*others, watch], **options), Scripted()
    loader = torch.utils.data.DataLoader(range(100), batch_size=25 if "devices" in options else 50)
    trainer.fit(module, loader, [0], ckpt_path=ckpt_path)
    return trainer, module


def assert_whole(watch):
    expected = replayed(WAVE)
    assert watch.dynamics.prediction_changes[1:] == pytest.approx(np.array(WAVE[1:]) / 100)
    by_row = expected.table.assign(row="r" + expected.table["row"].astype(str)).set_index("row").sort_index()
    pd.testing.assert_frame_equal(watch.table.set_index("row").sort_index(), by_row)
    assert watch.stop_epoch == 5


@pytest.mark.parametrize("package", ["pytorch_lightning", "lightning.pytorch"])
def test_the_callback_stops_and_keeps_that_epochs_checkpoint(package, tmp_path):
    pytest.importorskip(package)
    (tmp_path / "dynamics-epoch=5.ckpt").write_text("another run's")
    watch = DynamicsCallback(stop=True, checkpoint_dir=tmp_path)
    options = {"accumulate_grad_batches": 2, "precision": "bf16-mixed", "others": [GapCallback()]}
    trainer, module = fit(watch, tmp_path, package, **options)
    assert (watch.stop_epoch, trainer.current_epoch) == (5, 11)
    assert torch.load(watch.checkpoint_path, weights_only=True)["state_dict"]["epochs_done"] == 5
    assert sorted(map(str, tmp_path.glob("*.ckpt"))) == [str(tmp_path / "dynamics-epoch=5.ckpt"), watch.checkpoint_path]
    assert (tmp_path / "dynamics-epoch=5.ckpt").read_text() == "another run's"
    trainer.validate(module, [0], ckpt_path=watch.checkpoint_path, verbose=False)
    assert watch.stop_epoch == 5


def test_a_doubtful_turn_is_no_stop_and_its_checkpoint_is_kept_and_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(stopping, "fitted_weights", lambda: plain_weights(0))
    watch = DynamicsCallback(stop=True, checkpoint_dir=tmp_path)
    trainer, _ = fit(watch, tmp_path)
    assert (watch.stop_epoch, watch.checkpoint_path, trainer.current_epoch) == (None, None, len(WAVE))
    assert (watch.dynamics.summary.code, watch.dynamics.summary.fields) == ("unclear", {"epoch": 5})
    path = tmp_path / "dynamics-epoch=5.ckpt"
    assert watch.checkpoint_of(5) == str(path)
    assert str(path) in capsys.readouterr().err
    n_suspects = (watch.table["suggested_label"] != watch.table["given_label"]).sum()
    assert n_suspects == round(100 * (1 - watch.dynamics.epochs[4].agreement))
    assert torch.load(path, weights_only=True)["state_dict"]["epochs_done"] == 5


@pytest.mark.parametrize("saving", [{}, {"save_on_train_epoch_end": False}, {"every_n_train_steps": 2}])
def test_a_resumed_fit_ends_as_an_unbroken_one(saving, tmp_path):
    from pytorch_lightning.callbacks import ModelCheckpoint

    kept, others = tmp_path / "kept", [ModelCheckpoint(tmp_path, save_top_k=-1, **saving)]
    fit(DynamicsCallback(checkpoint_dir=kept), tmp_path, others=others, enable_checkpointing=True, max_epochs=7)
    watch = DynamicsCallback(checkpoint_dir=kept)
    fit(watch, tmp_path, ckpt_path=tmp_path / "epoch=6-step=14.ckpt")
    assert_whole(watch)
    assert watch.checkpoint_path == str(kept / "dynamics-epoch=5.ckpt")
    fit(watch, tmp_path, ckpt_path=watch.checkpoint_path)
    assert_whole(watch)
    assert watch.checkpoint_path == str(kept / "dynamics-epoch=5.ckpt")


def test_the_users_mlflow_run_gets_the_curves_table_and_plot(store, tmp_path):
    from pytorch_lightning.loggers import MLFlowLogger

    logger = MLFlowLogger("mine", tracking_uri=store.uri, artifact_location=str(tmp_path / "artifacts"))
    watch = DynamicsCallback()
    fit(watch, tmp_path, logger=logger)
    client, run_id = logger.experiment, logger.run_id
    logged = sorted((each.step, each.value) for each in client.get_metric_history(run_id, "prediction_changes"))
    assert logged == [(2 * epoch + 1, n / 100) for epoch, n in enumerate(WAVE)][1:]
    assert client.get_run(run_id).data.metrics["stop_epoch"] == 5
    (folder,) = (tmp_path / "artifacts").rglob("dynamics")
    assert sorted(file.name for file in folder.iterdir()) == ["curves.csv", "dynamics.csv", "dynamics.png"]
    pd.testing.assert_frame_equal(pd.read_csv(folder / "dynamics.csv"), watch.table, check_dtype=False)


def test_a_step_without_rows_is_told_what_to_return(tmp_path):
    with refused("missing_outputs", keys=["rows"]):
        fit(DynamicsCallback(), tmp_path, keys=3)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_both_callbacks_have_their_results_after_training_in_two_forked_processes(tmp_path):
    """In a process of its own: one that has run autograd's threads cannot fork."""
    script = (
        "from test_dynamics import *\nstopping.fitted_weights = plain_weights\n"
        f"watch = DynamicsCallback(checkpoint_dir={str(tmp_path)!r})\n"
        f"gaps = GapCallback()\nfit(watch, {str(tmp_path)!r}, others=[gaps], strategy='ddp_fork', devices=2)\n"
        "assert_whole(watch)\nprint(Path(watch.checkpoint_path).name, gaps.epochs, gaps.t_star, flush=True)\n"
        "os._exit(0)"  # unloading the libraries takes seconds
    )
    here = Path(__file__).parent
    paths = os.pathsep.join(filter(None, [str(here.parent), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": paths}
    done = subprocess.run(
        [sys.executable, "-B", "-c", script], cwd=here, env=environment, capture_output=True, text=True
    )
    assert done.stdout.strip().endswith(f"dynamics-epoch=5.ckpt {list(range(1, 13))} 4"), done.stderr
