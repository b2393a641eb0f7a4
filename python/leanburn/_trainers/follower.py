"""What the callbacks share: a run that follows a loop which some trainer owns."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from .._attach import frameworks, watchers
from .._attach.optimizer_steps import PLAIN_LOOP
from .._client import launcher
from .._client.errors import Contained, Error, last_uncaught, warn
from .._client.loop import Loop
from .._client.settings import MICRO_BATCH_SIZE
from .._start import tuned_loop

_trainings = itertools.count()


class Training(NamedTuple):
    """What a trainer tells of a training as it begins."""

    trainer: str
    """Its library's name in the protocol."""
    batch: int | None
    micro_batch: int | None
    """Each size is None if its loader does not tell."""
    steps: int | None
    steps_done: int
    """Those of the checkpoint that it goes on from."""
    task: str
    metric: str
    """The one that the trainer goes by."""
    lower_is_better: bool
    are_sizes_searched: bool = False
    """Whether the trainer chooses them by itself, so that they may differ from the user's arguments."""
    resizing: dict[str, object] | None = None
    """What the launcher is told of a batch size that is its to set."""


class Follower:
    """The run of one training. A subclass has a method for each event of its trainer that it takes.

    With no `job`, the script knows nothing of leanburn. Its trainer's sizes then hold, and its logs stay as they are.
    """

    def __init__(self, job: str | None, flags: dict[str, object], training: Training) -> None:
        self._is_attached = job is None
        with contextlib.ExitStack() as stack:
            self.loop = loop = _attach(stack, training) if job is None else _join(stack, job, flags, training)
            self.metric = loop.plan.metric or training.metric
            self.is_trainers_metric = training.metric in (self.metric, f"eval_{self.metric}")
            loop.take_trainer(
                training.batch if job is None else None,
                trainer=training.trainer,
                local_batch_size=training.micro_batch,
                resumed=training.steps_done > 0 and job is None,
                checkpoint_step=training.steps_done or None,
                # A callback has been given the name of its job.
                task=training.task if job is None else None,
                metric=self.metric,
                lower_is_better=training.lower_is_better if self.is_trainers_metric else None,
                **training.resizing or {},
            )
            loop.settings.applied_by_us.add(MICRO_BATCH_SIZE)
            if loop.plan.micro_batch_size:
                loop.micro_batch_size.declare_from(loop.plan.micro_batch_size)
            loop.watch()
            stack.enter_context(watchers.fetches(lambda: True, loop.add_wait))
            self.stack = stack.pop_all()
        self._steps = loop.batches(itertools.repeat(None), training.steps, is_trainers=True)
        self._last = loop.usage()

    def if_rejected(self, clean_up: Callable[[], None]) -> None:
        """The loop may outlive the training, and must not keep its trainer alive."""
        self.loop.on_rejection(clean_up)
        self.stack.callback(self.loop.on_rejection, lambda: None)

    def begin_step(self) -> None:
        self.loop.resume()
        next(self._steps, None)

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

    def awaits_metric(self) -> bool:
        """Called at the training's end. A job with a goal and no metric so far waits for an evaluation after it."""
        is_waiting = self.loop.plan.goal is not None and not self.loop.has_metric() and self.loop.outcome is None
        if is_waiting:
            self.loop.pause()
        return is_waiting

    def end(self, error: BaseException | None) -> None:
        with self.stack:
            if error is not None:
                self.loop.fail(error)
            self.loop.end_steps(is_finished=error is None)
            self.loop.resume()
            if error is None and self._is_attached and self.loop.plan.goal is not None:
                self.loop.conclude()


# Each is found by its callback or its trainer, which so hold nothing of ours and can be copied and saved.
_followers: weakref.WeakKeyDictionary[Any, Follower] = weakref.WeakKeyDictionary()
# The owners of those that wait for an evaluation.
_waiting: list[Any] = []


def begin(owner: Any, follower: Callable[[], Follower], *, is_attached: bool) -> None:
    """Only a wrong argument of a callback's is an error."""
    # A search for the batch size catches errors, and starts again with no word to the callbacks.
    end_waiting()
    end(owner, KeyboardInterrupt())
    if is_attached:
        PLAIN_LOOP.give_way()
    refusal = None
    with Contained() as attempt:
        try:
            _followers[owner] = follower()
        except Error as error:
            refusal = error
    if refusal is not None and not is_attached:
        raise refusal
    if attempt.fault:
        warn(attempt.fault)


def tell(owner: Any, event: str, /, *arguments: Any, **options: Any) -> None:
    """Passes an event to the owner's follower, if it has one that takes it."""
    with Contained() as attempt:
        follower = _followers.get(owner)
        getattr(follower, event, lambda *_, **__: None)(*arguments, **options)
    if attempt.fault and (follower := _followers.get(owner)):
        follower.loop.warn_once(attempt.fault)


def end_training(owner: Any) -> None:
    with Contained():
        if owner in _followers and _followers[owner].awaits_metric():
            _waiting.append(owner)
            # This comes before the handlers that the run has registered.
            atexit.register(end_waiting)
            return
    end(owner, None)


def end_waiting(*, if_judged: bool = False) -> None:
    """Ends the runs that wait for an evaluation, or only those that have had one."""
    for owner in list(_waiting):
        if not if_judged or owner not in _followers or _followers[owner].loop.has_metric():
            _waiting.remove(owner)
            end(owner, None if if_judged else _new_error())


def _new_error() -> BaseException | None:
    return last_uncaught() if not hasattr(sys, "ps1") else None


def end(owner: Any, error: BaseException | None) -> None:
    with Contained():
        if owner in _followers:
            _followers.pop(owner).end(error)


def _attach(stack: contextlib.ExitStack, training: Training) -> Loop:
    loop = stack.enter_context(launcher.attached(frameworks, resizes=training.resizing is not None))
    if (mismatch := _other_micro_batch(loop, training)) is not None:
        loop.settings.keep(MICRO_BATCH_SIZE, cause=mismatch)
    return loop


def _join(stack: contextlib.ExitStack, job: str, flags: dict[str, object], training: Training) -> Loop:
    own_sizes = {"batch_size": training.batch, "micro_batch_size": training.micro_batch}
    is_trainers = flags.get("metric") is None and not flags.get("higher_is_better")
    falls = is_trainers and training.lower_is_better and ("target" in flags or "tolerance" in flags)
    # The trainer has its batch size by now.
    flags = {
        "batch_size": training.batch,
        "policy": "fixed",
        "resume": training.steps_done > 0,
        "lower_is_better": falls,
        **flags,
    }
    # A later training of this process may well have other sizes than the arguments were written for.
    may_differ = training.are_sizes_searched | (next(_trainings) > 0)
    if may_differ:
        flags |= {name: size for name, size in own_sizes.items() if size and flags.get(name)}
    loop = stack.enter_context(tuned_loop(job, flags, "once", **own_sizes))
    mismatch = _other_batch(loop, training) or _other_micro_batch(loop, training)
    if mismatch is not None and may_differ and launcher.is_launched():
        # The launcher's first run was chosen before the trainer had its sizes.
        loop.fail(KeyboardInterrupt())
        loop.next_run(new_model=True, same_settings=True, **own_sizes)
    elif mismatch is not None:
        raise Error(mismatch)
    return loop


def _other_batch(loop: Loop, training: Training) -> str | None:
    size = loop.plan.batch_size
    if not (launcher.is_launched() and size and training.batch and size != training.batch):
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
