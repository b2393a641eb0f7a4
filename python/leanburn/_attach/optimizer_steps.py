"""Follows a PyTorch loop that tells us nothing, by its optimizers, its loaders and its model's mode."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import weakref
from collections.abc import Iterator
from threading import get_ident
from time import perf_counter
from typing import Any

from .._client import launcher, side_command
from .._client.errors import Contained
from .._client.loop import Loop
from . import frameworks, watchers
from .pause_signs import PauseSigns

# While the run's own optimizers live, a new one starts another training after this many updates in a row.
_UPDATES_ALONE = 20
# The nth training of a process lasts at least n times this many seconds, so that brief fits in a loop share a run.
_SHORTEST_TRAINING = 0.5


class OptimizerSteps:
    """A step runs from one update to the next of the same optimizer. The first shows the batch size."""

    def __init__(self) -> None:
        self._training: _Training | None = None
        self._place: tuple[int, int] | None = None
        self._is_over, self._trainings, self._began_at = False, 0, perf_counter()
        self._resumption: dict[str, object] = {}

    def before_step(self, optimizer: Any) -> None:
        """What the process's first optimizer has learnt before its first update comes from a checkpoint."""
        if not (self._trainings or self._is_over):
            with Contained():
                self._resumption = {} if watchers.is_capturing() else _resumption(optimizer)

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
            if self._training is not None:
                self._training.stack.close()

    def _count(self, optimizer: Any) -> None:
        # A captured step is replayed with no call to us, and a wait for the GPU would spoil the capture.
        if watchers.is_capturing():
            self._is_over = True
            return
        if self._training is not None and self._training.is_replaced_by(optimizer) and self._may_begin_again():
            self._training.stack.close()
            self._training, self._began_at = None, perf_counter()
        if self._training is None:
            self._begin()
        if self._training is not None:
            self._training.count(optimizer)

    def _may_begin_again(self) -> bool:
        """Ranks could disagree on the moment, so they keep their run."""
        return frameworks.place()[1] == 1 and perf_counter() - self._began_at > _SHORTEST_TRAINING * self._trainings

    def _begin(self) -> None:
        self._place, self._trainings = (os.getpid(), get_ident()), self._trainings + 1
        (rank, ranks), stack, loop = frameworks.place(), contextlib.ExitStack(), None
        # The other ranks have nothing to be told, unless their networks may be tuned or their nodes measured.
        if ranks > 1 and (frameworks.has_networks() or side_command.of_launchers()):
            with Contained():
                loop = stack.enter_context(launcher.attached(frameworks, self.give_way))
        if loop is None and rank > 0:
            self._is_over = True
            return
        loop = loop or stack.enter_context(launcher.attached(frameworks, self.give_way, is_alone=True))
        self._training = _Training(loop, stack, self._resumption if self._trainings == 1 else {})


class _Training:
    def __init__(self, loop: Loop, stack: contextlib.ExitStack, facts: dict[str, object]) -> None:
        self._loop, self.stack, self._facts = loop, stack, dict(facts)
        self._steps: Iterator[bool] = iter(())
        self._signs: PauseSigns | None = None
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._trained: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._stepped: set[int] = set()
        # The optimizer of other parameters that has had all updates since its first, and their number.
        self._newcomer: tuple[int, int] | None = None
        # The dataset and the size of each batch that has been fetched for the first whole step.
        self._batches: list[tuple[int, int | None]] = []
        self._first_step = stack.enter_context(contextlib.ExitStack())
        self._first_step.enter_context(watchers.fetches(lambda: False, lambda _: None, self._note_fetch))

    def is_replaced_by(self, optimizer: Any) -> bool:
        """Whether that trains another model, as for the next fold. A GAN's second one takes turns with the first."""
        if optimizer not in self._optimizers:
            parameters = frameworks.trained_parameters([optimizer])
            is_apart = not any(self._trained.get(id(one)) is one for one in parameters)
            self._newcomer = (id(optimizer), 0 if self._optimizers else _UPDATES_ALONE) if is_apart else None
        if self._newcomer is None or self._newcomer[0] != id(optimizer) or self._signs is None:
            self._newcomer = None
            return False
        self._newcomer = (id(optimizer), self._newcomer[1] + 1)
        is_replaced = self._newcomer[1] > _UPDATES_ALONE
        # It is asked once, so that no training is cut in two later on.
        self._newcomer = None if is_replaced else self._newcomer
        return is_replaced

    def count(self, optimizer: Any) -> None:
        has_taken_over = bool(self._stepped) and not self._optimizers
        if optimizer not in self._optimizers:
            self._optimizers.add(optimizer)
            parameters = frameworks.trained_parameters([optimizer])
            self._trained.update({id(one): one for one in parameters})
            if "task" not in self._facts:
                self._facts["task"] = frameworks.task(optimizer, parameters)
        is_next_step = id(optimizer) in self._stepped or has_taken_over
        if is_next_step and self._signs is None:
            self._describe()
            self._begin_step()
            self._signs = PauseSigns(self._loop, self.stack)
            self._signs.note_update(optimizer, ends_step=False)
        elif self._signs is not None:
            self._signs.note_update(optimizer, ends_step=is_next_step)
            if is_next_step:
                self._begin_step()
        self._stepped = {id(optimizer), *(() if is_next_step else self._stepped)}

    def _note_fetch(self, loader: Any, has_batch: bool) -> None:
        if has_batch and sys.modules["torch"].is_grad_enabled():
            self._batches.append(frameworks.source_of(loader))

    def _describe(self) -> None:
        """The batch size is known if one loader has given all of the step's batches."""
        self._first_step.close()
        size = self._batches[0][1] if len(set(self._batches)) == 1 and self._loop.plan.batch_size is None else None
        batch = size * len(self._batches) * frameworks.place()[1] if isinstance(size, int) else None
        self._loop.take_trainer(batch, steps_taken=1, **self._facts)

    def _begin_step(self) -> None:
        # The steps end when an interrupt passes through them, and the script may train on.
        if not next(self._steps, False) and self._loop.has_steps_left():
            self._steps = self._loop.batches(itertools.repeat(True), None, is_trainers=True)
            next(self._steps, False)


def _resumption(optimizer: Any) -> dict[str, object]:
    """What a state tells of earlier updates. Adam counts them, and SGD has only its momentum."""
    state: Any = next(iter(optimizer.state.values()), {})
    steps, momentum = int(state.get("step", 0)), state.get("momentum_buffer")
    return {"resumed": steps > 0 or (momentum is not None and bool(momentum.any())), "checkpoint_step": steps or None}


PLAIN_LOOP = OptimizerSteps()
