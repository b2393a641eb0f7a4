"""Follows Hugging Face's Trainer. A version that lacks a private name loses what needs it."""

from __future__ import annotations

import glob
import os
import shutil
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from transformers import Trainer

from .._attach import frameworks, watchers
from .._client.errors import Contained
from .._client.patches import wrapped
from .._client.settings import MICRO_BATCH_SIZE
from . import follower, transformers_size
from .follower import Follower, Training

# The methods that the training loop spends its time in. The first holds the others, and came with transformers 5.
_WHOLE_LOOP, _PARTS_OF_LOOP = "_run_epoch", ("training_step", "get_batch_samples", "_maybe_log_save_evaluate")


def pass_on(native: Any, handler: Any, event: str, /, *arguments: Any, **options: Any) -> Any:
    """Runs a Trainer's callbacks under `leanburn run`, and then takes the event as one more."""
    control = native(handler, event, *arguments, **options)
    take(handler, None, {}, event, *arguments[:2], control, **options)
    return control


def take(owner: Any, job: str | None, flags: dict[str, object], event: str, /, *arguments: Any, **options: Any) -> None:
    if event == "on_train_begin":
        follower.begin(owner, lambda: TrainerFollower(owner, job, flags, *arguments[:2]), is_attached=job is None)
    elif event == "on_train_end":
        follower.end_training(owner)
    follower.tell(owner, event, *arguments, **options)
    follower.end_waiting(if_judged=True)


class TrainerFollower(Follower):
    def __init__(self, owner: Any, job: str | None, flags: dict[str, object], args: Any, state: Any) -> None:
        self._owner, self._trainer = owner, _calling_trainer()
        self._part = part = state.train_batch_size or args.train_batch_size
        kinds = [f"{kind.__module__}.{kind.__name__}" for kind in type(self._trainer).__mro__]
        name = "trl_sft" if "trl.trainer.sft_trainer.SFTTrainer" in kinds else "transformers"
        batch, steps = part * args.gradient_accumulation_steps * args.world_size, state.max_steps - state.global_step
        are_searched = bool(args.auto_find_batch_size or state.is_hyper_param_search)
        metric = "eval_" + (args.metric_for_best_model or "loss").removeprefix("eval_")
        falls = not (args.metric_for_best_model and args.greater_is_better)
        sizing = are_searched, transformers_size.facts(self._trainer) if job is None else None
        model = getattr(self._trainer, "model", None)
        trained = [one for one in (model.parameters() if model is not None else ()) if one.requires_grad]
        task = frameworks.task(self._trainer, trained, getattr(model, "get_base_model", lambda: model)())
        training = Training(name, batch, part, steps, state.global_step, task, metric, falls, *sizing)
        super().__init__(job, flags, training)
        self._args, self._earlier = args, _checkpoints(args)
        self._is_resumed, self._saved = state.global_step > 0, set[str]()
        # Such a trainer ends with the best of its models, and not with the last.
        self._best = (min if falls else max) if args.load_best_model_at_end and self.is_trainers_metric else None
        self.if_rejected(self._remove_checkpoints)
        self._on_step: Callable[[], None] = lambda: None

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        handler = self._trainer.callback_handler
        if self._owner in handler.callbacks[2:]:
            # The loggers come before the user's callbacks, and there is no other way to add to what they write.
            handler.callbacks.remove(self._owner)
            handler.callbacks.insert(1, self._owner)
        self.stack.enter_context(watchers.saves(self.loop.checkpoint, (Trainer, "_save_checkpoint")))
        # TRL's trainers generate in this, with or without transformers' own function.
        self.stack.enter_context(watchers.saves(self.loop.generation, (type(self._trainer), "_generate")))
        for name in [_WHOLE_LOOP] if hasattr(Trainer, _WHOLE_LOOP) else _PARTS_OF_LOOP:
            self.stack.enter_context(wrapped(Trainer, name, self._ending_at_errors))
        with Contained() as attempt:
            from .transformers_batches import Batches

            self._on_step = Batches(self.loop, self._trainer, self._part, self.stack).begin_step
        if attempt.fault:
            self.loop.settings.keep(MICRO_BATCH_SIZE, cause="it needs torch 2.6 and transformers 4.56, or later ones.")

    def _ending_at_errors(self, native: Any, trainer: Any, /, *arguments: Any, **options: Any) -> Any:
        """The Trainer tells no callback of an error."""
        try:
            return native(trainer, *arguments, **options)
        except BaseException as error:
            if trainer is self._trainer:
                follower.end(self._owner, error)
            raise

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.begin_step()
        self._on_step()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if control.should_evaluate or control.should_save:
            self.loop.pause()
        control.should_training_stop |= self.is_over()

    on_epoch_end = on_step_end

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, Any], **_: Any) -> None:
        self._report(state, control, metrics.get("eval_" + self.metric.removeprefix("eval_")))

    def _report(self, state: Any, control: Any, metric: Any) -> None:
        if metric is not None:
            value = float(metric)
            self.loop.report(
                self._best(value, state.best_metric) if self._best and state.best_metric is not None else value
            )
            if self.is_over():
                control.should_training_stop = True
                # Otherwise it would load an earlier model, which has not met the goal.
                control.should_save |= self._args.load_best_model_at_end

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._saved.add(os.path.join(args.output_dir, f"checkpoint-{state.global_step}"))

    def _remove_checkpoints(self) -> None:
        """The next launch could resume from those of a rejected trial. Those of an earlier launch are only renamed."""
        ours = getattr(self._args, "leanburn_values", None) if self._is_resumed else None
        for folder in self._saved.difference(self._earlier):
            shutil.rmtree(folder, ignore_errors=True)
        for folder in self._earlier:
            if ours and transformers_size.values_in(folder) == ours:
                os.rename(folder, os.path.join(os.path.dirname(folder), f"rejected-{os.path.basename(folder)}"))

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if self.metric != "loss" and not self.metric.startswith("eval_"):
            self._report(state, control, logs.get(self.metric))
        if "loss" in logs:
            for name in sorted(logs.keys() & {"loss", "learning_rate"}):
                self.loop.log(name, logs[name])
            logs.update(figures := self.figures())
            state.log_history[-1].update(figures)


def _calling_trainer() -> Any:
    """The Trainer that is calling a callback, which is not told of it, or None."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not isinstance(frame.f_locals.get("self"), Trainer):
        frame = frame.f_back
    return frame and frame.f_locals["self"]


def _checkpoints(args: Any) -> list[str]:
    return glob.glob(os.path.join(glob.escape(str(args.output_dir)), "checkpoint-[0-9]*"))
