"""Watches torch for what a loop does beside its steps. Nothing is imported, and no fault in here reaches the script."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from threading import get_ident
from time import perf_counter
from typing import Any

from . import _frameworks, _torch_internals
from ._errors import Contained
from ._regrouping.patching import replaced


def on_this_thread() -> Callable[[], bool]:
    """Gives a test for a call that is worth watching: one of this thread's, neither compiled nor in an error's handler."""
    place = (os.getpid(), get_ident())
    return lambda: not _frameworks.is_compiling() and (os.getpid(), get_ident()) == place and sys.exc_info()[1] is None


@contextlib.contextmanager
def saves(around: Callable[[], contextlib.AbstractContextManager[None]]) -> Iterator[None]:
    """Has each save of tensors run inside `around()`."""
    is_ours = on_this_thread()

    def watched(native: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(native)
        def save(*arguments: Any, **options: Any) -> Any:
            stack = contextlib.ExitStack()
            with Contained():
                stack.enter_context(around() if is_ours() else contextlib.nullcontext())
            try:
                return native(*arguments, **options)
            finally:
                with Contained():
                    stack.close()

        return save

    with contextlib.ExitStack() as patches:
        for module, name in _torch_internals.savers():
            patches.enter_context(replaced(module, name, watched(getattr(module, name))))
        yield


def fetches(begin: Callable[[], bool], note_wait: Callable[[float], None]) -> contextlib.AbstractContextManager[None]:
    """Calls `begin` before each batch that a DataLoader gives. If that says it is for training, its wait is noted."""
    iterator, is_ours = _torch_internals.loader_iterator(), on_this_thread()
    if iterator is None:
        return contextlib.nullcontext()
    native, depth = iterator.__next__, 0

    @functools.wraps(native)
    def fetch(loader: Any) -> Any:
        nonlocal depth
        # A dataset may have a loader of its own.
        if not is_ours() or depth:
            return native(loader)
        is_timed = False
        with Contained():
            is_timed = begin()
        asked_at, depth = perf_counter(), 1
        try:
            return native(loader)
        finally:
            depth = 0
            with Contained():
                if is_timed and not _frameworks.is_gpu_busy():
                    note_wait(perf_counter() - asked_at)

    return replaced(iterator, "__next__", fetch)


class Precision:
    """Finds the numbers that the layers compute in, from their outputs between two calls of `look`."""

    def __init__(self) -> None:
        self._hook: Any = None
        self._sizes: set[int] = set()
        self._has_looked = False

    def look(self) -> str | None:
        """The precision at the second call, if it can be told."""
        if self._has_looked:
            return self._conclude()
        self._has_looked = True
        # A hook would have a compiled model compiled again.
        with contextlib.suppress(KeyError, AttributeError):
            if not _torch_internals.has_compiled():
                self._hook = sys.modules["torch.nn.modules.module"].register_module_forward_hook(self._note)
        return None

    def close(self) -> None:
        hook, self._hook = self._hook, None
        if hook is not None:
            hook.remove()

    def _note(self, _module: Any, _inputs: Any, output: Any) -> None:
        torch = sys.modules["torch"]
        if not _frameworks.is_compiling() and isinstance(output, torch.Tensor) and output.dtype.is_floating_point:
            self._sizes.add(output.dtype.itemsize)

    def _conclude(self) -> str | None:
        self.close()
        sizes, self._sizes = self._sizes, set()
        if min(sizes, default=4) < 4:
            return "half"
        return ("tf32" if _frameworks.allows_tf32() else "f32") if 4 in sizes else None
