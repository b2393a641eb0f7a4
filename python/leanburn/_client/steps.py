"""Counts steps, and tells the command of them at the edges of its windows."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from time import perf_counter
from typing import Any, TypeVar

from .errors import is_out_of_memory, watch_unwinding
from .link import Answer
from .plan import Plan
from .session import Session
from .settings import Settings
from .work import Work

Batch_co = TypeVar("Batch_co", covariant=True)


class Steps:
    """The measuring of an epoch's steps, or of those between two reports.

    `number` is the epoch's. `before` counts the steps that this process has taken earlier in the run.
    `look` is called between some of the first steps.
    """

    def __init__(
        self,
        session: Session,
        settings: Settings,
        plan: Plan,
        number: int,
        length: int | None,
        before: int,
        work: Work,
        tally: Any,
        look: Callable[[], None],
    ) -> None:
        self._session, self._settings, self._length, self._before = session, settings, length, before
        self._work, self.tally, self._look = work, tally, look
        self._brief_step_s, self._stride = plan.brief_step_s, plan.fetch_stride
        # A rank may have more steps than rank 0, or fewer. So each epoch's decisions have their own channel.
        self._channel = f"steps/{number}"
        self.done = 0
        """The batches that have been fetched. The loop sets it, and the number in `tally`."""
        self.is_open = self.is_given_up = False
        self._has_ended = self._is_finished = False
        self._asides = self._told = 0
        self._edge, self._next_timed = sys.maxsize, 1
        self._fetches: list[float] = []
        self._began_at, self._other_waits = perf_counter(), 0.0

    def take(self, source: Iterable[Batch_co]) -> Iterator[Batch_co]:
        """Gives every batch of `source`, even if the measuring is ended early, unless the run is given up."""
        step, (stop, asked_at) = 0, self.begin()
        try:
            for batch in source:
                if asked_at:
                    asked_at = self.fetched(asked_at)
                self.done = self.tally[0] = step = step + 1
                yield batch
                if step == stop:
                    stop, asked_at = self.reach()
                    if self.is_given_up:
                        break
            self.finish()
        except GeneratorExit:
            if self.is_open:
                watch_unwinding(self.note_exit)
            raise
        finally:
            self.end()

    def begin(self) -> tuple[int, float]:
        """Starts measuring. Returns the step at which to call `reach`, and the time before the first fetch."""
        with self._session.lock:
            if not self._has_ended:
                self.is_open = True
                self._settings.begin_steps(self._channel)
                gpus, may_declare = self._session.framework.gpu_count(), self._settings.are_expected
                self._decide(
                    lambda: self._session.lead("steps", steps=self._length, gpus=gpus, may_declare=may_declare)
                )
        return self.reach()[0], perf_counter()

    def reach(self) -> tuple[int, float]:
        """Returns the step at which to call this again, and the time if the next fetch is to be timed."""
        if self.done == self._edge:
            with self._session.lock:
                self._edge = sys.maxsize
                if self.is_open:
                    self._decide(self._tell_of_edge)
        is_timed = self.done == self._next_timed
        if is_timed:
            self._next_timed += self._stride if perf_counter() - self._began_at < self._brief_step_s * self.done else 1
            if self._before + self.done <= 2 * self._stride:
                self._look()
        return min(self._edge, self._next_timed), perf_counter() if is_timed else 0.0

    def fetched(self, asked_at: float) -> float:
        """Notes how long a timed fetch took. Returns 0, since the next one is not timed."""
        waited = perf_counter() - asked_at
        # The first fetch, then the sum and the number of the others.
        first, later, count = self._fetches or (waited, -waited, -1)
        self._fetches = [first, later + waited, count + 1]
        return 0.0

    def add_wait(self, seconds: float) -> None:
        """Counts a wait for data that no fetch here has seen. What is set aside has none."""
        self._other_waits += 0.0 if self._asides else seconds

    def finish(self) -> None:
        """The last step is over, so a later error is not one of a step."""
        self._is_finished = True

    def is_unfinished(self) -> bool:
        return not self._is_finished

    def is_in_step(self) -> bool:
        return self.is_open and self.done > 0 and not self._asides

    def note_exit(self, error: BaseException | None) -> None:
        """Takes the error that has left the loop, which the script may yet catch, or None after a `break`."""
        if error is None and self.done == self._length:
            self.finish()
        elif is_out_of_memory(error):
            self._session.ask("failure", out_of_memory=True, in_steps=True, may_recover=True)

    @contextlib.contextmanager
    def set_aside(self, *, is_overhead: bool = False, is_mid_step: bool = False) -> Iterator[None]:
        """Keeps a block out of the windows. Such blocks may nest, or overlap in several threads."""
        self._count_aside(1, "begin_aside", is_overhead, is_overhead or is_mid_step)
        try:
            yield
        finally:
            self._count_aside(-1, "end_aside", is_overhead, is_overhead or is_mid_step)

    def end(self) -> None:
        if not self._session.is_ours():
            return
        with self._session.lock:
            was_open, self.is_open, self._has_ended = self.is_open, False, True
            if not was_open:
                return
            self._session.end_channel(self._channel)
            self._settings.end_steps()
            first, later, count = self._fetches or (0.0, 0.0, 0)
            # After an error the GPU may never finish, as when it waits for a rank that has died.
            waits = self._is_finished
            if self._asides:
                self._session.lead("end_aside", waits=waits)
            self._session.lead(
                "steps_end",
                waits=waits,
                step=self.done,
                work=self._work.total(may_wait=waits),
                padding=self._work.padding() if waits else None,
                exhausted=self._is_finished,
                first_fetch_s=first,
                mean_fetch_s=later / max(count, 1) + self._other_waits / max(self.done - 1, 1),
            )

    def _count_aside(self, change: int, kind: str, is_overhead: bool, is_mid_step: bool) -> None:
        if not self._session.is_ours():
            return
        with self._session.lock:
            was_aside, self._asides = self._asides > 0, self._asides + change
            if self.is_open and was_aside != (self._asides > 0):
                self._told = max(self._told, self.done - is_mid_step)
                self._session.lead(kind, step=self._told, overhead=is_overhead)

    def _tell_of_edge(self) -> Answer | None:
        self._settings.hear_ranks()
        work, reads = self._work.total(may_wait=True), self._settings.take_reads()
        return self._session.lead("edge", step=self.done, work=work, reads=reads)

    def _decide(self, ask: Callable[[], Answer | None]) -> None:
        """Takes the next edge, and the values until then, from the command."""
        answer = self._settings.decide(ask)
        edge, self.is_given_up = answer.get("next_edge"), bool(answer.get("given_up"))
        self._edge = sys.maxsize if edge is None else int(edge)
