"""The setting `layout`: a convolutional network keeps its channels last, from its first convolution to its outputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .._client.settings import LAYOUT
from . import internals
from .kernel import Kernel, UnfitError, Value, autocast_of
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
        is_plain = self.allows(inputs + weights) and all(map(_is_plain, outputs))
        has_feature_maps = len(outputs) > 1 and any(one.ndim > 2 for one in outputs)
        # One convolution alone would spend its gain on changing the layout twice.
        if len(weights) > 1 and any(one.ndim == 4 for one in inputs) and is_plain and not has_feature_maps:
            is_f32_on_gpu = weights[0].is_cuda and weights[0].element_size() > 2 and not autocast_of(weights[0].device)
            ratio = _TIME_RATIO_IN_F32_ON_GPU if is_f32_on_gpu else _TIME_RATIO
            self.values["channels_last"] = Value(ratio, added_bytes=sum(one.nbytes for one in inputs + outputs))

    def allows(self, inputs: list[Any]) -> bool:
        return all(_is_plain(one) for one in inputs if one.ndim == 4)

    def compute(self, _value: str, forward: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        arguments, options = internals.map_tensors(_channels_last, (arguments, options))
        with shadowed(self._slots, map(_with_plain_gradient, read(self._slots))):
            output = forward(*arguments, **options)
        # A copy would not be among what the other outputs are computed from.
        if len(outputs := internals.tensors_in(output)) > 1 and not all(map(_is_plain, outputs)):
            raise UnfitError("the network gives feature maps beside other outputs, as with `output_hidden_states`.")
        return internals.map_tensors(_as_given, output)


def _is_plain(tensor: Any) -> bool:
    """With one channel or one pixel, a tensor that counts as contiguous may yet hand channels-last on."""
    return bool(tensor.ndim < 3 or tensor.stride() == torch.empty(tensor.shape, device="meta").stride())


def _channels_last(tensor: Any) -> Any:
    return _with_plain_gradient(tensor).clone(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def _with_plain_gradient(tensor: Any) -> Any:
    """The same numbers. The backward pass of a view makes the gradient contiguous, so the script can `view` that."""
    return tensor.view(-1).view(tensor.shape) if tensor.requires_grad and tensor.is_contiguous() else tensor


def _as_given(output: Any) -> Any:
    return output if _is_plain(output) else output.clone(memory_format=torch.contiguous_format)
