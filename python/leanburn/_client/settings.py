"""The values of a run's settings at this moment, which all ranks take from rank 0 at each edge."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterable
from threading import get_ident

from .link import Answer
from .ranks import EndedError
from .session import Session

MICRO_BATCH_SIZE, CHECKPOINTING, PADDING = "micro_batch_size", "checkpointing", "padding"
LAYOUT, ATTENTION, COMPILE = "layout", "attention", "compile"
DETERMINISM = "you have asked for determinism, and another value would round differently. Turn that off to tune it."


class Settings:
    """`declared` names those that the command declares by itself. `steps_done` counts the steps before this one."""

    def __init__(self, session: Session, declared: list[str], steps_done: Callable[[], int]) -> None:
        self._session, self._steps_done = session, steps_done
        # For each setting that may still change, the index of its value. 0 is the user's own.
        self._levels = dict.fromkeys(declared, 0)
        self.names = set(declared)
        """Those that have been declared, whether or not they may still change."""
        # Those that this rank has ruled out, which the command may not have heard of yet.
        self._kept: set[str] = set()
        # Whether the other ranks wait for rank 0's values. It changes in all of them at once.
        self._is_shared = bool(declared) or session.ranks.rank == 0
        self.are_expected = False
        """Whether some may be declared in the first step."""
        self._labels: dict[str, str] = {}
        self._fetcher, self._channel = get_ident(), ""
        self._reads: collections.Counter[str] = collections.Counter()
        self.applied_by_us = {CHECKPOINTING, PADDING}
        """Those that the user's loop need not read."""

    def expect(self) -> None:
        """Every rank calls it before the first step, if settings may be declared within that step."""
        self.are_expected = self._is_shared = True

    def declare(self, name: str, labels: list[str], **hints: object) -> None:
        """`hints` are further fields of the protocol's request."""
        self.declare_by("setting", name, name=name, values=labels, **hints)

    def declare_by(self, request: str, setting: str, /, **fields: object) -> None:
        with self._session.lock:
            self._session.lead(request, waits=False, **fields)
            self._levels.setdefault(setting, 0)
            self.names.add(setting)
            self._is_shared |= not self._channel
            if self._session.ranks.count > 1 and not self._is_shared:
                self.keep(setting, cause="the ranks had begun their steps. Declare it sooner.")

    def is_tuned(self, name: str) -> bool:
        """Whether that setting may still change."""
        return name in self._levels and name not in self._kept

    def changed(self) -> list[str]:
        """The settings that are not at the user's value."""
        return [name for name, level in self._levels.items() if level]

    def read(self, name: str) -> int:
        """The index of the value for this step. A thread that does not fetch is at another step, and gets 0."""
        if get_ident() != self._fetcher:
            return 0
        self._reads[name] += 1
        return self._levels.get(name, 0)

    def label(self, name: str) -> str | None:
        """The value for this step, or None if that is the user's own."""
        return self._labels.get(name) if self.read(name) else None

    def is_fetcher(self) -> bool:
        return get_ident() == self._fetcher and self._session.is_ours()

    def begin_steps(self, channel: str) -> None:
        self._fetcher, self._channel = get_ident(), channel
        ranks = self._session.ranks
        if ranks.count > 1 and not ranks.can_share():
            for name in list(self._levels):
                self.keep(name, cause="the ranks have no process group to agree by. Call `init_process_group` first.")

    def end_steps(self) -> None:
        """Outside the steps, the values are the user's own."""
        self._levels = dict.fromkeys(self._levels, 0)

    def take_reads(self) -> dict[str, int]:
        """How often the loop has read each setting since the last call. Those that it need not read are left out."""
        reads, self._reads = self._reads, collections.Counter()
        return {name: reads[name] for name in self._levels if name not in self.applied_by_us}

    def decide(self, ask: Callable[[], Answer | None]) -> Answer:
        """Takes the values from the answer to a request of rank 0's. Other ranks follow only while they must."""
        answer = None
        with self._session.lock, contextlib.suppress(EndedError):
            if self._is_shared:
                answer = self._session.share(
                    self._channel or "steps", lambda: {**(ask() or {}), "expects": self.are_expected}
                )
            elif self._session.ranks.rank == 0:
                answer = ask()
        # With no answer, rank 0 has ended these steps, and may yet have others.
        levels = dict.fromkeys(self._levels, 0) if answer is None else answer.get("settings", {})
        self._is_shared &= answer is None or bool(levels or answer.get("expects"))
        self._levels = {name: 0 if name in self._kept else level for name, level in levels.items()}
        self._labels, self.are_expected = (answer or {}).get("labels", {}), False
        return answer or {}

    def keep(self, name: str, obstacle: str = "unsupported", cause: str | None = None) -> None:
        """Leaves a setting at the user's value for good. Any rank may call it alone, as it may the next."""
        if self.is_tuned(name):
            self._kept.add(name)
            self._rule_out([name], obstacle=obstacle, setting=name, cause=cause)

    def rule_out_for_memory(self, names: Iterable[str]) -> None:
        """Gives up the values in force, and all that take more memory. Any of `names` may be the cause."""
        self._rule_out(names, obstacle="out_of_memory")

    def hear_ranks(self) -> None:
        """In rank 0, passes on to the command what the other ranks have ruled out."""
        for levels, fields in self._session.reports() if self._is_shared else ():
            # Memory that ran out at earlier values says nothing of these.
            if "setting" in fields or levels == self._levels:
                self._tell(fields)

    def _rule_out(self, names: Iterable[str], **fields: object) -> None:
        """Tells the command of an obstacle.

        With several ranks, this one takes the user's values until the next edge, so that none waits for another.
        """
        ranks = self._session.ranks
        if ranks.count == 1 and self._channel:
            self.decide(lambda: self._tell(fields))
            return
        if ranks.rank == 0:
            self._tell(fields)
        else:
            self._session.report([self._levels, fields])
        self._levels |= {name: 0 for name in names if name in self._levels}

    def _tell(self, fields: Answer) -> Answer | None:
        return self._session.lead("rule_out", step=self._steps_done(), **fields)
