"""What the callbacks share: a run that follows a loop which some trainer owns."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import _launcher, _watchers
from ._errors import Error
from ._loop import Loop
from ._pause import Pause
from ._regrouping.patching import replaced
from ._settings import MICRO_BATCH_SIZE
from ._start import tuned_loop

_trainings = itertools.count()


@dataclass(frozen=True)
class Training:
    """What a trainer tells of a training as it begins."""

    trainer: str
    """Its library's name in the protocol."""
    batch: int | None
    micro_batch: int | None
    """Each size is None if its loader does not tell."""
    steps: int | None
    is_resumed: bool
    are_sizes_searched: bool = False
    """Whether the trainer chooses them by itself, so that they may differ from the user's arguments."""


class Follower:
    """The run of one training of a trainer's.

    With no `job`, the script knows nothing of leanburn. Its trainer's sizes then hold, and its logs stay as they are.
    """

    def __init__(self, job: str | None, flags: dict[str, object], training: Training) -> None:
        self._is_attached = job is None
        with contextlib.ExitStack() as stack:
            self.loop = _attach(stack, training) if job is None else _join(stack, job, flags, training)
            self.loop.take_trainer(training.trainer, training.batch if job is None else None)
            self.pause = Pause(self.loop)
            stack.enter_context(_watchers.fetches(lambda: not self.pause.is_open(), self.loop.add_wait))
            self._stack = stack.pop_all()
        self._steps = self.loop.batches(itertools.repeat(None), training.steps, is_trainers=True)
        self._last = self.loop.usage()

    def begin_step(self) -> None:
        self.pause.end()
        next(self._steps, None)

    def watch_saving(self, trainer: object, name: str) -> None:
        """Counts each call of that method of the trainer's as a checkpoint, if it has one."""
        native = getattr(trainer, name, None)
        if native is None:
            return

        @functools.wraps(native)
        def save(*arguments: Any, **options: Any) -> Any:
            with self.loop.checkpoint():
                return native(*arguments, **options)

        self.replace(trainer, name, save)

    def replace(self, owner: object, name: str, method: Callable[..., Any]) -> None:
        """Puts `method` in the place of one of the trainer's, until the run ends."""
        self._stack.enter_context(replaced(owner, name, method))

    def is_over(self) -> bool:
        """Whether the trainer is to stop. Only a job with a goal is ever stopped."""
        return self.loop.plan.goal is not None and not self.loop.has_steps_left()

    def figures(self) -> dict[str, float]:
        """The usage, for the trainer's logger. The power is the mean since the last call."""
        if self._is_attached:
            return {}
        now, last = self.loop.usage(), self._last
        self._last, power = now, None
        if now.energy_j is not None and last.energy_j is not None and now.time_s > last.time_s:
            power = (now.energy_j - last.energy_j) / (now.time_s - last.time_s)
        known = {"time_s": now.time_s, "energy_j": now.energy_j, "power_w": power, "power_limit_w": now.power_limit_w}
        return {f"leanburn_{name}": value for name, value in known.items() if value is not None and now.time_s}

    def end(self, error: BaseException | None = None) -> None:
        with self._stack:
            if error is not None:
                self.loop.fail(error)
            self.loop.end_steps(is_finished=error is None)
            self.pause.end()


def _attach(stack: contextlib.ExitStack, training: Training) -> Loop:
    loop = stack.enter_context(_launcher.attached())
    if (mismatch := _other_micro_batch(loop, training)) is not None:
        loop.settings.keep(MICRO_BATCH_SIZE, cause=mismatch)
    return loop


def _join(stack: contextlib.ExitStack, job: str, flags: dict[str, object], training: Training) -> Loop:
    own_sizes = {"batch_size": training.batch, "micro_batch_size": training.micro_batch}
    # The trainer has its batch size by now.
    flags = {"batch_size": training.batch, "policy": "fixed", "resume": training.is_resumed, **flags}
    # A later training of this process may well have other sizes than the arguments were written for.
    may_differ = training.are_sizes_searched | (next(_trainings) > 0)
    if may_differ:
        flags |= {name: size for name, size in own_sizes.items() if size and flags.get(name)}
    loop = stack.enter_context(tuned_loop(job, flags, "once", **own_sizes))
    mismatch = _other_batch(loop, training) or _other_micro_batch(loop, training)
    if mismatch is not None and may_differ and _launcher.is_launched():
        # The launcher's first run was chosen before the trainer had its sizes.
        loop.fail(KeyboardInterrupt())
        loop.next_run(new_model=True, same_settings=True, **own_sizes)
    elif mismatch is not None:
        raise Error(mismatch)
    return loop


def _other_batch(loop: Loop, training: Training) -> str | None:
    size = loop.plan.batch_size
    if not (_launcher.is_launched() and size and training.batch and size != training.batch):
        return None
    return (
        f"the run has batch size {size}, and the trainer has {training.batch} over all ranks and "
        "accumulated parts. Give the trainer `leanburn.connect().local_batch_size`, divided by its accumulation."
    )


def _other_micro_batch(loop: Loop, training: Training) -> str | None:
    size = loop.micro_batch_size
    if not (size.is_tuned() and training.micro_batch and size.own() != min(training.micro_batch, size.batch())):
        return None
    return (
        f"micro_batch_size is {size.own()}, and the trainer's batches have {training.micro_batch} samples on each "
        "device. Give it the trainer's size, from which the tuner starts."
    )
