"""Each shipped recipe as anyone would write it in plain torch.nn and Lightning, one run at a time.

The benchmarks measure against this, and the tests hold the stack to it.
"""

import logging
import warnings

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import MLFlowLogger
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset


class Block(nn.Module):
    """h = x + alpha * relu(W x), where W has weights only at `wiring` (units, degree), or everywhere."""

    def __init__(self, width, alpha, degree=None):
        super().__init__()
        self.alpha = alpha
        self.wiring = degree and torch.rand(width, width).argsort(dim=1)[:, :degree]
        n_inputs = min(degree or width, width)
        self.weight = nn.Parameter(torch.empty(width, n_inputs).uniform_(-1, 1) / n_inputs**0.5)

    def forward(self, x):
        branch = x @ self.weight.T if self.wiring is None else (x[:, self.wiring] * self.weight).sum(dim=2)
        return x + self.alpha * branch.relu()


def network(recipe, d, k, alpha=0.25):
    if recipe == "sparse_residual_wide":
        return nn.Sequential(nn.Linear(d, 256), Block(256, alpha, 5), nn.Linear(256, k))
    if recipe in ("sparse_residual", "dense_residual"):
        block = Block(d, alpha, 3 if recipe == "sparse_residual" else None)
        return nn.Sequential(block, nn.Linear(d, 64), nn.ReLU(), nn.Linear(64, k))
    return nn.Sequential(nn.Linear(d, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, k))


class PlainModule(pl.LightningModule):
    def __init__(self, recipe, d, k, rate, transition, alpha=0.25):
        super().__init__()
        self.recipe, self.rate, self.transition = recipe, rate, torch.as_tensor(transition)
        self.networks = nn.ModuleList(network(recipe, d, k, alpha) for _ in range(1 + (recipe == "co_teaching")))

    def forward(self, x):
        return self.networks[0](x)

    def loss(self, x, y, epoch):
        if self.recipe == "co_teaching":
            kept = max(1, int((1 - self.rate * min(epoch / 10, 1)) * len(y) + 1e-9))
            first, second = (functional.cross_entropy(net(x), y, reduction="none") for net in self.networks)
            return first[second.argsort()[:kept]].mean() + second[first.argsort()[:kept]].mean()
        if self.recipe == "forward_correction":
            return functional.nll_loss((self(x).softmax(dim=1) @ self.transition.to(x.dtype)).log(), y)
        return functional.cross_entropy(self(x), y, label_smoothing=0.1 * (self.recipe == "dense_label_smoothing"))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-3, weight_decay=0.01 * (self.recipe == "dense_strong_l2"))

    def training_step(self, batch):
        return self.loss(*batch, self.current_epoch + 1)

    def validation_step(self, batch):
        self.log("val_acc", self.accuracy(*batch))

    def on_train_epoch_end(self):
        self.log("train_acc", self.accuracy(*self.trainer.train_dataloader.dataset.tensors))

    @torch.no_grad()
    def accuracy(self, x, y):
        return (self(x).argmax(dim=1) == y).float().mean()


def plain_run(recipe, view, tracking_uri, *, epochs=50, alpha=0.25):
    """One tracked run on a `NoisyView`, without progress bar or checkpoints. Returns noisy validation accuracy."""
    logging.getLogger("pytorch_lightning.utilities.rank_zero").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pytorch_lightning")
    split, known = view.split, view.told
    train = TensorDataset(torch.from_numpy(split.train.features), torch.from_numpy(view.given))
    val = TensorDataset(torch.from_numpy(split.val.features), torch.from_numpy(split.val.true))
    module = PlainModule(recipe, train[0][0].numel(), len(known.transition), known.rate, known.transition, alpha)
    logger = MLFlowLogger("plain", tracking_uri=tracking_uri)
    trainer = pl.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        logger=logger,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
    )
    trainer.fit(module, DataLoader(train, batch_size=32, shuffle=True), DataLoader(val, batch_size=32))
    return float(module.accuracy(val.tensors[0], torch.from_numpy(view.val_given)))
