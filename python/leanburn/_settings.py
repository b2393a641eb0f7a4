"""The values of a run's settings at this moment, on which all ranks agree."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable
from threading import get_ident

from ._link import Answer
from ._ranks import EndedError
from ._session import Session

MICRO_BATCH_SIZE = "micro_batch_size"
# Whether a loop reads a value is judged over at least this many steps, since it may skip a batch.
_STEPS_JUDGED = 4


class Settings:
    """`declared` names those that the command declares by itself. `steps_done` gives the steps before the current one."""

    def __init__(self, session: Session, declared: list[str], steps_done: Callable[[], int]) -> None:
        self._session, self._steps_done = session, steps_done
        # For each setting that may still change, the index of its value. 0 is the user's own.
        self._levels = dict.fromkeys(declared, 0)
        self.micro_batch_size: int | None = None
        """The one that the command last named."""
        self._fetcher, self._channel = get_ident(), ""
        self._reads: collections.Counter[str] = collections.Counter()
        self._judged_at = 0

    def declare(self, name: str, labels: list[str], **hints: object) -> None:
        """Every rank calls it. `hints` are further fields of the protocol's request."""
        with self._session.lock:
            self._session.lead("setting", waits=False, name=name, values=labels, **hints)
            if not self._channel:
                self._levels[name] = 0

    def is_tuned(self, name: str | None = None) -> bool:
        """Whether that setting, or any, may still change. All ranks then have to hear of each change."""
        return name in self._levels if name else bool(self._levels)

    def read(self, name: str) -> int:
        """The index of the value for this step. Another thread than the one that fetches is at another step, and gets 0."""
        if get_ident() != self._fetcher:
            return 0
        self._reads[name] += 1
        return self._levels.get(name, 0)

    def begin_steps(self, channel: str) -> None:
        self._fetcher, self._channel = get_ident(), channel
        ranks = self._session.ranks
        if ranks.count > 1 and not ranks.can_share():
            for name in list(self._levels):
                self.keep(name, cause="the ranks have no process group to agree by. Call `init_process_group` first.")

    def end_steps(self) -> None:
        """Outside the steps, the values are the user's own."""
        self._levels = dict.fromkeys(self._levels, 0)

    def check_reads(self, steps_in_run: int, step: int) -> None:
        """In rank 0, at an edge. A setting that the loop does not read would not be applied, so it is kept."""
        unjudged = steps_in_run - self._judged_at
        if unjudged >= _STEPS_JUDGED:
            reads, self._reads, self._judged_at = self._reads, collections.Counter(), steps_in_run
            for name in [name for name in self._levels if 2 * reads[name] < unjudged]:
                self._session.lead("rule_out", obstacle="unread", setting=name, step=step)

    def decide(self, ask: Callable[[], Answer | None]) -> Answer:
        """Takes the values from the answer to a request of rank 0's. Other ranks follow only while they must."""
        answer = None
        with self._session.lock, contextlib.suppress(EndedError):
            if self._levels:
                answer = self._session.share(self._channel or "steps", lambda: ask() or {})
            elif self._session.ranks.rank == 0:
                answer = ask()
        # With no answer, rank 0 has ended these steps, and may yet have others.
        levels = dict.fromkeys(self._levels, 0) if answer is None else answer.get("settings", {})
        self._levels = {name: level for name, level in levels.items() if name in self._levels}
        self.micro_batch_size = (answer or {}).get(MICRO_BATCH_SIZE)
        return answer or {}

    def keep(self, name: str, obstacle: str = "unsupported", cause: str | None = None) -> None:
        """Leaves a setting at the user's value for good. Every rank calls it, at the same step."""
        if name in self._levels:
            self._rule_out(obstacle=obstacle, setting=name, cause=cause)
            self._levels.pop(name, None)

    def rule_out_for_memory(self) -> None:
        """Gives up the values in force, and all that take more memory. Every rank calls it, at the same step."""
        self._rule_out(obstacle="out_of_memory")

    def _rule_out(self, **fields: object) -> None:
        self.decide(lambda: self._session.lead("rule_out", waits=True, step=self._steps_done(), **fields))
