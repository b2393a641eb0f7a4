"""The front for `Run.accumulate`, whose own batches are the slices of the user's size."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import torch

from .._errors import Error, warn
from .._loop import Loop
from .._settings import MICRO_BATCH_SIZE
from . import trees
from .arrangement import Step
from .obstacles import UnsafeError
from .passes import Front, with_gradients
from .regrouper import Regrouper
from .samples import count, is_per_sample, tokens_in
from .weighing import Reduction

# This many batches in a row must have another size than the job's, since an epoch's last may be short.
_ODD_BATCHES = 3


class Accumulator:
    def __init__(self, loop: Loop, model: Any) -> None:
        self._loop, self._settings, self._model = loop, loop.settings, model
        self._loss_of: Callable[[Any], Any] = lambda _: None
        self._scaler: Any = None
        self._divisor = _accelerates_accumulation()
        reductions = [Reduction.MEAN, Reduction.NEXT_LABELS, Reduction.LABELS]
        front = Front(
            model,
            lambda batch, _: self._loss_of(batch),
            self._backward,
            [model],
            reductions,
            lambda: [self._loss_of],
            keeps_effects=True,
        )
        self._regrouper = Regrouper(loop, front, None)
        self._is_declared, self._odd_batches = False, 0
        if self._divisor > 1:
            warn(
                f"Accelerate accumulates {self._divisor} batches, so `run.accumulate` divides by that, as `accelerator.backward` does."
            )

    def is_for(self, loop: Loop, model: Any) -> bool:
        return loop.settings is self._settings and model is self._model

    def backward(self, batch: Any, loss_of: Callable[[Any], Any], weights: Any, scaler: Any) -> Any:
        """Adds the batch's gradients to the model's, and returns its loss."""
        self._loss_of, self._scaler, regrouper = loss_of, scaler, self._regrouper
        step = self._step(batch, weights)
        if not self._is_declared and self._loop.plan.micro_batch_size:
            regrouper.declare(step.batches, accumulates=False)
        self._is_declared = True
        self._loop.work.add_tokens(*tokens_in(batch))
        if regrouper.parallel.obstacle is not None:
            return self._own_loss(step)
        regrouper.parallel.begin_forward()
        if (rehearsal := regrouper.rehearse(lambda: step)) is not None:
            loss, gradients = rehearsal.loss, rehearsal.gradients
        else:
            with regrouper.parallel.bypassed(), regrouper.passes.gradients_set_aside() as gradients:
                loss = self._own_loss(step)
        regrouper.end_step()
        regrouper.parallel.end_forward(with_gradients(loss, gradients)).backward()
        return loss

    def _step(self, batch: Any, weights: Any) -> Step:
        try:
            samples = count(batch)
        except UnsafeError:
            raise Error(
                "the batch cannot be split, as it has no tensors of one length. Put the samples along the first dimension "
                "of each, or give `range(samples)` as the batch and pick the samples yourself."
            ) from None
        declared, size = self._loop.local_batch_size(), self._loop.micro_batch_size.own()
        if isinstance(batch, list) and len(batch) == declared > max(samples, 4):
            raise Error("the batch is a list of samples. Stack them, or give `range(samples)` and pick them yourself.")
        self._note_size(samples, declared)
        given = torch.ones(samples) if weights is None else torch.as_tensor(weights)
        if given.shape != (samples,):
            raise Error(f"`weights` has the shape {list(given.shape)}. Give one number for each of {samples} samples.")
        counts = given.tolist() if given.any() else [1.0] * samples
        total = sum(counts)
        shares = {start: sum(counts[start : start + size]) / total for start in range(0, samples, size)}
        # A slice with no weight has no mean loss. Sharded ranks wait for each other in every one.
        starts = [start for start, share in shares.items() if share or self._regrouper.parallel.obstacle]

        def rows(start: int) -> Any:
            def cut(_: Any, found: list[Any]) -> Any:
                return found[0][start : start + size] if is_per_sample(found[0], samples) else found[0]

            return batch if size >= samples else trees.mapped(cut, [batch])

        kept_counts = [one for start in starts for one in counts[start : start + size]]
        return self._regrouper.step(list(map(rows, starts)), [shares[start] for start in starts], kept_counts)

    def _note_size(self, samples: int, declared: int) -> None:
        self._odd_batches = self._odd_batches + 1 if samples != declared else 0
        if self._odd_batches == _ODD_BATCHES:
            cause = (
                f"`run.accumulate` gets batches of {samples}, and the job has {declared} in each process. Give it "
                "all samples of a step at once, and accumulate nowhere else."
            )
            self._settings.keep(MICRO_BATCH_SIZE, cause=cause)

    def _own_loss(self, step: Step) -> Any:
        losses = []
        for batch, share in zip(step.batches, step.factors):
            loss = self._loss_of(batch).float() * share
            self._backward(lambda: loss)  # noqa: B023 (it is called at once)
            losses.append(loss.detach() if share else torch.zeros_like(loss))
        return sum(losses)

    def _backward(self, compute: Callable[[], Any]) -> None:
        loss = compute() / self._divisor
        with torch.autocast(loss.device.type, enabled=False):
            (self._scaler.scale(loss) if self._scaler else loss).backward()


def _accelerates_accumulation() -> int:
    """The batches that Accelerate adds up for a step, if the script has it."""
    with contextlib.suppress(KeyError, AttributeError):
        return int(sys.modules["accelerate.state"].GradientState().num_steps)
    return 1
