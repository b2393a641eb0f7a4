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


def allows_tf32() -> bool:
    """Whether torch may multiply f32 matrices on tensor cores."""
    with contextlib.suppress(KeyError, AttributeError, RuntimeError):
        matmul = sys.modules["torch"].backends.cuda.matmul
        return bool(getattr(matmul, "fp32_precision", None) == "tf32" or matmul.allow_tf32)
    return False


def is_compiling() -> bool:
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    return compiler is not None and hasattr(compiler, "is_compiling") and bool(compiler.is_compiling())


def is_capturing() -> bool:
    """Whether this thread is recording a CUDA graph."""
    cuda = _cuda()
    return cuda is not None and bool(cuda.is_current_stream_capturing())


def is_gpu_busy() -> bool:
    """Whether this thread's stream still has work, so that the GPU has not been kept waiting."""
    cuda = _cuda()
    return (
        cuda is not None and not is_capturing() and cuda.current_device() in _torch_gpus() and not cuda.current_stream().query()
    )


def is_loader_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None


def gpu_count() -> int:
    return len(_torch_gpus()) or len(
        {device for array in _jax_arrays() for device in array.devices() if device.platform == "gpu"}
    )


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


def _cuda() -> Any:
    """`torch.cuda`, if the script has used it."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda is not None and cuda.is_initialized() else None


def _torch_gpus() -> list[int]:
    """The GPUs on which torch holds memory. Waiting for any other would give it a context."""
    cuda = _cuda()
    if cuda is None:
        return []
    try:
        return [device for device in range(cuda.device_count()) if cuda.memory_reserved(device)]
    except RuntimeError:
        # A pluggable allocator keeps no statistics.
        return [cuda.current_device()]
