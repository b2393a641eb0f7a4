"""The ways to get a run: from the launcher, or from a `leanburn` command that is started here."""

from __future__ import annotations

import atexit
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from ._attach import frameworks
from ._client import launcher, side_command
from ._client.errors import Error, last_uncaught
from ._client.flags import given
from ._client.loop import Loop
from ._client.side_command import Tries
from ._run import Run

_Model = TypeVar("_Model")
_connected: Run | None = None
_is_launchers_run_used = False
# Held while a block has the launcher's run. Another block meanwhile gets a command of its own.
_launchers_run = threading.Lock()


def connect() -> Run:
    """Joins the run that `leanburn run` has started. Call it in every rank."""
    global _connected
    _connected = _connected or Run(launcher.joined(frameworks))
    return _connected


@contextlib.contextmanager
def tune(job: str, **flags: object) -> Iterator[Run]:
    """Gives one run of `job`. The keywords are the flags of `leanburn run`, as in `max_slowdown=1.05`.

    Under `leanburn run` it joins the launcher, whose flags go first. With several ranks, call it in each,
    once the process group is set up.
    """
    with tuned_loop(job, flags, "once") as loop:
        yield Run(loop)


def train(job: str, function: Callable[[Run], _Model], **flags: object) -> _Model:
    """Calls `function` with a run until it has trained one model, and returns what it returned for that.

    It is called again after an early stop, after a model below the tolerance, and after a failure at a
    batch size that the tuner chose.
    """
    models: list[_Model] = []
    with tuned_loop(job, flags, "again") as loop:
        while True:
            try:
                model = function(Run(loop))
            except Exception as error:
                loop.fail(error)
                with contextlib.suppress(Error):
                    if loop.next_run(new_model=False):
                        continue
                raise
            if loop.keep_model:
                models[:] = [model]
            # A model that is given up must not hold the GPU's memory during the next run.
            del model
            if not loop.next_run(new_model=False):
                break
    if not models:
        raise Error("the training was ended before it had a model to keep. The messages above say why.")
    return models[0]


@contextlib.contextmanager
def tuned_loop(job: str, flags: dict[str, object], tries: Tries, **own_sizes: int | None) -> Iterator[Loop]:
    """Gives the loop of one model, and ends it with the block or else with the interpreter.

    `own_sizes` are a trainer's. Under the launcher, they hold for any model after the process's first.
    """
    with contextlib.ExitStack() as stack:
        if launcher.is_launched() and _launchers_run.acquire(blocking=False):
            stack.callback(_launchers_run.release)
            loop = _take_launchers_run(flags, own_sizes)
            stack.callback(loop.end_steps)
        else:
            loop = side_command.start(frameworks, job, flags, tries)
            stack.callback(loop.close)
        with _reporting_errors(loop):
            yield loop


def _take_launchers_run(flags: dict[str, object], own_sizes: dict[str, int | None]) -> Loop:
    global _is_launchers_run_used
    loop = launcher.joined(frameworks)
    loop.fill_plan(given(flags))
    if _is_launchers_run_used:
        loop.next_run(new_model=True, same_settings=bool(own_sizes), **own_sizes)
    _is_launchers_run_used = True
    return loop


@contextlib.contextmanager
def _reporting_errors(loop: Loop) -> Iterator[None]:
    def at_exit() -> None:
        loop.fail(last_uncaught() or KeyboardInterrupt())
        loop.close()

    atexit.register(at_exit)
    try:
        yield
    except BaseException as error:
        if not (isinstance(error, SystemExit) and not error.code):
            loop.fail(error)
        raise
    finally:
        atexit.unregister(at_exit)
