"""Every use of what Lightning keeps from its callbacks. A version that lacks a name loses what needs it."""

from __future__ import annotations

import collections
import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from . import _frameworks
from ._follower import Follower
from ._regrouping import obstacles, trees
from ._regrouping.passes import Front
from ._regrouping.patching import replaced
from ._regrouping.regrouper import Regrouper
from ._regrouping.snapshots import names_in
from ._regrouping.weighing import Reduction

# They would meet the whole step's gradient where they expect that of some batches.
_GRADIENT_HOOKS = ("on_after_backward", "backward", "optimizer_zero_grad")
# These run between a step's batches too, and count if they mention gradients.
_BATCH_HOOKS = ("on_train_batch_start", "on_train_batch_end", "on_before_backward", "training_step")
_VALIDATION_HOOKS = ("on_validation_start", "on_validation_epoch_start", "on_validation_epoch_end", "on_validation_end")
# They would have to run twice for each batch that is fetched ahead.
_TRANSFER_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")


class TrainerSteps:
    """Has a step computed in parts when its first batch arrives. Lightning then goes through its own batches as ever."""

    def __init__(self, follower: Follower, trainer: Any, own_size: int | None) -> None:
        self._trainer, self._native = trainer, trainer.strategy.training_step
        self._first_index, self._takes_index = 0, True
        module = trainer.lightning_module
        reductions = [Reduction.MEAN, Reduction.NEXT_LABELS, Reduction.LABELS, Reduction.SUM]
        front = Front(
            trainer.strategy.model,
            loss=lambda batch, index: _loss_in(self._native(batch, *[self._first_index + index] * self._takes_index)),
            backward=self._backward,
            networks=list(module.children()),
            reductions=reductions,
            holders=lambda: [module.training_step],
            silenced=self._silenced,
            has_hooks=_accumulates(trainer) and any(name != "training_step" for name, _ in _users_hooks(trainer, _BATCH_HOOKS)),
        )
        self._follower, self._regrouper = follower, Regrouper(follower.loop, front, own_size)
        self._is_declared = False

    def declare(self, batch: Any) -> None:
        """Called before each step. The first batch shows which settings there are."""
        if not self._is_declared:
            self._is_declared = True
            obstacle = _obstacle(self._trainer)
            self._regrouper.declare([batch], accumulates=False, obstacle=obstacle)
            if obstacle is None:
                self._follower.replace(self._trainer.strategy, "training_step", self._training_step)

    def _training_step(self, batch: Any, *index: int) -> Any:
        trainer, regrouper, outputs = self._trainer, self._regrouper, []
        if trainer.fit_loop.epoch_loop.batch_idx % trainer.accumulate_grad_batches == 0 and regrouper.is_tuned():
            self._first_index, self._takes_index = trainer.fit_loop.epoch_loop.batch_idx, bool(index)
            regrouper.begin_trainers_step(lambda: self._batches_from(batch))

        def call(batch: Any) -> Any:
            outputs.append(self._native(batch, *index))
            return _loss_in(outputs[-1])

        loss = regrouper.trainers_loss(batch, call, is_last=not trainer.fit_loop._should_accumulate())
        is_replaced = isinstance(outputs[-1], Mapping) and loss is not _loss_in(outputs[-1])
        return {**outputs[-1], "loss": loss} if is_replaced else outputs[-1] if isinstance(outputs[-1], Mapping) else loss

    def _batches_from(self, first: Any) -> list[Any]:
        """All batches of the step. Lightning is given the later ones again."""
        trainer, fetcher, held = self._trainer, self._trainer.fit_loop._data_fetcher, trees.copied(first)
        more = int(min(trainer.accumulate_grad_batches, trainer.num_training_batches - self._first_index)) - 1
        if not isinstance(fetcher.iterator, _Lookahead):
            fetcher.iterator = _Lookahead(fetcher.iterator)
        fetched = [*fetcher.batches, *fetcher.iterator.peek(more - len(fetcher.batches))][:more]
        # A loader may write each batch over the one before it.
        for tensor, kept in zip(trees.tensors(first), trees.tensors(held)):
            if not torch.equal(tensor, kept):
                tensor.detach().copy_(kept)
        if any(batch is None for batch, *_ in fetched):
            raise obstacles.OddStepError
        later = (trainer.precision_plugin.convert_input(batch) for batch, *_ in fetched)
        return [held, *(trees.moved(batch, trainer.strategy.root_device) for batch in later)]

    def _backward(self, compute: Callable[[], Any]) -> None:
        loss, scaler = compute() / self._trainer.accumulate_grad_batches, getattr(self._trainer.precision_plugin, "scaler", None)
        (scaler.scale(loss) if scaler else loss).backward()

    @contextlib.contextmanager
    def _silenced(self) -> Iterator[None]:
        trainer = self._trainer
        dummy = sys.modules[f"{_package(trainer)}.loggers.logger"].DummyLogger
        with contextlib.ExitStack() as stack:
            stack.enter_context(replaced(trainer, "_loggers", [dummy() for _ in trainer.loggers]))
            for module in trainer.lightning_module.modules():
                for name in ("log", "print") if hasattr(module, "log_dict") else ():
                    stack.enter_context(replaced(module, name, lambda *_, **__: None))
            yield


class _Lookahead:
    """An iterator whose next items can be seen. It copies them, and raises an error where its source did."""

    def __init__(self, source: Iterator[Any]) -> None:
        self._source = source
        self._items: collections.deque[Any] = collections.deque()
        self._error: Exception | None = None

    def __iter__(self) -> _Lookahead:
        return self

    def __next__(self) -> Any:
        if self._items:
            return self._items.popleft()
        error, self._error = self._error, None
        if error is not None:
            raise error
        return next(self._source)

    def peek(self, count: int) -> list[Any]:
        while len(self._items) < count and self._error is None:
            try:
                self._items.append(trees.copied(next(self._source)))
            except Exception as error:  # noqa: BLE001 (it is raised in its turn)
                self._error = error
        return list(self._items)


def _loss_in(output: Any) -> Any:
    return output.get("loss") if isinstance(output, Mapping) else output


def _package(trainer: Any) -> str:
    return "pytorch_lightning" if type(trainer.fit_loop).__module__.startswith("pytorch_lightning") else "lightning.pytorch"


def _obstacle(trainer: Any) -> obstacles.UnsafeError | None:
    """What keeps the trainer's steps from being taken in any other way."""
    module, loop = trainer.lightning_module, trainer.fit_loop
    if any(name in type(trainer.strategy).__name__ for name in ("FSDP", "DeepSpeed", "ModelParallel", "XLA")):
        return obstacles.UnsafeError(obstacles.SHARDED, obstacles.EVERY_SETTING)
    accumulates = _accumulates(trainer)
    users = _users_hooks(trainer, _GRADIENT_HOOKS + _BATCH_HOOKS + _VALIDATION_HOOKS * (trainer.val_check_interval != 1.0))
    features = {
        "this version of Lightning": not (
            hasattr(loop, "_should_accumulate")
            and hasattr(getattr(loop, "_data_fetcher", None), "batches")
            and hasattr(trainer, "_loggers")
        ),
        "manual optimization": not module.automatic_optimization,
        **{f"both accumulation and an `{name}`": accumulates for name, _ in _users_hooks(trainer, _TRANSFER_HOOKS)},
        "a loader whose state is saved": accumulates and hasattr(trainer.train_dataloader, "state_dict"),
        "a compiled LightningModule": getattr(module, "_compiler_ctx", None) is not None,
        "determinism, since it fetches batches ahead": _frameworks.is_deterministic() and accumulates,
        **{
            f"a `{name}` that uses the gradients": True
            for name, hook in users
            if name == "backward" or (accumulates and _uses_gradients(name, hook))
        },
    }
    return next((obstacles.unsupported(feature) for feature, is_used in features.items() if is_used), None)


def _accumulates(trainer: Any) -> bool:
    return trainer.accumulate_grad_batches > 1 or any("Accumulation" in type(one).__name__ for one in trainer.callbacks)


def _users_hooks(trainer: Any, names: tuple[str, ...]) -> list[tuple[str, Any]]:
    owners = (trainer.lightning_module, trainer.datamodule, *trainer.callbacks)
    hooks = [(name, inspect.unwrap(getattr(owner, name))) for owner in owners for name in names if hasattr(owner, name)]
    return [
        (name, hook)
        for name, hook in hooks
        if not str(getattr(hook, "__module__", "")).startswith((_package(trainer), "leanburn"))
    ]


def _uses_gradients(name: str, hook: Any) -> bool:
    names = names_in(hook.__code__) if hasattr(hook, "__code__") else set()
    harmless = ("no_grad", "enable_grad", "accumulate_grad_batches", "requires_grad", "requires_grad_")
    return name in _GRADIENT_HOOKS or any("grad" in one and one not in harmless for one in names)
