"""Attaches to the trainings of a script that knows nothing of leanburn. `_start_up/sitecustomize.py` calls it."""

from __future__ import annotations

from typing import Any

from ._errors import Contained
from ._optimizer_steps import OptimizerSteps

optimizer_steps = OptimizerSteps()


def to_transformers(handler: Any) -> None:
    """Called with a Trainer's handler of callbacks, as a training begins."""
    optimizer_steps.give_way()
    with Contained():
        from .transformers import AttachedCallback, LeanburnCallback

        if not any(isinstance(one, LeanburnCallback) for one in handler.callbacks):
            handler.callbacks.append(AttachedCallback(""))


def to_lightning(trainer: Any) -> None:
    """Called with a Trainer, before its `fit`."""
    optimizer_steps.give_way()
    with Contained():
        from .lightning import AttachedCallback, LeanburnCallback, suits

        if suits(trainer) and not any(isinstance(one, LeanburnCallback) for one in trainer.callbacks):
            trainer.callbacks = [AttachedCallback(""), *trainer.callbacks]
