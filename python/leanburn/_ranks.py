"""What the ranks tell each other, through a store of keys and values that they share.

Unlike a collective, this needs no GPU, cannot mix with the training's own messages, works from any
thread, and never makes rank 0 wait for a rank that does not take part.
"""

from __future__ import annotations

import collections
import contextlib
import json
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Protocol

from ._link import PATIENCE

# Added to a channel's count when nothing more will be published on it.
_CLOSED = 1 << 40
_BEAT_PERIOD = 1.0
# A store raises these when the process that keeps it has ended.
_STORE_ERRORS = (RuntimeError, OSError, ValueError)


class Store(Protocol):
    @property
    def timeout(self) -> timedelta: ...
    def set(self, key: str, value: str) -> None: ...
    def get(self, key: str) -> bytes: ...
    def add(self, key: str, amount: int) -> int: ...


class EndedError(Exception):
    """Rank 0 has left the run, or has died."""


class Ranks:
    """This process's place among the ranks. `name` keeps its keys apart from those of other trainings."""

    def __init__(self, name: str, place: tuple[int, int], find_store: Callable[[], Store | None]) -> None:
        self.rank, self.count = place
        # The store is looked up at each use, so that it goes when the script destroys its group.
        self._name, self._find_store = f"leanburn/{name}/", find_store
        self._positions: collections.Counter[str] = collections.Counter()
        self._beats: dict[int, int] = {}
        self._silent: set[int] = set()
        self._beating: tuple[threading.Thread, threading.Event] | None = None

    def can_share(self) -> bool:
        return self.count > 1 and self._find_store() is not None

    def publish(self, channel: str, value: object) -> None:
        """Gives rank 0's next value on `channel` to the other ranks, and does not wait for them."""
        self._positions[channel] += 1
        self._put(f"{channel}/{self._positions[channel]}", value, channel)

    def read(self, channel: str) -> Any:
        """Rank 0's next value on `channel`, or None if the process group would have timed out by now."""
        self._positions[channel] += 1
        position = self._positions[channel]
        try:
            if not _poll(lambda: self._add(channel, 0) >= position, self._timeout()):
                return None
            if self._add(channel, 0) % _CLOSED < position:
                raise EndedError
            value = self._get(f"{channel}/{position}")
        except _STORE_ERRORS:
            raise EndedError from None
        self.add(f"{channel}/{position}/reads", 1)
        return value

    def wait_for_readers(self, channel: str) -> None:
        """Waits a while for all to read the last value, since the store may end with rank 0."""
        self.wait_for_count(f"{channel}/{self._positions[channel]}/reads", self.count - 1)

    def close_channel(self, channel: str) -> None:
        self.add(channel, _CLOSED)

    def gather(self, channel: str, value: object, senders: list[int]) -> list[Any]:
        """Gives rank 0 the value of each of `senders`, with None for one that has died. The others get nothing."""
        self._positions[channel] += 1
        key = f"{channel}/{self._positions[channel]}"
        if self.rank in senders:
            self._put(f"{key}/{self.rank}", value, f"{key}/{self.rank}/sent")
        return [self._collect(f"{key}/{sender}", sender) for sender in senders if self.rank == 0]

    def add(self, counter: str, amount: int) -> int:
        """Adds to a number that all ranks share, and returns it. Without a store it is 0."""
        with contextlib.suppress(*_STORE_ERRORS):
            return self._add(counter, amount)
        return 0

    def wait_for_count(self, counter: str, count: int, patience: float = 10.0) -> bool:
        with contextlib.suppress(*_STORE_ERRORS):
            return _poll(lambda: self._add(counter, 0) >= count, patience)
        return False

    def start_beating(self) -> None:
        """Shows rank 0 that this rank lives, so that it can wait as long as that is so."""
        is_over = threading.Event()

        def beat() -> None:
            while self.add(f"beats/{self.rank}", 1) and not is_over.wait(_BEAT_PERIOD):
                pass

        self._beating = threading.Thread(target=beat, daemon=True), is_over
        self._beating[0].start()

    def stop_beating(self) -> None:
        if self._beating is not None:
            self._beating[1].set()
            self._beating[0].join(PATIENCE)

    def _collect(self, key: str, sender: int) -> Any:
        """A sender that has never beaten may still be on its way, and gets the process group's own time."""

        def is_sent() -> bool:
            return self._add(f"{key}/sent", 0) > 0

        with contextlib.suppress(*_STORE_ERRORS):
            rounds = self._timeout() / PATIENCE
            while not _poll(is_sent, 0 if sender in self._silent else PATIENCE):
                beats, rounds = self._add(f"beats/{sender}", 0), rounds - 1
                if (beats > 0 and beats == self._beats.get(sender)) or rounds < 0 or sender in self._silent:
                    self._silent.add(sender)
                    return None
                self._beats[sender] = beats
            self._silent.discard(sender)
            return self._get(key)
        return None

    def _put(self, key: str, value: object, counter: str) -> None:
        with contextlib.suppress(*_STORE_ERRORS):
            self._store().set(self._name + key, json.dumps(value))
            self._add(counter, 1)

    def _get(self, key: str) -> Any:
        return json.loads(self._store().get(self._name + key))

    def _add(self, counter: str, amount: int) -> int:
        return self._store().add(self._name + counter, amount)

    def _timeout(self) -> float:
        return self._store().timeout.total_seconds()

    def _store(self) -> Store:
        store = self._find_store() if self.count > 1 else None
        if store is None:
            raise RuntimeError("the ranks have no store")
        return store


def _poll(is_done: Callable[[], bool], patience: float) -> bool:
    """A store's own wait would keep signal handlers from running."""
    waited = 0.0
    while not is_done():
        if waited >= patience:
            return False
        pause = min(max(waited / 10, 1e-4), 0.05)
        time.sleep(pause)
        waited += pause
    return True
