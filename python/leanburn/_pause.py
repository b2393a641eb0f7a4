"""Other work among the steps, whose beginning and end are told by separate calls."""

from __future__ import annotations

import contextlib

from ._loop import Loop


class Pause:
    def __init__(self, loop: Loop) -> None:
        self._loop, self._stack, self._is_open = loop, contextlib.ExitStack(), False

    def begin(self) -> None:
        """Keeps what follows out of the windows."""
        if not self._is_open:
            self._stack.enter_context(self._loop.set_aside())
            self._is_open = True

    def end(self) -> None:
        self._is_open = False
        self._stack.close()

    def is_open(self) -> bool:
        return self._is_open
