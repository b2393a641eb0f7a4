"""Whether a part will fit, by what its layers keep for the backward pass and by what has failed."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

# A new part must leave room for this many times its activations. A host that runs out kills the process.
_GPU_HEADROOM, _HOST_HEADROOM = 1.25, 2.0
# After memory has run out, parts have at most this share of the tokens that did not fit.
_RETREAT = 0.8


@dataclass(frozen=True)
class Footprint:
    """The bytes that a forward pass keeps."""

    fixed: float
    per_token: float
    per_token_and_width: float
    """Attention that keeps its weights, or its mask."""

    def of(self, tokens: int, width: int) -> float:
        return self.fixed + tokens * (self.per_token + self.per_token_and_width * width)


class Room:
    """`layers` is how many of them the user has recomputing."""

    def __init__(self, devices: set[Any], layers: int) -> None:
        self._devices, self._layers = devices, layers
        self.footprints: list[Footprint] = []
        """With none of the layers recomputing, and with all."""
        self._gradients = 0
        self._most_bytes = 0.0
        # By the number of layers that recompute: the most tokens that have fitted, and the most that may be tried.
        self._fitted: dict[int, int] = {}
        self._ceilings: dict[int, float] = {}

    def measure(self, forward: Callable[[int], Any], tokens: int, width: int, parameters: list[Any]) -> None:
        """`forward` passes a small piece through the model, with that many layers recomputing."""
        found = {count: _footprint(forward, count, tokens, width, parameters) for count in {self._layers, 0}}
        self.footprints = [found[0], found[self._layers]]
        self._gradients = sum(one.numel() * one.element_size() for one in parameters if one.requires_grad)

    def fits(self, tokens: int, width: int, recomputed: int) -> bool:
        if any(tokens > ceiling for count, ceiling in self._ceilings.items() if count >= recomputed):
            return False
        needed = self._bytes(tokens, width, recomputed)
        return needed <= self._most_bytes or needed + self._gradients <= sum(map(_usable, self._devices))

    def note_fit(self, tokens: int, width: int, recomputed: int) -> None:
        self._fitted[recomputed] = max(tokens, self._fitted.get(recomputed, 0))
        self._most_bytes = max(self._most_bytes, self._bytes(tokens, width, recomputed))

    def note_failure(self, tokens: int, recomputed: int) -> None:
        fitted = max((most for count, most in self._fitted.items() if count <= recomputed and most < tokens), default=0)
        self._ceilings[recomputed] = min(max(fitted, _RETREAT * tokens), self._ceilings.get(recomputed, math.inf))

    def _bytes(self, tokens: int, width: int, recomputed: int) -> float:
        if not self.footprints:
            return 0.0
        none, every = (footprint.of(tokens, width) for footprint in self.footprints)
        # While a layer is recomputed, it holds as much as one that is not.
        keeping = min(self._layers, self._layers - recomputed + 1)
        return every + (none - every) * keeping / max(self._layers, 1)


def _footprint(forward: Callable[[int], Any], recomputed: int, tokens: int, width: int, parameters: list[Any]) -> Footprint:
    weights = {parameter.untyped_storage().data_ptr() for parameter in parameters if not parameter.is_meta}
    weights_shapes = {tuple(sorted(parameter.shape)) for parameter in parameters if parameter.ndim > 1}
    kept: list[dict[int, int]] = [{}, {}, {}]

    def note(tensor: Any) -> Any:
        if tensor.layout == torch.strided and (storage := tensor.untyped_storage()).data_ptr() not in weights:
            # Autocast keeps a copy of each weight, whatever the size of the part.
            is_cast = tuple(sorted(tensor.shape)) in weights_shapes and tensor.element_size() < 4
            kept[0 if is_cast else 1 + (width > 1 and tensor.shape[1:].count(width) > 1)][storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward(recomputed)
    fixed, linear, square = (sum(sizes.values()) for sizes in kept)
    return Footprint(fixed, linear / tokens, square / tokens / width)


def _usable(device: Any) -> float:
    """The bytes of activations that a device has room for."""
    # Where a GPU shares the host's memory, CUDA counts the page cache as used.
    if device.type != "cuda" or torch.cuda.get_device_properties(device).is_integrated:
        return (_free_on_host() + _cached(device)) / _HOST_HEADROOM
    return float(torch.cuda.mem_get_info(device)[0] + _cached(device)) / _GPU_HEADROOM


def _cached(device: Any) -> int:
    # A pluggable allocator keeps no statistics.
    with contextlib.suppress(RuntimeError):
        if device.type == "cuda":
            return int(torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device))
    return 0


def _free_on_host() -> float:
    room = [1024 * _fields(Path("/proc/meminfo")).get("MemAvailable:", math.inf)]
    with contextlib.suppress(OSError, ValueError, KeyError):
        group = Path("/sys/fs/cgroup" + Path("/proc/self/cgroup").read_text().rpartition("::")[2].strip())
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError, KeyError):
                room.append(int((folder / "memory.max").read_text()) - _fields(folder / "memory.stat")["anon"])
    return min(room) / int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("WORLD_SIZE") or 1)


def _fields(path: Path) -> dict[str, float]:
    return {name: float(value) for name, value, *_ in map(str.split, path.read_text().splitlines())}
