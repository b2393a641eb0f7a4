"""What is asked of PyTorch and JAX. Neither is imported here: they count only if the script has them."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Iterable
from typing import Any

from .._client.errors import Contained
from .._client.loop import Loop
from .._client.ranks import Store
from . import watchers

_LONGEST_NAME = 80


def _process_group() -> Any:
    """`torch.distributed`, if it has been set up."""
    group = sys.modules.get("torch.distributed")
    return group if group is not None and group.is_available() and group.is_initialized() else None


def place() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    group, variables = _process_group(), os.environ
    if group is not None:
        rank, ranks = group.get_rank(), group.get_world_size()
    else:
        ranks = int(variables.get("WORLD_SIZE") or 1)
        # Lightning sets only LOCAL_RANK.
        rank = int(variables.get("RANK") or (ranks > 1 and variables.get("LOCAL_RANK")) or 0)
    return rank, ranks


def store() -> Store | None:
    """The store that the ranks share, if they have a process group."""
    with contextlib.suppress(AttributeError, RuntimeError, ValueError):
        found: Store = _process_group().distributed_c10d._get_default_store()
        return found
    return None


def has_networks() -> bool:
    """Whether the script may have a network that leanburn knows."""
    return "torch.nn" in sys.modules and sys.modules["torch"].__version__ >= "2.6"


def watch(loop: Loop, stack: contextlib.ExitStack) -> None:
    """Follows what a run's steps compute and save, until the stack is closed."""
    if place()[0] == 0:
        stack.enter_context(watchers.saves(loop.checkpoint))
        stack.enter_context(watchers.generations(loop.generation))
        loop.look = stack.enter_context(contextlib.closing(watchers.Precision(loop))).look
    if has_networks():
        with Contained():
            from .._networks.kernel_tuner import KernelTuner

            stack.enter_context(contextlib.closing(KernelTuner(loop)))
    if has_networks() and "transformers.modeling_utils" in sys.modules:
        with Contained():
            from .._networks.tuner import Tuner

            stack.enter_context(contextlib.closing(Tuner(loop)))


def task(trains: object, parameters: Iterable[Any], model: object = None) -> str:
    """What is trained, as in "SFTTrainer of LlamaForCausalLM, 130M parameters". It holds nothing of the user's data."""
    # A sharded parameter of DeepSpeed's is empty, and has its size beside it.
    count = float(f"{sum(getattr(one, 'ds_numel', None) or one.numel() for one in parameters):.2g}")
    unit, letter = next((one for one in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if count >= one[0]), (1.0, ""))
    names = [type(one).__name__[:_LONGEST_NAME] for one in (trains, model) if one is not None]
    return f"{' of '.join(names)}, {count / unit:g}{letter} parameters"


def trained_parameters(optimizers: Iterable[Any]) -> list[Any]:
    return [one for optimizer in optimizers for group in optimizer.param_groups for one in group["params"]]


def source_of(loader: Any) -> tuple[int, int | None]:
    """The id of the dataset behind a DataLoader's iterator, and its batch size if that is known."""
    return id(loader._dataset), getattr(loader._index_sampler, "batch_size", None)


def is_deterministic() -> bool:
    """Whether the script has asked torch for results that repeat bit for bit."""
    with contextlib.suppress(KeyError, AttributeError):
        torch = sys.modules["torch"]
        return bool(torch.are_deterministic_algorithms_enabled() or torch.backends.cudnn.deterministic)
    return False


def is_loader_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None


def gpu_count() -> int:
    return len(watchers.torch_gpus()) or len(
        {device for array in _jax_arrays() for device in array.devices() if device.platform == "gpu"}
    )


def wait_for_gpus() -> None:
    for device in watchers.torch_gpus():
        sys.modules["torch"].cuda.synchronize(device)
    for array in _jax_arrays():
        # One may have been donated since it was listed.
        with contextlib.suppress(RuntimeError):
            array.block_until_ready()


def free_memory() -> None:
    """Frees what a failed step has left behind."""
    gc.collect()
    if watchers.torch_gpus():
        sys.modules["torch"].cuda.empty_cache()


def _jax_arrays() -> list[Any]:
    return list(getattr(sys.modules.get("jax"), "live_arrays", list)())
