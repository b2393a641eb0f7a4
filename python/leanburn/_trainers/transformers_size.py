"""Gives Hugging Face's Trainer the batch size that the launcher has chosen, in a script that nobody has edited."""

from __future__ import annotations

import contextlib
import itertools
import os
from typing import Any

import torch

from .._client import launcher
from .._client.errors import Contained
from .._client.plan import Plan

# A value of 1 or more is a count of steps, and a lower one is a share of the training or stands for none.
_COUNTS = ("max_steps", "warmup_steps", "logging_steps", "eval_steps", "save_steps")
_SIZES = ("per_device_train_batch_size", "gradient_accumulation_steps")
_BY_COMMAND = " To have it tuned, pass {local_batch_size} to the script."

_trainings = itertools.count()
# The trainer whose loop is running, with what the launcher is to be told of it.
_current: tuple[Any, dict[str, object]] | None = None


def facts(trainer: Any) -> dict[str, object] | None:
    """None unless this trainer's size is the launcher's to set."""
    return _current[1] if _current and _current[0] is trainer else None


def values_in(checkpoint: str) -> dict[str, Any]:
    """The arguments that we had changed for the training which saved this checkpoint."""
    path = os.path.join(checkpoint, "training_args.bin")
    return getattr(torch.load(path, weights_only=False), "leanburn_values", {}) if os.path.exists(path) else {}


def train(native: Any, trainer: Any, batch_size: Any = None, *arguments: Any, **options: Any) -> Any:
    """Runs the training loop of the process's first trainer with other arguments, which are then put back."""
    global _current
    with contextlib.ExitStack() as stack:
        with Contained() as attempt:
            sizes = launcher.planned_sizes() if next(_trainings) == 0 else None
            if sizes is not None:
                told = _resize(stack, trainer, options.get("resume_from_checkpoint"), *sizes)
                _current = trainer, told
                batch_size = trainer.args.train_batch_size if "own_batch_size" in told else batch_size
        if attempt.fault:
            stack.close()
        try:
            return native(trainer, batch_size, *arguments, **options)
        finally:
            _current = None


def _resize(
    stack: contextlib.ExitStack, trainer: Any, checkpoint: str | None, start: int, size: int, plan: Plan
) -> dict[str, object]:
    args = trainer.args
    own = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
    if (cause := _obstacle(trainer)) is not None:
        return {"fixed_by": cause}
    if checkpoint is not None:
        # Its steps were counted at the size that it was trained at, which may have been ours.
        values = values_in(checkpoint)
    else:
        values = _values(args, size / own, plan) if own == start != size else {}
    if not values:
        return {} if checkpoint is None else {"fixed_by": "the script resumes from a checkpoint."}
    stack.callback(setattr, trainer, "_train_batch_size", trainer._train_batch_size)
    stack.callback(vars(args).update, {name: getattr(args, name) for name in values})
    stack.callback(vars(args).pop, "leanburn_values", None)
    vars(args).update(values, leanburn_values=values)
    trainer._train_batch_size = args.train_batch_size
    return {"own_batch_size": own}


def _values(args: Any, growth: float, plan: Plan) -> dict[str, Any]:
    """A recipe that accumulates is short of memory, so it gets more parts and not larger ones."""
    part, parts = (getattr(args, name) for name in _SIZES)
    whole = max(round(part * parts * growth), 1)
    part = whole if parts == 1 else max(size for size in range(1, part + 1) if whole % size == 0)
    values = dict(zip(_SIZES, (part, whole // part)), learning_rate=args.learning_rate * plan.learning_rate_factor)
    counts = (*_COUNTS, *(["eval_delay"] if args.eval_strategy == "steps" else []))
    values |= {name: plan.steps(int(count)) for name in counts if (count := getattr(args, name, None) or 0) >= 1}
    if args.load_best_model_at_end and {"eval_steps", "save_steps"} <= values.keys():
        values["save_steps"] = values["eval_steps"] * max(int(args.save_steps // args.eval_steps), 1)
    if isinstance(args.lr_scheduler_kwargs, dict):
        values["lr_scheduler_kwargs"] = {
            name: _scaled(name, one, plan) for name, one in args.lr_scheduler_kwargs.items()
        }
    return values


def _scaled(name: str, value: Any, plan: Plan) -> Any:
    """An argument of the scheduler's, which may be a count of steps or a rate."""
    if isinstance(value, int) and (name.endswith("_steps") or name == "timescale"):
        return plan.steps(value)
    return value * plan.learning_rate_factor if isinstance(value, float) and name in ("min_lr", "lr_end") else value


def _obstacle(trainer: Any) -> str | None:
    args = trainer.args
    causes = {
        "the trainer has an optimizer or a scheduler of the script's own.": (
            trainer.optimizer or trainer.lr_scheduler or trainer.optimizer_cls_and_kwargs
        ),
        "DeepSpeed has the size in its own configuration.": trainer.is_deepspeed_enabled,
        "the trainer searches for its own size or settings.": args.auto_find_batch_size or trainer.hp_search_backend,
        "the trainer generates its own samples, by sizes that it has fixed.": hasattr(args, "num_generations"),
        "Accelerate has its own setting for the batches.": (
            args.accelerator_config.split_batches or args.accelerator_config.gradient_accumulation_kwargs
        ),
    }
    return next((cause + _BY_COMMAND for cause, holds in causes.items() if holds), None)
