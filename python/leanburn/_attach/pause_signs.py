"""Tells evaluations and checkpoints from steps, in a PyTorch loop that says nothing of either."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from .._client.errors import Contained
from .._client.loop import Loop
from .._client.patches import wrapped
from . import watchers

# A sign of evaluation that shows in this many steps in a row is part of the step.
_MOST_EVALUATED_STEPS = 3
# What follows a save belongs to it, as copying the file does, if the process computes for under this share of it.
_MOST_COMPUTING = 0.25
# A pause that lasts to the script's end is its wrap-up, if it is this many times as long as any other of its kind.
_WRAP_UP_RATIO = 1.5


class PauseSigns:
    """A pause begins at a sign of evaluation or at a save, and lasts until the next sign of training.

    Only a pass over a loader is known to be an evaluation. A model in eval mode may as well be collecting rollouts.
    """

    def __init__(self, loop: Loop, stack: contextlib.ExitStack) -> None:
        self._loop, self._torch = loop, sys.modules["torch"]
        self._optimizers: set[int] = set()
        self._trained: set[int] = set()
        # The signs of evaluation that are still trusted, with the steps in a row that have shown each.
        self._signs = {"mode": 0, "no gradients": 0}
        self._signs_in_step: set[str] = set()
        self._is_in_eval_mode = self._has_loader = False
        # The open span's activity, with the time and the process's own computing at its start.
        self._span: tuple[str, float, float] | None = None
        self._longest: dict[str, float] = {}
        is_ours = watchers.on_this_thread()

        def train(native: Any, model: Any, mode: bool = True) -> Any:
            if is_ours():
                with Contained():
                    self._note_mode(model, mode)
            return native(model, mode)

        stack.callback(self._end_at_exit)
        stack.enter_context(wrapped(self._torch.nn.Module, "train", train))
        stack.enter_context(watchers.fetches(self._begin_fetch, loop.add_wait, self._end_fetch))
        stack.enter_context(watchers.saves(self._saving))
        stack.enter_context(watchers.generations(self._generating))

    def note_update(self, optimizer: Any, *, ends_step: bool) -> None:
        """A pause that an update ends has held a step, so the signs that began it are not trusted again."""
        if id(optimizer) not in self._optimizers:
            self._optimizers.add(id(optimizer))
            self._trained |= {id(one) for group in optimizer.param_groups for one in group["params"]}
        if self._span is not None:
            if self._span[0] != "checkpoint":
                self._signs.pop("mode" if self._is_in_eval_mode else "no gradients", None)
            self._end("steps")
        self._is_in_eval_mode = False
        if ends_step:
            counts = {sign: count + 1 if sign in self._signs_in_step else 0 for sign, count in self._signs.items()}
            self._signs = {sign: count for sign, count in counts.items() if count < _MOST_EVALUATED_STEPS}
            self._signs_in_step.clear()

    def _note_mode(self, model: Any, is_training: bool) -> None:
        # Each layer is told in its turn, and a frozen teacher says nothing of the loop.
        if is_training != self._is_in_eval_mode or not any(id(one) in self._trained for one in model.parameters()):
            return
        if is_training:
            self._end()
        self._is_in_eval_mode = not is_training and self._pause("mode", "other")

    def _begin_fetch(self) -> bool:
        """Returns whether the batch is for training."""
        if self._is_in_eval_mode or not self._torch.is_grad_enabled():
            return not self._pause("mode" if self._is_in_eval_mode else "no gradients", "evaluation")
        self._end()
        self._has_loader = True
        return True

    def _end_fetch(self, _loader: Any, has_batch: bool) -> None:
        if not has_batch and self._span is not None and self._span[0] == "evaluation":
            self._begin("other")

    def _pause(self, sign: str, activity: str) -> bool:
        """Begins a span of `activity`, and returns True, if the sign is trusted."""
        if sign in self._signs:
            self._signs_in_step.add(sign)
            if self._span is None or self._span[0] not in (activity, "evaluation"):
                self._begin(activity)
        return sign in self._signs

    @contextlib.contextmanager
    def _generating(self) -> Iterator[None]:
        """Outside a pause, the loop itself counts it."""
        span = self._span
        if span is not None:
            self._begin("generation")
        try:
            yield
        finally:
            if span is not None and self._span is not None:
                self._begin("other" if span[0] == "checkpoint" else span[0])

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        """The loop itself counts the save. What follows is watched only if a sign of training is sure to end it."""
        self._close_span()
        try:
            yield
        finally:
            if self._has_loader or self._is_in_eval_mode:
                self._begin("checkpoint")
            else:
                self._end()

    def _begin(self, activity: str) -> None:
        self._close_span()
        self._loop.pause()
        self._span = activity, perf_counter(), os.times().user

    def _end(self, activity: str | None = None) -> None:
        self._close_span(activity)
        self._loop.resume()

    def _end_at_exit(self) -> None:
        span = self._span
        is_wrap_up = span is not None and perf_counter() - span[1] > _WRAP_UP_RATIO * self._longest.get(span[0], 0.0)
        self._end("other" if is_wrap_up else None)

    def _close_span(self, activity: str | None = None) -> None:
        if self._span is None:
            return
        (kind, began_at, computed), self._span = self._span, None
        length = perf_counter() - began_at
        self._longest[kind] = max(length, self._longest.get(kind, 0.0))
        if kind == "checkpoint" and os.times().user - computed > _MOST_COMPUTING * length:
            kind = "other"
        self._loop.note_activity(activity or kind)
