"""Every use of what Hugging Face's Trainer keeps from its callbacks. A version that lacks a name loses what needs it."""

from __future__ import annotations

import copy
import functools
import math
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from transformers import Trainer

from ._follower import Follower
from ._regrouping import Regrouper

# The methods that the training loop spends its time in. The first holds the others, and came with transformers 5.
_WHOLE_LOOP, _PARTS_OF_LOOP = "_run_epoch", ("training_step", "get_batch_samples", "_maybe_log_save_evaluate")


def calling_trainer() -> Any:
    """The Trainer that is calling a callback, which is not told of it, or None."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not isinstance(frame.f_locals.get("self"), Trainer):
        frame = frame.f_back
    return frame and frame.f_locals["self"]


def come_before_loggers(callback: object, trainer: Any) -> None:
    """Moves the callback up. The Trainer calls its loggers first, and offers no other way to add to what they write."""
    handler = getattr(trainer, "callback_handler", None)
    others = [other for other in getattr(handler, "callbacks", []) if other is not callback]
    if handler is not None and others:
        # The first decides when to evaluate and to save.
        handler.callbacks = [others[0], callback, *others[1:]]


def watch_for_errors(follower: Follower, trainer: Any, end: Callable[[BaseException], None]) -> None:
    """Calls `end` with an error that leaves the training loop, of which the Trainer tells no callback."""

    def watched(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*arguments: Any, **options: Any) -> Any:
            try:
                return method(*arguments, **options)
            except BaseException as error:
                end(error)
                raise

        return call

    for name in [_WHOLE_LOOP] if hasattr(trainer, _WHOLE_LOOP) else _PARTS_OF_LOOP:
        if hasattr(trainer, name):
            follower.replace(trainer, name, watched(getattr(trainer, name)))


def regroup(follower: Follower, trainer: Any) -> None:
    """Puts the loss of all of a step's batches in the place of its last one's, and 0 in that of the others."""
    size = follower.loop.micro_batch_size
    if not hasattr(trainer, "_prepare_inputs") or not _computes_each_loss_once(trainer):
        size.rule_out("unsupported")
        return
    pad_token = getattr(getattr(trainer.model, "config", None), "pad_token_id", None)
    regrouper = Regrouper(size, trainer.model_wrapped, trainer.state.train_batch_size, pad_token or 0)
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
    """Whether it does so on one device, and takes the optimizer's step after the backward pass."""
    args = trainer.args
    return (
        getattr(trainer.training_step, "__func__", None) is Trainer.training_step
        and args.n_gpu <= 1
        and not any(kind in str(args.optim).lower() for kind in ("lomo", "layerwise"))
    )
