"""Shows the networks the batches that Hugging Face's Trainer has fetched for a step, and where each is computed."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from transformers import Trainer

from .._client.errors import Contained
from .._client.loop import Loop
from .._client.patches import wrapped
from .._client.settings import MICRO_BATCH_SIZE
from .._networks import internals, table
from .._networks.micro_batch_size import WRITES_WEIGHTS, Foresight
from .._networks.network import LIBRARIES
from .._networks.tuner import Tuner

# Their trainers and callbacks do nothing to the weights or the gradients between the batches of a step.
_KNOWN = (*LIBRARIES, "trl", "llamafactory", "swift", "axolotl", "sentence_transformers", "contextlib")
_BETWEEN_BATCHES = ("training_step", "get_batch_samples", "_prepare_inputs", "compute_loss_context_manager")
# In this many first steps, a loss that is not known is watched for changes to the gradients.
_WATCHED_STEPS = 2


class Batches:
    def __init__(self, loop: Loop, trainer: Any, own_size: int, stack: contextlib.ExitStack) -> None:
        tuner = Tuner.latest
        if tuner is None or tuner.loop is not loop:
            raise LookupError("the run's networks are not watched")
        self._loop, self._tuner, self._trainer, self._own_size, self._steps = loop, tuner, trainer, own_size, 0
        code = _loss_code(trainer, is_vouched=loop.plan.micro_batch_size is not None)
        self._is_users = any(internals.stranger(one, _KNOWN) for one in code)
        tuner.expect(trainer.model_wrapped)
        for name in ("get_batch_samples", "training_step", "compute_loss_context_manager"):
            stack.enter_context(wrapped(Trainer, name, functools.partial(self._around, getattr(self, f"_{name}"))))
        stack.callback(setattr, tuner, "foresight", None)

    def begin_step(self) -> None:
        if (step := self._loop.step()) is not None:
            self._tuner.begin_step(step)

    def _around(self, ours: Any, native: Any, trainer: Any, /, *arguments: Any, **options: Any) -> Any:
        call = functools.partial(native, trainer, *arguments, **options)
        return ours(call) if trainer is self._trainer else call()

    def _get_batch_samples(self, call: Any) -> Any:
        self._tuner.foresee(None)
        with Contained():
            self._loop.resume()
        fetched, self._steps = call(), self._steps + 1
        with Contained():
            self._tuner.foresee(
                Foresight(fetched[0], self._own_size, _obstacle(self._trainer), is_users=self._is_users)
            )
        return fetched

    def _training_step(self, call: Any) -> Any:
        loss = call()
        if self._tuner.foresight is not None:
            self._tuner.foresight.end_batch()
        return loss

    def _compute_loss_context_manager(self, call: Any) -> Any:
        context, foresight = call(), self._tuner.foresight
        with Contained():
            if foresight is not None and self._is_users:
                context.callback(setattr, foresight, "is_in_loss", False)
                foresight.is_in_loss = True
                if foresight.obstacle is None and self._loop.settings.is_tuned(MICRO_BATCH_SIZE):
                    self._watch(foresight, context)
        return context

    def _watch(self, foresight: Foresight, context: Any) -> None:
        trained = [one for one in self._trainer.model.parameters() if one.requires_grad]
        if foresight.index == 0:
            foresight.are_weights_written = _watching(lambda: trained)
        elif foresight.index == 1 and self._steps <= _WATCHED_STEPS:
            have_changed = _watching(lambda: [*trained, *(one.grad for one in trained if one.grad is not None)])

            def check() -> None:
                with Contained():
                    foresight.veto = WRITES_WEIGHTS if have_changed() else foresight.veto

            context.callback(check)


def _watching(tensors: Callable[[], list[Any]]) -> Callable[[], bool]:
    """Gives a test of whether their values have changed since this call."""
    before = internals.norms(tensors())
    return lambda: not torch.equal(before, internals.norms(tensors()))


def _versions(trainer: Any, name: str) -> list[Any]:
    """A method as the trainer and each of its classes have it."""
    return [vars(owner)[name] for owner in (trainer, *type(trainer).__mro__) if name in vars(owner)]


def _loss_code(trainer: Any, *, is_vouched: bool) -> list[Any]:
    """The functions that run between a batch and its loss, but for hooks inside a network that are vouched for."""
    modules = list(trainer.model_wrapped.modules())
    networks = [one for one in modules if is_vouched and table.row_of(type(one))]
    inside = {layer for one in networks for child in one.children() for layer in child.modules()}
    hooked = [one for one in (None, *modules) if one not in inside]
    hooks = [hook for one in hooked for hooks in internals.hook_tables(one) for hook in hooks.values()]
    losses = [*_versions(trainer, "compute_loss"), *_versions(trainer, "_compute_loss"), trainer.compute_loss_func]
    losses += (vars(one).get("_loss_function") for one in modules)
    return [*filter(None, losses), *hooks, *(one.forward for one in modules)]


def _obstacle(trainer: Any) -> str | None:
    """What keeps a step's batches from being computed ahead."""
    accelerator = trainer.accelerator
    is_sharded = (
        trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled or getattr(accelerator, "parallelism_config", None)
    )
    if is_sharded or accelerator.gradient_state.plugin_kwargs.get("sync_each_batch"):
        return "each batch makes calls to the other ranks, as under FSDP and DeepSpeed."
    between = [(name, one) for name in _BETWEEN_BATCHES for one in _versions(trainer, name)]
    between += [("on_substep_end", one.on_substep_end) for one in trainer.callback_handler.callbacks]
    for name, function in between:
        if (stranger := internals.stranger(function, _KNOWN)) is not None:
            return f"the `{name}` from {stranger} runs between a step's batches, and may use their gradients."
    return None
