"""Takes each step in parts of the size of the moment, once that size has given the gradients of the user's own."""

from __future__ import annotations

import contextlib
import random
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from .._client.errors import Error, is_out_of_memory
from .._client.loop import Loop
from .._client.settings import MICRO_BATCH_SIZE
from .._networks import internals
from . import batches, gradients
from .comparison import Comparison
from .gradients import Gradients

# This many batches in a row must have another size than the job's, since an epoch's last may be short.
_ODD_BATCHES = 3
# Beside the steps that are compared at random, at most this many kinds of step are.
_MOST_KINDS = 32
# The form of a loss is its last operations, up to this many.
_LAST_OPERATIONS = 12
_WATCHED_STEPS = 2

_BATCH_NORM = (
    "the model has batch normalisation, which depends on the split. Freeze it, or use group or layer normalisation."
)
_SHARDED = (
    "under FSDP, DeepSpeed and DDP's `static_graph` or mixed precision, no step can be compared. Try sizes by hand."
)
_COLLECTIVE = "the loss waits for other ranks, whose parts would differ. Gather or reduce outside the loss."


class Accumulator:
    def __init__(self, loop: Loop, model: Any) -> None:
        self._loop, self._settings, self._model = loop, loop.settings, model
        modules = list(model.modules())
        self._wrappers = [one for one in modules if isinstance(one, DistributedDataParallel)]
        self._norms = [one for one in modules if internals.is_batch_norm(one)]
        kinds = {type(one).__name__ for one in (*modules, *model.parameters())}
        self._is_sharded = any(kind.startswith(("FSDP", "FullySharded", "DeepSpeed", "DTensor")) for kind in kinds)
        self._is_sharded |= not all(map(internals.can_drive, self._wrappers))
        self._comparison, self._random = Comparison(model), random.Random(loop.plan.seed)
        self._compared: set[Any] = set()
        # The forms that the loss has had, and those of this step.
        self._forms: set[Any] = set()
        self._step_forms: set[Any] = set()
        # The leaves outside the model that the loss has reached, and whether any has outlived its step.
        self._outside: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._has_outside = False
        # For a step above the user's size, how it is split and whether it was drawn to be compared.
        self._split: tuple[Any, bool] | None = None
        self._steps = self._odd_batches = 0
        self._most, self._divisor = sys.maxsize, 1
        with contextlib.suppress(KeyError, AttributeError):
            self._divisor = int(sys.modules["accelerate.state"].GradientState().num_steps)
        if self._divisor > 1:
            loop.warn_once(f"Accelerate accumulates {self._divisor} batches, so `run.accumulate` divides by that too.")
        if loop.plan.micro_batch_size and loop.step() == loop.plan.steps_done + 1:
            loop.micro_batch_size.declare_from(loop.plan.micro_batch_size)

    def is_for(self, loop: Loop, model: Any) -> bool:
        return loop.settings is self._settings and model is self._model

    def backward(self, batch: Any, loss_of: Callable[[Any], Any], weights: Any, scaler: Any) -> Any:
        """Adds the batch's gradients to the model's, and returns its loss."""
        self._batch, self._loss_of, self._scaler, self._weights = batch, loss_of, scaler, self._checked(batch, weights)
        self._steps += 1
        if self._is_sharded or any(one.training for one in self._norms):
            self._keep(_SHARDED if self._is_sharded else _BATCH_NORM)
        if self._is_sharded:
            return self._parts(self._loop.micro_batch_size.own(), 1.0, lambda _: None)
        for wrapper in self._wrappers:
            internals.begin_forward(wrapper)
        with gradients.past_wrappers(self._wrappers):
            loss, found = self._within_memory()
        gradients.hand_over(loss, found, self._wrappers)
        self._has_outside |= bool(self._outside)
        return loss

    def _within_memory(self) -> tuple[Any, Gradients]:
        size, free_memory = self._loop.micro_batch_size, self._loop.framework.free_memory
        while True:
            try:
                return size.take(self._step, free_memory)
            except Exception as error:
                if not (is_out_of_memory(error) and size.is_tuned() and min(size.own(), self._most) > 1):
                    raise
            free_memory()
            self._most = (min(size.own(), self._most) + 1) // 2
            self._loop.warn_once(f"memory has run out, so `run.accumulate` now takes parts of {self._most}.")

    def _step(self, size: int) -> tuple[Any, Gradients]:
        size, own = min(size, self._most), min(self._loop.micro_batch_size.own(), self._most)
        self._split = None
        if not self._settings.is_tuned(MICRO_BATCH_SIZE):
            return self._take(own, 1.0)
        if min(size, len(self._weights)) > own:
            split = (size, len(set(self._weights)) > 1, 0 in self._weights)
            self._split = split, self._random.random() < self._loop.plan.rechecked_share
        buffers = dict(self._model.named_buffers())
        # A write through `.data` leaves a buffer's version as it is.
        copies = {name: one.clone() for name, one in buffers.items()} if self._steps <= _WATCHED_STEPS else {}
        versions = {name: internals.version(one) for name, one in buffers.items()}
        collectives, before, self._step_forms = internals.collectives(), internals.random_states(), set()
        taken = self._take(size, 1.0)
        for name, one in self._model.named_buffers():
            is_same = one is buffers.get(name) and internals.version(one) == versions[name]
            if self._steps > 1 and not (is_same and (name not in copies or torch.equal(one, copies[name]))):
                self._keep(
                    f"`{name}` changes within a step, so it would depend on the parts. Change it after the update."
                )
        if collectives != internals.collectives():
            self._keep(_COLLECTIVE)
        if (kind := self._kind_to_compare()) is None or not self._settings.is_tuned(MICRO_BATCH_SIZE):
            return taken
        with self._loop.set_aside(is_overhead=True):
            cause = self._comparison.obstacle(
                self._take, own, size, taken[1] if before == internals.random_states() else None
            )
        if cause is None:
            self._compared.add(kind)
            return taken
        if cause:
            self._keep(cause)
        del taken
        return self._take(own, 1.0)

    def _kind_to_compare(self) -> Any:
        """The kind of this step, if it is a new one or the step was drawn. Otherwise it is None."""
        if self._split is None:
            return None
        kind, is_drawn = (self._split[0], frozenset(self._step_forms)), self._split[1]
        return kind if is_drawn or (kind not in self._compared and len(self._compared) < _MOST_KINDS) else None

    def _take(self, size: int, factor: float) -> tuple[Any, Gradients]:
        with gradients.set_aside(list(self._model.parameters())) as (found, include):
            loss = self._parts(size, factor, include)
        return loss, found

    def _parts(self, size: int, factor: float, include: Callable[[Any], None]) -> Any:
        losses, samples = [], len(self._weights)
        for start in range(0, samples, size):
            # A part with no weight has no mean loss. Sharded ranks wait for each other in every one.
            if (share := sum(self._weights[start : start + size])) or self._is_sharded:
                loss = self._loss_of(batches.part(self._batch, samples, slice(start, start + size))).float() * share
                self._note_form(loss, include)
                scaled = loss * (factor / self._divisor)
                with torch.autocast(loss.device.type, enabled=False):
                    (self._scaler.scale(scaled) if self._scaler else scaled).backward()
                losses.append(loss.detach() if share else torch.zeros_like(loss))
        return sum(losses)

    def _note_form(self, loss: Any, include: Callable[[Any], None]) -> None:
        """Sets aside the gradients of leaves outside the model too, since the step may be taken again.

        Walking the graph takes time, so it is done only for a new form, a comparison, or a loss that has such leaves.
        """
        form = tuple(type(node) for _, node in zip(range(_LAST_OPERATIONS), internals.nodes(loss)))
        self._step_forms.add(form)
        if form not in self._forms or self._has_outside or self._kind_to_compare():
            self._forms.add(form)
            leaves = {node.variable for node in internals.nodes(loss) if hasattr(node, "variable")}
            for leaf in leaves.difference(self._model.parameters()):
                self._outside[id(leaf)] = leaf
                include(leaf)

    def _checked(self, batch: Any, weights: Any) -> list[float]:
        """Each sample's share of the loss."""
        samples, declared = batches.count(batch), self._loop.local_batch_size()
        if isinstance(batch, list) and len(batch) == declared > max(samples, 4):
            raise Error("the batch is a list of samples. Stack them, or give `range(samples)` and pick them yourself.")
        self._odd_batches = self._odd_batches + 1 if samples != declared else 0
        if self._odd_batches == _ODD_BATCHES:
            self._keep(
                f"`run.accumulate` gets batches of {samples}, and the job has {declared} in each process. Give it "
                "all samples of a step at once, and accumulate nowhere else."
            )
        given = torch.ones(samples) if weights is None else torch.as_tensor(weights)
        if given.shape != (samples,):
            raise Error(f"`weights` has the shape {list(given.shape)}. Give one number for each of {samples} samples.")
        counts = given.tolist() if given.any() else [1.0] * samples
        return [count / total for total in [sum(counts)] for count in counts]

    def _keep(self, cause: str) -> None:
        self._settings.keep(MICRO_BATCH_SIZE, cause=cause)
