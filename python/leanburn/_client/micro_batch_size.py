"""The micro-batch size of the moment, and the step that is repeated if it fails."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from .errors import Error, is_out_of_memory
from .settings import MICRO_BATCH_SIZE, Settings

Result = TypeVar("Result")


class MicroBatchSize:
    """`batch` gives the samples of a step in this rank."""

    def __init__(self, settings: Settings, own: int | None, batch: Callable[[], int]) -> None:
        self._settings, self._own, self.batch = settings, own, batch

    def is_tuned(self) -> bool:
        return self._settings.is_tuned(MICRO_BATCH_SIZE)

    def own(self) -> int:
        return self._at_most_the_batch(self._own)

    def now(self) -> int:
        return self._at_most_the_batch(int(self._settings.label(MICRO_BATCH_SIZE) or 0) or self._own)

    def declare_from(self, own: int) -> None:
        """Declares the sizes from `own` up, in place of any others."""
        self._own = own
        self._settings.declare_by("micro_batch_size", MICRO_BATCH_SIZE, own=self.own(), batch=self.batch())

    def take(self, gradients: Callable[[int], Result], free_memory: Callable[[], None]) -> Result:
        """Calls `gradients` with the size, and again if that fails at any value that the tuner chose."""
        self._settings.hear_ranks()
        while changed := self._settings.changed():
            try:
                return gradients(self._now_or_one())
            except Exception as error:  # noqa: BLE001 (one that no value caused comes again below)
                is_memory = is_out_of_memory(error)
            free_memory()
            if is_memory:
                self._settings.rule_out_for_memory(changed)
            for name in () if is_memory else changed:
                self._settings.keep(name, "error")
        return gradients(self._now_or_one())

    def _now_or_one(self) -> int:
        """A job may have settings of its own and no batch size."""
        try:
            return self.now()
        except Error:
            return 1

    def _at_most_the_batch(self, size: int | None) -> int:
        batch = self.batch()
        return min(size or batch, batch)
