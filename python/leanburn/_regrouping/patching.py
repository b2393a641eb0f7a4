"""Replaces an attribute for a while."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

_ABSENT = object()


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """An instance's own dictionary is changed, since a wrapper of a model would pass the assignment on."""
    earlier = vars(owner).get(name, _ABSENT)
    assign = functools.partial(setattr, owner) if isinstance(owner, type) else vars(owner).__setitem__
    remove = functools.partial(delattr, owner) if isinstance(owner, type) else vars(owner).pop
    assign(name, value)
    try:
        yield
    finally:
        if earlier is not _ABSENT:
            assign(name, earlier)
        elif name in vars(owner):
            remove(name)


def intercepted(owner: Any, name: str, function: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
    """Sends calls of a shared function to `function`, which gets the original first. The script's other threads are spared."""
    original = getattr(owner, name)
    # The threads of torch's backward pass show as dummies.
    spared = {thread.ident for thread in threading.enumerate() if not thread.name.startswith("Dummy")}
    spared.discard(threading.get_ident())

    def call(*arguments: Any, **options: Any) -> Any:
        if threading.get_ident() in spared:
            return original(*arguments, **options)
        return function(original, *arguments, **options)

    return replaced(owner, name, call)
