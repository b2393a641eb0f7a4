"""Tunes a Hugging Face `Trainer`: add `callbacks=[LeanburnCallback("my-job")]`."""

from __future__ import annotations

import contextlib
from typing import Any

from transformers import TrainerCallback

from . import _transformers_internals as internals
from ._errors import Contained
from ._flags import Keywords
from ._follower import Follower, Training

__all__ = ["LeanburnCallback"]


class LeanburnCallback(Keywords, TrainerCallback):  # type: ignore[misc]
    """Takes the arguments of `leanburn.tune`. The metric is `metric_for_best_model`, or else the loss."""

    _follower: Follower | None = None
    _steps: internals.TrainerSteps | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as a search of hyperparameters makes for its workers, follows no run."""
        return {**vars(self), "_follower": None, "_steps": None}

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # An error may have ended the last training unseen.
        self._end(KeyboardInterrupt())
        trainer = internals.calling_trainer()
        internals.come_before_loggers(self, trainer)
        part = state.train_batch_size or args.train_batch_size
        are_searched = bool(args.auto_find_batch_size or state.is_hyper_param_search)
        batch, steps = part * args.gradient_accumulation_steps * args.world_size, state.max_steps - state.global_step
        training = Training(internals.name_of(trainer), batch, part, steps, state.global_step > 0, are_searched)
        has_goal = "target" in self._flags or "tolerance" in self._flags
        flags = {"lower_is_better": has_goal and not args.greater_is_better, **self._flags}
        self._follower = self._follow(flags, training)
        self._steps = internals.TrainerSteps(self._follower, trainer, part)
        internals.watch_checkpoints(self._follower, trainer)
        internals.watch_for_errors(self._follower, trainer, self._end)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._follower is not None and self._steps is not None:
            self._steps.declare()
            self._follower.begin_step()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.on_epoch_end(args, state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._follower is not None:
            if control.should_evaluate or control.should_save:
                self._follower.pause.begin()
            control.should_training_stop |= self._follower.is_over()

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, float], **_: Any) -> None:
        name = "eval_" + (args.metric_for_best_model or "loss").removeprefix("eval_")
        if self._follower is not None and name in metrics:
            self._follower.loop.report(metrics[name])
            control.should_training_stop |= self._follower.is_over()

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if self._follower is None or "loss" not in logs:
            return
        for name in sorted(logs.keys() & {"loss", "learning_rate"}):
            self._follower.loop.log(name, logs[name])
        figures = self._follower.figures()
        logs.update(figures)
        state.log_history[-1].update(figures)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._end(None)

    def _follow(self, flags: dict[str, object], training: Training) -> Follower:
        return Follower(self._job, flags, training)

    def _end(self, error: BaseException | None) -> None:
        follower, self._follower, self._steps = self._follower, None, None
        if follower is not None:
            follower.end(error)


class AttachedCallback(LeanburnCallback):
    """The one that `leanburn run` adds by itself. If it cannot begin, the training goes on without it."""

    def on_train_begin(self, *arguments: Any, **options: Any) -> None:
        with Contained(), contextlib.ExitStack() as unless_begun:
            unless_begun.callback(self._end, None)
            super().on_train_begin(*arguments, **options)
            unless_begun.pop_all()

    def _follow(self, flags: dict[str, object], training: Training) -> Follower:
        return Follower(None, {}, training)
