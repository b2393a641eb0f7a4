"""What a pass through the user's code may change, kept so that the change can be seen and undone."""

from __future__ import annotations

import collections
import contextlib
import inspect
import operator
import random
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from types import CellType, CodeType
from typing import Any

import torch

from .. import _torch_internals
from .trees import SCALARS

# The smallest tensors are copied, up to this many bytes in all. Of the others only a change is seen.
_COPIED_BYTES = 16 << 20
# Containers are followed to this depth if they have at most this many items, and copied up to this many.
_DEPTH, _MOST_FOLLOWED, _MOST_COPIED = 3, 64, 4096
_CONTAINERS = (dict, list, tuple, set, collections.deque)
_HANDLED_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_TORCHS_OWN = set(vars(torch.nn.Module())) - {"_buffers", "_parameters"}


class Snapshot:
    """The state of `modules`, by their names, and of `holders`: objects, and functions with the variables that they use.

    Without `copies`, a tensor that is changed in place cannot be put back.
    """

    def __init__(self, modules: Iterable[tuple[str, Any]], holders: Iterable[Any], *, copies: bool = True) -> None:
        # Each entry starts with its name and with its module, which is None outside the model.
        self._mappings: list[tuple[str, Any, dict[Any, Any], dict[Any, Any], bool]] = []
        self._collections: list[tuple[str, Any, Any, int, list[Any]]] = []
        self._cells: list[tuple[CellType, Any]] = []
        self._found: list[tuple[str, Any, Any]] = []
        self._seen: set[int] = set()
        for name, module in modules:
            self._add_module(name, module, module)
        for holder in holders:
            self._add_holder(holder)
        self._flags = [(one, one.requires_grad) for _, _, one in self._found if isinstance(one, torch.nn.Parameter)]
        self._tensors, room = [], _COPIED_BYTES if copies else -1
        for name, module, tensor in sorted(self._found, key=lambda found: found[2].numel()):
            is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_meta
            room -= tensor.numel() * tensor.element_size() * is_plain
            copy = tensor.detach().clone() if is_plain and room >= 0 else None
            self._tensors.append((name, module, tensor, _torch_internals.version(tensor), copy))

    def changes(self, *, with_lists: bool = True) -> Iterator[tuple[str, Any]]:
        """The name and the module of each number, text or tensor that has changed."""
        for name, module, mapping, copy, is_whole in self._mappings:
            if _differs(mapping, copy, is_whole):
                keys = (mapping.keys() | copy.keys() if is_whole else copy.keys()) - {"training", *_derived(module)}
                yield from ((_named(name, key), module) for key in keys if not _is_alike(mapping.get(key), copy.get(key)))
        for name, module, items, start, tail in self._collections if with_lists else ():
            if not _is_alike(_tail(items, start), tail):
                yield name, module
        yield from (
            (name, module) for name, module, tensor, version, kept in self._tensors if _has_changed(tensor, version, kept)
        )

    def restore(self) -> None:
        for _, _, mapping, copy, is_whole in self._mappings:
            if _differs(mapping, copy, is_whole):
                for key in mapping.keys() - copy.keys() if is_whole else ():
                    del mapping[key]
                for key, value in copy.items():
                    mapping[key] = value
        for _, _, items, start, tail in self._collections:
            if isinstance(items, list):
                items[start:] = tail
            elif len(items) != len(tail) or not all(map(operator.is_, items, tail)):
                items.clear()
                (items.update if isinstance(items, set) else items.extend)(tail)
        for parameter, flag in self._flags:
            if parameter.requires_grad != flag:
                parameter.requires_grad_(flag)
        for cell, value in self._cells:
            cell.cell_contents = value
        for _, _, tensor, version, kept in self._tensors:
            if kept is not None and _has_changed(tensor, version, kept):
                tensor.data = tensor.data.copy_(kept) if tensor.shape == kept.shape else kept.clone()

    def _add_module(self, name: str, module: Any, owner: Any) -> None:
        if id(module) not in self._seen:
            self._seen.add(id(module))
            fields = vars(module)
            self._mappings.append((name, owner, fields, dict(fields), True))
            for key in fields.keys() - _TORCHS_OWN:
                self._add(name if key in ("_buffers", "_parameters") else _named(name, key), owner, fields[key], _DEPTH)

    def _add_holder(self, holder: Any) -> None:
        function = inspect.unwrap(getattr(holder, "__func__", holder))
        if not inspect.isfunction(function):
            values = list(vars(holder).values()) if hasattr(holder, "__dict__") else []
            self._mappings += [("", None, vars(holder), dict(vars(holder)), True)] if values else []
        else:
            used = {name: function.__globals__[name] for name in names_in(function.__code__) & function.__globals__.keys()}
            self._mappings.append(("", None, function.__globals__, used, False))
            values = [*used.values(), *(function.__defaults__ or ())]
            for cell in function.__closure__ or ():
                with contextlib.suppress(ValueError):
                    self._cells.append((cell, cell.cell_contents))
                    values.append(cell.cell_contents)
        for value in values:
            if isinstance(value, torch.nn.Module) and id(value) not in self._seen:
                for module in value.modules():
                    self._add_module("", module, None)
            self._add("", None, value, _DEPTH)

    def _add(self, name: str, module: Any, value: Any, depth: int) -> None:
        if isinstance(value, SCALARS) or id(value) in self._seen or not depth:
            return
        if isinstance(value, torch.Tensor):
            self._seen.add(id(value))
            self._found.append((name, module, value))
            return
        if not isinstance(value, _CONTAINERS):
            if not _is_record(value):
                return
            value = vars(value)
        self._seen.add(id(value))
        if isinstance(value, dict) and len(value) <= _MOST_COPIED:
            self._mappings.append((name, module, value, dict(value), True))
        elif isinstance(value, list) or (len(value) <= _MOST_COPIED and not isinstance(value, tuple)):
            start = max(0, len(value) - _MOST_COPIED)
            self._collections.append((name, module, value, start, _tail(value, start)))
        if 0 < len(value) <= _MOST_FOLLOWED:
            for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
                self._add(_named(name, key), module, item, depth - 1)


class RandomState:
    """The state of the generators that a step may draw from."""

    def __init__(self, devices: Iterable[Any]) -> None:
        self._devices = [device for device in devices if device.type != "cpu"]
        self._numpy = sys.modules.get("numpy.random")
        self._torch = [torch.get_rng_state(), *(torch.get_device_module(one).get_rng_state(one) for one in self._devices)]
        self._others = (random.getstate(), self._numpy and self._numpy.get_state())

    def has_moved(self) -> bool:
        now = RandomState(self._devices)
        return now.as_values() != self.as_values()

    def as_values(self) -> list[Any]:
        python, numpy = self._others
        return [python, numpy and (numpy[1].tolist(), *numpy[2:]), *(state.tolist() for state in self._torch)]

    def restore(self) -> None:
        torch.set_rng_state(self._torch[0])
        for device, state in zip(self._devices, self._torch[1:]):
            torch.get_device_module(device).set_rng_state(state, device)
        random.setstate(self._others[0])
        if self._numpy:
            self._numpy.set_state(self._others[1])


@contextlib.contextmanager
def signals_deferred() -> Iterator[None]:
    """Runs the script's own handlers after the block, since a snapshot would undo a flag that they set within it."""
    numbers = _HANDLED_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    found = {number: signal.getsignal(number) for number in numbers}
    handlers = {number: one for number, one in found.items() if callable(one) and one is not signal.default_int_handler}
    arrived: list[tuple[Any, Any]] = []
    for number in handlers:
        signal.signal(number, lambda *signalled: arrived.append(signalled))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number, frame in arrived:
            handlers[number](number, frame)


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that a function's code mentions."""
    return set(code.co_names).union(*(names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _derived(module: Any) -> list[str]:
    """The weights that pruning and weight normalisation work out again in each pass."""
    names = (name.rpartition("_") for name, _ in (module.named_parameters(recurse=False) if module is not None else ()))
    return [weight for weight, _, ending in names if ending in ("orig", "v")]


def _is_record(value: Any) -> bool:
    """Whether it is an object of plain data, such as a running mean. One that holds a file or a lock is not ours to rewind."""
    fields = getattr(value, "__dict__", None)
    return (
        type(fields) is dict
        and not callable(value)
        and not inspect.ismodule(value)
        # Another thread may ask a Trainer to save or to stop at any moment.
        and not type(value).__module__.startswith("transformers.")
        and 0 < len(fields) <= 16
        and all(isinstance(field, (*SCALARS, *_CONTAINERS, torch.Tensor)) for field in fields.values())
    )


def _differs(mapping: dict[Any, Any], copy: dict[Any, Any], is_whole: bool) -> bool:
    values = mapping.values() if is_whole else list(map(mapping.get, copy))
    return len(values) != len(copy) or not all(map(operator.is_, values, copy.values()))


def _is_alike(now: Any, before: Any) -> bool:
    """Whether a value is unchanged. Only data count, since a library may well make its helper objects anew."""
    if now is before:
        return True
    if isinstance(now, (list, tuple)) and isinstance(before, (list, tuple)):
        return len(now) == len(before) and all(map(_is_alike, now, before))
    if isinstance(now, SCALARS) and isinstance(before, SCALARS):
        return bool(now == before)
    return not any(isinstance(value, (bool, int, float, str, torch.Tensor)) for value in (now, before))


def _has_changed(tensor: Any, version: int, copy: Any) -> bool:
    if copy is None:
        return _torch_internals.version(tensor) != version
    return not torch.equal(tensor, copy) and not (
        tensor.shape == copy.shape and torch.allclose(tensor, copy, 0, 0, equal_nan=True)
    )


def _tail(items: Any, start: int) -> list[Any]:
    return items[start:] if isinstance(items, list) else list(items)


def _named(owner: str, key: Any) -> str:
    return f"{owner}.{key}" if owner else str(key)
