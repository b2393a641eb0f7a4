"""Counts steps, and tells the command of them at the edges of its windows."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

from . import _frameworks

if TYPE_CHECKING:
    from ._run import Run

# One fetch in this many is timed. It is prime, so that it does not fall into step with workers.
_STRIDE = 23

Batch_co = TypeVar("Batch_co", covariant=True)


class Steps:
    """The measuring of an epoch's steps, or of those between two reports."""

    def __init__(self, run: Run, length: int | None) -> None:
        self._run, self._length = run, length
        self.done = 0
        self.is_open = self._is_aside = False
        self._edge, self._next_timed = sys.maxsize, 3
        self._fetches: list[float] = []

    def take(self, source: Iterable[Batch_co]) -> Iterator[Batch_co]:
        """If the measuring is ended early, the batches still come."""
        step, (stop, asked_at) = 0, self.begin()
        try:
            for batch in source:
                if asked_at:
                    asked_at = self.fetched(asked_at)
                self.done = step = step + 1
                yield batch
                if step == stop:
                    stop, asked_at = self.reach()
            self._run._is_mid_steps = False
        except GeneratorExit:
            _frameworks.watch_unwinding(self._run._note_error)
            raise
        finally:
            self.end()

    def begin(self) -> tuple[int, float]:
        """Returns as `reach` does."""
        self.is_open = self._run._is_mid_steps = self._run._steps is self
        self._run._part_size.begin()
        self._edge = self._next_edge("steps", steps=self._length, gpus=_frameworks.gpu_count())
        return self.reach()[0], perf_counter()

    def reach(self) -> tuple[int, float]:
        """Returns the step at which to call this again, and the time if the next fetch is to be timed."""
        if self.done == self._edge:
            self._edge = self._next_edge("edge", step=self.done, work=self._run._work)
        is_timed = self.done == self._next_timed
        self._next_timed += _STRIDE * is_timed
        return min(self._edge, self._next_timed), perf_counter() if is_timed else 0.0

    def fetched(self, asked_at: float) -> float:
        waited = perf_counter() - asked_at
        # The first fetch, then the sum and the number of the others.
        first, later, count = self._fetches or (waited, -waited, -1)
        self._fetches = [first, later + waited, count + 1]
        return 0.0

    def are_all_taken(self) -> bool:
        """A loop may take every batch and never ask for more. Memory runs out in the first steps."""
        return self.done == self._length and self.done > 3

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        if self._is_aside:
            yield
            return
        self._tell("begin_aside", step=self.done)
        self._is_aside = True
        try:
            yield
        finally:
            self._end_aside()

    def end(self) -> None:
        if not self.is_open:
            return
        is_exhausted = not self._run._is_mid_steps
        first, later, count = self._fetches or (0.0, 0.0, 0)
        mean = later / count if count else None
        try:
            self._end_aside()
            self._run._ask_when_idle(
                "steps_end",
                step=self.done,
                work=self._run._work,
                exhausted=is_exhausted,
                first_fetch_s=first,
                mean_fetch_s=mean,
            )
        except RuntimeError:
            # The loop was left by an error, and one from waiting for the GPU would hide it.
            if is_exhausted:
                raise
        finally:
            self.is_open = False

    def _end_aside(self) -> None:
        if self._is_aside:
            self._is_aside = False
            self._tell("end_aside")

    def _tell(self, kind: str, **fields: object) -> dict[str, Any] | None:
        return self._run._ask_when_idle(kind, **fields) if self.is_open else None

    def _next_edge(self, kind: str, **fields: object) -> int:
        answer = self._run._part_size.follow(self._tell(kind, **fields))
        edge = (answer or {}).get("next_edge")
        return sys.maxsize if edge is None else int(edge)
