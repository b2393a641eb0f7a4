"""This package's error and warnings, and what can be told of the script's own errors."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

_OUT_OF_MEMORY = (
    "out of memory",
    "outofmemory",
    "resource_exhausted",
    "resourceexhausted",
    "_status_alloc_failed",
    "can't allocate memory",
    "memoryerror",
)
# A chain of causes may be a loop, so only this many are followed.
_MOST_CAUSES = 20


class Error(RuntimeError):
    """An argument is wrong, or a job with a goal cannot go on."""


def say(text: str) -> None:
    """Writes to `sys.stderr`, which is all that a notebook shows. A closed stream is no fault."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(text)
        sys.stderr.flush()


def warn(message: str) -> None:
    say(f"leanburn: warning: {message}\n")


def is_out_of_memory(error: BaseException | None) -> bool:
    for _ in range(_MOST_CAUSES):
        if error is None:
            break
        if any(sign in f"{type(error).__name__} {error}".lower() for sign in _OUT_OF_MEMORY):
            return True
        error = error.__cause__ or error.__context__
    return False


def is_interrupt(error: BaseException) -> bool:
    """Whether the user or a scheduler has ended the training, which is then no failure of it."""
    return isinstance(error, KeyboardInterrupt) or (isinstance(error, SystemExit) and not error.code)


def is_from_signal_handler(error: BaseException) -> bool:
    """Whether a handler of the script's has raised it. Python calls a handler with the frame that it interrupts."""
    entry = error.__traceback__
    while entry is not None:
        frame, entry = entry.tb_frame, entry.tb_next
        code, variables = frame.f_code, frame.f_locals
        arguments = [variables.get(name) for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + 1]]
        arguments += (one for listed in list(arguments) if type(listed) is tuple for one in listed)
        if frame.f_back is not None and any(one is frame.f_back for one in arguments):
            return True
    return False


def quote(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:160]


def own_fault(error: BaseException) -> str:
    return f"leanburn's own code failed ({quote(error)}). That is no fault of your script. Please report it."


class Contained:
    """Keeps a fault of ours in a `with` block from reaching the script. What its signal handlers raise passes."""

    fault: str | None = None
    is_out_of_memory = False

    def __enter__(self) -> Contained:  # noqa: PYI034 (Python 3.9 has no `Self`)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if not isinstance(error, Exception) or is_from_signal_handler(error):
            return False
        # The error itself is not kept, since its frames hold a failed pass's memory.
        self.fault, self.is_out_of_memory = own_fault(error), is_out_of_memory(error)
        return True


def last_uncaught() -> BaseException | None:
    """The error that Python last found uncaught. It is set whichever hook then prints it."""
    error: BaseException | None = getattr(sys, "last_value", None)
    return error


def watch_unwinding(note: Callable[[BaseException | None], None]) -> None:
    """Calls `note` with the error that is closing the calling generator, or with None if there is none.

    A generator is not told why it is closed. So the frames above it are traced for a single event:
    the error's arrival in a caller, or the next line. Under a debugger `note` is never called.
    """
    if sys.gettrace() is not None:
        return
    frames: list[FrameType] = []

    def trace(_frame: FrameType, event: str, argument: Any) -> None:
        if event == "return" and argument is None:
            return
        sys.settrace(None)
        for traced in frames:
            traced.f_trace = None
        frames.clear()
        note(argument[1] if event == "exception" else sys.exc_info()[1])

    frame = sys._getframe(1).f_back
    while frame is not None:
        frames.append(frame)
        frame.f_trace, frame = trace, frame.f_back
    if frames:
        sys.settrace(lambda *_: None)
