"""Runs the user's loss on the user's own batches, with the model's outputs taken from the parts.

That costs little, since no layer is computed again. The loss then logs what it would have logged, and its
value shows in every step whether the parts have added up to the same.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .. import _torch_internals
from . import graphs, obstacles, trees
from .passes import Piece
from .patching import replaced
from .samples import Part, Samples, widened

# An output with more features than this, as logits have, is too large to keep for a whole step.
_MOST_FEATURES = 16384

# How a tensor's second dimension follows the samples: an axis and what is added to its width, or None.
Layout = Any
_UNRELATED = "unrelated"


@dataclass
class _Call:
    module: Any
    inputs: list[Any]
    output: Any
    trained: list[bool]


@dataclass
class _Sighting:
    """The shapes of a call in a survey."""

    module: Any
    callers: list[Any]
    inputs: list[Any]
    outputs: list[tuple[Any, Any, Any]]
    """The key, the shape and the graph's node of each tensor."""


class Survey:
    """Finds the blocks: the outermost modules whose outputs can be kept, and can be told apart by sample."""

    def __init__(self, networks: list[Any], rows_per_sample: int) -> None:
        self._modules = list(dict.fromkeys(module for network in networks for module in _reachable(network)))
        self._rows_per_sample = rows_per_sample
        self._passes: list[tuple[Part | None, list[_Sighting]]] = []

    @contextlib.contextmanager
    def observing(self, piece: Piece) -> Iterator[None]:
        sightings: list[_Sighting] = []
        callers: list[Any] = []

        def watch(module: Any, forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            inputs = [tensor.shape for tensor in trees.tensors((arguments, options))]
            callers.append(module)
            try:
                output = forward(*arguments, **options)
            finally:
                callers.pop()
            outputs = [(key, leaf.shape, leaf.grad_fn) for key, leaf in trees.leaves(output) if torch.is_tensor(leaf)]
            sightings.append(_Sighting(module, list(callers), inputs, outputs))
            return output

        with _forwards_replaced(self._modules, watch):
            yield
        for sighting in sightings:
            # A model's own loss is for its part alone, and is left out if the user's loss does not use it.
            used = (one for one in sighting.outputs if piece.part is None or one[0] != "loss" or one[2] in piece.nodes)
            sighting.outputs = [(key, shape, None) for key, shape, _ in used]
        self._passes.append((piece.part, sightings))

    def blocks(self) -> Blocks:
        unfit = {one.module for part, sightings in self._passes for one in sightings if not self._can_keep(one, part)}
        passes = [
            (part, [one for one in sightings if one.module not in unfit and unfit.issuperset(one.callers)])
            for part, sightings in self._passes
        ]
        calls = [one.module for one in passes[0][1]]
        if not any(True for module in calls for _ in module.parameters()):
            raise obstacles.UnsafeError(
                "no layer with parameters gives one row for each sample, so the loss cannot be checked on your own "
                "batches. Compute it outside any compiled or scripted module."
            )
        if any([one.module for one in sightings] != calls for _, sightings in passes):
            raise obstacles.UnsafeError(obstacles.TOGETHER)
        inputs, outputs = [], []
        for call in range(len(calls)):
            seen = [(part, sightings[call]) for part, sightings in passes]
            inputs.append(self._layouts([(part, one.inputs) for part, one in seen]))
            outputs.append(self._layouts([(part, [shape for _, shape, _ in one.outputs]) for part, one in seen]))
        if passes[0][0] is not None and any(_UNRELATED in layouts for layouts in outputs):
            raise obstacles.UnsafeError(
                "a layer gives a tensor that cannot be cut by sample. Return attention maps only in evaluation."
            )
        return Blocks(calls, inputs, outputs)

    def _can_keep(self, sighting: _Sighting, part: Part | None) -> bool:
        shapes = [shape for _, shape, _ in sighting.outputs]
        is_small = not any(len(shape) > 2 and shape[-1] > _MOST_FEATURES for shape in shapes)
        return bool(shapes) and is_small and (part is None or all(shape[:1] == (self._rows(part),) for shape in shapes))

    def _rows(self, part: Part) -> int:
        return 1 if part.is_packed else len(part.samples) * self._rows_per_sample

    def _layouts(self, seen: list[tuple[Part | None, list[Any]]]) -> list[Layout]:
        def fits(layout: Layout, shapes: tuple[Any, ...]) -> bool:
            rests = set()
            for (part, _), shape in zip(seen, shapes):
                if part is None or shape[:1] != (self._rows(part),) or (layout is None and part.is_packed):
                    return False
                if layout is not None and shape[1:2] != (part.widths[layout[0]] + layout[1],):
                    return False
                rests.add(shape[1 if layout is None else 2 :])
            return len(rests) == 1

        first = seen[0][0]
        layouts = [*((axis, shift) for axis in range(len(first.widths) if first else 0) for shift in (0, -1)), None]
        by_tensor = zip(*(shapes for _, shapes in seen))
        return [next((one for one in layouts if fits(one, shapes)), _UNRELATED) for shapes in by_tensor]


@dataclass(frozen=True)
class Blocks:
    """The calls that a pass makes to its blocks, each with the layouts of its tensors."""

    calls: list[Any]
    inputs: list[list[Layout]]
    outputs: list[list[Layout]]

    @functools.cached_property
    def modules(self) -> set[Any]:
        return {module for block in self.calls for module in block.modules()}


class Record:
    """What the blocks gave in each piece of a step. With a `rounding`, their inputs are compared too."""

    def __init__(self, blocks: Blocks, samples: Samples | None, rounding: float | None) -> None:
        self._blocks, self._samples, self._rounding = blocks, samples, rounding
        self._parts: list[Any] = []
        self._calls: list[list[_Call]] = []
        self._joined: dict[tuple[int, bool, int], Any] = {}
        self._graphs: set[graphs.Signature] = set()
        self.is_spoilt = False
        """Whether the user's own batches have asked a block for something else than the parts did."""

    @contextlib.contextmanager
    def observing(self, piece: Piece) -> Iterator[None]:
        calls: list[_Call] = []

        def record(module: Any, forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            inputs = [_kept(leaf) for _, leaf in trees.leaves((arguments, options))] if self._rounding else []
            output = forward(*arguments, **options)
            calls.append(_Call(module, inputs, trees.mapped(lambda _, found: _kept(found[0]), [output]), self._trained(module)))
            return output

        with _forwards_replaced(self._blocks.calls, _outermost(record)):
            yield
        if [call.module for call in calls] != self._blocks.calls:
            raise obstacles.OddStepError
        self._parts.append(piece.part)
        self._calls.append(calls)

    def replay(self, index: int, loss_of: Callable[[], Any]) -> Any:
        """Answers the calls for the user's batch with this index, and returns its loss. Any other call is computed."""
        served = 0
        roots: list[Any] = []

        def serve(module: Any, forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            nonlocal served
            if not self.is_spoilt and self._blocks.calls[served : served + 1] == [module]:
                given = [leaf for _, leaf in trees.leaves((arguments, options))]
                if not self._rounding or self._is_asked_alike(index, served, given):
                    served += 1
                    roots.extend(leaf.grad_fn for leaf in given if torch.is_tensor(leaf))
                    return self._output(index, served - 1)
                self.is_spoilt = True
            return forward(*arguments, **options)

        self.is_spoilt |= index >= len(self._samples.batches if self._samples else self._calls)
        with _forwards_replaced(self._blocks.calls, _outermost(serve)):
            loss = loss_of()
        if self._rounding and self._samples and loss is not None:
            # Losses of equal value have other gradients if one of the batches detaches a term.
            self._graphs.add(graphs.signature(graphs.nodes_of([loss.grad_fn, *roots]), with_factors=True))
        self.is_spoilt |= served < len(self._blocks.calls) or len(self._graphs) > 1
        return loss

    def _trained(self, block: Any) -> list[bool]:
        return [parameter.requires_grad for parameter in block.parameters()] if self._rounding else []

    def _output(self, index: int, call: int) -> Any:
        layouts, places = self._blocks.outputs[call], iter(range(1 << 30))

        def of_own_batch(key: Any, found: list[Any]) -> Any:
            (leaf,) = found
            if not torch.is_tensor(leaf):
                return leaf
            if self._samples is not None and key == "loss" and not leaf.ndim:
                return None
            tensor = leaf.detach()
            if self._samples is not None:
                place = next(places)
                tensor = self._rows(self._samples, index, (call, False, place), layouts[place])
            return tensor.requires_grad_(leaf.requires_grad).clone()

        return trees.mapped(of_own_batch, [self._calls[index if self._samples is None else 0][call].output])

    def _is_asked_alike(self, index: int, call: int, given: list[Any]) -> bool:
        samples, layouts, place = self._samples, self._blocks.inputs[call], -1
        calls = [calls[call] for calls in (self._calls if samples else self._calls[index : index + 1])]
        recorded, trained = [one.inputs for one in calls], self._trained(calls[0].module)
        if any(len(one.inputs) != len(given) or one.trained != trained for one in calls):
            return False
        for leaf, *theirs in zip(given, *recorded):
            if not torch.is_tensor(leaf):
                if any(isinstance(other, torch.Tensor) or other != _kept(leaf) for other in theirs):
                    return False
                continue
            place += 1
            if any(getattr(other, "requires_grad", None) != leaf.requires_grad for other in theirs):
                return False
            if samples is not None and layouts[place] != _UNRELATED:
                theirs = [self._rows(samples, index, (call, True, place), layouts[place])]
                if leaf.shape != theirs[0].shape:
                    return False
                leaf, *theirs = (_without_padding(one, samples, index, layouts[place]) for one in (leaf, *theirs))
            if not all(
                self._is_close(leaf.detach(), other.detach()) for other in theirs if samples is None or other.shape == leaf.shape
            ):
                return False
        return True

    def _is_close(self, given: Any, recorded: Any) -> bool:
        if given.shape != recorded.shape or torch.equal(given, recorded):
            return bool(given.shape == recorded.shape)
        return given.is_floating_point() and bool((given - recorded).float().norm() <= self._rounding * given.float().norm())

    def _rows(self, samples: Samples, index: int, place: tuple[int, bool, int], layout: Layout) -> Any:
        """What a tensor would have been for the user's batch. Its padding holds no result."""
        if place not in self._joined:
            call, is_input, position = place
            trees_of_parts = (calls[call].inputs if is_input else calls[call].output for calls in self._calls)
            found = [
                [leaf for key, leaf in trees.leaves(tree) if torch.is_tensor(leaf) and (leaf.ndim or key != "loss")]
                for tree in trees_of_parts
            ]
            by_sample = [
                _unpacked(tensors[position].detach(), part, samples, layout) for tensors, part in zip(found, self._parts)
            ]
            widest = layout and max(tensor.shape[1] for tensor in by_sample)
            self._joined[place] = torch.cat([widened(tensor, widest) if layout else tensor for tensor in by_sample])
        own = samples.own_parts[index]
        rows = self._joined[place][samples.rows(own.samples, self._parts)]
        return widened(rows, own.widths[layout[0]] + layout[1]) if layout else rows


def _unpacked(tensor: Any, part: Part, samples: Samples, layout: Layout) -> Any:
    if not part.is_packed:
        return tensor
    lengths = [samples.axes[0].lengths[sample] for sample in part.samples]
    texts = widened(tensor, sum(lengths))[0].split(lengths)
    return torch.nn.utils.rnn.pad_sequence([text[: len(text) + layout[1]] for text in texts], batch_first=True)


def _without_padding(tensor: Any, samples: Samples, index: int, layout: Layout) -> Any:
    if not layout:
        return tensor
    lengths = [samples.axes[layout[0]].lengths[sample] + layout[1] for sample in samples.own_parts[index].samples]
    ends = torch.tensor(lengths * samples.format.rows_per_sample, device=tensor.device)
    return tensor[torch.arange(tensor.shape[1], device=tensor.device) < ends[:, None]]


def _kept(leaf: Any) -> Any:
    """A copy that holds no graph. An object such as a cache is dropped."""
    if torch.is_tensor(leaf):
        return leaf.detach().clone().requires_grad_(leaf.requires_grad)
    return leaf if isinstance(leaf, trees.SCALARS) else None


def _reachable(module: Any) -> Iterator[Any]:
    """The modules whose `forward` can be replaced with no effect on a compiled graph."""
    if isinstance(module, torch.jit.ScriptModule) or _torch_internals.is_compiled_in_place(module):
        return
    if not isinstance(module, torch.nn.parallel.DistributedDataParallel):
        yield module
    if not _torch_internals.is_compiled(module):
        for child in module.children():
            yield from _reachable(child)


def _outermost(function: Callable[..., Any]) -> Callable[..., Any]:
    """Passes over the calls that one block makes to another."""
    is_within = False

    def call(module: Any, forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        nonlocal is_within
        if is_within:
            return forward(*arguments, **options)
        is_within = True
        try:
            return function(module, forward, *arguments, **options)
        finally:
            is_within = False

    return call


@contextlib.contextmanager
def _forwards_replaced(modules: Iterable[Any], function: Callable[..., Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for module in dict.fromkeys(modules):
            forward = functools.update_wrapper(functools.partial(function, module, module.forward), module.forward, updated=())
            stack.enter_context(replaced(module, "forward", forward))
        yield
