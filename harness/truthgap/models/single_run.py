"""What shared products and fused Adam cannot serve: images, other optimisers, schedules. It trains in plain torch."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from truthgap.base.hashing import generator
from truthgap.datasets.tensors import Shape
from truthgap.models.checkpoint import restore_module, snapshot_module
from truthgap.models.learner import Labels, Member, Rows, TensorRows
from truthgap.models.modules import ModuleNetworks
from truthgap.models.optimizers import make_optimizer, rate_factor
from truthgap.models.rule import Batch
from truthgap.models.stack import Stack
from truthgap.models.user_code import isolated_random_state


def mixed_precision(device: torch.device, *, is_shipped: bool) -> torch.dtype | None:
    """The short type in which images train, if any. On a CPU only shipped networks are known to gain by it."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    capabilities = torch.cpu.get_capabilities()
    return torch.bfloat16 if is_shipped and (capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")) else None


class SingleRun(Stack):
    """A stack with the same rules and hooks. A sweep gives it one member, and an audit one for each fold."""

    can_resume = True

    def __init__(self, members: Sequence[Member], shape: Shape, n_classes: int) -> None:
        super().__init__(members, shape, n_classes)
        self._recipe = members[0].recipe
        self._short_type: torch.dtype | None = None

    def start(self, rows: Rows, given: Labels, epochs: int) -> None:
        self._take_rows(rows, given, epochs)
        self._epochs, self._device = epochs, rows.pool.device
        if isinstance(rows, TensorRows):
            self._short_type = mixed_precision(self._device, is_shipped=self._recipe.architecture.needs_images)
        # Half precision would round small gradients to zero.
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=self._short_type == torch.float16)
        training = self._recipe.training
        of_rules = self.rule_optimizers.others(self.rules.parameters())
        main = make_optimizer(
            training.optimizer, training.learning_rate, training.l2, self.networks.parameters(), of_rules
        )
        self._optimizers = [main, *self.rule_optimizers.each]

    def train_epoch(self, epoch: int) -> None:
        for group in self._optimizers[0].param_groups:
            group["lr"] = self.learning_rate * rate_factor(self._recipe.training.schedule, epoch - 1, self._epochs)
        # Seeded by the epoch, so that a resumed run draws what it would have drawn.
        seed = int(generator(*self.members[0].names, "dropout", epoch).integers(2**63))
        with isolated_random_state(seed, self._device):
            for batch in self._batches(epoch):
                self._scaler.scale(self.loss(batch)).backward()
                self._step()
                self.after_step()
            self.after_epoch(self._rows, epoch)

    def forward(self, x: Tensor) -> Tensor:
        if self._has_peers and not self._predicts_jointly and isinstance(self.networks, ModuleNetworks):
            firsts = self._first_network[:-1]  # the others are not reported, and cost as much
            return torch.stack([self.networks.one(first, rows) for first, rows in zip(firsts, x, strict=True)])
        return super().forward(x)

    def checkpoint(self) -> dict[str, Any]:
        return {
            "module": snapshot_module(self, self._optimizers),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "scaler": self._scaler.state_dict(),
            "generators": [rng.bit_generator.state for rng in (*self._orders, *self.rule_generators)],
        }

    def resume(self, saved: dict[str, Any]) -> None:
        restore_module(self, saved["module"])
        for optimizer, state in zip(self._optimizers, saved["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        self._scaler.load_state_dict(saved["scaler"])
        for rng, state in zip((*self._orders, *self.rule_generators), saved["generators"], strict=True):
            rng.bit_generator.state = state

    def _step(self) -> None:
        has_stepped = False
        for optimizer in self._optimizers:
            # A rule may use its own parameters only after a warm-up, and the scaler refuses a step without gradients.
            if any(weights.grad is not None for group in optimizer.param_groups for weights in group["params"]):
                self._scaler.step(optimizer)
                optimizer.zero_grad()
                has_stepped = True
        if has_stepped:
            self._scaler.update()

    def _batches(self, epoch: int) -> Iterator[Batch]:
        if not isinstance(self._rows, TensorRows):
            yield from super()._batches(epoch)
            return
        training, (order,), (given,) = self._recipe.training, self.epoch_orders(), self._given
        rng = generator(*self.members[0].names, "augment", epoch)
        for start in range(0, len(order), training.batch_size):
            rows = order[start : start + training.batch_size]
            inputs = self._rows.batch(0, rows, training.augment, rng).flatten(1)
            labels, places = (torch.from_numpy(each).to(self._device)[None] for each in (given[rows], rows))
            yield Batch(inputs.T[None], labels, places, epoch)

    def _training_logits(self, inputs: Tensor) -> Tensor:
        """Only the networks work in the short type. Losses and scores are in single precision."""
        with torch.autocast(self._device.type, self._short_type, enabled=self._short_type is not None):
            return self.networks(inputs).to(inputs.dtype)
