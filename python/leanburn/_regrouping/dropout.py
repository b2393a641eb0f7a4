"""Turns dropout off while a model stays in training mode, so that two passes can be compared."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional

from .patching import intercepted, replaced

_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")


@contextlib.contextmanager
def without_dropout(modules: list[Any]) -> Iterator[None]:
    """Rates are set to 0 too, since fused kernels and stochastic depth read them from their layers."""
    with contextlib.ExitStack() as stack:
        for name in _DROPOUTS:
            stack.enter_context(intercepted(functional, name, _unchanged))
        stack.enter_context(intercepted(functional, "scaled_dot_product_attention", _attention))
        for module in modules:
            is_dropout = any(word in type(module).__name__.lower() for word in ("drop", "stochasticdepth"))
            for name, rate in list(vars(module).items()):
                if isinstance(rate, float) and 0 < rate < 1 and ("drop" in name or (is_dropout and name == "p")):
                    stack.enter_context(replaced(module, name, 0.0))
        if any(hasattr(module, "layerdrop") for module in modules):
            stack.enter_context(intercepted(torch, "rand", _no_coin))
        yield


def _unchanged(_: Callable[..., Any], input: Any, *__: Any, **___: Any) -> Any:
    return input


def _attention(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    if len(arguments) > 4:
        return original(*arguments[:4], 0.0, *arguments[5:], **options)
    return original(*arguments, **options | {"dropout_p": 0.0})


def _no_coin(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """BART and its kin toss a coin for each layer, even at a rate of 0."""
    return torch.tensor(0.5) if arguments == ([],) and not options else original(*arguments, **options)
