"""A step whose gradients have been computed in parts, while the trainer goes through its own batches."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from . import trees
from .fingerprint import Fingerprint
from .obstacles import OddStepError
from .parallel import Parallel
from .passes import Front, Gradients, Passes, Piece, with_gradients
from .replay import Record
from .samples import extent
from .snapshots import Snapshot, signals_deferred

# The losses of a replay have the parts' own outputs, so they agree far better than gradients do.
_LOSS_ROUNDING, _SHARE_OF_ROUNDING = 1e-5, 1 / 30


class Rehearsal:
    def __init__(self, pieces: list[Piece], gradients: Gradients, record: Record | None, rounding: float) -> None:
        self.loss: Any = sum(piece.loss for piece in pieces)
        self.gradients, self.record = gradients, record
        self.own_losses = [piece.loss for piece in pieces if piece.part is None]
        self._rounding = rounding

    def agrees_with(self, losses: list[Any], factors: list[float]) -> bool:
        """Whether the losses of the user's own batches add up to that of the parts."""
        if self.record is None or self.record.is_spoilt or any(loss is None for loss in losses):
            return False
        each = torch.stack([loss.detach().float().reshape(()) * factor for loss, factor in zip(losses, factors)])
        is_coarse = any(loss.element_size() < 4 for loss in losses)
        tolerance = max(_LOSS_ROUNDING, self._rounding * (1 if is_coarse else _SHARE_OF_ROUNDING))
        return bool((each.sum() - self.loss).abs() <= tolerance * (each.abs().sum() + 1e-2))


class Handover:
    """Gives a trainer the loss of each of its batches. The first backward pass brings all of the gradients.

    If the replay shows that they are wrong, those of the user's own batches take their place before the update.
    `layers` is how many the user has recomputing.
    """

    def __init__(self, rehearsal: Rehearsal, front: Front, passes: Passes, parallel: Parallel, layers: int) -> None:
        self._rehearsal, self._front, self._passes, self._parallel = rehearsal, front, passes, parallel
        self._layers, self._trained = layers, list(rehearsal.gradients)
        self._calls: list[tuple[Any, Snapshot]] = []
        self._losses: list[Any] = []
        self._fingerprint = Fingerprint(front.model) if front.has_hooks else None
        self._after_call: Snapshot | None = None
        self.has_failed = False
        self.changed: str | None = None
        """What a hook has changed between the batches."""

    def loss(self, batch: Any, call: Callable[[Any], Any], *, is_last: bool) -> Any:
        """`call` is the user's loss."""
        rehearsal, index = self._rehearsal, len(self._losses)
        if rehearsal.record is None:
            self._parallel.begin_forward()
            loss = rehearsal.own_losses[index] if rehearsal.own_losses else rehearsal.loss * is_last
        else:
            loss = self._replay(rehearsal.record, batch, call)
        self._losses.append(None if loss is None else loss.detach())
        if is_last and rehearsal.record is not None:
            self.changed = self.changed or (self._fingerprint.change() if self._fingerprint else None)
            if self.changed or not rehearsal.agrees_with(self._losses, [1.0] * len(self._losses)):
                with signals_deferred():
                    self._take_own_batches()
        gradients = rehearsal.gradients
        if loss is None:
            # The trainer takes no backward pass for this batch.
            for parameter in list(gradients) if is_last else ():
                parameter.grad = gradients.pop(parameter)
            return None
        if is_last and not gradients and self._parallel.is_present:
            gradients = {parameter: _zero_like(parameter.grad) for parameter in self._trained if parameter.grad is not None}
        return self._parallel.end_forward(with_gradients(loss, gradients))

    def _replay(self, record: Record, batch: Any, call: Callable[[Any], Any]) -> Any:
        if self._after_call is not None and self.changed is None:
            # A list that grows, and a metric, only collect results.
            changes = self._after_call.changes(with_lists=False)
            self.changed = next((name for name, module in changes if module is not None and not hasattr(module, "compute")), None)
        record.is_spoilt |= self.changed is not None
        held, before = trees.copied(batch), self._passes.snapshot(with_model=self._front.is_users, copies=False)
        self._calls.append((held, before))
        with contextlib.suppress(Exception), self._parallel.bypassed(announces=True):
            loss = record.replay(len(self._losses), lambda: call(batch))
            self._after_call = self._passes.snapshot(copies=False) if self._front.has_hooks else None
            return loss
        # An error that the record has not caused comes again.
        record.is_spoilt = True
        before.restore()
        with self._parallel.bypassed():
            return call(trees.copied(held))

    def _take_own_batches(self) -> None:
        """Each is computed in the state that the trainer's hooks had left for it."""
        self.has_failed = True
        self._rehearsal.gradients.clear()
        for parameter in self._passes.parameters:
            parameter.grad = None
        now = self._passes.snapshot()
        try:
            with self._passes.gradients_set_aside() as self._rehearsal.gradients:
                for index, (batch, state) in enumerate(self._calls):
                    state.restore()
                    with self._passes.silent(), contextlib.suppress(OddStepError):
                        self._passes.backward(
                            Piece(batch, index, lambda: contextlib.nullcontext(1.0), *extent(batch), self._layers)
                        )
        finally:
            now.restore()


def _zero_like(gradient: Any) -> Any:
    """A gradient of zero for DDP, which reduces a gradient only when one arrives."""
    return gradient * 0 if gradient.is_sparse else gradient.new_zeros(()).expand_as(gradient)
