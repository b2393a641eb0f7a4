"""Follows a PyTorch loop that tells us nothing, by its optimizers, its loaders and its model's mode.

Only rank 0 takes part. The limit is all that is tuned, so the others have nothing to be told.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
from collections.abc import Iterator
from threading import get_ident
from typing import Any

from . import _frameworks, _launcher, _watchers
from ._loop import Loop
from ._pause import Pause
from ._regrouping.patching import replaced

# What looks like an evaluation in this many steps in a row is part of the step.
_MOST_EVALUATED_STEPS = 3


class OptimizerSteps:
    """A step runs from one update to the next of the same optimizer, so the first update ends the start-up."""

    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()
        self._steps: Iterator[None] | None = None
        self._pauses: _Pauses | None = None
        self._stepped: set[int] = set()
        self._place: tuple[int, int] | None = None
        self._is_over = False

    def after_step(self, optimizer: Any) -> None:
        """No fault in here reaches the script."""
        if self._is_over or self._place not in (None, (os.getpid(), get_ident())):
            return
        try:
            self._count(optimizer)
        except Exception:  # noqa: BLE001 (the script is then measured as a whole)
            self.give_way()

    def give_way(self) -> None:
        """Ends it for good, since a trainer or the script itself takes over."""
        self._is_over = True
        with contextlib.suppress(Exception):
            self._stack.close()

    def _count(self, optimizer: Any) -> None:
        # A captured step is replayed with no call to us, and a wait for the GPU would spoil the capture.
        if _frameworks.is_capturing():
            self._is_over = True
            return
        if self._steps is None or self._pauses is None:
            self._begin(optimizer)
        elif id(optimizer) in self._stepped:
            self._stepped.clear()
            self._pauses.end_step()
            next(self._steps, None)
        self._stepped.add(id(optimizer))

    def _begin(self, optimizer: Any) -> None:
        self._place = (os.getpid(), get_ident())
        if _frameworks.place()[0] > 0:
            self._is_over = True
            return
        loop = self._stack.enter_context(_launcher.attached(give_way=self.give_way))
        self._pauses = _Pauses(loop, optimizer, self._stack)
        self._steps = loop.batches(itertools.repeat(None), None, is_trainers=True)
        next(self._steps, None)


class _Pauses:
    """Tells evaluations and checkpoints from steps. Each lasts until the next sign of training."""

    def __init__(self, loop: Loop, optimizer: Any, stack: contextlib.ExitStack) -> None:
        self._loop, self._pause, self._torch = loop, Pause(loop), sys.modules["torch"]
        self._trained = {id(one) for group in optimizer.param_groups for one in group["params"]}
        self._is_evaluating = self._has_evaluated = self._has_loader = False
        self._evaluated_steps = 0
        module, is_ours = self._torch.nn.Module, _watchers.on_this_thread()
        native = module.train

        def train(model: Any, mode: bool = True) -> Any:
            if is_ours():
                with contextlib.suppress(Exception):
                    self._note_mode(model, mode)
            return native(model, mode)

        stack.callback(self._pause.end)
        stack.enter_context(replaced(module, "train", train))
        stack.enter_context(_watchers.fetches(self._begin_fetch, loop.add_wait))
        stack.enter_context(_watchers.saves(self._saving))

    def end_step(self) -> None:
        self._pause.end()
        if self._evaluated_steps < _MOST_EVALUATED_STEPS:
            self._evaluated_steps = self._evaluated_steps + 1 if self._has_evaluated else 0
        self._is_evaluating = self._has_evaluated = False

    def _note_mode(self, model: Any, is_training: bool) -> None:
        # Each layer is told in its turn, and a frozen teacher says nothing of the loop.
        if is_training != self._is_evaluating or not any(id(one) in self._trained for one in model.parameters()):
            return
        self._is_evaluating = not is_training
        if is_training:
            self._pause.end()
        elif not self._evaluate():
            self._is_evaluating = False

    def _begin_fetch(self) -> bool:
        """Returns whether the batch is for training."""
        if (self._is_evaluating or not self._torch.is_grad_enabled()) and self._evaluate():
            return False
        self._pause.end()
        self._has_loader = True
        return True

    def _evaluate(self) -> bool:
        if self._evaluated_steps >= _MOST_EVALUATED_STEPS:
            return False
        self._has_evaluated = True
        self._pause.begin()
        return True

    def _saving(self) -> contextlib.AbstractContextManager[None]:
        """What follows a save, such as copying the file, belongs to it. With no loader, nothing shows where that ends."""
        if self._has_loader:
            self._pause.begin(is_checkpoint=True)
        return contextlib.nullcontext()
