"""A stack that trains and scores in compiled code wherever it can."""

from math import ceil
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from truthgap.models.adam import LeanAdam, adam_step
from truthgap.models.compiled.cache import kernels
from truthgap.models.compiled.layout import Epoch
from truthgap.models.compiled.loss_functions import LossFunctions
from truthgap.models.compiled.losses import has_compiled_loss, objective
from truthgap.models.compiled.networks import CompiledNetworks, can_compile
from truthgap.models.learner import Labels, Rows
from truthgap.models.rule import Batch, EachMember, LossFunction
from truthgap.models.stack import Stack


class CompiledStack(Stack):
    """`start` decides what is compiled: nothing on a GPU, in double precision or with layers of the user's own.

    If all its rules' losses are compiled, an epoch is one call a rule. Otherwise each step runs the rules' torch
    hooks, or users' loss functions, between a compiled forward pass and a compiled backward pass with Adam.
    """

    _compiled: CompiledNetworks | None = None

    def start(self, rows: Rows, given: Labels, epochs: int) -> None:
        self._take_rows(rows, given, epochs)
        if not (rows.pool.device.type == "cpu" and rows.pool.dtype == torch.float32 and can_compile(self.networks)):
            self._start_optimizer()
            return
        self.engine = "compiled"
        self._compiled = self._scored = CompiledNetworks(self.networks)
        if rows.pool.shape[1] != self._compiled.n_features or [len(labels) for labels in given] != rows.counts:
            raise ValueError("the rows do not fit the networks or the labels")
        if any(labels.min() < 0 or labels.max() >= self._compiled.n_classes for labels in given):
            raise ValueError("a label is not one of the classes")
        self._whole_epochs = all(has_compiled_loss(member.recipe) for member in self.members)
        self._batch_size = min(self.members[0].recipe.training.batch_size, *rows.counts)
        n_at_once = 2 if self._whole_epochs else len(self.owners)
        self._training = self._compiled.start_training(self.l2, self.learning_rate, self._batch_size, n_at_once)
        if self.average is not None:
            self._scored = CompiledNetworks(self.average.networks)
            shares = self.average.least_shares.flatten().numpy()
            self._training = self._training._replace(averages=self._scored.weights.values, least_shares=shares)
        self._functions = None
        if all(member.recipe.rule_class is LossFunction for member in self.members):
            self._functions = LossFunctions([cast(EachMember, rule) for rule in self.rules])
        own = self.rule_optimizers.others(self.rules.parameters())
        self._rules_optimizer = LeanAdam(own, self.learning_rate) if own else None
        self._steps, self._views = 0, dict[int, dict[str, Tensor]]()

    def train_epoch(self, epoch: int) -> None:
        if self._compiled is None:
            return super().train_epoch(epoch)
        if self._whole_epochs:
            self._train_whole_epoch(self._compiled, epoch)
        elif self._functions:
            self._train_with_functions(self._compiled, self._functions)
        else:
            for batch in self._batches(epoch):
                self._train_step(self._compiled, batch)
        if self.average is not None:
            self.average.steps.fill_(self._steps)
        return self.after_epoch(self._rows, epoch)

    def logits(self, rows: Rows) -> Tensor:
        if self._compiled is None:
            return super().logits(rows)
        if not self._predicts_jointly:
            return self._scored.logits(rows, np.arange(len(self.members)), np.array(self._first_network[:-1]))
        logits = self._scored.logits(rows, self.owners.numpy(), self._scored.everyone)
        with torch.no_grad():
            return torch.cat([rule.predict(logits[networks]) for rule, _, networks in self._groups])

    def _predicting_tensors(self, member: int) -> dict[str, Tensor]:
        if self._compiled is None:
            return super()._predicting_tensors(member)
        if member not in self._views:  # which are of arrays that never move
            self._views[member] = super()._predicting_tensors(member)
        return self._views[member]

    def _logits_of_networks(self, rows: Rows) -> Tensor:
        if self._compiled is None:
            return super()._logits_of_networks(rows)
        return self._compiled.logits(rows, self.owners.numpy(), self._compiled.everyone)

    def _training_logits(self, inputs: Tensor) -> Tensor:
        self._logits = None
        # The compiled backward pass stops at the first layer, and cannot be differentiated in its turn.
        if self._compiled is None or inputs.requires_grad:
            return super()._training_logits(inputs)
        self._logits = self._compiled.batch_logits(inputs, self._training.activations).requires_grad_()
        return self._logits

    def _train_step(self, compiled: CompiledNetworks, batch: Batch) -> None:
        self.loss(batch).backward()
        self._steps += 1
        if self._logits is None:
            self._step_in_torch(compiled)
        elif (gradient := self._logits.grad) is not None:
            rows_first, no_places = gradient.numpy().transpose(0, 2, 1).copy(), np.empty((len(gradient), 0), np.int64)
            compiled.step(self._training, rows_first, self._steps, self._rows.pool.numpy(), no_places)
        if self._rules_optimizer:
            self._rules_optimizer.update()
        self.rule_optimizers.step()

    def _step_in_torch(self, compiled: CompiledNetworks) -> None:
        self.engine = "torch"
        values, mean, square = map(torch.from_numpy, (compiled.weights.values, *self._training[:2]))
        gradients = compiled.take_gradients().addcmul_(values, self.l2[:, None])
        adam_step([values], [gradients], [mean], [square], torch.tensor(float(self._steps)), self.learning_rate)

    def _train_with_functions(self, compiled: CompiledNetworks, functions: LossFunctions) -> None:
        orders, size, pool, step = self.epoch_orders(), self._batch_size, self._rows.pool.numpy(), self._steps
        labels, places = self._labels_in(orders), self._rows.starts.numpy() + orders
        no_gradients = np.empty((len(orders), 0, compiled.n_classes), np.float32)
        logits = compiled.step(self._training, no_gradients, step, pool, places[:, :size])
        for end in range(size, orders.shape[1] + size, size):
            gradients = functions.gradients(logits, labels[:, end - size : end])
            step += 1
            logits = compiled.step(self._training, gradients, step, pool, places[:, end : end + size])
        self._steps = step

    def _labels_in(self, orders: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.stack([given[order] for given, order in zip(self._given, orders, strict=True)]).astype(np.int64)

    def _train_whole_epoch(self, compiled: CompiledNetworks, epoch: int) -> None:
        orders, pool, starts = self.epoch_orders(), self._rows.pool.numpy(), self._rows.starts.numpy()[:, 0]
        labels = self._labels_in(orders)
        for rule, members, networks in self._groups:
            batches = Epoch(pool, starts[members], orders[members], labels[members], self._batch_size, self._steps)
            kernels().run_epoch(
                compiled.weights, self._training, batches, objective(rule, epoch, batches), networks.start
            )
        self._steps += ceil(orders.shape[1] / self._batch_size)
