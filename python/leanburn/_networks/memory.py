"""Whether a pass will fit, from the peak of the user's own steps and what a network keeps for its backward pass."""

from __future__ import annotations

import contextlib
import math
import os
import resource
from pathlib import Path
from typing import Any, NamedTuple

import torch

# What a pass adds must fit this many times. A host that runs out of memory kills the process.
_GPU_HEADROOM, _HOST_HEADROOM = 1.25, 2.0
# This share of a GPU is left for the gaps between its allocator's blocks.
_GAPS = 0.08


class Shape(NamedTuple):
    tokens: int
    width: int
    context: int = 0
    """The positions of an encoder that it attends to."""


class Footprint:
    """The bytes that a forward pass of this shape keeps, as measured during `counting`."""

    def __init__(self, shape: Shape, parameters: list[Any]) -> None:
        self._shape, self._weights = shape, {tuple(sorted(one.shape)) for one in parameters}
        self._seen = {one.data_ptr() for one in parameters if type(one) is torch.nn.Parameter}
        self._fixed = self._linear = self._square = 0

    def counting(self) -> Any:
        return torch.autograd.graph.saved_tensors_hooks(self._count, lambda tensor: tensor)

    def of(self, shape: Shape) -> float:
        growth = max(shape.tokens / self._shape.tokens, shape.context / max(self._shape.context, 1))
        return self._fixed + growth * (self._linear + self._square * max(1.0, shape.width / self._shape.width))

    def _count(self, tensor: Any) -> Any:
        is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided
        if is_plain and (storage := tensor.untyped_storage()).data_ptr() not in self._seen:
            self._seen.add(storage.data_ptr())
            # Autocast keeps a copy of each weight, whatever the size of the pass.
            if tuple(sorted(tensor.shape)) in self._weights and self._shape.tokens not in tensor.shape:
                self._fixed += storage.nbytes()
            elif tensor.ndim > 2 and tensor.shape[-2:] == (self._shape.width, self._shape.width):
                self._square += storage.nbytes()
            else:
                self._linear += storage.nbytes()
        return tensor.detach()


class Memory:
    """One device's. It learns from the user's own steps, until the first pass that leanburn has changed."""

    def __init__(self, device: Any) -> None:
        # Where a GPU shares the host's memory, CUDA counts the page cache as used.
        self._gpu = (
            device if device.type == "cuda" and not torch.cuda.get_device_properties(device).is_integrated else None
        )
        self.is_learning, self._peak, self._floor = True, 0.0, math.inf
        self._capacity: float | None = None

    def begin_step(self) -> None:
        self._capacity = None
        self.learn()
        # The first step makes the optimizer's state, which stays.
        self._floor = math.inf if self.is_learning else self._floor

    def learn(self) -> None:
        """Called where a step, a call or its backward pass begins."""
        if self.is_learning:
            self._floor = min(self._floor, self._used())
            # The allocator's own peak may be that of an earlier training, whose cache has been emptied.
            on_gpu = self._gpu and min(
                torch.cuda.max_memory_allocated(self._gpu), torch.cuda.memory_reserved(self._gpu)
            )
            self._peak = max(self._peak, on_gpu or 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)

    def free(self) -> float:
        return self._room() - self._used()

    def needed(self, added: float, growth: float) -> float:
        """For a step that keeps so many more bytes, on batches that are `growth` times the largest of those steps."""
        return (self._peak - self._floor) * max(1.0, growth) + added * (_GPU_HEADROOM if self._gpu else _HOST_HEADROOM)

    def is_half_empty(self) -> bool:
        return 0 < self._peak < self._room() / 2

    def _used(self) -> float:
        if self._gpu:
            return float(torch.cuda.memory_allocated(self._gpu))
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    def _room(self) -> float:
        """The most bytes that this process can have."""
        if self._capacity is None and self._gpu:
            free, total = torch.cuda.mem_get_info(self._gpu)
            allowed = getattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1.0)(self._gpu) * total
            self._capacity = (1 - _GAPS) * min(free + torch.cuda.memory_reserved(self._gpu), allowed)
        self._capacity = self._capacity or self._used() + _free_on_host()
        return self._capacity


def _free_on_host() -> float:
    room = [1024 * _fields(Path("/proc/meminfo"))["MemAvailable:"]]
    with contextlib.suppress(OSError):
        group = Path("/sys/fs/cgroup" + Path("/proc/self/cgroup").read_text().rpartition("::")[2].strip())
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError, KeyError):
                room.append(int((folder / "memory.max").read_text()) - _fields(folder / "memory.stat")["anon"])
    return min(room) / int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("WORLD_SIZE") or 1)


def _fields(path: Path) -> dict[str, float]:
    return {name: float(value) for name, value, *_ in map(str.split, path.read_text().splitlines())}
