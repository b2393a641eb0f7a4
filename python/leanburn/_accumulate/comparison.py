"""Compares a whole step at two sizes, parameter by parameter, against the rounding that the step itself shows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .._networks import internals, table
from .gradients import Gradients

# A gradient is folded into this many sums, so that no copy of it is kept. A prime does not line up with its rows.
_SUMS = 1021
# On a loss, this factor changes how each number of the backward pass rounds, and nothing else.
_OTHER_ROUNDING = 1.37
# Another size may move a gradient by this many times what that factor does, and always by this share.
_MARGIN, _LEAST_SHARE = 3.0, 1e-4
# The gradient of a parameter with fewer numbers than the first may nearly cancel, and gets the second as its margin.
_FEW, _MARGIN_OF_FEW = 32, 20.0

RANDOM = "the loss draws random numbers other than dropout's, as mixup does. Draw them in the loader."
TOGETHER = (
    "the loss of a sample depends on its batch, as with class weights, in-batch negatives or the balancing of experts. "
    "A mean over samples can be tuned, and one over tokens if you give `weights`."
)
# Takes a step at a size, with a factor on its loss. Returns the loss and the gradients.
Take = Callable[[int, float], tuple[Any, Gradients]]


class Comparison:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._rounding: dict[Any, float] = {}

    def obstacle(self, take: Take, own: int, size: int, taken: Gradients | None) -> str | None:
        """Why the sizes differ, None if they agree, or "" if this step cannot tell.

        `taken` has the gradients at `size`, if they have been computed with no random numbers.
        """
        before = internals.random_states()
        with internals.evaluating(self._dropout()):
            loss, reference = _folded(*take(own, 1.0))
            if not all(one.isfinite().all() for one in reference.values()):
                return ""
            if not self._rounding.keys() >= reference.keys():
                again, rounded = _folded(*take(own, _OTHER_ROUNDING))
                if before != internals.random_states() or not torch.isclose(loss, again, rtol=1e-6, atol=0):
                    return RANDOM
                self._rounding = _gaps(reference, {name: one / _OTHER_ROUNDING for name, one in rounded.items()})
            gaps = _gaps(reference, _folded(loss, take(size, 1.0)[1] if taken is None else taken)[1])
        if not all(gap < torch.inf for gap in (*gaps.values(), *self._rounding.values())):
            self._rounding = {}
            return ""
        usual = sorted(self._rounding.values())[len(self._rounding) // 2] if self._rounding else 0.0
        for parameter, gap in gaps.items():
            margin = _MARGIN_OF_FEW if parameter.numel() < _FEW else _MARGIN
            if gap > max(_LEAST_SHARE, margin * usual, margin * self._rounding.get(parameter, 0.0)):
                return TOGETHER
        return None

    def _dropout(self) -> list[Any]:
        """torch's own dropout, and the parts of known networks, whose attention has its own."""
        modules = list(self._model.modules())
        inner = [part for one in modules if (row := table.row_of(type(one))) and row.inputs for part in one.modules()]
        # Those that recompute stay as they are, so that the step fits as it did.
        inner = [part for part in inner if not getattr(part, "gradient_checkpointing", False)]
        return inner + [one for one in modules if type(one).__module__ == "torch.nn.modules.dropout"]


def _folded(loss: Any, gradients: Gradients) -> tuple[Any, Gradients]:
    def fold(gradient: Any) -> Any:
        flat = (torch.view_as_real(gradient) if gradient.is_complex() else gradient.to_dense()).flatten()
        return torch.nn.functional.pad(flat, (0, -len(flat) % _SUMS)).view(-1, _SUMS).sum(0, dtype=torch.float64)

    return loss, {parameter: fold(gradient) for parameter, gradient in gradients.items()}


def _gaps(reference: Gradients, other: Gradients) -> dict[Any, float]:
    """Each as a share of the larger gradient. A parameter that only one side has counts whole.

    Any other such leaf was made within its own pass, as for a penalty on an input's gradient.
    """
    parameters = {name for name in (*reference, *other) if isinstance(name, torch.nn.Parameter)}
    pairs = {name: (reference.get(name), other.get(name)) for name in parameters | (reference.keys() & other.keys())}
    return {
        name: 1.0 if own is None or ours is None else float((ours - own).norm() / max(own.norm(), ours.norm(), 1e-300))
        for name, (own, ours) in pairs.items()
    }
