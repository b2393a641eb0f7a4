"""Tunes a Lightning `Trainer`: add `callbacks=[LeanburnCallback("my-job")]`."""

from __future__ import annotations

import contextlib
import importlib.util
import math
import sys
from typing import Any

from ._errors import Contained
from ._flags import Keywords
from ._follower import Follower, Training
from ._lightning_internals import TrainerSteps
from ._regrouping.samples import tokens_in

__all__ = ["LeanburnCallback"]

# Lightning is published under two names, and a trainer takes only the callbacks of its own.
_PACKAGES = [name for name in ("lightning.pytorch", "pytorch_lightning") if name in sys.modules] or [
    "lightning.pytorch" if importlib.util.find_spec("lightning") else "pytorch_lightning"
]
_CALLBACKS = [importlib.import_module(name).Callback for name in _PACKAGES]


def suits(trainer: Any) -> bool:
    """Whether the callback is one of the trainer's own package."""
    return any(isinstance(trainer, sys.modules[name].Trainer) for name in _PACKAGES)


class LeanburnCallback(Keywords, *_CALLBACKS):  # type: ignore[misc]
    """Takes the arguments of `leanburn.tune`. The metric is the checkpoint's `monitor`, or else `val_loss`."""

    _follower: Follower | None = None
    _steps: TrainerSteps | None = None
    _metric, _logged_at = "val_loss", 0

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as a checkpoint or a spawned rank gets, follows no run."""
        return {**vars(self), "_follower": None, "_steps": None}

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        # A search for the batch size catches errors, and starts again with no word to the callbacks.
        self._end(KeyboardInterrupt())
        monitor = getattr(trainer.checkpoint_callback, "monitor", None)
        self._metric, self._logged_at = monitor or "val_loss", trainer.global_step
        falls = monitor is None or trainer.checkpoint_callback.mode == "min"
        flags = {"lower_is_better": falls and ("target" in self._flags or "tolerance" in self._flags), **self._flags}
        # A loader with a batch sampler does not tell its size.
        part: Any = getattr(trainer.train_dataloader, "batch_size", None) or self._flags.get("micro_batch_size")
        batch_size = part and part * trainer.accumulate_grad_batches * trainer.world_size
        # With a callback that stops it early, its maximum says little.
        left = trainer.estimated_stepping_batches - trainer.global_step
        steps = int(left) if 0 < left < math.inf and not trainer.early_stopping_callbacks else None
        self._follower = self._follow(flags, Training("lightning", batch_size, part, steps, trainer.global_step > 0))
        self._follower.watch_saving(trainer, "save_checkpoint")
        if self._follower.loop.plan.micro_batch_size:
            self._steps = TrainerSteps(self._follower, trainer, part)

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if self._follower is None:
            return
        self._follower.pause.end()
        if batch_idx % trainer.accumulate_grad_batches == 0:
            if self._steps is not None:
                self._steps.declare(batch)
            self._follower.begin_step()
        self._follower.loop.work.add_tokens(*tokens_in(batch))

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._follower is None:
            return
        if (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch:
            trainer.should_stop |= self._follower.is_over()
        if trainer.is_global_zero and 0 < trainer.log_every_n_steps <= trainer.global_step - self._logged_at:
            self._logged_at, figures = trainer.global_step, self._follower.figures()
            for logger in trainer.loggers if figures else ():
                logger.log_metrics(figures, step=trainer.global_step - 1)

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if self._follower is not None:
            self._follower.pause.begin()

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if self._follower is None:
            return
        # It may be logged in rank 0 alone, and every rank has to report.
        if trainer.strategy.broadcast(self._metric in trainer.callback_metrics):
            self._follower.loop.report(float(trainer.callback_metrics.get(self._metric, 0.0)))
            trainer.should_stop |= self._follower.is_over()
        self._follower.pause.end()

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._end(None)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._end(exception)

    def _follow(self, flags: dict[str, object], training: Training) -> Follower:
        return Follower(self._job, flags, training)

    def _end(self, error: BaseException | None) -> None:
        follower, self._follower, self._steps = self._follower, None, None
        if follower is not None:
            follower.end(error)


class AttachedCallback(LeanburnCallback):
    """The one that `leanburn run` adds by itself. If it cannot begin, the training goes on without it."""

    def on_train_start(self, *arguments: Any, **options: Any) -> None:
        with Contained(), contextlib.ExitStack() as unless_begun:
            unless_begun.callback(self._end, None)
            super().on_train_start(*arguments, **options)
            unless_begun.pop_all()

    def _follow(self, flags: dict[str, object], training: Training) -> Follower:
        return Follower(None, {}, training)
