"""Finds out whether a PyTorch model may be split otherwise than its user does."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from . import _batches, _memory
from ._parts import Obstacle, UnsplittableError

# A part of a batch, and the factor on its loss.
Part = tuple[Any, float]
LossOf = Callable[[Any], Any]

# A larger part must leave room for this many times its activations, for the backward pass and longer batches.
_HEADROOM = 2.0
# The share by which the losses of two splits may differ: at least, with TF32, and if the loss is random.
_ROUNDING, _TF32_ROUNDING, _RANDOM = 2e-5, 1e-3, 0.1
_SHARDED = ("FSDP", "FullyShardedDataParallel", "DeepSpeedEngine", "DTensor")


class SplitChecks:
    def __init__(self, model: Any) -> None:
        self._modules, self._parameters = list(model.modules()), list(model.parameters())
        self._norms = [module for module in self._modules if isinstance(module, torch.nn.modules.batchnorm._BatchNorm)]
        self.device = self._parameters[0].device
        self._bytes_per_input: float | None = None
        self._largest_input = 0
        self.is_unsupported = any(
            type(item).__name__.startswith(_SHARDED) or (isinstance(item, DistributedDataParallel) and item.static_graph)
            for item in self._modules + self._parameters
        )

    def obstacle(self) -> Obstacle | None:
        """One that the model itself shows."""
        if self.is_unsupported:
            return "unsupported"
        return "batch_norm" if any(norm.training for norm in self._norms) else None

    def admit(self, parts: list[Part], own_parts: Callable[[], list[Part]], loss_of: LossOf) -> None:
        """Raises if `parts` should not take the place of the user's own."""
        if obstacle := self.obstacle():
            raise UnsplittableError(obstacle)
        is_first = self._bytes_per_input is None
        if self._bytes_per_input is None:
            sample = own_parts()[0][0]
            with self.unobserved():
                kept = _memory.kept_for_backward(lambda: loss_of(sample), self._parameters)
            self._bytes_per_input, self._largest_input = kept / _inputs(sample), _inputs(sample)
        largest = max(_inputs(part) for part, _ in parts)
        try:
            if largest > self._largest_input:
                if _HEADROOM * self._bytes_per_input * largest > _memory.available(self.device):
                    raise UnsplittableError("out_of_memory")
                self._largest_input = largest
            if is_first and not self._have_same_loss(parts, own_parts(), loss_of):
                raise UnsplittableError("loss")
        except BaseException:
            # The next size is compared in this one's place.
            self._bytes_per_input = None if is_first else self._bytes_per_input
            raise

    def _have_same_loss(self, parts: list[Part], own_parts: list[Part], loss_of: LossOf) -> bool:
        rounding = [_TF32_ROUNDING if self._may_use_tf32() else _ROUNDING]

        def note_precision(_module: Any, _inputs: Any, output: Any) -> None:
            if torch.is_tensor(output) and output.is_floating_point():
                rounding[0] = max(rounding[0], torch.finfo(output.dtype).eps)

        def total(parts: list[Part]) -> float:
            return float(sum(loss_of(part).double() * weight for part, weight in parts))

        with self.unobserved(), torch.no_grad(), contextlib.ExitStack() as stack:
            for module in self._modules:
                # Without dropout.
                stack.callback(setattr, module, "training", module.training)
                module.training = False
                if not isinstance(module, torch.jit.ScriptModule):
                    stack.enter_context(module.register_forward_hook(note_precision))
            own, other = total(own_parts), total(parts)
            if not math.isfinite(own) or abs(own - other) <= rounding[0] * abs(own):
                return True
            noise = abs(own - total(own_parts))
            return noise > 0 and abs(own - other) <= _RANDOM * abs(own) + 10 * noise

    def _may_use_tf32(self) -> bool:
        has_cudnn = any(isinstance(module, (torch.nn.modules.conv._ConvNd, torch.nn.RNNBase)) for module in self._modules)
        return self.device.type != "cpu" and (has_cudnn or torch.get_float32_matmul_precision() != "highest")

    @contextlib.contextmanager
    def unobserved(self) -> Iterator[None]:
        """Leaves the training's random numbers as they were."""
        try:
            with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
                yield
        finally:
            # Weights that were cast with no gradient must not be used again.
            torch.clear_autocast_cache()


def _inputs(part: Any) -> int:
    return max(1, sum(tensor.numel() for tensor in _batches.tensors(part)) or len(part))
