"""Stands between the known networks and their callers for the settings that choose kernels."""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from typing import Any

import torch

from .._client.errors import Contained
from .._client.loop import Loop
from .._client.patches import replaced, wrapped
from .._client.settings import PADDING
from . import internals, table
from .attention import Attention
from .compile import Compile, has_user_compiled
from .kernel import Kernel
from .kernel_passes import KernelPasses
from .layout import Layout
from .reasons import Reasons
from .structure import without_shadows

# Each stands inside those before it.
_KERNELS: tuple[type[Kernel], ...] = (Layout, Attention, Compile)
# Another kernel may need a little more memory, in doublings.
_MEMORY = 0.15


class KernelTuner:
    """The first step shows the networks. Where one is not known as a whole, its known parts take its place."""

    latest: KernelTuner | None = None
    """The one whose wrappers are in place."""

    def __init__(self, loop: Loop) -> None:
        if KernelTuner.latest is not None:
            KernelTuner.latest.close()
        KernelTuner.latest, self._loop, self._settings = self, loop, loop.settings
        self._reasons = Reasons(loop.settings)
        self._networks: weakref.WeakKeyDictionary[Any, KernelPasses | None] = weakref.WeakKeyDictionary()
        # The names that we have declared, each with its first network's setting.
        self._declared: dict[str, Kernel] = {}
        self._is_busy, self._step, self._steps = False, -1, 0
        self._choice: dict[str, str] = {}
        self._choices = [self._choice]
        self._is_new_choice = False
        self._patches = contextlib.ExitStack()
        # A wrapper would have the script's own graphs compiled again.
        for kind in () if has_user_compiled() else table.kernel_classes(sys.modules):
            self._patches.enter_context(replaced(kind, internals.CALL, self._wrap))
        self._settings.expect()

    def close(self) -> None:
        self._patches.close()
        KernelTuner.latest = None if KernelTuner.latest is self else KernelTuner.latest

    def _wrap(self, native: Any) -> Any:
        def call(module: Any, *arguments: Any, **options: Any) -> Any:
            if torch.compiler.is_compiling() or internals.frame_callback() or self._is_busy:
                return native(module, *arguments, **options)
            return self._call(functools.partial(native, module), module, arguments, options)

        return call

    def _call(self, forward: Any, module: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        passes = None
        with Contained():
            passes = self._passes_of(module)
        if passes is None:
            return forward(*arguments, **options)
        self._is_busy = True
        try:
            if self._steps == 1:
                return passes.first(forward, arguments, options, lambda *seen: self._declare(passes, *seen))
            return passes.compute(self._choice, forward, arguments, options)
        finally:
            self._is_busy = False

    def _passes_of(self, module: Any) -> KernelPasses | None:
        """None for a call that is to run as written, with its parts in view."""
        if (self._steps > 1 and not self._declared) or KernelTuner.latest is not self:
            return None
        if not self._settings.is_fetcher() and (passes := self._networks.get(module)) is not None:
            passes.note_other_thread()
        if (step := self._loop.step()) is None:
            return None
        if step != self._step:
            self._begin_step(step)
        if self._steps == 1 and module not in self._networks and type(module) in table.kernel_classes(sys.modules):
            passes = KernelPasses(module, self._loop, self._reasons)
            self._networks[module] = passes if passes.is_known() else None
        return self._networks.get(module)

    def _begin_step(self, step: int) -> None:
        self._step, self._steps = step, self._steps + 1
        self._reasons.end_step(lambda: False)
        labels = {name: self._settings.label(name) for name in self._declared}
        self._choice = {name: label for name, label in labels.items() if label and self._settings.is_tuned(name)}
        self._is_new_choice = self._choice not in self._choices
        self._choices += [self._choice] * self._is_new_choice

    def _declare(self, passes: KernelPasses, modules: list[Any], inputs: list[Any], outputs: list[Any]) -> None:
        """Declares each setting that has something to act on, unless the script has one of that name."""
        for kind in _KERNELS:
            if kind.name in self._settings.names and kind.name not in self._declared:
                continue
            kernel = kind(modules, inputs, outputs, self._aside)
            # Leaving out padding gives each call other shapes.
            if PADDING in self._settings.names and self._loop.work.has_padding():
                kernel.values = {label: one for label, one in kernel.values.items() if not one.needs_usual_shape}
            if not kernel.values:
                continue
            if not self._declared:
                self._patches.enter_context(wrapped(torch.nn.Module, "__getstate__", without_shadows))
            passes.kernels[kind.name] = kernel
            first = self._declared.setdefault(kind.name, kernel)
            all_of_kind = [one.kernels.get(kind.name) for one in self._networks.values() if one is not None]
            prices = [
                sum(one.values[label].start_s for one in all_of_kind if one and label in one.values)
                for label in first.values
            ]
            self._settings.applied_by_us.add(kind.name)
            self._settings.declare(
                kind.name,
                [first.own, *first.values],
                time_ratios=[1.0, *(one.time_ratio for one in first.values.values())],
                start_s=[0.0, *prices],
                memory=[0.0, *(_MEMORY for _ in first.values)],
                settling_steps=0,
            )

    def _aside(self) -> Any:
        """What the first step of a configuration adds is measured as its price, which later runs go by."""
        return contextlib.nullcontext() if self._is_new_choice else self._loop.set_aside(is_overhead=True)
