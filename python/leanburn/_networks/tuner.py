"""Stands between a run's networks and their callers. It declares the settings, and chooses each call's course."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import math
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from transformers import PreTrainedModel

from .._client.errors import Contained
from .._client.loop import Loop
from .._client.patches import replaced
from .._client.settings import CHECKPOINTING, MICRO_BATCH_SIZE
from . import checkpointing, internals, padding, table
from .call import Call
from .memory import Memory
from .micro_batch_size import Foresight
from .network import COMPILED, EVERY_SETTING, REGROUPING, Network
from .passes import Choice, Passes
from .reasons import Reasons
from .texts import Texts, read

# A configuration is ruled out once memory has cut this many more of its passes back than not.
_CUT_PASSES = 3
# After this many steps, a call in the user's own configuration is not looked at.
_WATCHED_STEPS = 10
_UNSEEN = (
    "the first steps train none of the networks that leanburn knows, or have them frozen. In a loop of your own, "
    "`run.accumulate` takes any model."
)
_RECOMPUTES = "the trainer has a loss of its own, and its batches are then joined only where no layer recomputes."
_ODD_TEXTS = (
    "the texts have positions that start again under a mask, a mask with other values than 0 and 1, or no token."
)


class Tuner:
    latest: Tuner | None = None
    """The one whose wrappers are in place."""

    def __init__(self, loop: Loop) -> None:
        if Tuner.latest is not None:
            Tuner.latest.close()
        Tuner.latest, self.loop, self._settings, self._reasons = self, loop, loop.settings, Reasons(loop.settings)
        self.foresight: Foresight | None = None
        self._networks: weakref.WeakKeyDictionary[Any, Passes | None] = weakref.WeakKeyDictionary()
        self._memories: dict[Any, Memory] = {}
        self._labels: Any = None
        self._is_busy, self._step, self._steps = False, -1, 0
        # What the first step has shown.
        self._layers: set[int] = set()
        self._first_texts: list[tuple[Any, list[Texts]]] = []
        self._cuts: collections.Counter[Choice] = collections.Counter()
        self._patches = contextlib.ExitStack()
        for kind in set(_subclasses(PreTrainedModel)):
            if kind.__module__.startswith("transformers.models.") and "forward" in vars(kind):
                self._patches.enter_context(replaced(kind, "forward", functools.partial(self._wrap, kind)))
        self._settings.expect()

    def close(self) -> None:
        self._patches.close()
        Tuner.latest = None if Tuner.latest is self else Tuner.latest

    def expect(self, model: Any) -> None:
        """Takes a trainer's model before the steps, so that a setting which no call shows still gets a reason."""
        self._declare_layers(checkpointing.recomputing(model.modules()))
        self._memory_of(next(model.parameters()).device)
        is_compiled = any(map(internals.is_compiled, model.modules()))
        self._reasons.assumed = dict.fromkeys(EVERY_SETTING, COMPILED if is_compiled else _UNSEEN)

    def foresee(self, foresight: Foresight | None) -> None:
        """Takes the batches of a trainer's next step. Gradients that still wait go through their network first."""
        earlier, self.foresight = self.foresight, foresight
        if earlier is not None:
            earlier.settle()
            if earlier.veto is not None:
                self._reasons.overrule(MICRO_BATCH_SIZE, earlier.veto)

    def begin_step(self, step: int) -> None:
        """Draws the conclusions from the step before."""
        if step == self._step:
            return
        self._step, self._steps, self._first_texts = step, self._steps + 1, []
        for passes in filter(None, self._networks.values()):
            passes.end_step()
        for memory in self._memories.values():
            memory.begin_step()
        if self._steps > 1:
            self._reasons.end_step(lambda: all(map(Memory.is_half_empty, self._memories.values())))

    def _wrap(self, kind: type, native: Any) -> Any:
        # A compiler may trace this, so it does no more than transformers' own decorators do.
        def forward(module: Any, *arguments: Any, **options: Any) -> Any:
            if torch.compiler.is_compiling():
                return native(module, *arguments, **options)
            return self._forward(kind, native, module, arguments, options)

        return forward

    def _forward(
        self, kind: type, native: Any, module: Any, arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        if Tuner.latest is not self or (step := self.loop.step()) is None or self._is_busy:
            return native(module, *arguments, **options)
        call = passes = None
        with Contained() as attempt:
            self.begin_step(step)
            passes = self._passes_of(kind, native, module)
            call = None if passes is None else Call(passes.network, native, module, arguments, options)
        self._note_fault(attempt)
        # The labels that a head is given show whether its loss may read the padding.
        outer, self._labels = self._labels, options.get("labels", self._labels)
        try:
            if passes is None or call is None:
                return native(module, *arguments, **options)
            self._is_busy = True
            return self._with_gradients(passes, call) if torch.is_grad_enabled() else passes.without_gradients(call)
        finally:
            self._is_busy, self._labels = False, outer

    def _with_gradients(self, passes: Passes, call: Call) -> Any:
        texts: list[Texts] = []
        output = self.foresight and self.foresight.share(passes.network, call)
        with Contained() as attempt:
            if output is None and (self._steps <= _WATCHED_STEPS or any(map(self._settings.label, self._ours()))):
                texts, output = self._tuned(passes, call)
        if output is None:
            # An error that is the script's own comes again here.
            output = call.as_written()
            with Contained():
                passes.watch(call, texts, output)
        self._note_fault(attempt)
        return output

    def _tuned(self, passes: Passes, call: Call) -> tuple[list[Texts], Any]:
        """The texts from this call's on, and its output unless it is to run as written."""
        network, foresight = passes.network, self.foresight
        # Known code changes no network between the batches of a step.
        if foresight is None or foresight.is_users or foresight.index == 0 or self._steps == 1:
            network.refresh(call.module)
        if not (network.is_trained or any(one.requires_grad for one in call.fields.values())):
            return [], None
        layers = [layer for layer in checkpointing.recomputing(network.layers) if layer.training]
        causes, texts = passes.see(call, layers, foresight), []
        # A layer that recomputes would meet whatever a later batch's loss has done to it.
        must_spare = foresight is not None and foresight.is_users and bool(layers)
        if must_spare and (CHECKPOINTING in causes or (self._steps > 1 and not self._settings.is_tuned(CHECKPOINTING))):
            causes.setdefault(MICRO_BATCH_SIZE, _RECOMPUTES)
        is_open = any(self._settings.is_tuned(name) and name not in causes for name in REGROUPING)
        if (is_open or self._steps == 1) and call.is_text and (call.mask is None or "attention_mask" in call.fields):
            texts = foresight.texts(network, call, is_wanted=MICRO_BATCH_SIZE not in causes) if foresight else []
            texts = texts or read([(call.fields, self._labels)], network)
        usable = list(itertools.takewhile(lambda one: one.can_sort or (one.can_pack and not call.makes_cache), texts))
        if texts and not (usable and (all(one.can_sort for one in usable) or all(one.can_pack for one in usable))):
            causes = dict.fromkeys(REGROUPING, _ODD_TEXTS) | causes
        for name in [CHECKPOINTING] * bool(layers) + [*REGROUPING] * call.is_text:
            self._reasons.note(name, causes.get(name))
        if self._steps == 1:
            if call.is_text and foresight and foresight.own_size < self.loop.local_batch_size():
                self.loop.micro_batch_size.declare_from(foresight.own_size)
            self._declare(passes, layers, texts, may_join=MICRO_BATCH_SIZE not in causes)
            return texts, None
        allowed = [name for name in self._ours() if self._settings.is_tuned(name) and name not in causes]
        choice = self._choice(allowed)
        choice = Choice(1, *choice[1:]) if must_spare and choice.recomputed else choice
        # The second step is the user's own too, and measures the memory.
        if not allowed or (choice == Choice() and self._steps > 2):
            return texts, None
        usable = list(itertools.takewhile(lambda one: passes.padding.is_unread(call.site, one), usable))
        output = passes.compute(call, texts, usable, choice, layers * (CHECKPOINTING in allowed), foresight)
        self._cuts[choice] += 1 if passes.is_cut_back else -1
        if self._cuts[choice] >= _CUT_PASSES and choice != Choice():
            self._settings.rule_out_for_memory(EVERY_SETTING)
        return texts, output

    def _ours(self) -> list[str]:
        """In a loop of the user's own, the micro-batch size is for that loop to apply."""
        return [name for name in EVERY_SETTING if name in self._settings.applied_by_us]

    def _choice(self, allowed: list[str]) -> Choice:
        layers, value, size = (self._settings.label(name) if name in allowed else None for name in EVERY_SETTING)
        batches, foresight = 1, self.foresight
        if size and foresight and foresight.veto is None and not self._reasons.was_denied(MICRO_BATCH_SIZE):
            batches = math.ceil(int(size) / foresight.own_size)
        share = min(1.0, int(layers.split()[0]) / max(len(self._layers), 1)) if layers else 1.0
        return Choice(batches, value or padding.AS_GIVEN, share)

    def _declare(self, passes: Passes, layers: list[Any], texts: list[Texts], *, may_join: bool) -> None:
        self._declare_layers(layers)
        if not texts or any(texts[0] in known for _, known in self._first_texts):
            return
        self._first_texts += [
            (passes.layout, batches) for batches in ([texts] if may_join else [[one] for one in texts])
        ]
        padding.declare(self._settings, self._first_texts)

    def _declare_layers(self, layers: list[Any]) -> None:
        if not self._layers.issuperset(map(id, layers)):
            self._layers.update(map(id, layers))
            checkpointing.declare(self._settings, len(self._layers))

    def _passes_of(self, kind: type, native: Any, module: Any) -> Passes | None:
        """None for a model that holds a network, as a head does."""
        if module not in self._networks:
            self._networks[module] = None
            inner = itertools.islice(module.modules(), 1, None)
            if table.row_of(kind) or not any(isinstance(one, PreTrainedModel) for one in inner):
                network = Network(kind, native, is_vouched=self.loop.plan.micro_batch_size is not None)
                self._networks[module] = Passes(network, module, self.loop, self._memory_of(module.device))
        return self._networks[module]

    def _memory_of(self, device: Any) -> Memory:
        return self._memories.setdefault(device, Memory(device))

    def _note_fault(self, attempt: Contained) -> None:
        if attempt.is_out_of_memory:
            self._settings.rule_out_for_memory(EVERY_SETTING)
        elif attempt.fault:
            for name in self._ours():
                self._settings.keep(name, cause=attempt.fault)


def _subclasses(kind: Any) -> Iterator[type]:
    for subclass in kind.__subclasses__():
        yield from (subclass, *_subclasses(subclass))
