"""The gradients of a PyTorch batch, computed in parts of the size that the tuner chooses."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from . import _batches, _torch_internals
from ._errors import Error
from ._split_checks import LossOf, Part, SplitChecks
from .settings.micro_batch_size import MicroBatchSize


class Accumulator:
    """The parts' gradients are kept aside until all have succeeded, so a failed size leaves no trace."""

    def __init__(self, size: MicroBatchSize, model: Any) -> None:
        self._model, self._size, self.checks = model, size, SplitChecks(model)
        self._parallel = [module for module in model.modules() if isinstance(module, DistributedDataParallel)]
        if obstacle := self.checks.obstacle():
            size.rule_out(obstacle)

    def is_for(self, size: MicroBatchSize, model: Any) -> bool:
        return size is self._size and model is self._model

    def backward(self, batch: Any, loss_of: LossOf, weights: Any, scaler: Any) -> Any:
        """As `Run.accumulate`."""
        samples = _batches.length(batch)
        if isinstance(batch, list) and len(batch) == self._size.batch() > max(samples, 4):
            raise Error("the batch is a list of samples. Stack them, or give `range(samples)` and pick them yourself.")
        given = torch.ones(samples) if weights is None else torch.as_tensor(weights)
        if given.shape != (samples,):
            raise Error(f"`weights` has the shape {list(given.shape)}. Give one number for each of {samples} samples.")
        counts = given.tolist()
        counts, total = (counts, sum(counts)) if any(counts) else ([1] * samples, samples)

        def parts_at(size: int) -> list[Part]:
            shares = {start: sum(counts[start : start + size]) / total for start in range(0, samples, size)}
            # One with no weight has no mean loss. Sharded ranks wait for each other in every part.
            starts = [start for start, share in shares.items() if share or self.checks.is_unsupported]
            return [(_batches.rows(batch, start, start + size), shares[start]) for start in starts]

        if self.checks.is_unsupported:
            return _backward(parts_at(self._size.own()), loss_of, scaler)
        loss = self.loss(parts_at, loss_of, scaler)
        (scaler.scale(loss) if scaler else loss).backward()
        return loss.detach()

    def loss(self, parts_at: Callable[[int], list[Part]], loss_of: LossOf, scaler: Any) -> Any:
        """The weighted sum of the parts' losses. Its `backward` only hands their gradients to the model."""
        parameters = [parameter for parameter in self._model.parameters() if parameter.requires_grad]
        own = self._size.own()

        def of_copy(part: Any) -> Any:
            # The function may change its batch, which may be needed again.
            return loss_of(_batches.copied(part))

        def gradients_of(parts: list[Part], loss_of: LossOf = of_copy) -> tuple[Any, list[Any]]:
            with _gradients_set_aside(parameters):
                return _backward(parts, loss_of, scaler), [parameter.grad for parameter in parameters]

        def gradients(size: int) -> tuple[Any, list[Any]]:
            if size == own:
                return gradients_of(parts_at(own), loss_of)
            self.checks.try_out(lambda: parts_at(own), of_copy)
            parts = parts_at(size)
            self.checks.admit(parts, lambda: parts_at(own), gradients_of)
            return gradients_of(parts)

        with self._unsynchronised():
            loss, found = self._size.take(gradients)
        used = [parameter for parameter, gradient in zip(parameters, found) if gradient is not None]
        scale = scaler.scale(torch.ones_like(loss)) if scaler else 1.0
        loss = _KnownGradients.apply(loss, scale, [gradient for gradient in found if gradient is not None], *used)
        for parallel in self._parallel:
            _torch_internals.end_forward(parallel, loss)
        return loss

    @contextlib.contextmanager
    def _unsynchronised(self) -> Iterator[None]:
        """No rank waits for another inside, so one of them may fail at any point."""
        with contextlib.ExitStack() as stack:
            for parallel in self._parallel:
                _torch_internals.begin_forward(parallel)
                stack.enter_context(parallel.no_sync())
            yield


class _KnownGradients(torch.autograd.Function):  # type: ignore[misc]
    """Lets the caller's own backward pass run DDP's reduction, and apply its factors."""

    @staticmethod
    def forward(context: Any, loss: Any, scale: Any, gradients: list[Any], *_: Any) -> Any:
        context.scale, context.gradients = scale, gradients
        return loss.clone()

    @staticmethod
    def backward(context: Any, upstream: Any) -> tuple[Any, ...]:
        gradients, factor = context.gradients, upstream / context.scale
        # With no other owner, they become the parameters' gradients without a copy.
        del context.gradients
        return None, None, None, *(gradient.mul_(factor.to(gradient.device)) for gradient in gradients)


@contextlib.contextmanager
def _gradients_set_aside(parameters: list[Any]) -> Iterator[None]:
    """Lets a block compute gradients from none, with no hook called, and then puts back the earlier ones."""
    earlier = [parameter.grad for parameter in parameters]
    for parameter in parameters:
        parameter.grad = None
    try:
        with _torch_internals.without_gradient_hooks(parameters):
            yield
    finally:
        for parameter, gradient in zip(parameters, earlier):
            parameter.grad = gradient


def _backward(parts: list[Part], loss_of: LossOf, scaler: Any) -> Any:
    losses = []
    for part, weight in parts:
        loss = loss_of(part).float() * weight
        with torch.autocast(loss.device.type, enabled=False):
            (scaler.scale(loss) if scaler else loss).backward()
        losses.append(loss.detach() if weight else torch.zeros_like(loss))
    return sum(losses)
