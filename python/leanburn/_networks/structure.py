"""What a network is made of, in a form that shows quickly whether any of it has changed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat
from typing import Any

import torch

from . import internals

Slot = tuple[Any, str]
"""A module, and the name of one of its attributes."""


class Structure:
    """It keeps no reference to the network's own module, which stays the script's to free."""

    def __init__(self, module: Any) -> None:
        self.inner: dict[str, Any] = dict(list(module.named_modules())[1:])
        self.called = [one for one in self.inner.values() if type(one).forward is not torch.nn.Module.forward]
        self.fields: list[Any] = list(map(vars, self.called))
        self.hooks = [hooks for one in (None, *self.called) for hooks in internals.hook_tables(one)]
        self._kinds: set[Any] = set(map(type, self.called))
        self._children = list(filter(None, map(internals.children, (module, *self.inner.values()))))

    def look(self) -> list[Any]:
        """Its hooks, its layers and their code, to compare with an earlier look."""
        # These run in C, since a network may have thousands of modules.
        replaced = [list(map(dict.get, self.fields, repeat(name))) for name in ("forward", "_compiled_call_impl")]
        inner = list(chain.from_iterable(map(dict.values, self._children)))
        forwards = [kind.forward for kind in self._kinds]
        return [list(map(list, filter(None, self.hooks))), inner, list(map(type, inner)), replaced, forwards]


@contextlib.contextmanager
def shadowed(slots: list[Slot], values: Iterable[Any]) -> Iterator[None]:
    """Has the modules read other values for a while. Their parameters, buffers and `state_dict` stay as they are."""
    fields: list[tuple[Any, str]] = [(vars(module), name) for module, name in slots]
    before = [held.get(name) for held, name in fields]
    try:
        for (held, name), value in zip(fields, values):
            held[name] = value
        yield
    finally:
        for (held, name), value in zip(fields, before):
            held.pop(name, None) if value is None else held.update({name: value})


def without_shadows(get_state: Callable[[Any], Any], module: Any) -> dict[str, Any]:
    """The state for a copy or a pickle, which a signal's handler may make in the middle of a call."""
    own = {name for name, _ in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))}
    own |= {"forward"} if type(vars(module).get("forward")).__module__.startswith("leanburn.") else set()
    return {name: one for name, one in get_state(module).items() if name not in own}


def read(slots: list[Slot]) -> list[Any]:
    return [getattr(module, name) for module, name in slots]


def statistics(modules: Iterable[Any]) -> list[Slot]:
    """The running statistics, which are all that a known layer changes in a call."""
    named = ((module, name) for module in modules for name, _ in module.named_buffers(recurse=False))
    return [slot for slot in named if slot[1].startswith(("running_", "num_batches_tracked"))]


def leaving_no_trace(slots: list[Slot]) -> contextlib.ExitStack:
    """Keeps a `with` block from moving these statistics and the random numbers."""
    stack = contextlib.ExitStack()
    stack.enter_context(shadowed(slots, [one.clone() for one in read(slots)]))
    stack.callback(internals.set_random_states, internals.random_states())
    return stack
