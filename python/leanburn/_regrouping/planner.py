"""Turns the values of the settings into a step's parts, within the memory that there is."""

from __future__ import annotations

import statistics
from dataclasses import dataclass

from .._settings import MICRO_BATCH_SIZE, Settings
from ..settings.checkpointing import Checkpointing
from ..settings.padding import Cut, Padding
from . import weighing
from .arrangement import Plan, Step
from .memory import Room


@dataclass(frozen=True)
class Choice:
    size: int | None
    """None for the user's own."""
    cut: Cut
    recomputed: int

    def is_regrouped(self) -> bool:
        return self.size is not None or self.cut is not Cut.AS_GIVEN


class NoRoomError(Exception):
    """A usual part of this configuration does not fit."""


class Planner:
    """`own_size` is the number of samples in each of the user's batches, if that is known."""

    def __init__(
        self, settings: Settings, padding: Padding, checkpointing: Checkpointing, room: Room, own_size: int | None
    ) -> None:
        self._settings, self._padding, self._checkpointing = settings, padding, checkpointing
        self._room, self._own_size, self._layers = room, own_size, checkpointing.own
        self._steps = self._all_work = 0

    def plan(self, step: Step, choice: Choice, *, is_sum: bool) -> Plan:
        """A part that is too long recomputes more layers, and if that is not enough it is halved."""
        own_pieces = step.own_pieces(self._layers)
        work = sum(piece.tokens for piece in own_pieces)
        self._steps, self._all_work = self._steps + 1, self._all_work + work
        most_own = max(piece.tokens for piece in own_pieces)

        def least_recomputed(tokens: int, width: int) -> int | None:
            counts = (count for count in self._checkpointing.from_now(choice.recomputed) if self._room.fits(tokens, width, count))
            return next(counts, self._layers if tokens <= most_own else None)

        if choice.is_regrouped():
            samples = step.samples
            groups = weighing.groups(samples, is_one_mean=step.counts is not None)
            own_size = self._own_size or len(samples.own_parts[0].samples)
            may_grow = self._settings.is_tuned(MICRO_BATCH_SIZE)
            cut = Cut.SORTED if choice.cut is Cut.PACKED and not is_sum else choice.cut
            parts = self._padding.parts(samples, groups, cut, (choice.size or own_size) / own_size, may_grow=may_grow)
            sizes = [(samples.tokens(part), part.width) for part in parts]
        else:
            sizes = [(piece.tokens, piece.width) for piece in own_pieces]
        usual = min(1.0, self._all_work / self._steps / work)
        tokens, width = (int(usual * statistics.median_low(column)) or 1 for column in zip(*sizes))
        if least_recomputed(tokens, width) != choice.recomputed:
            raise NoRoomError
        if not choice.is_regrouped():
            return [(None, least_recomputed(*size) or 0) for size in sizes]
        plan: Plan = []
        while parts:
            part = parts.pop(0)
            count = least_recomputed(samples.tokens(part), part.width)
            if count is None and len(part.samples) > 1:
                parts[:0] = self._padding.halves(samples, part, cut)
            else:
                plan.append((part, self._layers if count is None else count))
        return plan
