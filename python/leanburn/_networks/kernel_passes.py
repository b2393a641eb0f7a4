"""Computes one network's calls by the kernels of the moment, as far as memory and the checks allow."""

from __future__ import annotations

import collections
import functools
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch

from .._client.errors import Contained, is_from_signal_handler, is_out_of_memory, quote
from .._client.loop import Loop
from .._client.settings import DETERMINISM
from . import internals, table
from .kernel import Kernel, UnfitError, autocast_of, gap, rounding, shape_of
from .memory import Memory
from .reasons import Reasons
from .structure import Structure, leaving_no_trace, read, statistics

# A shape is usual if this share of the calls have it. Only so many are counted.
_USUAL_SHARE, _MOST_SHAPES = 0.2, 256
# Another kernel's workspace is taken to need this share of what a step does.
_WORKSPACE = 0.1
_RECOMPUTING = ("gradient_checkpointing", "grad_checkpointing", "memory_efficient")

_CHANGED = (
    "the network has gained a hook, another layer or gradient checkpointing. `output_hidden_states` adds hooks too."
)
_REPLAYS = "the network draws random numbers in a call with no gradient, and a later call may have to repeat them."
_ODD_CALL = "the network is given a cache or another object, or is called inside a checkpoint or a recorded graph."
_THREADS = "another thread calls the network too."
_CHOSEN = "the script makes that choice by itself."
_RARE = "the shapes keep changing, and each new one would take long to start."


class KernelPasses:
    """It keeps no reference to the network's own module, which stays the script's to free."""

    def __init__(self, module: Any, loop: Loop, reasons: Reasons) -> None:
        self._module: Any = weakref.ref(module)
        self._loop, self._reasons = loop, reasons
        self._structure = structure = Structure(module)
        self._seen, self._statistics = structure.look(), statistics(structure.called)
        self._switches = [(one, name) for one in structure.fields for name in _RECOMPUTING if name in one]
        self.kernels: dict[str, Kernel] = {}
        self._shapes: collections.Counter[Any] = collections.Counter()
        self._calls = self._most_numbers = 0
        self._obstacle: str | None = None
        # The values that have agreed with the user's own, and the configurations that have been found to fit.
        self._compared: set[Any] = set()
        self._fitting: set[Any] = set()

    def is_known(self) -> bool:
        """Whether it has only the table's layers, with their own code and weights, on one device."""
        modules = [self._module(), *self._structure.inner.values()]
        codes = [one.forward for one in modules]
        codes += [
            value
            for one in modules
            for value in vars(one).values()
            if isinstance(value, (types.FunctionType, types.MethodType, functools.partial))
        ]
        weights = list(modules[0].parameters())
        return (
            all(table.is_kernel_layer(type(one)) and not internals.is_compiled(one) for one in modules[1:])
            and not any(internals.stranger(code, table.KERNEL_LIBRARIES) for code in codes)
            and not any(getattr(one, "max_norm", None) for one in modules)
            and all(type(one) is torch.nn.Parameter for one in weights)
            and len({one.device for one in weights}) == 1
            and weights[0].device.type in ("cpu", "cuda")
            and self._is_plain()
        )

    def first(self, forward: Any, arguments: Any, options: Any, declare: Callable[..., None]) -> Any:
        """Computes a call of the first step as written. `declare` gets the modules, and the tensors in and out."""
        inputs, versions = [], None
        with Contained():
            if torch.is_grad_enabled() and not self._see((arguments, options)) and not self.kernels:
                inputs = internals.tensors_in((arguments, options))
                versions, self._most_numbers = list(map(internals.version, inputs)), sum(map(torch.numel, inputs))
        output = self._as_written(forward, arguments, options)
        with Contained():
            # A network that changes its input could not be called again after a fault.
            if inputs and versions == list(map(internals.version, inputs)):
                declare([self._module(), *self._structure.inner.values()], inputs, internals.tensors_in(output))
        return output

    def compute(self, choice: dict[str, str], forward: Any, arguments: Any, options: Any) -> Any:
        """Returns the call's output, by as many of the chosen values as it allows."""
        chosen = {name: value for name, value in choice.items() if name in self.kernels}
        try:
            if torch.is_grad_enabled() and self.kernels:
                chosen = self._allowed(chosen, (arguments, options))
                chosen = {
                    name: label
                    for name, label in chosen.items()
                    if self._agrees(name, label, forward, arguments, options)
                }
                if chosen:
                    return self._tuned(chosen, forward, arguments, options)
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            self._give_up(chosen, error)
        # An error that is the script's own comes again here.
        return self._as_written(forward, arguments, options)

    def note_other_thread(self) -> None:
        self._obstacle = _THREADS

    def _as_written(self, forward: Any, arguments: Any, options: Any) -> Any:
        is_watched = not torch.is_grad_enabled() and self._module().training and not self._obstacle
        before = internals.random_states() if is_watched else None
        output = forward(*arguments, **options)
        if is_watched and before != internals.random_states():
            self._obstacle = _REPLAYS
        return output

    def _is_plain(self) -> bool:
        """Whether nothing but its layers sees a call, and none of those is computed twice."""
        module = self._module()
        tables = filter(None, (*self._structure.hooks, *internals.hook_tables(module)))
        is_hooked = any(internals.stranger(hook, ("leanburn",)) for hooks in tables for hook in hooks.values())
        recomputes = any(one[name] for one, name in self._switches) or any(map(vars(module).get, _RECOMPUTING))
        return not (is_hooked or recomputes)

    def _see(self, inputs: Any) -> str | None:
        """Counts a call's shape, and returns why it allows no setting."""
        self._shape = shape = shape_of(inputs)
        if shape is None or internals.is_replayed() or internals.has_static_graph():
            return _ODD_CALL
        self._calls += 1
        if shape in self._shapes or len(self._shapes) < _MOST_SHAPES:
            self._shapes[shape] += 1
        return DETERMINISM if self._loop.framework.is_deterministic() else self._obstacle

    def _allowed(self, chosen: dict[str, str], inputs: Any) -> dict[str, str]:
        obstacle, tensors = self._see(inputs), internals.tensors_in(inputs)
        allowed: dict[str, str] = {}
        # A look begins with the hooks, and leanburn's own may come and go.
        if chosen and not (self._structure.look()[1:] == self._seen[1:] and self._is_plain()):
            obstacle = _CHANGED
        is_usual = self._shapes[self._shape] >= max(2, _USUAL_SHARE * self._calls)
        for name, label in chosen.items():
            if (value := self.kernels[name].values.get(label)) is not None:
                cause = obstacle or (None if self.kernels[name].allows(tensors) else _CHOSEN)
                cause = cause or (_RARE if value.needs_usual_shape and not is_usual else None)
                self._reasons.note(name, cause)
                allowed |= {} if cause else {name: label}
        numbers = sum(one.numel() for one in tensors)
        # The memory of a call that is larger than all before it has not been seen.
        is_largest, self._most_numbers = self._most_numbers < numbers, max(self._most_numbers, numbers)
        if is_largest:
            self._fitting.clear()
        return allowed if allowed and not is_largest and self._fits(allowed, tensors[0].device) else {}

    def _fits(self, chosen: dict[str, str], device: Any) -> bool:
        if (key := tuple(chosen.items())) not in self._fitting:
            memory = Memory(device)
            memory.learn()
            added = sum(self.kernels[name].values[label].added_bytes for name, label in key)
            if memory.needed(added, 1 + _WORKSPACE) > memory.free():
                self._loop.settings.rule_out_for_memory(chosen)
                return False
            self._fitting.add(key)
        return True

    def _agrees(self, name: str, label: str, forward: Any, arguments: Any, options: Any) -> bool:
        """Compares the outputs with the user's own, at a value's first use. Dropout is off meanwhile."""
        kernel, device = self.kernels[name], internals.tensors_in((arguments, options))[0].device
        if kernel.checks_itself or (key := (name, label, autocast_of(device))) in self._compared:
            return True
        modules = [one for one in (self._module(), *self._structure.called) if not internals.is_batch_norm(one)]

        def outputs(forward: Any) -> list[Any]:
            with leaving_no_trace(self._statistics), internals.evaluating(modules):
                return [one.detach() for one in internals.tensors_in(forward(*arguments, **options))]

        with self._loop.set_aside(is_overhead=True):
            own, ours = outputs(forward), outputs(functools.partial(kernel.compute, label, forward))
            if not all(one.isfinite().all() for one in own):
                return False
            weights = [one for layer in modules for one in layer.parameters(recurse=False)] + own
            has_tf32 = internals.has_tf32(with_convolutions=device.type == "cuda")
            difference = gap(ours, own)
        if not difference <= rounding(weights, has_autocast=bool(autocast_of(device)), has_tf32=has_tf32):
            cause = f"the network's output differed by {difference:.2%} with {label}, so nothing was trained that way."
            self._loop.settings.keep(name, cause=cause)
            return False
        self._compared.add(key)
        return True

    def _tuned(self, chosen: dict[str, str], forward: Any, arguments: Any, options: Any) -> Any:
        for name, label in reversed(chosen.items()):
            forward = functools.partial(self.kernels[name].compute, label, forward)
        rewind = _rewinder(read(self._statistics))
        try:
            return forward(*arguments, **options)
        except BaseException:
            rewind()
            raise

    def _give_up(self, chosen: dict[str, str], error: Exception) -> None:
        if is_out_of_memory(error):
            self._loop.settings.rule_out_for_memory(chosen)
        elif chosen:
            cause = str(error) if isinstance(error, UnfitError) else f"another value failed ({quote(error)})."
            # The innermost setting is the likeliest cause.
            self._loop.settings.keep(next(reversed(chosen)), cause=cause)


def _rewinder(tensors: list[Any]) -> Callable[[], None]:
    """Gives a function that puts these statistics and the random numbers back, for a call that has failed."""
    groups: dict[Any, list[Any]] = {}
    for one in tensors:
        groups.setdefault(one.dtype, []).append(one)
    # One kernel copies a whole group.
    saved = [(group, torch.cat([one.flatten() for one in group])) for group in groups.values()]
    states = internals.random_states()

    def rewind() -> None:
        internals.set_random_states(states)
        for group, whole in saved:
            for one, before in zip(group, whole.split([one.numel() for one in group])):
                one.data.copy_(before.view(one.shape))

    return rewind
