"""The setting `checkpointing`: how many of a network's layers are computed again in the backward pass."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from transformers.modeling_layers import GradientCheckpointingLayer

from .._client.settings import CHECKPOINTING, Settings
from . import internals
from .call import Call

# The shares of the user's own number that are tried.
_SHARES = (1.0, 0.75, 0.5, 0.25, 0.0)
# Against a layer that keeps its activations: what one keeps that recomputes, and all that is outside the layers.
_KEPT, _OUTSIDE = 1 / 12, 0.25
_FUNCTION = "_gradient_checkpointing_func"
_KNOWN = ("torch", "transformers", "llamafactory", "swift")
NOT_REENTRANT = 'Give `gradient_checkpointing_kwargs={"use_reentrant": False}` to have it tuned.'


def declare(settings: Settings, own: int) -> None:
    counts = list(dict.fromkeys(round(share * own) for share in _SHARES))
    shares = [count / own for count in counts]
    settings.declare(
        CHECKPOINTING,
        [f"{count} layers" for count in counts],
        places=[2 * (1 - share) for share in shares],
        # A backward pass takes about two forward passes, and recomputing takes a third.
        time_ratios=[(3 + share) / 4 for share in shares],
        memory=[math.log2((1 - share * (1 - _KEPT) + _OUTSIDE) / (_KEPT + _OUTSIDE)) for share in shares],
        settling_steps=0,
    )


def recomputing(modules: Any) -> list[Any]:
    """Those layers that the user has recomputing."""
    return [one for one in modules if isinstance(one, GradientCheckpointingLayer) and one.gradient_checkpointing]


def is_reentrant(layers: list[Any]) -> bool:
    return any(_options(layer).get("use_reentrant") is not False for layer in layers)


def obstacle(layers: list[Any], call: Call, *, is_deterministic: bool) -> str | None:
    """Why recomputing fewer of these layers might give other gradients."""
    layers = list({_function(layer): layer for layer in layers}.values())
    for layer in layers:
        if (stranger := internals.stranger(_function(layer), _KNOWN)) is not None:
            return f"the layers recompute through {stranger}, and only transformers' own way is known."
    if any(_options(layer).keys() - {"use_reentrant"} for layer in layers):
        return (
            "`gradient_checkpointing_kwargs` has options that change what is recomputed. Only `use_reentrant` is known."
        )
    has_side_outputs = call.flags["output_attentions"] or call.flags["output_router_logits"] or call.shape.context
    shares_keys = getattr(call.module.config, "num_kv_shared_layers", 0)
    if is_reentrant(layers) and (has_side_outputs or shares_keys or is_deterministic):
        return f"reentrant checkpointing gives other gradients here than none does. {NOT_REENTRANT}"
    return None


@contextlib.contextmanager
def sparing(layers: list[Any], around: Callable[[], Any] = contextlib.nullcontext) -> Iterator[None]:
    """Has these layers keep their activations during a `with` block, each inside `around()`."""

    def call(own: Any, is_reentrant: bool, function: Any, /, *arguments: Any, **options: Any) -> Any:
        # A reentrant checkpoint gives no gradient to a layer whose input has none.
        if is_reentrant and not (arguments and arguments[0].requires_grad):
            return own(function, *arguments, **options)
        with around():
            return function(*arguments, **options)

    functions = list(map(_function, layers))
    try:
        for layer, own in zip(layers, functions):
            vars(layer)[_FUNCTION] = functools.partial(call, own, is_reentrant([layer]))
        yield
    finally:
        for layer, own in zip(layers, functions):
            vars(layer)[_FUNCTION] = own


def _function(layer: Any) -> Any:
    return vars(layer)[_FUNCTION]


def _options(layer: Any) -> dict[str, Any]:
    return getattr(_function(layer), "keywords", {})
