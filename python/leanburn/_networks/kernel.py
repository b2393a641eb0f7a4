"""What the settings `layout`, `attention` and `compile` have in common: each computes a call by other kernels."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import torch

from . import internals

# The share by which rounding may set two outputs apart, by the fewest bytes of a number on the way. TF32 counts as 3.
_ROUNDING = {2: 8e-2, 3: 2e-2, 4: 2e-4, 8: 2e-4}
_PLAIN = (type(None), bool, int, float, str)


class Value(NamedTuple):
    """What is expected of a value before it is measured."""

    time_ratio: float
    start_s: float = 0.0
    added_bytes: float = 0.0
    needs_usual_shape: bool = False
    """Whether each new shape costs so much that rare ones run as written."""


class UnfitError(Exception):
    """A setting does not suit this network. Its text has the cause."""


class Kernel(abc.ABC):
    """One setting for one network. It is made from a call that ran as written, with the tensors that came out."""

    name: ClassVar[str]
    checks_itself: ClassVar[bool] = False
    """Otherwise the network's outputs are compared with the user's own at each value's first use."""
    own: str
    values: dict[str, Value]
    """The others. There are none if the setting has nothing to act on."""

    @abc.abstractmethod
    def __init__(self, modules: list[Any], inputs: list[Any], outputs: list[Any], aside: Callable[[], Any]) -> None:
        """`aside()` keeps a `with` block of one-off work out of the windows."""

    @abc.abstractmethod
    def allows(self, inputs: list[Any]) -> bool:
        """Whether the user has left this choice open in a call with these tensors."""

    @abc.abstractmethod
    def compute(self, value: str, forward: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any: ...


def shape_of(inputs: Any) -> tuple[Any, ...] | None:
    """All of a call's inputs that a kernel is chosen by. None if one is an object that the call might change."""
    leaves = internals.leaves(inputs)
    if not all(type(one) in _PLAIN or (type(one) is torch.Tensor and internals.is_dense(one)) for one in leaves):
        return None
    return tuple(
        (one.shape, one.stride(), one.dtype, one.device, one.requires_grad) if torch.is_tensor(one) else one
        for one in leaves
    )


def autocast_of(device: Any) -> Any:
    """The type that autocast computes in there, or None if it is off."""
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None


def rounding(tensors: list[Any], *, has_autocast: bool, has_tf32: bool) -> float:
    """The share by which rounding may set two results apart that come from these tensors."""
    sizes = [one.element_size() for one in tensors]
    return _ROUNDING[max(2, min(*sizes, 2 if has_autocast else 3 if has_tf32 else 8))]


def gap(ours: list[Any], own: list[Any]) -> float:
    """How far some tensors are from the user's own, as a share of those."""
    differences = [(a.detach().double() - b.detach().double()).norm() for a, b in zip(ours, own)]
    whole = torch.stack([one.detach().double().norm() for one in own]).norm()
    return float(torch.stack(differences).norm() / whole.clamp(min=1e-300))
