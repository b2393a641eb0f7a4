"""Keeps a rank's parts from waiting for other ranks, so that each may fail or fall back alone."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from .. import _frameworks, _torch_internals
from . import obstacles, trees
from .patching import intercepted, replaced

_COLLECTIVES = re.compile("reduce|gather|scatter|all_?to_?all|broadcast|barrier|send|recv")
_SHARDED = ("FSDP", "FullyShardedDataParallel", "DeepSpeedEngine", "DTensor")


class Parallel:
    """The wrappers of a model for several ranks, if it has any."""

    def __init__(self, model: Any) -> None:
        self._wrappers = [module for module in model.modules() if isinstance(module, DistributedDataParallel)]
        self.is_present = bool(self._wrappers)
        self.obstacle: obstacles.UnsafeError | None = None
        """Why its steps can only be taken as the user wrote them."""
        if any(type(item).__name__.startswith(_SHARDED) for item in (*model.modules(), *model.parameters())):
            self.obstacle = obstacles.UnsafeError(obstacles.SHARDED, obstacles.EVERY_SETTING)
        elif any(wrapper.static_graph or not _torch_internals.can_drive(wrapper) for wrapper in self._wrappers):
            self.obstacle = obstacles.unsupported("DDP's `static_graph`, or with this version of it")
        elif self._wrappers and _torch_internals.is_compiled(model):
            self.obstacle = obstacles.unsupported("DDP inside a compiled model")

    @contextlib.contextmanager
    def bypassed(self, *, announces: bool = False) -> Iterator[None]:
        """Calls go straight to the wrapped model. With `announces`, each first does what DDP does before a forward pass."""

        def forward_of(wrapper: Any) -> Any:
            def forward(*arguments: Any, **options: Any) -> Any:
                if announces:
                    _torch_internals.begin_forward(wrapper)
                if wrapper.device_ids:
                    arguments, options = trees.moved(
                        (arguments, options), torch.device(wrapper.device_type, wrapper.device_ids[0])
                    )
                return wrapper.module(*arguments, **options)

            return forward

        with contextlib.ExitStack() as stack:
            for wrapper in self._wrappers:
                stack.enter_context(replaced(wrapper, "forward", forward_of(wrapper)))
            yield

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Raises `UnsafeError` from any collective, before it has begun."""

        def refuse(*_: Any, **__: Any) -> None:
            raise obstacles.UnsafeError(obstacles.COLLECTIVE, obstacles.EVERY_SETTING)

        with self.bypassed(), contextlib.ExitStack() as stack:
            if (distributed := _frameworks.process_group()) is not None:
                for name in filter(_COLLECTIVES.search, list(vars(distributed.ProcessGroup))):
                    if not name.startswith("__") and callable(getattr(distributed.ProcessGroup, name)):
                        stack.enter_context(intercepted(distributed.ProcessGroup, name, refuse))
            yield

    def begin_forward(self) -> None:
        for wrapper in self._wrappers:
            _torch_internals.begin_forward(wrapper)

    def end_forward(self, loss: Any) -> Any:
        """Returns the loss, whose backward pass then reduces the gradients if it is the step's last."""
        for wrapper in self._wrappers:
            loss = _torch_internals.end_forward(wrapper, loss)
        return loss
