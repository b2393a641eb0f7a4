"""What the callbacks share: a run that follows a loop which some trainer owns."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._errors import Error
from ._launcher import is_launched
from ._regrouping.patching import replaced
from ._start import attend

_trainings = itertools.count()


@dataclass(frozen=True)
class TrainerSizes:
    """A trainer's own sizes. Each is None if its loader does not tell."""

    batch: int | None
    micro_batch: int | None
    are_searched: bool = False
    """Whether the trainer chooses them by itself, so that they may differ from the user's arguments."""


class Follower:
    def __init__(self, job: str, flags: dict[str, object], sizes: TrainerSizes, *, is_resumed: bool, steps: int | None) -> None:
        self._stack, self._pause = contextlib.ExitStack(), contextlib.ExitStack()
        own_sizes = {"batch_size": sizes.batch, "micro_batch_size": sizes.micro_batch}
        # The trainer has its batch size by now.
        flags = {"batch_size": sizes.batch, "policy": "fixed", "resume": is_resumed, **flags}
        # A later training of this process may well have other sizes than the arguments were written for.
        may_differ = sizes.are_searched | (next(_trainings) > 0)
        if may_differ:
            flags |= {name: size for name, size in own_sizes.items() if size and flags.get(name)}
        with contextlib.ExitStack() as unless_begun:
            self.loop = unless_begun.enter_context(attend(job, flags, "once", **own_sizes))
            mismatch = self._mismatch(sizes)
            if mismatch is not None and may_differ and is_launched():
                # The launcher's first run was chosen before the trainer had its sizes.
                self.loop.fail(KeyboardInterrupt())
                self.loop.next_run(new_model=True, same_settings=True, **own_sizes)
            elif mismatch is not None:
                raise Error(mismatch)
            self._stack.push(unless_begun.pop_all())
        self._steps = self.loop.batches(itertools.repeat(None), steps, is_trainers=True)
        self._last = self.loop.usage()

    def begin_step(self) -> None:
        self.resume()
        next(self._steps, None)

    def replace(self, owner: object, name: str, method: Callable[..., Any]) -> None:
        """Puts `method` in the place of one of the trainer's, until the run ends."""
        self._stack.enter_context(replaced(owner, name, method))

    def is_over(self) -> bool:
        """Whether the trainer is to stop. Only a job with a goal is ever stopped."""
        return self.loop.plan.goal is not None and not self.loop.has_steps_left()

    def pause(self) -> None:
        """Keeps what follows out of the windows, until the next step."""
        self._pause.enter_context(self.loop.set_aside())

    def resume(self) -> None:
        self._pause.close()

    def figures(self) -> dict[str, float]:
        """The usage, for the trainer's logger. The power is the mean since the last call."""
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
            self.resume()

    def _mismatch(self, sizes: TrainerSizes) -> str | None:
        plan = self.loop.plan
        if is_launched() and plan.batch_size and sizes.batch and plan.batch_size != sizes.batch:
            return (
                f"the run has batch size {plan.batch_size}, and the trainer has {sizes.batch} over all ranks and "
                "accumulated parts. Give the trainer `leanburn.connect().local_batch_size`, divided by its accumulation."
            )
        size = self.loop.micro_batch_size
        if size.is_tuned() and sizes.micro_batch and size.own() != min(sizes.micro_batch, size.batch()):
            return (
                f"micro_batch_size is {size.own()}, and the trainer's batches have {sizes.micro_batch} samples on each "
                "device. Give it the trainer's size, from which the tuner starts."
            )
        return None
