"""A recipe as an ordinary LightningModule, for a user's own Trainer, DataLoaders and logger."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils import data

from truthgap.base.errors import UserError
from truthgap.models.either_lightning import LightningModule
from truthgap.models.learner import Member, Rows
from truthgap.models.learners import check_shape
from truthgap.models.noise_knowledge import NoiseKnowledge, symmetric_noise
from truthgap.models.optimizers import make_optimizer, rate_factor
from truthgap.models.recipes import load_recipe
from truthgap.models.rule import Batch
from truthgap.models.stack import Stack


class RecipeModule(LightningModule):
    """A stack of one that takes batches `(features, labels)` and logs `train_acc`, `val_acc` and `test_acc`.

    It works with the Trainer of `pytorch_lightning` and with that of `lightning.pytorch`.

    Parameters
    ----------
    recipe
        A shipped name or a YAML file.
    n_features, n_classes, seed
        The shape of the network, and the seed of its first weights.
    noise_rate, transition
        For a rule that is told the noise: a rate, taken as symmetric, or a matrix whose rows are true classes.
    given
        For a rule that keeps state for each row: the labels of all training rows. Training batches are then
        `(features, labels, places)`, with each row's place in `given`.
    epochs
        How many it will be trained for, which some rules' schedules need.
    **settings
        Changes to the recipe's settings.

    Examples
    --------
    >>> module = RecipeModule("co_teaching", n_features=4, n_classes=3, noise_rate=0.2)
    >>> Trainer(max_epochs=50, callbacks=[GapCallback()]).fit(module, train, val)
    """

    def __init__(
        self,
        recipe: str,
        n_features: int,
        n_classes: int,
        *,
        seed: int = 0,
        noise_rate: float | None = None,
        transition: ArrayLike | None = None,
        given: ArrayLike | None = None,
        epochs: int = 50,
        **settings: Any,
    ) -> None:
        super().__init__()
        # As plain values, which torch loads from a checkpoint without unpickling objects.
        recipe, n_features, n_classes = str(recipe), int(n_features), int(n_classes)
        noise_rate = None if noise_rate is None else float(noise_rate)
        transition = None if transition is None else np.asarray(transition, dtype=float).tolist()
        given = None if given is None else np.asarray(given, dtype=int).tolist()
        self.save_hyperparameters()
        member = Member(load_recipe(recipe, settings), (seed,), _told(noise_rate, transition, n_classes))
        if member.recipe.is_estimator:
            raise UserError(
                f'"{recipe}" is an estimator, which no Trainer can train. Use RobustClassifier.',
                "wrong_model_kind",
                recipe=recipe,
            )
        if member.recipe.is_module:
            raise UserError(
                f'"{recipe}" names a LightningModule. Give that to your Trainer.', "wrong_model_kind", recipe=recipe
            )
        check_shape(member.recipe, (n_features,))
        self.stack = Stack([member], n_features, n_classes)
        self.stack.start_rules([np.array([] if given is None else given, dtype=np.int64)], epochs)
        if given is None and (self.stack.looks_at_all_rows or _has_state_for_rows(self.stack)):
            raise UserError(
                f'The rule of "{recipe}" keeps track of each row. Pass given=, the labels of all training rows, and '
                "train on batches (features, labels, places).",
                "missing_setting",
                recipe=recipe,
            )
        self._counts_rows = given is not None

    def forward(self, features: Tensor) -> Tensor:
        """Shape (rows, features) -> logits (rows, classes)."""
        return self.stack(features.to(self.dtype).T[None])[0].T

    def configure_optimizers(self) -> Any:
        training, trained = self.stack.members[0].recipe.training, self.stack.rule_optimizers.others
        if not training.beyond_stacks:
            return torch.optim.Adam(trained(self.parameters()), lr=training.learning_rate)
        weights, of_rule = self.stack.networks.parameters(), trained(self.stack.rules.parameters())
        optimizer = make_optimizer(training.optimizer, training.learning_rate, training.l2, weights, of_rule)
        factor = partial(rate_factor, training.schedule, epochs=self.hparams["epochs"])
        return [optimizer], [torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: factor(done))]

    def training_step(self, batch: Sequence[Tensor]) -> Tensor:
        features, given, *places = batch
        if self._counts_rows and not places:
            raise UserError("With given=, training batches must be (features, labels, places).", "bad_argument")
        rows = places[0].long() if places else torch.arange(len(given), device=given.device)
        inputs = features.to(self.dtype).T[None]
        loss = self.stack.loss(Batch(inputs, given.long()[None], rows[None], self.current_epoch + 1))
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(given))
        return loss

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if not self.stack.members[0].recipe.training.beyond_stacks:  # or the optimiser has it as its weight decay
            self.stack.add_l2_gradients()
        self.stack.rule_optimizers.step()

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.stack.after_step()

    @torch.no_grad()
    def on_train_epoch_end(self) -> None:
        # A second pass, with the weights that validation saw: a running average would lag and bias the gap.
        self.eval()
        given = self.hparams["given"]
        hits, seen = [], []
        for batch in _each_row_once(self.trainer.train_dataloader, None if given is None else len(given)):
            hits.append(self._hits(batch))
            seen += [batch] if self.stack.looks_at_all_rows else []
        if seen:
            in_order = _by_place(seen, len(given)).to(self.dtype).cpu().numpy()
            self.stack.after_epoch(Rows([in_order], self.device.type), self.current_epoch + 1)
        self.train()
        self.log("train_acc", torch.cat(hits).mean(), sync_dist=True)

    def validation_step(self, batch: Sequence[Tensor]) -> None:
        self.log("val_acc", self._hits(batch).mean(), batch_size=len(batch[1]), sync_dist=True)

    def test_step(self, batch: Sequence[Tensor]) -> None:
        self.log("test_acc", self._hits(batch).mean(), batch_size=len(batch[1]), sync_dist=True)

    def predict_step(self, batch: Sequence[Tensor] | Tensor) -> Tensor:
        return self(batch if isinstance(batch, Tensor) else batch[0]).softmax(dim=1)

    def _hits(self, batch: Sequence[Tensor]) -> Tensor:
        features, labels = (part.to(self.device) for part in batch[:2])
        return (self(features).argmax(dim=1) == labels).to(self.dtype)


def _each_row_once(loader: Any, n_rows: int | None) -> Iterable[Sequence[Tensor]]:
    """The training rows in batches, whatever a DataLoader's sampler repeats or leaves out and `drop_last` drops."""
    if not isinstance(loader, data.DataLoader) or isinstance(loader.dataset, data.IterableDataset):
        return loader
    if loader.batch_sampler is None:  # the dataset makes its own batches
        return loader
    sampler, n_all = getattr(loader.batch_sampler, "sampler", None), len(loader.dataset)  # type: ignore[arg-type]
    if n_rows == n_all or isinstance(sampler, data.RandomSampler | data.SequentialSampler | data.DistributedSampler):
        rows = list(range(n_all))
    elif isinstance(sampler, data.WeightedRandomSampler):
        rows = sampler.weights.nonzero().flatten().tolist()
    elif sampler is not None:  # which may choose the training rows from a larger dataset
        rows = sorted(set(map(int, sampler)))
    else:
        return loader
    return data.DataLoader(
        loader.dataset, loader.batch_size or 32, sampler=rows, collate_fn=loader.collate_fn, generator=torch.Generator()
    )


def _by_place(batches: Sequence[Sequence[Tensor]], n_rows: int) -> Tensor:
    """The features of all training rows, in the order of `given`."""
    features, _, places = map(torch.cat, zip(*batches, strict=True))
    distinct, firsts = np.unique(places.cpu().numpy(), return_index=True)
    if not np.array_equal(distinct, np.arange(n_rows)):
        raise UserError(
            f"The rule looks at all training rows after each epoch, so their places must be 0 to {n_rows - 1:,}, as in "
            f"given=. The training data has {len(distinct):,} different ones, from {distinct[0]} to {distinct[-1]}.",
            "bad_argument",
        )
    return features[firsts]


def _has_state_for_rows(stack: Stack) -> bool:
    """Started without rows, such a rule has made something empty."""
    held = (value for rule in stack.rules.modules() for value in (*vars(rule).values(), *rule.state_dict().values()))
    return any(isinstance(value, Tensor | np.ndarray) and 0 in value.shape for value in held)


def _told(rate: float | None, transition: ArrayLike | None, n_classes: int) -> NoiseKnowledge | None:
    if rate is not None and not 0 <= rate <= 1:
        raise UserError(f"noise_rate must be between 0 and 1, not {rate}.", "bad_argument")
    if transition is None:
        return None if rate is None else symmetric_noise(rate, n_classes)
    matrix = np.asarray(transition, dtype=float)
    if matrix.shape != (n_classes, n_classes) or (matrix < 0).any() or not np.allclose(matrix.sum(1), 1, atol=1e-4):
        raise UserError(
            f"transition must be {n_classes} x {n_classes}, each row (a true class) summing to 1.", "bad_argument"
        )
    return NoiseKnowledge(float(1 - matrix.diagonal().mean()) if rate is None else rate, matrix)
