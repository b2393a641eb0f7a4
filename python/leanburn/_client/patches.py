"""Wraps a function of a library's class or module for a while."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def wrapped(owner: Any, name: str, around: Callable[..., Any]) -> Iterator[None]:
    """Sends its calls to `around`, which gets the function first. An owner that lacks it is left alone."""
    native, is_inherited, is_open = getattr(owner, name, None), name not in getattr(owner, "__dict__", ()), True
    if native is None:
        yield
        return

    @functools.wraps(native)
    def call(*arguments: Any, **options: Any) -> Any:
        return around(native, *arguments, **options) if is_open else native(*arguments, **options)

    setattr(owner, name, call)
    try:
        yield
    finally:
        # Another library may have wrapped it in turn, and then it stays and only passes calls on.
        is_open = False
        if vars(owner).get(name) is call:
            delattr(owner, name) if is_inherited else setattr(owner, name, native)
