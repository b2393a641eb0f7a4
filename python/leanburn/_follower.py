"""What the callbacks share: a run that follows a loop which some trainer owns."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Generator
from typing import Any, cast

from ._link import Error
from ._start import is_launched, tune


class Follower:
    def __init__(self, job: str, flags: dict[str, object], batch_size: int | None, is_resumed: bool) -> None:
        self._stack, self._pause = contextlib.ExitStack(), contextlib.ExitStack()
        # The trainer has its batch size by now.
        own = {"batch_size": batch_size, "policy": "fixed", "resume": is_resumed}
        self.run = self._stack.enter_context(tune(job, **{**own, **flags}))
        wanted = self.run._settings["batch_size"]
        if is_launched() and None not in (wanted, batch_size) and wanted != batch_size:
            raise Error(
                f"the run has batch size {wanted}, and the trainer has {batch_size} over all ranks and accumulated "
                "parts. Give the trainer `leanburn.connect().local_batch_size`, divided by its accumulation."
            )
        self._steps = cast(Generator[None, None, None], self.run.batches(itertools.repeat(None)))
        self._last = self.run.usage()

    def begin_step(self) -> None:
        self.resume()
        next(self._steps, None)

    def replace(self, owner: object, name: str, method: Callable[..., Any]) -> None:
        """Until the run ends."""
        earlier = vars(owner).get(name)
        setattr(owner, name, method)
        self._stack.callback(lambda: delattr(owner, name) if earlier is None else setattr(owner, name, earlier))

    def is_over(self) -> bool:
        return not self.run._has_steps_left()

    def pause(self) -> None:
        """Until the next step."""
        self._pause.enter_context(self.run.set_aside())

    def resume(self) -> None:
        self._pause.close()

    def figures(self) -> dict[str, float]:
        """For the trainer's logger. The power is the mean since the last call."""
        now, last = self.run.usage(), self._last
        self._last, power = now, None
        if now.energy_j is not None and last.energy_j is not None and now.time_s > last.time_s:
            power = (now.energy_j - last.energy_j) / (now.time_s - last.time_s)
        known = {"time_s": now.time_s, "energy_j": now.energy_j, "power_w": power, "power_limit_w": now.power_limit_w}
        return {f"leanburn_{name}": value for name, value in known.items() if value is not None and now.time_s}

    def end(self, error: BaseException | None = None) -> None:
        self.resume()
        if error is None:
            self.run._is_mid_steps = False
        else:
            self.run.fail(error)
        self.run._end_steps()
        # After an error, this rank must not wait for the others.
        self._stack.__exit__(type(error) if error else None, error, error.__traceback__ if error else None)
