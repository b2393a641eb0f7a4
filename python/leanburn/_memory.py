"""Whether a larger part of a batch will fit."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch


def kept_for_backward(forward: Callable[[], Any], parameters: list[Any]) -> int:
    """The bytes of activations that `forward` holds on to."""
    weights = {parameter.untyped_storage().data_ptr() for parameter in parameters}
    kept: dict[int, int] = {}

    def note(tensor: Any) -> Any:
        if tensor.layout == torch.strided and tensor.untyped_storage().data_ptr() not in weights:
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward()
    return sum(kept.values())


def available(device: Any) -> float:
    """In bytes. A host that runs out kills the process, so a failed step would not tell."""
    if device.type == "cuda":
        # A pluggable allocator keeps no statistics.
        cached = 0
        with contextlib.suppress(RuntimeError):
            cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return float(torch.cuda.mem_get_info(device)[0] + cached)
    room = [1024 * _fields(Path("/proc/meminfo")).get("MemAvailable:", float("inf"))]
    with contextlib.suppress(OSError, ValueError, KeyError):
        group = Path("/sys/fs/cgroup" + Path("/proc/self/cgroup").read_text().rpartition("::")[2].strip())
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError, KeyError):
                room.append(int((folder / "memory.max").read_text()) - _fields(folder / "memory.stat")["anon"])
    return min(room) / int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("WORLD_SIZE") or 1)


def _fields(path: Path) -> dict[str, float]:
    return {name: float(value) for name, value, *_ in map(str.split, path.read_text().splitlines())}
