"""A number in the command's memory at which the steps are counted, so that it knows them however the script ends."""

from __future__ import annotations

import contextlib
import mmap
import os
from collections.abc import Sequence
from typing import Any


def open_tally(address: Sequence[str] | None) -> Any:
    """A sequence of one number. If the command's cannot be reached, nobody reads it."""
    with contextlib.suppress(OSError, ValueError):
        # In a container, the same path is some other process's file.
        if address and address[1] in os.readlink(address[0]):
            with open(address[0], "r+b") as file:
                return memoryview(mmap.mmap(file.fileno(), 8)).cast("Q")
    return [0]
