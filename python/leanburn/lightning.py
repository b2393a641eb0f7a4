"""Tunes a Lightning `Trainer`: add `callbacks=[LeanburnCallback("my-job")]`."""

from __future__ import annotations

import math
import sys
from typing import Any

from ._follower import Follower, TrainerSizes
from ._lightning_internals import TrainerSteps

# Lightning is published under two names, and a trainer takes only the callbacks of its own.
if "pytorch_lightning" in sys.modules and "lightning" not in sys.modules:
    from pytorch_lightning import Callback
else:
    from lightning.pytorch import Callback

__all__ = ["LeanburnCallback"]


class LeanburnCallback(Callback):  # type: ignore[misc]
    """Takes the arguments of `leanburn.tune`. The metric is the checkpoint's `monitor`, or else `val_loss`."""

    def __init__(self, job: str, **flags: object) -> None:
        self._job, self._flags = job, flags
        self._follower: Follower | None = None
        self._steps: TrainerSteps | None = None
        self._metric, self._logged_at = "val_loss", 0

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
        sizes = TrainerSizes(batch_size, part)
        self._follower = Follower(self._job, flags, sizes, is_resumed=trainer.global_step > 0, steps=steps)
        if self._follower.loop.plan.micro_batch_size:
            self._steps = TrainerSteps(self._follower, trainer, part)

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if self._follower is None:
            return
        self._follower.resume()
        if batch_idx % trainer.accumulate_grad_batches == 0:
            if self._steps is not None:
                self._steps.declare(batch)
            self._follower.begin_step()

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._follower is None:
            return
        if (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch:
            trainer.should_stop |= self._follower.is_over()
        if trainer.is_global_zero and 0 < trainer.log_every_n_steps <= trainer.global_step - self._logged_at:
            self._logged_at, figures = trainer.global_step, self._follower.figures()
            for logger in trainer.loggers:
                logger.log_metrics(figures, step=trainer.global_step - 1)

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if self._follower is not None:
            self._follower.pause()

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        # It may be logged in rank 0 alone, and every rank has to report.
        if self._follower is not None and trainer.strategy.broadcast(self._metric in trainer.callback_metrics):
            self._follower.loop.report(float(trainer.callback_metrics.get(self._metric, 0.0)))
            trainer.should_stop |= self._follower.is_over()

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if self._follower is not None:
            self._follower.pause()

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._end(None)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._end(exception)

    def _end(self, error: BaseException | None) -> None:
        follower, self._follower, self._steps = self._follower, None, None
        if follower is not None:
            follower.end(error)
