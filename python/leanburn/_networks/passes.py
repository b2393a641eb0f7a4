"""Computes one network's calls in the configuration of the moment, as far as memory and the checks allow."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from .._client.errors import Contained
from .._client.loop import Loop
from .._client.settings import CHECKPOINTING, DETERMINISM, MICRO_BATCH_SIZE
from . import checkpointing, internals
from .call import Call, cache_of, tensors_of
from .kernel import rounding
from .memory import Footprint, Memory, Shape
from .micro_batch_size import Foresight
from .network import EVERY_SETTING, REGROUPING, Network
from .padding import AS_GIVEN, TRIMMED, Layout, Widths
from .texts import PaddingWatch, Texts, on_device

# After memory has run out, a pass has at most this share of the tokens that did not fit.
_RETREAT = 0.8
# Until it has been measured, a layer is taken to keep this many bytes for each number of its input.
_GUESSED_BYTES = 256
_MOST_BLIND_STEPS = 6

_READS_PADDING = "the loss reads the network's output at padded positions, so it may depend on how many there are."
_HAS_READ_PADDING = (
    "the loss has begun to read the network's output at padded positions, which in one step held that of the nearest "
    "token. Later steps run as written. To train without that step's error, keep `padding` and `micro_batch_size`."
)
_BLIND = "the network's calls get no gradient, so it is not known whether their padding is read."
_READS_CACHE = "the script reads the cache that the network returns. If it need not, pass `use_cache=False`."
_REPLAYS_DROPOUT = "the network is called again with the same random numbers, so its dropout has to stay as it is."
_PARALLEL = "the network calls other ranks, as under tensor or sequence parallelism, so all must take the same course."
_STATIC = "DDP has `static_graph`, and so expects the same graph in every step. Turn that off to have it tuned."
_HOOKED = "the parameters have hooks, which see each batch's gradient. It is tuned only without them."


class Choice(NamedTuple):
    batches: int = 1
    padding: str = AS_GIVEN
    recomputed: float = 1.0
    """The share of the user's own number of layers."""


class Passes:
    def __init__(self, network: Network, module: Any, loop: Loop, memory: Memory) -> None:
        self.network, self.memory, self._loop = network, memory, loop
        self.widths, self.padding = Widths(module), PaddingWatch()
        # Why its texts are never regrouped again.
        self._mismatch: str | None = None
        self._random_states: set[tuple[bytes, ...]] = set()
        # The calls to other ranks before the first calls of the network, and whether it has made any.
        self._collectives: Any = None
        self._calls_ranks = False
        self.is_cut_back = False
        """Whether memory has kept the last pass from being what was chosen."""
        self._is_seen, self._is_one_part, self._has_regrouped, self._most_tokens = False, False, False, 1
        self._footprint: Footprint | None = None
        self._layer: Footprint | None = None
        # The most tokens that may be tried, by the number of layers that recompute.
        self._ceilings: dict[int, float] = {}
        self._compared: set[Any] = set()

    def end_step(self) -> None:
        if self.padding.end_step():
            self._mismatch = _READS_PADDING
            if self._has_regrouped:
                self._loop.warn_once(_HAS_READ_PADDING)
        elif self.padding.blind_steps >= _MOST_BLIND_STEPS:
            self._mismatch = _BLIND
        self._is_seen, self._has_regrouped, self._random_states = False, False, set()

    def without_gradients(self, call: Call) -> Any:
        """Notes if it draws random numbers, since a script that caches gradients repeats them in a later call."""
        before = internals.random_states() if call.module.training else None
        output = call.as_written()
        if before is not None and before != internals.random_states():
            self._random_states.add(before)
        return output

    def see(self, call: Call, layers: list[Any], foresight: Foresight | None) -> dict[str, str]:
        """Takes a call that has gradients, with the layers that recompute. Returns why it does not allow a setting."""
        self.widths.note(call.shape.width)
        self._is_seen, self._collectives = True, internals.collectives() if self._footprint is None else None
        self.memory.learn()
        self._most_tokens = max(self._most_tokens, call.shape.tokens * self.memory.is_learning)
        # Each part of a reentrant checkpoint is a backward pass of its own, and DDP and hooks expect only one.
        has_ranks = torch.distributed.is_available() and torch.distributed.is_initialized()
        is_reentrant, has_hooks = checkpointing.is_reentrant(layers), self.network.has_gradient_hooks
        self._is_one_part = self.network.is_sharded or (is_reentrant and bool(has_ranks or has_hooks))
        if self._random_states and internals.random_states() in self._random_states:
            self._mismatch = _REPLAYS_DROPOUT
        if call.takes_cache:
            self._mismatch = call.obstacles[CHECKPOINTING]
        is_deterministic = self._loop.framework.is_deterministic()
        causes = [
            (EVERY_SETTING, self._calls_ranks and _PARALLEL),
            (EVERY_SETTING, internals.has_static_graph() and _STATIC),
            ([CHECKPOINTING], checkpointing.obstacle(layers, call, is_deterministic=is_deterministic)),
            (REGROUPING, (is_deterministic and DETERMINISM) or self._mismatch),
            (REGROUPING, self.network.is_cache_read and call.makes_cache and _READS_CACHE),
            (REGROUPING, self.network.is_sharded and call.makes_cache and "under FSDP it needs `use_cache=False`."),
            ([MICRO_BATCH_SIZE], (foresight and foresight.obstacle) or (has_hooks and _HOOKED)),
        ]
        found = {name: str(cause) for names, cause in reversed(causes) if cause for name in names}
        return found | call.obstacles | self.network.obstacles

    def watch(self, call: Call, texts: list[Texts], output: Any) -> None:
        """Takes the output of a call in the user's own shape."""
        if call.is_text:
            has_mask = not texts and torch.is_tensor(call.mask) and call.mask.ndim == 2
            real = texts[0].tokens if texts else call.mask.count_nonzero() if has_mask else call.shape.tokens
            self._loop.work.add_tokens(real, call.shape.tokens)
        before, self._collectives = self._collectives, None
        # FSDP gathers the weights in one group.
        self._calls_ranks |= before is not None and len(internals.collectives() - before) > self.network.is_sharded
        self.network.has_cached |= cache_of(output) is not None
        tensors = [one for one in tensors_of(output) if one.requires_grad]
        self.padding.watch(call.site, texts[:1], [one for one in tensors if one.ndim == 3])
        if tensors and self._is_seen and self.memory.is_learning:
            tensors[0].register_hook(self._learn)

    def _learn(self, _gradient: Any) -> None:
        with Contained():
            self.memory.learn()

    def layout(self, batches: list[Texts], value: str) -> Layout:
        # The comparison would be a further call to the other ranks, and trimming alone needs none.
        value = TRIMMED if self.network.is_sharded else value
        return Layout(batches, value, self.widths, is_one_part=self._is_one_part)

    def compute(
        self,
        call: Call,
        texts: list[Texts],
        usable: list[Texts],
        choice: Choice,
        layers: list[Any],
        foresight: Foresight | None,
    ) -> Any:
        """Returns the call's output, or None if it is to run as written.

        `texts` are its batch and those after it, of which the first are `usable`. `layers` may be spared.
        """
        self.is_cut_back = False
        if self._footprint is None or (layers and self._layer is None):
            return self._measure(call, texts, layers)
        free = self.memory.free()
        for layout, recomputed in self._plans(call, usable, choice, len(layers)):
            tokens = layout.tokens if layout else call.shape.tokens
            if self._fits(call, layout, tokens, recomputed, len(layers) - recomputed, free):
                self.memory.is_learning = False
                try:
                    return self._pass(call, texts, layout, layers[recomputed:], foresight)
                except torch.OutOfMemoryError:
                    self._ceilings[recomputed] = _RETREAT * tokens
            self.is_cut_back = True
        return None

    def _plans(
        self, call: Call, texts: list[Texts], choice: Choice, layers: int
    ) -> Iterator[tuple[Layout | None, int]]:
        """Each layout with the layers that recompute, from the chosen one to those that take less memory."""
        wanted = round(choice.recomputed * layers)
        for count in range(min(choice.batches, len(texts)), 1, -1):
            # With the last layer spared, the forward pass needs what the backward pass will, and it can be taken again.
            yield self.layout(texts[:count], choice.padding), min(wanted, max(layers - 1, 0))
        layout = self.layout(texts[:1], choice.padding) if texts and choice.padding != AS_GIVEN else None
        layout = layout if layout and layout.tokens < call.shape.tokens else None
        yield from ((layout, recomputed) for recomputed in range(wanted, layers + (layout is not None)))

    def _fits(self, call: Call, layout: Layout | None, tokens: int, recomputed: int, spared: int, free: float) -> bool:
        if self._footprint is None or any(
            tokens > most for count, most in self._ceilings.items() if count >= recomputed
        ):
            return False
        parts = layout.shapes if layout else [call.shape]
        largest = max(Shape(one.rows * one.width, one.width) for one in layout.batches) if layout else call.shape
        added = sum(map(self._footprint.of, parts)) - self._footprint.of(largest)
        added += spared * sum(map(self._layer.of, parts)) if self._layer else 0
        # A layer that recomputes needs room for the whole of a part.
        recomputes_all = not spared and checkpointing.recomputing(self.network.layers)
        growth = (max(largest, *parts) if recomputes_all else largest).tokens / self._most_tokens
        return (added <= 0 and not spared) or self.memory.needed(added, growth) <= free

    def _measure(self, call: Call, texts: list[Texts], layers: list[Any]) -> Any:
        """Computes the call in its own shape with the last layer spared, and counts what that keeps."""
        width = getattr(call.module.config, "hidden_size", 0) if call.is_text else 1
        guess = _GUESSED_BYTES * call.shape.tokens * width
        self.is_cut_back = True
        if layers and self.memory.needed(guess, call.shape.tokens / self._most_tokens) > self.memory.free():
            return None
        whole, layer = (Footprint(call.shape, self.network.parameters) for _ in range(2))
        with (
            contextlib.suppress(torch.OutOfMemoryError),
            whole.counting(),
            checkpointing.sparing(layers[-1:], layer.counting),
        ):
            output = call.as_written()
            self._footprint, self._layer, self.is_cut_back = whole, layer if layers else None, False
            self.watch(call, texts, output)
            return output
        return None

    def _pass(
        self, call: Call, texts: list[Texts], layout: Layout | None, spared: list[Any], foresight: Foresight | None
    ) -> Any:
        if layout is None:
            with checkpointing.sparing(spared):
                output = call.as_written()
            self.watch(call, texts, output)
            return output
        if not self.network.is_sharded and not self._agrees(call, layout):
            return None
        is_users = foresight is not None and foresight.is_users and len(layout.batches) > 1
        # Such a loss may write to a weight between its batches, and torch would then refuse the backward pass.
        unchecked = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda tensor: tensor)
        with checkpointing.sparing(spared), unchecked if is_users else contextlib.nullcontext():
            outputs, wholes = layout.compute(call.forward)
        # It may also leave out a batch that has overflowed, whose activations would spoil the others' gradients.
        if is_users and not wholes[0].isfinite().all():
            return None
        self.padding.watch(call.site, layout.batches, wholes)
        self._loop.work.add_tokens(sum(one.tokens for one in layout.batches), layout.tokens)
        self._has_regrouped = True
        if foresight is None or len(outputs) == 1:
            return call.output_of(outputs[0], call.form)
        return foresight.begin_group(self.network, call, outputs)

    def _agrees(self, call: Call, layout: Layout) -> bool:
        """Compares one batch's outputs with the user's own, at the first use of each kind of layout."""
        paddings = frozenset(texts.padding and texts.padding[:2] for texts in layout.batches) - {None, (False, False)}
        kind = (len(layout.batches), len(layout.shapes), layout.is_packed, layout.shares_rows, paddings, *call.fields)
        if kind in self._compared:
            return True
        texts = layout.batches[layout.hardest_batch]
        with self._loop.set_aside(is_overhead=True), torch.no_grad(), internals.evaluating(list(call.module.modules())):
            try:
                pairs = list(zip(layout.compute(call.forward)[0][layout.hardest_batch], call.forward(texts.fields)))
            finally:
                # Autocast would reuse these copies of the weights, which have no gradient.
                torch.clear_autocast_cache()
            is_real = on_device(texts.is_real, call.device)
            most = rounding(self.network.parameters, has_autocast=call.autocast[0], has_tf32=internals.has_tf32())
            real = [[(one[is_real] if one.ndim == 3 else one).double() for one in pair] for pair in pairs]
            gap: float = (
                torch.stack([(ours - own).norm() / own.norm().clamp(min=1e-30) for ours, own in real]).max().item()
            )
        if gap <= most:
            self._compared.add(kind)
        elif all(own.isfinite().all() for _, own in real):
            self._mismatch = (
                f"{self.network.name}'s output differed by {gap:.2%} when its texts were regrouped, so nothing was "
                "trained that way. A hook or a patch may mix them. If it has none, please report this."
            )
        return gap <= most
