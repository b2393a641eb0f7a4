"""Follows a PyTorch loop that tells us nothing, by its optimizers, its loaders and its model's mode."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator
from threading import get_ident
from typing import Any

from .._client import launcher
from .._client.errors import Contained
from .._client.loop import Loop
from . import frameworks, watchers
from .pause_signs import PauseSigns


class OptimizerSteps:
    """A step runs from one update to the next of the same optimizer, so the first update ends the start-up."""

    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()
        self._steps: Iterator[bool] = iter(())
        self._run: tuple[Loop, PauseSigns] | None = None
        self._stepped: set[int] = set()
        self._place: tuple[int, int] | None = None
        self._is_over = False

    def after_step(self, optimizer: Any) -> None:
        """No fault in here reaches the script."""
        if self._is_over or self._place not in (None, (os.getpid(), get_ident())):
            return
        with Contained() as attempt:
            self._count(optimizer)
        if attempt.fault:
            self.give_way()

    def give_way(self) -> None:
        """Ends it for good, since a trainer or the script itself takes over."""
        self._is_over = True
        with Contained():
            self._stack.close()

    def _count(self, optimizer: Any) -> None:
        # A captured step is replayed with no call to us, and a wait for the GPU would spoil the capture.
        if watchers.is_capturing():
            self._is_over = True
            return
        if self._run is None:
            self._begin()
        if self._run is not None:
            loop, signs = self._run
            is_next_step = id(optimizer) in self._stepped
            signs.note_update(optimizer, ends_step=is_next_step)
            if is_next_step:
                self._stepped.clear()
                self._begin_step(loop)
            self._stepped.add(id(optimizer))

    def _begin(self) -> None:
        self._place = (os.getpid(), get_ident())
        rank, ranks = frameworks.place()
        loop = None
        # The other ranks have nothing to be told, unless their networks may be tuned.
        if ranks > 1 and frameworks.has_networks():
            with Contained():
                loop = self._stack.enter_context(launcher.attached(frameworks, self.give_way))
        if loop is None and rank > 0:
            self._is_over = True
            return
        loop = loop or self._stack.enter_context(launcher.attached(frameworks, self.give_way, is_alone=True))
        self._begin_step(loop)
        self._run = loop, PauseSigns(loop, self._stack)

    def _begin_step(self, loop: Loop) -> None:
        # The steps end when an interrupt passes through them, and the script may train on.
        if not next(self._steps, False) and loop.has_steps_left():
            self._steps = loop.batches(itertools.repeat(True), None, is_trainers=True)
            next(self._steps, False)


PLAIN_LOOP = OptimizerSteps()
