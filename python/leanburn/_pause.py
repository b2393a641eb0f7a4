"""Other work among the steps, whose beginning and end are told by separate calls."""

from __future__ import annotations

import contextlib

from ._loop import Loop


class Pause:
    def __init__(self, loop: Loop) -> None:
        self._loop, self._stack = loop, contextlib.ExitStack()
        # None while there is no pause.
        self._is_checkpoint: bool | None = None

    def begin(self, *, is_checkpoint: bool = False) -> None:
        """Keeps what follows out of the windows. A pause of the other kind ends here."""
        if self._is_checkpoint != is_checkpoint:
            self.end()
            self._stack.enter_context(self._loop.checkpoint() if is_checkpoint else self._loop.set_aside())
            self._is_checkpoint = is_checkpoint

    def end(self) -> None:
        self._is_checkpoint = None
        self._stack.close()

    def is_open(self) -> bool:
        return self._is_checkpoint is not None
