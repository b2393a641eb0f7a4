"""Keeps a step's gradients aside until they are whole, so that it can be taken again and DDP reduces it once."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from .._networks import internals
from .batches import mapped

Gradients = dict[Any, Any]


@contextlib.contextmanager
def set_aside(parameters: list[Any]) -> Iterator[tuple[Gradients, Callable[[Any], None]]]:
    """Gives what a block adds to their gradients, once it has ended, and a function that takes one more parameter."""
    earlier: Gradients = {}
    hooks: list[tuple[dict[int, Any], dict[int, Any]]] = []
    found: Gradients = {}

    def include(parameter: Any) -> None:
        if parameter not in earlier:
            earlier[parameter], parameter.grad = parameter.grad, None
            # Hooks are meant for a whole gradient.
            for table in internals.gradient_hooks([parameter]):
                hooks.append((table, dict(table)))
                table.clear()

    try:
        for parameter in parameters:
            include(parameter)
        yield found, include
        found.update({parameter: parameter.grad for parameter in earlier if parameter.grad is not None})
    finally:
        for parameter, gradient in earlier.items():
            parameter.grad = gradient
        for table, kept in hooks:
            table.update(kept)


@contextlib.contextmanager
def past_wrappers(wrappers: list[DistributedDataParallel]) -> Iterator[None]:
    """Has calls go straight to the wrapped models, so that no part waits for another rank."""

    def forward_of(wrapper: Any) -> Callable[..., Any]:
        def moved(leaf: Any) -> Any:
            is_moved = wrapper.device_ids and torch.is_tensor(leaf)
            return leaf.to(torch.device(wrapper.device_type, wrapper.device_ids[0])) if is_moved else leaf

        return lambda *arguments, **options: wrapper.module(*mapped(moved, list(arguments)), **mapped(moved, options))

    with contextlib.ExitStack() as stack:
        for wrapper in wrappers:
            fields = vars(wrapper)
            stack.callback(fields.update, forward=fields["forward"]) if "forward" in fields else stack.callback(
                fields.pop, "forward"
            )
            fields["forward"] = forward_of(wrapper)
        yield


def hand_over(loss: Any, gradients: Gradients, wrappers: list[DistributedDataParallel]) -> None:
    """Adds them to their parameters' in one backward pass, which hooks and DDP see. It empties `gradients`."""
    parameters, known = list(gradients), list(gradients.values())
    gradients.clear()
    loss = _KnownGradients.apply(loss.detach().requires_grad_(), known, *parameters)
    for wrapper in wrappers:
        loss = internals.end_forward(wrapper, loss)
    loss.backward()


class _KnownGradients(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, loss: Any, gradients: list[Any], *_: Any) -> Any:
        context.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(context: Any, _: Any) -> tuple[Any, ...]:
        # With no other owner, they become the parameters' gradients without a copy.
        return None, None, *[context.gradients.pop(0) for _ in list(context.gradients)]
