"""Computes the batches that a trainer accumulates in parts of another size."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from . import _batches
from ._errors import Error
from ._gradients import Accumulator
from ._split_checks import LossOf, Part
from .settings.micro_batch_size import MicroBatchSize, UnsplittableError


class Regrouper:
    """`own_size` is the trainer's. At that size the trainer is left to itself."""

    def __init__(self, setting: MicroBatchSize, model: Any, own_size: int, pad_token: int = 0) -> None:
        self._setting, self._size, self._pad_token = setting, own_size, pad_token
        self._accumulator = Accumulator(setting, model)
        self._held: list[Any] = []

    def takes(self, batch: Any) -> bool:
        """Holds the batch back until the step's last, unless the trainer is to compute it."""
        if self._held or self._setting.now() != self._setting.own():
            self._held.append(batch)
        return bool(self._held)

    def no_loss(self) -> Any:
        """For the trainer's backward pass on a batch that is held back."""
        return torch.zeros((), device=self._accumulator.checks.device, requires_grad=True)

    def is_zero(self, loss: Callable[[], Any]) -> bool:
        with self._accumulator.checks.unobserved(), torch.no_grad():
            return bool(loss() == 0)

    def loss(self, loss_of: LossOf, scaler: Any, *, is_sum: bool) -> Any:
        """The sum of the held batches' losses. With `is_sum`, a loss adds up over samples, and else it is a mean."""
        held, self._held = self._held, []

        return self._accumulator.loss(lambda size: self._regrouped(held, size, is_sum=is_sum), loss_of, scaler)

    def _regrouped(self, held: list[Any], size: int, *, is_sum: bool) -> list[Part]:
        if size == self._setting.own():
            return [(batch, 1.0) for batch in held]
        try:
            lengths = [_batches.length(batch) for batch in held]
            if any(length != self._size for length in lengths[:-1]) or lengths[-1] > self._size:
                raise UnsplittableError("unsupported")
            # Each sample of a short last batch weighs more in its mean, so it is joined to no other.
            whole = len(held) - (not is_sum and lengths[-1] < self._size)
            parts: list[Part] = []
            for group in filter(None, (held[:whole], held[whole:])):
                if not is_sum and len(_ignored_labels(group)) > 1:
                    raise UnsplittableError("loss")
                each = _batches.length(group[0])
                for pieces in _pieces(group, size):
                    part = _batches.joined(pieces, self._pad_token)
                    parts.append((part, 1.0 if is_sum else _batches.length(part) / each))
        except Error:
            raise UnsplittableError("unsupported") from None
        return parts


def _pieces(batches: list[Any], size: int) -> list[list[Any]]:
    """For each part, the rows that it takes of each batch."""
    parts: list[list[Any]] = []
    room = 0
    for batch in batches:
        start, length = 0, _batches.length(batch)
        while start < length:
            if room == 0:
                parts.append([])
                room = size
            taken = min(room, length - start)
            parts[-1].append(_batches.rows(batch, start, start + taken))
            start, room = start + taken, room - taken
    return parts


def _ignored_labels(batches: list[Any]) -> set[tuple[int, ...]]:
    """The patterns of how many labels a sample has. A mean of means is one mean only if all have as many."""
    patterns: set[tuple[int, ...]] = set()
    for batch in batches:
        labels = batch.get("labels", batch) if isinstance(batch, Mapping) else batch
        whole = [tensor for tensor in _batches.tensors(labels) if not tensor.is_floating_point()]
        counts = [(tensor != _batches.IGNORED_LABEL).reshape(len(tensor), -1).sum(1).tolist() for tensor in whole]
        patterns.update(zip(*counts))
    return patterns
