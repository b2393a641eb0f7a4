"""What is asked of PyTorch and JAX. Neither is imported here: they count only if the script has them."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

_OUT_OF_MEMORY = (
    "out of memory",
    "outofmemory",
    "resource_exhausted",
    "resourceexhausted",
    "_status_alloc_failed",
    "can't allocate memory",
    "memoryerror",
)


def process_group() -> Any:
    """`torch.distributed`, if it has been set up."""
    group = sys.modules.get("torch.distributed")
    return group if group is not None and group.is_available() and group.is_initialized() else None


def place() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    group, variables = process_group(), os.environ
    if group is not None:
        rank, ranks = group.get_rank(), group.get_world_size()
    else:
        ranks = int(variables.get("WORLD_SIZE") or 1)
        # Lightning sets only LOCAL_RANK.
        rank = int(variables.get("RANK") or (ranks > 1 and variables.get("LOCAL_RANK")) or 0)
    return rank, ranks


def gpu_count() -> int:
    return len(_torch_gpus()) or len({
        device for array in _jax_arrays() for device in array.devices() if device.platform == "gpu"
    })


def wait_for_gpus() -> None:
    for device in _torch_gpus():
        sys.modules["torch"].cuda.synchronize(device)
    for array in _jax_arrays():
        # One may have been donated since it was listed.
        with contextlib.suppress(RuntimeError):
            array.block_until_ready()


def free_memory() -> None:
    """What a failed step has left behind."""
    gc.collect()
    if _torch_gpus():
        sys.modules["torch"].cuda.empty_cache()


def _jax_arrays() -> list[Any]:
    return list(getattr(sys.modules.get("jax"), "live_arrays", list)())


def _torch_gpus() -> list[int]:
    """Those on which torch holds memory. Waiting for any other would give it a context."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return []
    try:
        return [device for device in range(cuda.device_count()) if cuda.memory_reserved(device)]
    except RuntimeError:
        # A pluggable allocator keeps no statistics.
        return [cuda.current_device()]


def watch_unwinding(note: Callable[[BaseException], None]) -> None:
    """Calls `note` with the error that is leaving the loop, even if it is then caught.

    A generator is not told why it is closed. So the frames above it are traced for a single event:
    the error's arrival in a caller, or the first line of its handler.
    """
    if sys.gettrace() is not None:
        return
    frames: list[FrameType] = []

    def trace(_frame: FrameType, event: str, argument: Any) -> None:
        if event == "return" and argument is None:
            return
        sys.settrace(None)
        for traced in frames:
            traced.f_trace = None
        frames.clear()
        error = argument[1] if event == "exception" else sys.exc_info()[1]
        if error is not None:
            note(error)

    frame = sys._getframe(1).f_back
    while frame is not None:
        frames.append(frame)
        frame.f_trace, frame = trace, frame.f_back
    if frames:
        sys.settrace(lambda *_: None)


def is_out_of_memory(error: BaseException | None) -> bool:
    # A chain of causes may be a loop.
    for _ in range(20):
        if error is None:
            break
        if any(sign in f"{type(error).__name__} {error}".lower() for sign in _OUT_OF_MEMORY):
            return True
        error = error.__cause__ or error.__context__
    return False
