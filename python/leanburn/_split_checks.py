"""Finds out whether a PyTorch model may be split otherwise than its user does."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from . import _batches, _frameworks, _memory, _torch_internals
from .settings.micro_batch_size import Obstacle, UnsplittableError

# A part of a batch, and the factor on its loss.
Part = tuple[Any, float]
LossOf = Callable[[Any], Any]
# The loss of some parts, and the parameters' gradients.
GradientsOf = Callable[[list[Part]], tuple[Any, list[Any]]]

# A larger part must leave room for this many times its activations, for the backward pass and longer batches.
_HEADROOM = 2.0
# The share by which the gradients of two splits may differ: at least, and with TF32.
_ROUNDING, _TF32_ROUNDING = 1e-3, 1e-2
# The same in units of a lower precision's rounding, and for the loss if that is random even in evaluation.
_ROUNDINGS, _RANDOM = 4, 0.1
# Of each parameter's gradient, about this many numbers are compared.
_COMPARED = 1000
_SHARDED = ("FSDP", "FullyShardedDataParallel", "DeepSpeedEngine", "DTensor")


class SplitChecks:
    def __init__(self, model: Any) -> None:
        self._modules, self._parameters = list(model.modules()), list(model.parameters())
        self._norms = [module for module in self._modules if _torch_internals.is_kind(module, "_BatchNorm")]
        self.device = self._parameters[0].device
        self._bytes_per_input: float | None = None
        self._largest_input, self._has_compared = 0, False
        self.is_unsupported = any(
            type(item).__name__.startswith(_SHARDED)
            or (isinstance(item, DistributedDataParallel) and (item.static_graph or not _torch_internals.can_drive(item)))
            for item in self._modules + self._parameters
        )

    def obstacle(self) -> Obstacle | None:
        """One that the model itself shows."""
        if self.is_unsupported:
            return "unsupported"
        return "batch_norm" if any(norm.training for norm in self._norms) else None

    def try_out(self, own_parts: Callable[[], list[Part]], loss_of: LossOf) -> None:
        """Raises if no other size should be used. It comes before all that may fail in one rank alone."""
        if obstacle := self.obstacle():
            raise UnsplittableError(obstacle)
        if self._bytes_per_input is None:
            sample, collectives, losses = own_parts()[0][0], _collectives(), []
            with self.unobserved():
                kept = _memory.kept_for_backward(lambda: losses.append(loss_of(sample)), self._parameters)
            # A failed part would leave other ranks waiting, or its gradients on parameters that are unknown here.
            if _collectives() != collectives or not _parameters_of(losses[0]) <= set(self._parameters):
                raise UnsplittableError("unsupported")
            self._bytes_per_input, self._largest_input = kept / _inputs(sample), _inputs(sample)

    def admit(self, parts: list[Part], own_parts: Callable[[], list[Part]], gradients_of: GradientsOf) -> None:
        """Raises if `parts` should not take the place of the user's own."""
        largest = max(_inputs(part) for part, _ in parts)
        if largest > self._largest_input:
            if _HEADROOM * (self._bytes_per_input or 0) * largest > _memory.available(self.device):
                raise UnsplittableError("out_of_memory")
            self._largest_input = largest
        if not self._has_compared and len(parts) != len(own := own_parts()):
            self._compare(parts, own, gradients_of)

    def _compare(self, parts: list[Part], own_parts: list[Part], gradients_of: GradientsOf) -> None:
        """By the gradients, since a new model's loss is much the same for any samples."""
        rounding = [_TF32_ROUNDING if self._may_use_tf32() else _ROUNDING]

        def note_precision(_module: Any, _inputs: Any, output: Any) -> None:
            if torch.is_tensor(output) and output.is_floating_point():
                rounding[0] = max(rounding[0], _ROUNDINGS * torch.finfo(output.dtype).eps)

        def outcome(parts: list[Part]) -> tuple[float, Any, bool]:
            before = self._random_state()
            loss, gradients = gradients_of(parts)
            flat = (gradient.to_dense().flatten() for gradient in gradients if gradient is not None)
            sample = torch.cat([numbers[:: len(numbers) // _COMPARED | 1].cpu().double() for numbers in flat])
            return float(loss), sample, not torch.equal(before, self._random_state())

        with self.unobserved(), contextlib.ExitStack() as stack:
            for module in self._modules:
                if not isinstance(module, torch.jit.ScriptModule):
                    stack.enter_context(module.register_forward_hook(note_precision))
            own_loss, own, is_random = outcome(own_parts)
            if is_random:
                self._turn_off_dropout(stack)
                own_loss, own, is_random = outcome(own_parts)
            loss, other, _ = outcome(parts)
            if not math.isfinite(own_loss + float(own.sum())):
                # As while a loss scale settles. The next step is compared in its place.
                return
            if is_random:
                is_same = abs(own_loss - loss) <= _RANDOM * abs(own_loss) + 10 * abs(own_loss - outcome(own_parts)[0])
            else:
                is_same = own.shape == other.shape and (own - other).norm() <= rounding[0] * own.norm()
        if not is_same:
            raise UnsplittableError("loss")
        self._has_compared = True

    def _turn_off_dropout(self, stack: contextlib.ExitStack) -> None:
        for module in self._modules:
            # cuDNN's RNNs and Hugging Face's checkpointing work only in training mode.
            name, off = ("dropout", 0) if isinstance(module, torch.nn.RNNBase) else ("training", False)
            if not getattr(module, "gradient_checkpointing", False):
                stack.callback(setattr, module, name, getattr(module, name))
                setattr(module, name, off)

    def _random_state(self) -> Any:
        return torch.cuda.get_rng_state(self.device) if self.device.type == "cuda" else torch.get_rng_state()

    def _may_use_tf32(self) -> bool:
        has_cudnn = any(
            _torch_internals.is_kind(module, "_ConvNd") or isinstance(module, torch.nn.RNNBase) for module in self._modules
        )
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


def _collectives() -> int:
    return _torch_internals.collectives_begun(_frameworks.process_group())


def _parameters_of(loss: Any) -> set[Any]:
    nodes, pending = set(), [loss.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in nodes:
            nodes.add(node)
            pending.extend(earlier for earlier, _ in node.next_functions)
    leaves = (getattr(node, "variable", None) for node in nodes)
    return {leaf for leaf in leaves if isinstance(leaf, torch.nn.Parameter)}
