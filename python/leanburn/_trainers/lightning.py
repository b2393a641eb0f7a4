"""Follows Lightning's Trainer."""

from __future__ import annotations

import math
from typing import Any

from .._attach import frameworks, watchers
from .._client.flags import Keywords
from .._client.settings import MICRO_BATCH_SIZE
from . import follower
from .follower import Follower, Training

_NO_FORESIGHT = (
    "Lightning does not show a step's batches ahead. To have it tuned, take whole batches with manual optimization, "
    "and call `run.accumulate`."
)


def pass_on(native: Any, trainer: Any, event: str, /, *arguments: Any, **options: Any) -> Any:
    """Takes an event under `leanburn run`, and then runs the Trainer's callbacks."""
    if not any(isinstance(one, Keywords) for one in trainer.callbacks):
        take(trainer, None, {}, event, trainer, *arguments)
    return native(trainer, event, *arguments, **options)


def take(owner: Any, job: str | None, flags: dict[str, object], event: str, trainer: Any, *arguments: Any) -> None:
    if event == "on_train_start":
        follower.begin(owner, lambda: LightningFollower(job, flags, trainer), is_attached=job is None)
    elif event == "on_train_end":
        follower.end_training(owner)
    elif event == "on_exception":
        follower.end(owner, arguments[0])
    follower.tell(owner, event, trainer, *arguments)
    follower.end_waiting(if_judged=True)


class LightningFollower(Follower):
    def __init__(self, job: str | None, flags: dict[str, object], trainer: Any) -> None:
        monitor = getattr(trainer.checkpoint_callback, "monitor", None)
        self._logged_at, model = trainer.global_step, trainer.lightning_module
        task = frameworks.task(model, frameworks.trained_parameters(trainer.optimizers))
        falls = monitor is None or trainer.checkpoint_callback.mode == "min"
        # A loader with a batch sampler does not tell its size.
        part: Any = getattr(trainer.train_dataloader, "batch_size", None) or flags.get("micro_batch_size")
        batch_size = part and part * trainer.accumulate_grad_batches * trainer.world_size
        # With a callback that stops it early, its maximum says little.
        left = trainer.estimated_stepping_batches - trainer.global_step
        steps = int(left) if 0 < left < math.inf and not trainer.early_stopping_callbacks else None
        training = Training(
            "lightning", batch_size, part, steps, trainer.global_step, task, monitor or "val_loss", falls
        )
        super().__init__(job, flags, training)

    def on_train_start(self, trainer: Any) -> None:
        library = next(kind for kind in reversed(type(trainer).__mro__) if "save_checkpoint" in vars(kind))
        self.stack.enter_context(watchers.saves(self.loop.checkpoint, (library, "save_checkpoint")))
        earlier = _checkpoints(trainer)
        # The next model would otherwise get another name, or resume from the rejected one.
        self.if_rejected(lambda: _remove(trainer, _checkpoints(trainer) - earlier))
        if trainer.accumulate_grad_batches > 1:
            self.loop.settings.keep(MICRO_BATCH_SIZE, cause=_NO_FORESIGHT)

    def on_train_batch_start(self, trainer: Any, _batch: Any, index: int) -> None:
        self.begin_step() if index % trainer.accumulate_grad_batches == 0 else self.loop.resume()

    def on_train_batch_end(self, trainer: Any, _outputs: Any, _batch: Any, index: int) -> None:
        if (index + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch:
            trainer.should_stop |= self.is_over()
        if trainer.is_global_zero and 0 < trainer.log_every_n_steps <= trainer.global_step - self._logged_at:
            self._logged_at, figures = trainer.global_step, self.figures()
            for logger in trainer.loggers if figures else ():
                logger.log_metrics(figures, step=trainer.global_step - 1)

    def on_validation_start(self, _trainer: Any) -> None:
        self.loop.pause()

    def on_validation_end(self, trainer: Any) -> None:
        # It may be logged in rank 0 alone, and every rank has to report.
        if trainer.strategy.broadcast(self.metric in trainer.callback_metrics):
            self.loop.report(float(trainer.callback_metrics.get(self.metric, 0.0)))
            trainer.should_stop |= self.is_over()
        self.loop.resume()


def _checkpoints(trainer: Any) -> set[str]:
    """Those that the trainer's callbacks have saved."""
    paths: set[str] = set()
    for one in trainer.checkpoint_callbacks:
        paths |= {
            *getattr(one, "best_k_models", ()),
            *(getattr(one, f"{kind}_model_path", "") for kind in ("best", "last")),
        }
    return paths - {""}


def _remove(trainer: Any, checkpoints: set[str]) -> None:
    for path in checkpoints:
        trainer.strategy.checkpoint_io.remove_checkpoint(path)
