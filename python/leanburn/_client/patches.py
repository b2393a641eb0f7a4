"""Wraps a function of a library's class or module for a while."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def replaced(owner: Any, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    """Puts `wrap(function)` in its place, unless the owner lacks it."""
    native, is_inherited = getattr(owner, name, None), name not in getattr(owner, "__dict__", ())
    wrapper = native and functools.wraps(native)(wrap(native))
    if wrapper:
        setattr(owner, name, wrapper)
    try:
        yield
    finally:
        # Another library may have wrapped it in turn, and then it has to stay.
        if wrapper and vars(owner).get(name) is wrapper:
            delattr(owner, name) if is_inherited else setattr(owner, name, native)


def wrapped(owner: Any, name: str, around: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
    """Sends its calls to `around`, which gets the function first."""
    return replaced(owner, name, lambda native: lambda *arguments, **options: around(native, *arguments, **options))
