"""Every use of what Hugging Face's Trainer keeps from its callbacks. A version that lacks a name loses what needs it."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from transformers import Trainer, TrainerCallback

from ._follower import Follower
from ._regrouping import obstacles
from ._regrouping.obstacles import EVERY_SETTING, REGROUPING, UnsafeError
from ._regrouping.passes import Front
from ._regrouping.patching import replaced
from ._regrouping.regrouper import Regrouper
from ._regrouping.samples import tokens_in
from ._regrouping.weighing import Reduction
from ._settings import MICRO_BATCH_SIZE

# The packages whose models and losses are known, and TRL's trainers among them with the rows of a sample.
_LIBRARIES = ("transformers", "torch", "peft", "trl", "accelerate", "bitsandbytes")
_TRL_TRAINERS = {"SFTTrainer": 1, "DPOTrainer": 2, "RewardTrainer": 2}
_NEEDED = ("get_batch_samples", "_prepare_inputs", "training_step", "compute_loss", "model_wrapped")
_USERS_LOSS = (
    "you have written the loss or part of the model. Give the callback `micro_batch_size=` to have it checked and tuned."
)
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


def watch_checkpoints(follower: Follower, trainer: Any) -> None:
    follower.watch_saving(trainer, "_save_checkpoint")


def name_of(trainer: Any) -> str:
    """The trainer's library, as the protocol has it."""
    is_sft = any(kind.__name__ == "SFTTrainer" and _trl_rows(kind) for kind in type(trainer).__mro__)
    return "trl_sft" if is_sft else "transformers"


class TrainerSteps:
    """Has a step computed in parts when its first batch arrives. The Trainer then goes through its own batches as ever."""

    def __init__(self, follower: Follower, trainer: Any, own_size: int) -> None:
        self._follower, self._trainer, self._own_size = follower, trainer, own_size
        self._regrouper: Regrouper | None = None
        self._batches: list[Any] = []
        self._index, self._labels, self._is_in_step = 0, None, False
        self._compute: Callable[[], Any] | None = None
        self._obstacle = _obstacle(trainer)
        self._is_users = self._obstacle is None and not _is_librarys(trainer)
        if all(hasattr(trainer, name) for name in _NEEDED):
            self._native = {name: getattr(trainer, name) for name in ("get_batch_samples", "training_step", "compute_loss")}
            for name in self._native:
                follower.replace(trainer, name, functools.wraps(self._native[name])(functools.partial(getattr(self, f"_{name}"))))

    def declare(self) -> None:
        """Called before each step. The first one's batches show which settings there are."""
        trainer, loop, batches = self._trainer, self._follower.loop, self._batches
        if self._regrouper is None and not batches and self._obstacle is not None:
            loop.settings.keep(MICRO_BATCH_SIZE, cause=self._obstacle.cause)
        if self._regrouper is not None or not batches:
            return
        loop.settings.expect()
        obstacle = self._obstacle
        if obstacle is None and self._is_users and loop.plan.micro_batch_size is None:
            obstacle = UnsafeError(_USERS_LOSS, EVERY_SETTING)
        self._regrouper = Regrouper(loop, self._front(batches[0]), self._own_size)
        self._regrouper.declare(batches, accumulates=trainer.args.gradient_accumulation_steps > 1, obstacle=obstacle)
        if getattr(trainer, "aux_loss_enabled", False):
            self._regrouper.keep(UnsafeError(obstacles.BALANCED, REGROUPING))

    def _front(self, batch: Any) -> Front:
        trainer = self._trainer
        rows = next((rows for kind in type(trainer).__mro__ if (rows := _trl_rows(kind))), None)
        model, fields = trainer.model_wrapped, batch if hasattr(batch, "keys") else {}
        # Many models take the step's number of labels, and only some divide by it.
        means = [Reduction.LABELS, Reduction.NEXT_LABELS, Reduction.MEAN]
        sums = [Reduction.SUM] * (self._labels is not None)
        is_causal = any(type(module).__name__.endswith(("CausalLM", "LMHeadModel")) for module in model.modules())
        can_pack = is_causal and not self._is_users and rows != 2 and bool(sums)
        return Front(
            model,
            loss=lambda batch, _: self._own_loss(batch),
            backward=self._backward,
            networks=[one for one in (model, getattr(trainer, "ref_model", None)) if one is not None],
            reductions=sums + means if "labels" in fields else [Reduction.MEAN],
            holders=lambda: [trainer, self._native["compute_loss"], trainer.compute_loss_func] if self._is_users else [trainer],
            silenced=self._silenced,
            is_users=self._is_users,
            replays=self._is_users or rows is not None or "labels" not in fields,
            rows_per_sample=(rows or 1) if "input_ids" in fields else 1,
            embeddings=trainer.model.get_input_embeddings() if can_pack else None,
        )

    def _get_batch_samples(self, *arguments: Any, **options: Any) -> Any:
        self._follower.pause.end()
        self._batches, self._labels = fetched = self._native["get_batch_samples"](*arguments, **options)
        self._index = 0
        return fetched

    def _training_step(self, model: Any, *arguments: Any, **options: Any) -> Any:
        trainer, regrouper = self._trainer, self._regrouper
        self._follower.loop.work.add_tokens(*tokens_in(arguments[0] if arguments else None))
        if regrouper is not None and self._index == 0 and regrouper.is_tuned():
            # As the Trainer is about to do. An optimizer with no schedule moves the weights here.
            model.train()
            getattr(trainer.optimizer, "train", lambda: None)()
            regrouper.begin_trainers_step(lambda: list(map(trainer._prepare_inputs, self._batches)))
        self._is_in_step = regrouper is not None and self._obstacle is None
        try:
            return self._native["training_step"](model, *arguments, **options)
        finally:
            self._index, self._is_in_step = self._index + 1, False

    def _compute_loss(self, model: Any, inputs: Any, *others: Any, **options: Any) -> Any:
        if self._compute is not None:
            return self._compute()

        def call(batch: Any) -> Any:
            return self._native["compute_loss"](model, batch, *others, **options)

        if not self._is_in_step or self._regrouper is None:
            return call(inputs)
        self._is_in_step = False
        return self._regrouper.trainers_loss(inputs, call, is_last=self._index == len(self._batches) - 1)

    def _own_loss(self, batch: Any) -> Any:
        with self._trainer.compute_loss_context_manager():
            return self._native["compute_loss"](self._trainer.model_wrapped, batch, num_items_in_batch=self._labels)

    def _backward(self, compute: Callable[[], Any]) -> None:
        """Through the Trainer's own step, which alone knows what it divides the loss by."""
        self._compute = compute
        try:
            self._native["training_step"](self._trainer.model_wrapped, self._batches[0], self._labels)
        finally:
            self._compute = None

    @contextlib.contextmanager
    def _silenced(self) -> Iterator[None]:
        def own_share(values: Any, *_: Any, **__: Any) -> Any:
            return values

        accelerator = self._trainer.accelerator
        with contextlib.ExitStack() as stack:
            for owner, name in ((accelerator, "gather"), (accelerator, "gather_for_metrics"), (self._trainer, "log")):
                stack.enter_context(replaced(owner, name, own_share))
            yield


def _obstacle(trainer: Any) -> UnsafeError | None:
    """What keeps the trainer's steps from being taken in any other way."""
    if not all(hasattr(trainer, name) for name in _NEEDED):
        return obstacles.unsupported("this version of transformers")
    args = trainer.args
    if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled or getattr(trainer.accelerator, "parallelism_config", None):
        return UnsafeError(obstacles.SHARDED, EVERY_SETTING)
    callbacks = trainer.callback_handler.callbacks
    features = {
        "a `training_step` of your own": not _is_known(trainer, "training_step"),
        "a `_prepare_inputs` of your own": not _is_known(trainer, "_prepare_inputs"),
        "a callback's `on_substep_end`": any(
            getattr(type(one), "on_substep_end", None) not in (None, TrainerCallback.on_substep_end) for one in callbacks
        ),
        "several GPUs in one process": args.n_gpu > 1,
        "an optimizer that steps in the backward pass": any(kind in str(args.optim).lower() for kind in ("lomo", "layerwise")),
        "`activation_offloading`": getattr(args, "activation_offloading", False),
    }
    return next((obstacles.unsupported(feature) for feature, is_used in features.items() if is_used), None)


def _is_librarys(trainer: Any) -> bool:
    """Whether no line of the model or the loss is the user's."""
    functions = [
        one
        for module in trainer.model_wrapped.modules()
        for one in (type(module), module.forward, vars(module).get("_loss_function"))
    ]
    packages = {str(getattr(one, "__module__", "")).partition(".")[0] for one in functions if one is not None}
    is_known = all(_is_known(trainer, name) for name in ("compute_loss", "_compute_loss") if hasattr(trainer, name))
    return is_known and not callable(trainer.compute_loss_func) and packages <= {*_LIBRARIES, "functools"}


def _is_known(trainer: Any, method: str) -> bool:
    owner = next(kind for kind in type(trainer).__mro__ if method in vars(kind))
    is_in_library = getattr(getattr(trainer, method), "__module__", "").partition(".")[0] in _LIBRARIES
    return is_in_library and method not in vars(trainer) and (owner is Trainer or _trl_rows(owner) is not None)


def _trl_rows(kind: type) -> int | None:
    return _TRL_TRAINERS.get(kind.__name__) if kind.__module__.startswith("trl.trainer.") else None
