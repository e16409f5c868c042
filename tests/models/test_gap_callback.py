from pathlib import Path

import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger, MLFlowLogger
from torch.utils.data import DataLoader, TensorDataset

import truthgap
from truthgap import GapCallback, UserError

TRAIN = [0.5, 0.7, 0.6, 0.8, 0.9, 1.0]
GAPS = [-0.1, 0.1, 0.0, 0.2, 0.3, 0.4]


class Scripted(pl.LightningModule):
    """Logs known accuracies, from the hook that it is told to."""

    def __init__(self, where="step"):
        super().__init__()
        self.where, self.weight = where, torch.nn.Parameter(torch.zeros(()))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def training_step(self, batch):
        if self.where != "epoch end":
            self.log("fit", TRAIN[self.current_epoch], on_epoch=self.where == "step", batch_size=1)
        return self.weight**2

    def on_train_epoch_end(self):
        if self.where == "epoch end":
            self.log("fit", TRAIN[self.current_epoch])

    def validation_step(self, batch):
        is_last = not self.trainer.sanity_checking and self.trainer.global_step % 2 == 0  # of its epoch
        self.log("held", 0.6 if is_last else 0.0, batch_size=1)
        self.log("percent", 60.0, batch_size=1)


def fit(module, gaps, folder, ckpt_path=None, others=(), **options):
    options = {"max_epochs": 6, "logger": False, "enable_checkpointing": False, **options}
    options |= {"enable_progress_bar": False, "enable_model_summary": False}
    trainer = pl.Trainer(callbacks=[*others, gaps], default_root_dir=folder, **options)
    trainer.fit(module, [0, 1], [0], ckpt_path=ckpt_path)
    return trainer


@pytest.mark.parametrize("where", ["step", "epoch end"])
def test_it_measures_an_ordinary_module_and_tells_its_logger(where, tmp_path):
    gaps, logger = GapCallback("fit", "held"), CSVLogger(tmp_path)
    fit(Scripted(where), gaps, tmp_path, logger=logger, enable_checkpointing=True)
    assert gaps.gap == pytest.approx(GAPS, abs=1e-6)
    assert (gaps.aug_norm, gaps.t_star, gaps.t_star_censored) == (pytest.approx(1 / 6), 4, False)
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv")
    assert logged["gap"].dropna().tolist() == pytest.approx(GAPS, abs=1e-6)
    assert logged["t_star"].dropna().tolist() == [4]


SCHEDULES = {
    "each epoch": ({}, [1, 2, 3, 4, 5, 6]),
    "every second": ({"check_val_every_n_epoch": 2}, [2, 4, 6]),
    "twice an epoch": ({"val_check_interval": 0.5}, [1, 2, 3, 4, 5, 6]),
    "every 4 steps": ({"val_check_interval": 4, "check_val_every_n_epoch": None}, [2, 4, 6]),
}


@pytest.mark.filterwarnings("error:Epoch . has no gap")
@pytest.mark.parametrize("where", ["step", "epoch end"])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_fit_resumed_from_any_checkpoint_has_the_same_epochs(schedule, where, tmp_path):
    options, epochs = SCHEDULES[schedule]
    saving = {"others": [ModelCheckpoint(tmp_path, save_top_k=-1)], "enable_checkpointing": True}
    fit(Scripted(where), GapCallback("fit", "held"), tmp_path, **saving, **options)
    for checkpoint in [None, *sorted(tmp_path.glob("*.ckpt"))]:
        gaps = GapCallback("fit", "held")
        fit(Scripted(where), gaps, tmp_path, checkpoint, **options)
        assert gaps.epochs == epochs, checkpoint
        assert gaps.gap == pytest.approx([GAPS[epoch - 1] for epoch in epochs], abs=1e-6)
        assert gaps.t_star == (4 if len(epochs) == 6 else 2)


@pytest.mark.parametrize(
    ("schedule", "where", "is_lost"),
    [("twice an epoch", "step", False), ("twice an epoch", "epoch end", True), ("each epoch", "step", True)],
)
def test_an_epoch_whose_end_lightning_skips_is_kept_or_named(schedule, where, is_lost, tmp_path, recwarn):
    options, _ = SCHEDULES[schedule]
    saving = {"others": [ModelCheckpoint(tmp_path, save_top_k=-1, every_n_train_steps=4)], "enable_checkpointing": True}
    fit(Scripted(where), GapCallback("fit", "held"), tmp_path, max_epochs=2, **saving, **options)
    gaps = GapCallback("fit", "held")
    fit(Scripted(where), gaps, tmp_path, tmp_path / "epoch=1-step=4.ckpt", max_epochs=3, **options)
    assert gaps.epochs == ([1, 3] if is_lost else [1, 2, 3])
    assert sum("Epoch 2 has no gap" in str(each.message) for each in recwarn) == is_lost


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("schedule", ["every second", "twice an epoch"])
def test_the_analysis_of_its_mlflow_runs_agrees_with_it_even_if_resumed_into_a_new_run(schedule, store, tmp_path):
    def logged_fit(name, checkpoint=None, **more):
        gaps, logger = GapCallback("fit", "held"), MLFlowLogger(name, tracking_uri=store.uri, artifact_location=".")
        fit(Scripted(), gaps, tmp_path, checkpoint, logger=logger, log_every_n_steps=1, **options, **more)
        assert store.run(logger.run_id).metrics["aug_norm"] == pytest.approx(gaps.aug_norm)
        found = truthgap.analyze("networks", settings={"experiment": name, "train_metric": "fit", "val_metric": "held"})
        assert (found.values["t_star"], found.values["aug_norm"]) == (gaps.t_star, pytest.approx(gaps.aug_norm))
        assert found.tables["foreign_runs"].frame["epochs"].tolist() == [len(epochs)]

    options, epochs = SCHEDULES[schedule]
    logged_fit("whole", others=[ModelCheckpoint(tmp_path, save_top_k=-1)], enable_checkpointing=True)
    logged_fit("resumed", tmp_path / "epoch=3-step=8.ckpt")
    with pytest.raises(UserError, match="fit_epoch") as refusal:
        truthgap.analyze("networks", settings={"experiment": "whole"})
    assert "fit_step" not in str(refusal.value)


@pytest.mark.parametrize("where", ["step", "epoch end"])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_early_stopping_and_checkpoints_monitor_each_epochs_own_gap(schedule, where, tmp_path):
    options, epochs = SCHEDULES[schedule]
    stopping, saving = (
        EarlyStopping("gap", divergence_threshold=0.15, patience=9),
        ModelCheckpoint(tmp_path, monitor="gap", mode="max"),
    )
    gaps = GapCallback("fit", "held")
    trainer = fit(Scripted(where), gaps, tmp_path, others=[stopping, saving], enable_checkpointing=True, **options)
    assert gaps.epochs == [epoch for epoch in epochs if epoch <= 4]
    assert (Path(saving.best_model_path).name, saving.best_model_score) == ("epoch=3-step=8.ckpt", pytest.approx(0.2))
    assert trainer.checkpoint_callbacks == [saving]


def test_two_share_a_trainer_and_a_checkpoint(tmp_path):
    def pair():
        return GapCallback("fit", "held"), GapCallback("held", "fit")

    first, second = pair()
    trainer = fit(Scripted(), second, tmp_path, others=[first], max_epochs=3, enable_checkpointing=True)
    first, second = pair()
    trainer = fit(Scripted(), second, tmp_path, trainer.checkpoint_callback.best_model_path, others=[first])
    assert (first.gap, -second.gap) == (pytest.approx(GAPS, abs=1e-6), pytest.approx(GAPS, abs=1e-6))
    assert [trainer.callback_metrics[name] for name in ("gap", "gap_2")] == pytest.approx([0.4, -0.4])


@pytest.mark.filterwarnings("ignore:Be aware that when using")
def test_a_checkpoint_of_the_first_format_resumes(tmp_path):
    trainer = fit(Scripted(), GapCallback("fit", "held"), tmp_path, max_epochs=3, enable_checkpointing=True)
    path = trainer.checkpoint_callback.best_model_path
    torch.save(torch.load(path) | {"callbacks": {"GapCallback": {"epochs": [1, 2, 3], "gaps": GAPS[:3]}}}, path)
    gaps = GapCallback("fit", "held")
    fit(Scripted(), gaps, tmp_path, path)
    assert gaps.gap == pytest.approx(GAPS, abs=1e-6)


def test_a_recipe_module_and_the_callback_work_under_the_package_lightning(tmp_path):
    lightning = pytest.importorskip("lightning.pytorch")
    batches, results = DataLoader(TensorDataset(torch.eye(4), torch.tensor([0, 1, 2, 0])), batch_size=4), []
    for package in (pl, lightning):
        module, gaps = truthgap.RecipeModule("dense", 4, 3), GapCallback()
        callbacks = [package.callbacks.EarlyStopping("gap", patience=2), gaps]
        trainer = package.Trainer(max_epochs=9, callbacks=callbacks, logger=False, default_root_dir=tmp_path)
        trainer.fit(module, batches, batches)
        loaded = truthgap.RecipeModule.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
        results.append((gaps.epochs, loaded(torch.eye(4)).tolist()))
    assert results[0] == results[1]
    assert results[0][0] == [1, 2, 3]  # the gap stays 0, as the two sets are one


def test_percentages_get_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="Divide percentages by 100"):
        fit(Scripted(), GapCallback("fit", "percent"), tmp_path, max_epochs=1)


def test_a_wrong_name_lists_the_logged_ones(tmp_path):
    with pytest.raises(UserError, match=r'no metric "hold"\. Did you mean "held"'):
        fit(Scripted(), GapCallback("fit", "hold"), tmp_path)


def test_a_metric_of_the_last_batch_alone_gets_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="only the last batch"):
        fit(Scripted("last batch"), GapCallback("fit", "held"), tmp_path)
