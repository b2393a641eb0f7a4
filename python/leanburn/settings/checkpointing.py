"""How many of a Hugging Face model's layers are computed again in the backward pass."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from .. import _torch_internals
from .._settings import CHECKPOINTING, Settings

# The shares of the user's own number that are tried.
_SHARES = (1.0, 0.75, 0.5, 0.25, 0.0)
# Against a layer that keeps its activations: what one keeps that recomputes, and the share of all that is outside the layers.
_KEPT, _OUTSIDE = 1 / 12, 0.25


class Checkpointing:
    """The first layers are those that recompute, since the others have let go of their memory by then."""

    def __init__(self, settings: Settings, model: Any) -> None:
        self._settings = settings
        layers = (module for module in model.modules() if _torch_internals.is_kind(module, "GradientCheckpointingLayer"))
        self._layers = [layer for layer in layers if getattr(layer, "gradient_checkpointing", False)]
        self.own = len(self._layers)
        self._counts = list(dict.fromkeys(round(share * self.own) for share in _SHARES))

    def declare(self) -> None:
        if not self.own:
            return
        shares = [count / self.own for count in self._counts]
        self._settings.declare(
            CHECKPOINTING,
            [f"{count} layers" for count in self._counts],
            places=[2 * (1 - share) for share in shares],
            # A backward pass takes about two forward passes, and recomputing takes a third.
            time_ratios=[(3 + share) / 4 for share in shares],
            memory=[math.log2((1 - share * (1 - _KEPT) + _OUTSIDE) / (_KEPT + _OUTSIDE)) for share in shares],
            settling_steps=0,
        )

    def now(self) -> int:
        return self._counts[min(self._settings.read(CHECKPOINTING), len(self._counts) - 1)]

    def from_now(self, count: int) -> list[int]:
        """The numbers that a part may take, from `count` up to the user's own."""
        return sorted(one for one in self._counts if one >= count)

    @contextlib.contextmanager
    def applied(self, count: int) -> Iterator[None]:
        """Has only `count` layers recompute in a forward pass. A layer's flag has no bearing on the backward pass."""
        were = [(layer, layer.gradient_checkpointing) for layer in self._layers[count:]]
        for layer, _ in were:
            layer.gradient_checkpointing = False
        try:
            yield
        finally:
            for layer, was in were:
                layer.gradient_checkpointing = was
