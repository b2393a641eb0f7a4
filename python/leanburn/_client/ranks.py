"""What the ranks tell each other, through a store of keys and values that they share.

Unlike a collective, this needs no GPU, cannot mix with the training's own messages, works from any
thread, and never makes rank 0 wait for a rank that does not take part.
"""

from __future__ import annotations

import collections
import contextlib
import json
import os
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Protocol, TypeVar

# Added to a channel's count when nothing more will be published on it.
_CLOSED = 1 << 40
# A store raises these when the process that keeps it has ended.
_STORE_ERRORS = (RuntimeError, OSError, ValueError)

_Result = TypeVar("_Result")


class Store(Protocol):
    @property
    def timeout(self) -> timedelta: ...
    def set(self, key: str, value: str) -> None: ...
    def get(self, key: str) -> bytes: ...
    def add(self, key: str, amount: int) -> int: ...


class EndedError(Exception):
    """Rank 0 has left the run, or the store has gone."""


class Ranks:
    """This process's place among the ranks. `name` keeps its keys apart from those of other trainings."""

    def __init__(self, name: str, place: tuple[int, int], find_store: Callable[[], Store | None]) -> None:
        self.rank, self.count = place
        self.patience: float | None = None
        """The seconds that `read` waits, if they are not those of the process group."""
        # The store outlives torchrun's restarts of the ranks.
        self._name = f"leanburn/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}/{name}/"
        # The store is looked up at each use, so that it goes when the script destroys its group.
        self._find_store = find_store
        self._positions: collections.Counter[str] = collections.Counter()

    def can_share(self) -> bool:
        return self.count > 1 and self._find_store() is not None

    def publish(self, channel: str, value: object) -> None:
        """Gives rank 0's next value on `channel` to the other ranks, and does not wait for them."""
        self._positions[channel] += 1
        self._put(f"{channel}/{self._positions[channel]}", value, channel)

    def read(self, channel: str) -> Any:
        """Rank 0's next value on `channel`, or None if it does not come in time."""
        self._positions[channel] += 1
        position = self._positions[channel]
        patience = self.patience or self._use(lambda store: store.timeout).total_seconds()
        if not wait_until(lambda: self._add(channel, 0) >= position, patience):
            return None
        if self._add(channel, 0) % _CLOSED < position:
            raise EndedError
        value = self._get(f"{channel}/{position}")
        self.add(f"{channel}/{position}/reads", 1)
        return value

    def can_read(self, channel: str) -> bool:
        """Whether `read` would return or raise at once."""
        return self._add(channel, 0) > self._positions[channel]

    def wait_for_readers(self, channel: str) -> None:
        """Waits a while for all to read the last value, since the store may end with rank 0."""
        self.wait_for_count(f"{channel}/{self._positions[channel]}/reads", self.count - 1)

    def close_channel(self, channel: str) -> None:
        self.add(channel, _CLOSED)

    def send(self, topic: str, value: object) -> None:
        """Adds a value to those that any rank may leave on `topic`."""
        position = self.add(topic, 1)
        self._put(f"{topic}/{position}", value, f"{topic}/{position}/sent")

    def received(self, topic: str) -> list[Any]:
        """The values that have been sent on `topic` since the last call."""
        values = []
        with contextlib.suppress(EndedError):
            while self._add(f"{topic}/{self._positions[topic] + 1}/sent", 0):
                self._positions[topic] += 1
                values.append(self._get(f"{topic}/{self._positions[topic]}"))
        return values

    def post(self, topic: str, value: object) -> None:
        """Leaves this rank's one value on `topic` for any rank to find."""
        self._put(f"{topic}/{self.rank}", value, f"{topic}/{self.rank}/sent")

    def posted(self, topic: str, sender: int) -> Any:
        """What `sender` has posted on `topic`, or None."""
        with contextlib.suppress(EndedError):
            if self._add(f"{topic}/{sender}/sent", 0):
                return self._get(f"{topic}/{sender}")
        return None

    def collect(self, topic: str, senders: list[int], patience: float) -> list[Any]:
        """What each of `senders` posts on `topic` within `patience` seconds, with None for the rest."""
        found: dict[int, Any] = {}

        def have_all_posted() -> bool:
            found.update({sender: self.posted(topic, sender) for sender in senders if found.get(sender) is None})
            return None not in found.values()

        wait_until(have_all_posted, patience)
        return list(found.values())

    def add(self, counter: str, amount: int) -> int:
        """Adds to a number that all ranks share, and returns it. Without a store it is 0."""
        with contextlib.suppress(EndedError):
            return self._add(counter, amount)
        return 0

    def wait_for_count(self, counter: str, count: int, patience: float = 10.0) -> bool:
        with contextlib.suppress(EndedError):
            return wait_until(lambda: self._add(counter, 0) >= count, patience)
        return False

    def _put(self, key: str, value: object, counter: str) -> None:
        with contextlib.suppress(EndedError):
            self._use(lambda store: store.set(self._name + key, json.dumps(value)))
            self._add(counter, 1)

    def _get(self, key: str) -> Any:
        return json.loads(self._use(lambda store: store.get(self._name + key)))

    def _add(self, counter: str, amount: int) -> int:
        return self._use(lambda store: store.add(self._name + counter, amount))

    def _use(self, call: Callable[[Store], _Result]) -> _Result:
        store = self._find_store() if self.count > 1 else None
        if store is not None:
            with contextlib.suppress(*_STORE_ERRORS):
                return call(store)
        raise EndedError


def wait_until(is_done: Callable[[], bool], patience: float) -> bool:
    """Polls, since a store's own wait would keep signal handlers from running."""
    waited = 0.0
    while not is_done():
        if waited >= patience:
            return False
        pause = min(max(waited / 10, 1e-4), 0.05)
        time.sleep(pause)
        waited += pause
    return True
