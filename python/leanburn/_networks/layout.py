"""The setting `layout`: a convolutional network keeps its channels last, from its first convolution to its outputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .._client.settings import LAYOUT
from . import internals
from .kernel import Kernel, Value, autocast_of
from .structure import read, shadowed

# On a GPU it is the tensor cores that prefer it, and f32 makes less use of them.
_TIME_RATIO, _TIME_RATIO_IN_F32_ON_GPU = 0.85, 0.97


class Layout(Kernel):
    """Each layer follows its input's layout, so the weights stay as they are."""

    name, own = LAYOUT, "as given"

    def __init__(self, modules: list[Any], inputs: list[Any], outputs: list[Any], _aside: Any) -> None:
        self._slots = [
            (one, "weight") for one in modules if isinstance(one, (torch.nn.Conv2d, torch.nn.ConvTranspose2d))
        ]
        weights, self.values = read(self._slots), {}
        # One convolution alone would spend its gain on changing the layout twice.
        if len(weights) > 1 and any(one.ndim == 4 for one in inputs) and self.allows([*inputs, *outputs, *weights]):
            is_f32_on_gpu = weights[0].is_cuda and weights[0].element_size() > 2 and not autocast_of(weights[0].device)
            ratio = _TIME_RATIO_IN_F32_ON_GPU if is_f32_on_gpu else _TIME_RATIO
            self.values["channels_last"] = Value(ratio, added_bytes=sum(one.nbytes for one in inputs + outputs))

    def allows(self, inputs: list[Any]) -> bool:
        return all(one.is_contiguous() for one in inputs if one.ndim == 4)

    def compute(self, _value: str, forward: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        arguments, options = internals.map_tensors(_channels_last, (arguments, options))
        with shadowed(self._slots, map(_with_plain_gradient, read(self._slots))):
            return internals.map_tensors(_as_given, forward(*arguments, **options))


def _channels_last(tensor: Any) -> Any:
    return _with_plain_gradient(tensor).clone(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def _with_plain_gradient(tensor: Any) -> Any:
    """The same numbers. The backward pass of a view makes the gradient contiguous, so the script can `view` that."""
    return tensor.view(-1).view(tensor.shape) if tensor.requires_grad and tensor.is_contiguous() else tensor


def _as_given(output: Any) -> Any:
    # With one pixel it would count as contiguous, and yet hand its layout on to the next convolution.
    is_plain = output.is_contiguous() and (output.ndim != 4 or output.stride(3) == 1)
    return output if is_plain or output.ndim < 3 else output.clone(memory_format=torch.contiguous_format)
