"""What is asked of PyTorch and JAX. Neither is imported here: they count only if the script has them."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from typing import Any

from . import _torch_internals
from ._ranks import Store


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


def store() -> Store | None:
    """The store that the ranks share, if they have a process group."""
    group = process_group()
    return None if group is None else _torch_internals.default_store(group)


def attempt() -> str:
    """Tells torchrun's restarts of the ranks apart, since its store outlives them."""
    return os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")


def is_deterministic() -> bool:
    """Whether the script has asked torch for results that repeat bit for bit."""
    with contextlib.suppress(KeyError, AttributeError):
        torch = sys.modules["torch"]
        return bool(torch.are_deterministic_algorithms_enabled() or torch.backends.cudnn.deterministic)
    return False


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
    """Frees what a failed step has left behind."""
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
