"""Every use of a private name of torch's. A version that lacks one loses what needs it, and no more."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from ._ranks import Store

_LACKING = (AttributeError, IndexError, RuntimeError, ValueError)
_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


def default_store(distributed: Any) -> Store | None:
    with contextlib.suppress(*_LACKING):
        store: Store = distributed.distributed_c10d._get_default_store()
        return store
    return None


def group_timeout(distributed: Any) -> timedelta | None:
    with contextlib.suppress(*_LACKING):
        world = distributed.group.WORLD
        timeout: timedelta = world._get_backend(world._device_types[0]).options._timeout
        return timeout
    return None


def collectives_begun(distributed: Any) -> int:
    """How many collectives the default process group has begun, or 0 if that cannot be told."""
    with contextlib.suppress(*_LACKING):
        return int(distributed.group.WORLD._get_sequence_number_for_group())
    return 0


def is_kind(module: Any, base: str) -> bool:
    """Whether a layer derives from a private base class, such as `_BatchNorm`."""
    return any(kind.__name__ == base for kind in type(module).__mro__)


def can_drive(parallel: Any) -> bool:
    """Whether this DistributedDataParallel has all that the next two functions use."""
    reducer = getattr(parallel, "reducer", None)
    return all(hasattr(reducer, name) for name in ("_rebuild_buckets", "prepare_for_backward")) and all(
        hasattr(parallel, name) for name in ("_sync_buffers", "will_sync_module_buffers", "require_backward_grad_sync")
    )


def begin_forward(parallel: Any) -> None:
    """Does what DistributedDataParallel does before a forward pass, and keeps it from doing that again."""
    parallel.reducer._rebuild_buckets()
    if parallel.will_sync_module_buffers():
        parallel._sync_buffers()
    parallel.require_forward_param_sync = False


def end_forward(parallel: Any, loss: Any) -> None:
    """Does what DistributedDataParallel does after a forward pass, so that the backward pass reduces."""
    if parallel.require_backward_grad_sync:
        parallel.require_forward_param_sync = True
        parallel.reducer.prepare_for_backward([loss] if parallel.find_unused_parameters else [])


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
