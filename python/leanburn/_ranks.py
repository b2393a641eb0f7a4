"""What the ranks tell each other, through `torch.distributed`."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, TypeVar

from . import _frameworks

_Value = TypeVar("_Value")


class Ranks:
    """Every rank must make the same calls in the same order. Without a process group, a rank is alone."""

    def __init__(self) -> None:
        self._group: Any = None

    def first(self, value: _Value) -> _Value:
        """Rank 0's value."""
        values = [value]
        if self._join():
            _frameworks.process_group().broadcast_object_list(values, group=self._group)
        return values[0]

    def largest(self, value: int) -> int:
        if not self._join():
            return value
        tensor, distributed = sys.modules["torch"].tensor(value, device="cpu"), _frameworks.process_group()
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX, group=self._group)
        return int(tensor)

    def _join(self) -> bool:
        distributed = _frameworks.process_group()
        if distributed is None or distributed.get_world_size() == 1:
            return False
        if self._group is None:
            timeout = None
            with contextlib.suppress(AttributeError, IndexError, RuntimeError):
                world = distributed.group.WORLD
                timeout = world._get_backend(world._device_types[0]).options._timeout
            # A group of its own on the CPU neither waits for the GPUs nor mixes with the training's messages.
            self._group = distributed.new_group(backend="gloo", **({"timeout": timeout} if timeout else {}))
        return True
