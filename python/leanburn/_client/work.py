"""What a run's steps have computed."""

from __future__ import annotations

from typing import Any


class Work:
    def __init__(self) -> None:
        self._done = 0
        self._padding: int | None = None
        # Real tokens that are still a tensor. They are counted as padding until it is read.
        self._queued: Any = 0
        self._is_users = False

    def add(self, amount: int) -> None:
        self._done, self._is_users = self._done + max(0, int(amount)), True

    def add_padding(self, tokens: int) -> None:
        self._padding = (self._padding or 0) + int(tokens)

    def add_tokens(self, real: Any, computed: int) -> None:
        """Counts them unless the user does. `real` may be a tensor on a GPU, which is read only at the next edge."""
        if not self._is_users:
            self._queued = self._queued + real
            self.add_padding(computed)

    def total(self, *, may_wait: bool) -> int:
        if may_wait and self._padding is not None:
            real, self._queued = int(self._queued), 0
            self._done, self._padding = self._done + real, self._padding - real
        return self._done

    def padding(self) -> int | None:
        """Up to the last `total` that waited. None if no tokens have been counted."""
        return self._padding and max(0, self._padding)

    def has_padding(self) -> bool:
        """It waits for the GPU."""
        self.total(may_wait=True)
        return bool(self._padding)
