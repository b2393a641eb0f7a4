"""Tunes a Hugging Face `Trainer`: add `callbacks=[LeanburnCallback("my-job")]`."""

from __future__ import annotations

import copy
import math
import sys
import weakref
from types import FrameType
from typing import Any

from transformers import Trainer, TrainerCallback

from ._follower import Follower
from ._regrouping import Regrouper

__all__ = ["LeanburnCallback"]


class LeanburnCallback(TrainerCallback):  # type: ignore[misc]
    """Takes the arguments of `leanburn.tune`. The metric is `metric_for_best_model`, or else the loss."""

    def __init__(self, job: str, **flags: object) -> None:
        self._job, self._flags = job, flags
        self._follower: Follower | None = None
        self._tokens = 0

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # The Trainer tells no callback of an error.
        self._end(RuntimeError("the last training did not end"))
        _come_before_loggers(self, sys._getframe(1).f_locals.get("self"))
        batch_size = (state.train_batch_size or args.train_batch_size) * args.gradient_accumulation_steps
        has_goal = "target" in self._flags or "tolerance" in self._flags
        flags = {"lower_is_better": has_goal and not args.greater_is_better, **self._flags}
        self._follower = Follower(self._job, flags, batch_size * args.world_size, state.global_step > 0)
        self._finalizer = weakref.finalize(self, self._follower.end, RuntimeError("the training did not end"))
        self._tokens = state.num_input_tokens_seen
        if self._follower.run._part_size.is_tuned():
            _regroup(self._follower, _caller(sys._getframe()))

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._follower is not None:
            self._follower.begin_step()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._follower is not None:
            self._follower.run.add_work(state.num_input_tokens_seen - self._tokens)
            self._tokens = state.num_input_tokens_seen
            self.on_epoch_end(args, state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._follower is not None:
            if control.should_evaluate or control.should_save:
                self._follower.pause()
            control.should_training_stop |= self._follower.is_over()

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, float], **_: Any) -> None:
        name = "eval_" + (args.metric_for_best_model or "loss").removeprefix("eval_")
        if self._follower is not None and name in metrics:
            self._follower.run.report(metrics[name])
            control.should_training_stop |= self._follower.is_over()

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if self._follower is None or "loss" not in logs:
            return
        for name in sorted(logs.keys() & {"loss", "learning_rate"}):
            self._follower.run.log(name, logs[name])
        figures = self._follower.figures()
        logs.update(figures)
        state.log_history[-1].update(figures)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._end(None)

    def _end(self, error: BaseException | None) -> None:
        if self._follower is not None:
            self._finalizer.detach()
            self._follower.end(error)
        self._follower = None


def _come_before_loggers(callback: LeanburnCallback, handler: Any) -> None:
    """The Trainer calls its loggers first, and gives a callback no other way to add to what they write."""
    others = [other for other in getattr(handler, "callbacks", []) if other is not callback]
    if others:
        # The first decides when to evaluate and to save.
        handler.callbacks = [others[0], callback, *others[1:]]


def _caller(frame: FrameType | None) -> Any:
    """A callback is not given its Trainer."""
    while frame is not None and not isinstance(frame.f_locals.get("self"), Trainer):
        frame = frame.f_back
    return frame and frame.f_locals["self"]


def _regroup(follower: Follower, trainer: Any) -> None:
    """Puts the loss of all of a step's batches in the place of its last one's, and 0 in that of the others."""
    if trainer is None or not _computes_each_loss_once(trainer):
        follower.run._part_size.rule_out("unsupported")
        return
    pad_token = getattr(getattr(trainer.model, "config", None), "pad_token_id", None)
    regrouper = Regrouper(follower.run, trainer.model_wrapped, trainer.state.train_batch_size, pad_token or 0)
    native, native_step = trainer.compute_loss, trainer.training_step
    is_sum: bool | None = None

    def training_step(model: Any, inputs: Any, *others: Any, **options: Any) -> Any:
        if not trainer.accelerator.sync_gradients and regrouper.takes(trainer._prepare_inputs(inputs)):
            return regrouper.no_loss().detach()
        return native_step(model, inputs, *others, **options)

    def compute_loss(model: Any, inputs: Any, *others: Any, **options: Any) -> Any:
        nonlocal is_sum
        if others or options.get("return_outputs") or not model.training or not regrouper.takes(inputs):
            return native(model, inputs, *others, **options)
        if is_sum is None:
            # Many models take the step's number of labels, and only some divide by it.
            labels = options.get("num_items_in_batch")
            is_sum = labels is not None and regrouper.is_zero(
                lambda: native(model, copy.copy(inputs), num_items_in_batch=labels * math.inf)
            )
        return regrouper.loss(lambda part: native(model, part, **options), trainer.accelerator.scaler, is_sum=is_sum)

    follower.replace(trainer, "training_step", training_step)
    follower.replace(trainer, "compute_loss", compute_loss)


def _computes_each_loss_once(trainer: Any) -> bool:
    """And on one device, with the optimizer's step after the backward pass."""
    args = trainer.args
    return (
        getattr(trainer.training_step, "__func__", None) is Trainer.training_step
        and args.n_gpu <= 1
        and not any(kind in str(args.optim).lower() for kind in ("lomo", "layerwise"))
    )
