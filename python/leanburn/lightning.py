"""Tunes a Lightning `Trainer`: add `callbacks=[LeanburnCallback("my-job")]`."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from typing import Any

from ._follower import Follower
from ._regrouping import Regrouper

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
        self._metric, self._logged_at = "val_loss", 0

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        monitor = getattr(trainer.checkpoint_callback, "monitor", None)
        self._metric, self._logged_at = monitor or "val_loss", trainer.global_step
        falls = monitor is None or trainer.checkpoint_callback.mode == "min"
        flags = {"lower_is_better": falls and ("target" in self._flags or "tolerance" in self._flags), **self._flags}
        part = getattr(trainer.train_dataloader, "batch_size", None)
        batch_size = part and part * trainer.accumulate_grad_batches * trainer.world_size
        self._follower = Follower(self._job, flags, batch_size, trainer.global_step > 0)
        if self._follower.run._part_size.is_tuned():
            _regroup(self._follower, trainer, part)

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if self._follower is None:
            return
        self._follower.resume()
        if batch_idx % trainer.accumulate_grad_batches == 0:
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
            self._follower.run.report(trainer.callback_metrics.get(self._metric, 0.0))
            trainer.should_stop |= self._follower.is_over()

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if self._follower is not None:
            self._follower.pause()

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._end(None)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._end(exception)

    def _end(self, error: BaseException | None) -> None:
        follower, self._follower = self._follower, None
        if follower is not None:
            follower.end(error)


def _regroup(follower: Follower, trainer: Any, size: int | None) -> None:
    """Puts the loss of all of a step's batches in the place of its last one's, and 0 in that of the others."""
    module, native = trainer.lightning_module, trainer.strategy.training_step
    if (
        size is None
        or not module.automatic_optimization
        or "dataloader_iter" in inspect.signature(module.training_step).parameters
        # It computes a batch several times.
        or any(type(optimizer).__name__ == "LBFGS" for optimizer in trainer.optimizers)
    ):
        follower.run._part_size.rule_out("unsupported")
        return
    regrouper = Regrouper(follower.run, trainer.strategy.model, size)

    def training_step(batch: Any, *others: Any) -> Any:
        if not regrouper.takes(batch):
            output = native(batch, *others)
            if isinstance(output, Mapping) and len(output) > 1:
                # Hooks may read the rest, batch by batch.
                regrouper.give_up()
            return output
        if trainer.fit_loop._should_accumulate():
            return regrouper.no_loss()

        def loss_of(part: Any) -> Any:
            output = native(part, *others)
            loss = output["loss"] if isinstance(output, Mapping) else output
            return regrouper.no_loss() if loss is None else loss

        return regrouper.loss(loss_of, getattr(trainer.precision_plugin, "scaler", None), is_sum=False)

    follower.replace(trainer.strategy, "training_step", training_step)
