"""A user's own LightningModule as a learner.

It has a Trainer to itself, which holds training rows and given labels and nothing else. So no score on true labels can
reach its schedulers or callbacks.
"""

import signal
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from math import nan
from operator import attrgetter
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils import data

from truthgap.base.errors import UserError
from truthgap.base.hashing import generator
from truthgap.datasets.tensors import Shape
from truthgap.models.checkpoint import CannotResume, restore_module, snapshot_module
from truthgap.models.learner import Labels, Learner, Member, Rows, State, TensorRows
from truthgap.models.single_run import mixed_precision
from truthgap.models.user_code import isolated_random_state, read_only_copy, seed_global_generators, wrap_user_errors

AfterEpoch = Callable[[int], bool]  # is told that an epoch has ended, and says whether to go on
_PRECISIONS = {None: "32-true", torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed"}
_N_TRIED_ROWS = 8


class _Stop(UserError):
    """Ends a Trainer's fit at once. Of this class, since that passes through `wrap_user_errors`."""


class LightningLearner(Learner):
    engine = "lightning"
    can_resume = True

    def __init__(self, members: Sequence[Member], shape: Shape, n_classes: int) -> None:
        self.members, self._shape, self._n_classes = list(members), shape, n_classes
        self._part = members[0].recipe.parts["module"]
        self._blame = f'The module "{self._part.name}" failed'
        self._modules = [self._build(member) for member in members]
        self._logged: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))  # name, epoch, values
        self._saved: dict[str, Any] | None = None
        self._epochs_done, self._is_set_up = 0, False

    def start(self, rows: Rows, given: Labels, epochs: int) -> None:
        self._rows, self._given, self._epochs = rows, given, epochs

    def train_epoch(self, epoch: int) -> None:
        raise NotImplementedError("its Trainer runs the epochs: call `run`")

    def run(self, after_epoch: AfterEpoch) -> None:
        if len(self.members) == 1:
            self._fit(0, after_epoch)
            return
        # A Trainer cannot be paused. So an audit's members train in turn, and are then shown epoch by epoch.
        histories = [self._history(index) for index in range(len(self.members))]
        for epoch, states in enumerate(zip(*histories, strict=True), 1):
            for index, state in enumerate(states):
                self.load_state_of(index, state)
            if not after_epoch(epoch):
                break

    def logits(self, rows: Rows) -> Tensor:
        with self._scoring(rows.pool.device):
            return rows.through(lambda x: torch.stack(list(map(self._forward, self._modules, x))))

    @contextmanager
    def _scoring(self, device: torch.device) -> Iterator[None]:
        layers = [layer for module in self._modules for layer in module.to(device).modules()]
        were_training = [layer.training for layer in layers]
        for module in self._modules:
            module.eval()
        try:
            with isolated_random_state(0, device):
                yield
        finally:
            for layer, was_training in zip(layers, were_training, strict=True):
                layer.training = was_training

    def state_of(self, member: int) -> State:
        state = self._modules[member].state_dict()
        return {name: value.detach().clone() for name, value in state.items() if isinstance(value, Tensor)}

    def load_state_of(self, member: int, state: State) -> None:
        module, tensors = self._modules[member], {name: torch.as_tensor(value) for name, value in state.items()}
        if not self._epochs_done and not self._is_set_up and tensors.keys() - module.state_dict().keys():
            self._set_up()
        own = module.state_dict(keep_vars=True)
        for name in own.keys() & tensors.keys():
            if not nn.parameter.is_lazy(own[name]) and own[name].shape != tensors[name].shape:  # sized in training
                own[name].data = tensors[name].to(own[name].device).clone()
        # What training added to a module, such as a value for each row, has no place in a new one.
        module.load_state_dict(tensors, strict=False)
        if not self._epochs_done and (missing := [name for name in self.state_of(member) if name not in tensors]):
            raise ValueError(f"the saved module has no {missing[0]}")

    def _set_up(self) -> None:
        """Without training, for the layers that a module makes in `setup`."""
        self._is_set_up = True
        for module in self._modules:
            # It fails where it asks for the Trainer, as for a value for each training row, that no prediction needs.
            with suppress(Exception), isolated_random_state(0):
                module.setup("fit")

    def size(self) -> dict[str, int]:
        return {"parameters": sum(weights.numel() for weights in self._modules[0].parameters())}

    def logged(self) -> dict[str, list[float]]:
        """For each name that it logged, the mean of its values in each epoch; NaN where there were none."""
        return {
            name: [float(np.mean(values[epoch])) if epoch in values else nan for epoch in range(self._epochs)]
            for name, values in self._logged.items()
        }

    def checkpoint(self) -> dict[str, Any]:
        module = self._modules[0]
        trainer = module.trainer
        if len(trainer.callbacks) > 1 or trainer.state.finished:
            raise CannotResume("the module has callbacks of its own, or has stopped")
        steppers = _steppers(trainer)
        return {
            "module": snapshot_module(module, steppers),
            "steppers": [each.state_dict() for each in steppers],
            "loop": trainer.fit_loop.state_dict(),
            "logged": {name: dict(values) for name, values in self._logged.items()},
        }

    def resume(self, saved: dict[str, Any]) -> None:
        self._saved = saved  # for when the Trainer has made the optimisers
        for name, values in saved["logged"].items():
            self._logged[name].update(values)

    def _build(self, member: Member) -> Any:
        seed = int(generator(*member.names, "weights", 0).integers(2**63))
        call = f"{self._part.name}({self._shape}, {self._n_classes})"
        with wrap_user_errors(f"The module {call} cannot be made"), isolated_random_state(seed):
            module = self._part.code(self._shape, self._n_classes, **self._part.arguments)
        if _package_of(module) is None:
            raise UserError(
                f"{call} must give a LightningModule, not {type(module).__name__}. Name a plain network as "
                "`architecture`.",
                "wrong_model_kind",
            )
        return module

    def _forward(self, module: Any, x: Tensor) -> Tensor:
        """Shape (features, rows) -> (classes, rows)."""
        inputs = x.T.reshape(-1, *self._shape).to(module.dtype).contiguous()
        with wrap_user_errors(self._blame):
            logits = module(inputs)
        if not isinstance(logits, Tensor) or logits.shape != (len(inputs), self._n_classes):
            found = f"the shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else type(logits).__name__
            raise UserError(
                f'`forward` of "{self._part.name}" must return logits of the shape ({len(inputs)}, {self._n_classes}) '
                f"for {len(inputs)} rows, but it returned {found}.",
                "bad_recipe",
            )
        return logits.T.to(x.dtype)

    @cached_property
    def _twin(self) -> "LightningLearner":
        """Made as a saved model is."""
        return LightningLearner([Member(self.members[0].recipe, ())], self._shape, self._n_classes)

    def _require_whole_state(self, index: int) -> None:
        """A best epoch and a saved model are a state_dict. So a new module that is given it must predict the same."""
        places = np.arange(min(_N_TRIED_ROWS, len(self._given[index])))
        x, state, twin = self._rows.batch(index, places, (), None).flatten(1).T, self.state_of(index), self._twin
        device = self._rows.pool.device
        with torch.no_grad():
            with self._scoring(device):
                own = self._forward(self._modules[index], x.clone())
            try:
                twin.load_state_of(0, state)
                with twin._scoring(device):
                    is_whole = torch.allclose(twin._forward(twin._modules[0], x), own, 1e-3, 1e-4, equal_nan=True)
            except (UserError, ValueError):
                # Layers that `setup` makes with the Trainer's help are in the state_dict, but in no new module.
                is_whole = bool(state.keys() - twin._modules[0].state_dict().keys())
        if not is_whole:
            raise UserError(
                f'The module "{self._part.name}" predicts with more than its state_dict, such as a plain attribute or '
                "`current_epoch`, so neither its best epoch nor a saved model would be right. Keep all that `forward` "
                "uses in parameters and buffers (`self.register_buffer`) that `__init__` makes.",
                "hidden_state",
            )

    def _history(self, index: int) -> list[State]:
        states = []

        def keep(_epoch: int) -> bool:
            states.append(self.state_of(index))
            return True

        self._fit(index, keep)
        return states

    def _fit(self, index: int, after_epoch: AfterEpoch) -> None:
        """An epoch is scored when the next starts, by when all the module's hooks for its end have run."""
        member, module, device = self.members[index], self._modules[index], self._rows.pool.device
        lightning = _package_of(module)
        assert lightning is not None
        raised: list[BaseException] = []
        self._epochs_done = 0

        def end_epoch(epoch: int) -> bool:
            self._require_whole_state(index)
            return after_epoch(epoch)

        def on_train_epoch_start(_: Any, trainer: Any, _module: Any) -> None:
            if self._saved:
                self._restore(trainer, self._saved)
            elif trainer.current_epoch and not end_epoch(trainer.current_epoch):
                raise _Stop("")
            self._epochs_done, self._saved = trainer.current_epoch + 1, None
            seed = generator(*member.names, "dropout", trainer.current_epoch).integers(2**63)
            seed_global_generators(int(seed), device)

        hooks = {"on_train_epoch_start": on_train_epoch_start, "on_exception": lambda *given: raised.append(given[-1])}
        short_type = mixed_precision(device, is_shipped=False) if isinstance(self._rows, TensorRows) else None
        on_interrupt = signal.getsignal(signal.SIGINT)
        with TemporaryDirectory() as folder, wrap_user_errors(self._blame):
            trainer = lightning.Trainer(
                accelerator=device.type,
                devices=1,
                precision=_PRECISIONS[short_type],
                max_epochs=self._epochs,
                callbacks=[type("Epochs", (lightning.Callback,), hooks)()],
                logger=_logger(lightning, self._log),
                log_every_n_steps=1,
                limit_val_batches=0,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                default_root_dir=folder,
                # Or a worker under SLURM would take itself for a rank.
                plugins=[import_module(f"{lightning.__name__}.plugins.environments").LightningEnvironment()],
            )
            batches = _Batches(member, self._rows, index, self._given[index], lambda: trainer.current_epoch)
            try:
                trainer.fit(module, datamodule=_data_module(lightning, batches, member))
            except _Stop:
                return
            except SystemExit:  # Lightning's answer to Ctrl-C, after which it ignores the next
                if not trainer.received_sigterm and not any(isinstance(each, KeyboardInterrupt) for each in raised):
                    raise
                signal.signal(signal.SIGINT, on_interrupt)
                raise KeyboardInterrupt from None
        # A module that stops itself keeps its weights for the epochs that are left.
        for epoch in range(max(self._epochs_done, 1), self._epochs + 1):
            if not end_epoch(epoch):
                break

    def _restore(self, trainer: Any, saved: dict[str, Any]) -> None:
        """It was saved in this same hook, so the Trainer's counters go on from here as they are."""
        restore_module(self._modules[0], saved["module"])
        for stepper, state in zip(_steppers(trainer), saved["steppers"], strict=True):
            stepper.load_state_dict(state)
        trainer.fit_loop.load_state_dict(saved["loop"])
        trainer.fit_loop.restarting = False

    def _log(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            if name != "epoch":  # which Lightning adds
                self._logged[name][max(self._epochs_done - 1, 0)].append(float(value))


def _package_of(module: object) -> ModuleType | None:
    """Lightning is published under two names, and each Trainer takes only its own modules."""
    packages = (sys.modules.get(name) for name in ("pytorch_lightning", "lightning.pytorch"))
    return next((each for each in packages if each and isinstance(module, each.LightningModule)), None)


def _steppers(trainer: Any) -> list[Any]:
    """All that has a `state_dict` beside the module. The last holds the scale of half precision."""
    return [*trainer.optimizers, *(each.scheduler for each in trainer.lr_scheduler_configs), trainer.precision_plugin]


def _logger(lightning: Any, log: Callable[[Mapping[str, float]], None]) -> Any:
    class Recorder(lightning.loggers.Logger):
        name, version = "truthgap", 0

        def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
            log(metrics)

        def log_hyperparams(self, *_: Any, **__: Any) -> None:
            """The recipe's settings are stored in any case."""

    return Recorder()


def _data_module(lightning: Any, batches: "_Batches", member: Member) -> Any:
    """What the module finds as `self.trainer.datamodule`."""
    size = member.recipe.training.batch_size

    class TrainingRows(lightning.LightningDataModule):
        n_rows, given = len(batches), torch.tensor(batches.given)
        noise = member.noise and replace(member.noise, transition=read_only_copy(member.noise.transition))

        def train_dataloader(self) -> data.DataLoader[Any]:
            return data.DataLoader(
                batches,
                size,
                sampler=_Shuffle(batches),
                collate_fn=attrgetter("whole"),
                drop_last=len(batches) > size and len(batches) % size == 1,  # batch normalisation refuses one row
                generator=torch.Generator(),
            )

    return TrainingRows()


class _Batch(Sequence[Any]):
    """Also a sequence of rows, for a DataLoader that the module makes over the same dataset."""

    def __init__(self, whole: tuple[Tensor, ...]) -> None:
        self.whole = whole

    def __len__(self) -> int:
        return len(self.whole[0])

    def __getitem__(self, row: Any) -> Any:
        return tuple(each[row] for each in self.whole)


class _Batches(data.Dataset[Any]):
    """The training rows, a whole batch `(inputs, given labels, rows)` at a time. The epoch seeds its draws."""

    def __init__(
        self, member: Member, rows: Rows, index: int, given: NDArray[np.int64], epoch: Callable[[], int]
    ) -> None:
        self._member, self._rows, self._index, self.given, self._epoch = member, rows, index, given, epoch

    def __len__(self) -> int:
        return len(self.given)

    def __getitem__(self, row: int) -> tuple[Tensor, ...]:
        return self.__getitems__([row])[0]

    def __getitems__(self, rows: list[int]) -> _Batch:
        places, augment = np.array(rows), self._member.recipe.training.augment
        rng = generator(*self._member.names, "augment", self._epoch(), int(places[0])) if augment else None
        inputs = self._rows.batch(self._index, places, augment, rng)
        return _Batch((inputs, torch.from_numpy(self.given[places]), torch.from_numpy(places)))

    def order(self) -> list[int]:
        return self._member.drawn_rows(len(self), generator(*self._member.names, "order", self._epoch())).tolist()


class _Shuffle(data.Sampler[int]):
    def __init__(self, batches: _Batches) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[int]:
        yield from self._batches.order()  # not before the first row is asked for, when the epoch is known
