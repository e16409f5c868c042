import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import CSVLogger, MLFlowLogger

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
        self.log("held", 0.0 if self.trainer.sanity_checking else 0.6, batch_size=1)


def fit(module, gaps, folder, ckpt_path=None, **options):
    options = {"max_epochs": 6, "logger": False, "enable_checkpointing": False, **options}
    trainer = pl.Trainer(callbacks=[gaps], default_root_dir=folder, enable_progress_bar=False, **options)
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


def test_it_logs_to_mlflow(store, tmp_path):
    logger = MLFlowLogger("own", tracking_uri=store.uri, artifact_location=str(tmp_path))
    fit(Scripted(), GapCallback("fit", "held"), tmp_path, logger=logger)
    assert store.run(logger.run_id).metrics["aug_norm"] == pytest.approx(1 / 6)


def test_epochs_without_validation_are_skipped(tmp_path):
    gaps = GapCallback("fit", "held")
    fit(Scripted(), gaps, tmp_path, check_val_every_n_epoch=2)
    assert (gaps.epochs, gaps.t_star) == ([2, 4, 6], 2)


@pytest.mark.parametrize("where", ["step", "epoch end"])
def test_a_resumed_fit_keeps_the_earlier_epochs(where, tmp_path):
    first = fit(Scripted(where), GapCallback("fit", "held"), tmp_path, max_epochs=3, enable_checkpointing=True)
    gaps = GapCallback("fit", "held")
    fit(Scripted(where), gaps, tmp_path, ckpt_path=first.checkpoint_callback.best_model_path)
    assert gaps.gap == pytest.approx(GAPS, abs=1e-6)


def test_a_wrong_name_lists_the_logged_ones(tmp_path):
    with pytest.raises(UserError, match=r'no metric "hold"\. Did you mean "held"'):
        fit(Scripted(), GapCallback("fit", "hold"), tmp_path)


def test_a_metric_of_the_last_batch_alone_gets_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="only the last batch"):
        fit(Scripted("last batch"), GapCallback("fit", "held"), tmp_path)
