"""Every use of a private name of torch's. A version that lacks one loses what needs it, and no more."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from ._ranks import Store

_LACKING = (AttributeError, IndexError, RuntimeError, ValueError)
_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


def default_store(distributed: Any) -> Store | None:
    with contextlib.suppress(*_LACKING):
        store: Store = distributed.distributed_c10d._get_default_store()
        return store
    return None


def savers() -> list[tuple[Any, str]]:
    """The module and name of each function that saves tensors, however the script has imported it."""
    names = [("torch.serialization", "_save"), ("safetensors.torch", "serialize_file"), ("torch.distributed.checkpoint", "save")]
    return [(sys.modules[module], name) for module, name in names if name in getattr(sys.modules.get(module), "__dict__", ())]


def loader_iterator() -> Any:
    """The class whose `__next__` gives every DataLoader's batches, or None."""
    return getattr(sys.modules.get("torch.utils.data.dataloader"), "_BaseDataLoaderIter", None)


def has_compiled() -> bool:
    """Whether `torch.compile` has made a graph in this process."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return bool(counters.get("stats", {}).get("unique_graphs"))


def is_kind(module: Any, base: str) -> bool:
    """Whether a layer derives from a private base class, such as `_BatchNorm`."""
    return any(kind.__name__ == base for kind in type(module).__mro__)


def version(tensor: Any) -> int:
    """How often a tensor has been changed in place, or 0 if that cannot be told."""
    try:
        return int(tensor._version)
    except _LACKING:
        return 0


def is_compiled(module: Any) -> bool:
    """Whether `torch.compile` has made or changed this very module."""
    return is_kind(module, "OptimizedModule") or is_compiled_in_place(module)


def is_compiled_in_place(module: Any) -> bool:
    fields = vars(module)
    return fields.get("_compiled_call_impl") is not None or "_torchdynamo_orig_callable" in getattr(
        fields.get("forward"), "__dict__", ()
    )


def mark_dynamic(tensor: Any, dimensions: int) -> None:
    """Has a compiled model take any size in a tensor's first dimensions."""
    with contextlib.suppress(*_LACKING, KeyError):
        sys.modules["torch._dynamo"].maybe_mark_dynamic(tensor, list(range(min(dimensions, tensor.ndim))))


def can_drive(parallel: Any) -> bool:
    """Whether this DistributedDataParallel has all that the next two functions use."""
    is_plain = getattr(parallel, "mixed_precision", None) is None and not getattr(parallel, "_delay_all_reduce_params", ())
    return is_plain and all(hasattr(parallel, name) for name in ("_pre_forward", "_post_forward", "require_backward_grad_sync"))


def begin_forward(parallel: Any) -> None:
    """Does what DistributedDataParallel does before a forward pass, with the same collectives."""
    parallel._pre_forward(None)
    parallel.require_forward_param_sync = sys.modules["torch"].is_grad_enabled() and parallel.require_backward_grad_sync


def end_forward(parallel: Any, loss: Any) -> Any:
    """Does what DistributedDataParallel does after a forward pass, so that the backward pass reduces."""
    return parallel._post_forward(loss)


def has_gradient_hooks(parameters: list[Any]) -> bool:
    return any(getattr(parameter, kind, None) for parameter in parameters for kind in _HOOKS)


@contextlib.contextmanager
def without_gradient_hooks(parameters: list[Any]) -> Iterator[None]:
    """Takes the parameters' hooks off for a while, since they are meant for a whole gradient."""
    hooks = [(ones, dict(ones)) for parameter in parameters for kind in _HOOKS if (ones := getattr(parameter, kind, ()))]
    for registered, _ in hooks:
        registered.clear()
    try:
        yield
    finally:
        for registered, kept in hooks:
            registered.update(kept)
