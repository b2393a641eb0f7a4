"""The setting `compile`: a network's repeated blocks go through `torch.compile`, each by itself."""

from __future__ import annotations

import collections
import contextlib
import functools
import importlib.util
import itertools
import logging
import os
import shutil
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._client.errors import Contained
from .._client.settings import COMPILE
from . import internals
from .kernel import Kernel, UnfitError, Value, autocast_of, gap, rounding, shape_of
from .structure import leaving_no_trace, read, shadowed, statistics

# With an empty cache: the seconds to start the compiler and for each kind of block, and the ratio of a step's time.
_EXPECTED = {"cpu": (20.0, 12.0, 0.92), "cuda": (15.0, 10.0, 0.8)}
# A block is built for at most this many shapes.
_MOST_SHAPES = 4
# Gradients may differ this many times as much as outputs, since an activation near zero can land on its other side.
_GRADIENT_SLACK = 25
_CONTAINERS = (torch.nn.Sequential, torch.nn.ModuleList)


class Compile(Kernel):
    name, own, checks_itself = COMPILE, "off", True

    def __init__(self, modules: list[Any], inputs: list[Any], outputs: list[Any], aside: Callable[[], Any]) -> None:
        blocks = repeated_blocks(modules) if any(one.requires_grad for one in outputs) else []
        self._slots, self._blocks = [(one, "forward") for one in blocks], [Block(one, aside) for one in blocks]
        self.values, device = {}, inputs[0].device.type
        if blocks and _has_compiler(device) and self.allows(inputs):
            start, each, ratio = _EXPECTED[device]
            kinds = len(set(map(repr, blocks)))
            self.values["blocks"] = Value(ratio, start + each * kinds, needs_usual_shape=True)

    def allows(self, _inputs: list[Any]) -> bool:
        return not has_user_compiled()

    def compute(self, _value: str, forward: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        # No graph is used that has not been compared.
        with (
            shadowed(self._slots, self._blocks),
            torch.compiler.set_stance("fail_on_recompile"),
            internals.compiling_blocks(),
        ):
            return forward(*arguments, **options)


def has_user_compiled() -> bool:
    return internals.compiled_graphs() > Block.graphs


def repeated_blocks(modules: list[Any]) -> list[Any]:
    """The outermost members of the network's lists that recur, and that are no stages of such blocks themselves."""

    def recurring(lists: Any) -> list[Any]:
        members = [one for held in lists if isinstance(held, _CONTAINERS) for one in held]
        members = [one for one in dict.fromkeys(members) if any(True for _ in one.children())]
        counts = collections.Counter(map(type, members))
        return [one for one in members if counts[type(one)] > 1 and not isinstance(one, _CONTAINERS)]

    found = recurring(modules)
    stages = {type(one) for one in found if recurring(one.modules())}
    found = [one for one in found if type(one) not in stages]
    inside = {inner for one in found for inner in one.modules() if inner is not one}
    return [one for one in found if one not in inside and "forward" not in vars(one)]


def _has_compiler(device: str) -> bool:
    if device == "cuda":
        return importlib.util.find_spec("triton") is not None and bool(shutil.which(os.environ.get("CC", "gcc")))
    return shutil.which(os.environ.get("CXX", "g++")) is not None


def _forward(function: Any, module: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return function(module, *arguments, **options)


@functools.cache
def _compiled() -> Any:
    """The graphs hang on our own function, so none of the script's gets any. They draw torch's own random numbers."""
    return torch.compile(_forward, fullgraph=True, dynamic=False, options={"fallback_random": True})


class Block:
    """Takes the place of a block's `forward`."""

    graphs = 0
    """Those that leanburn has compiled in this process."""

    def __init__(self, module: Any, aside: Callable[[], Any]) -> None:
        self.module, self._aside, inner = module, aside, list(module.modules())
        self.weights = [(one, name) for one in inner for name, _ in one.named_parameters(recurse=False)]
        self.statistics, self.modes = statistics(inner), [(one, "training") for one in inner]
        # A graph holds these as constants.
        self.numbers = [
            (one, name) for one in inner for name, value in vars(one).items() if type(value) in (int, float)
        ]
        self._own_numbers = read(self.numbers)
        self.function = type(module).forward
        # For each kind of call that has been built, which of its tensors get a gradient.
        self._built: dict[Any, list[bool]] = {}

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if not torch.is_grad_enabled() or internals.is_replayed():
            return self.function(self.module, *arguments, **options)
        if (shape := shape_of((arguments, options))) is None:
            raise UnfitError("a block is given an object, such as a cache. With `use_cache=False` it may not be.")
        call = _Pass(self, (arguments, options))
        if call.numbers != self._own_numbers:
            raise UnfitError("the script changes a layer's options, such as its dropout rate or its momentum.")
        tensors = [*internals.tensors_in((arguments, options)), *read(self.weights)]
        if not any(one.requires_grad for one in tensors):
            return self.function(self.module, *arguments, **options)
        forms = [(one.requires_grad, one.dtype, one.stride()) for one in tensors]
        kind = (shape, call.autocast, *forms, *call.modes)
        if kind not in self._built:
            if len(self._built) == _MOST_SHAPES:
                raise UnfitError(
                    "the shapes, the modes or the frozen layers keep changing, and each change is compiled anew."
                )
            with self._aside():
                self._built[kind] = self._build(call, tensors)
        outputs = _Compiled.apply(call, *_only(tensors, self._built[kind]))
        return call.output_of(outputs)

    def _build(self, call: _Pass, tensors: list[Any]) -> list[bool]:
        """Compiles both passes, and holds them to the user's own. Returns which tensors get a gradient."""
        own, before = self._results(call, _forward, tensors), internals.compiled_graphs()
        if call.differentiable_outputs > 1:
            raise UnfitError("a block has several outputs, and the script may take one's gradient through another.")
        are_used = [one is not None for one in own[1]]
        try:
            with torch.compiler.set_stance("default"), _quiet(), internals.keeping_validation():
                ours = self._results(call, _compiled(), _only(tensors, are_used))
        finally:
            Block.graphs += internals.compiled_graphs() - before
        has_tf32 = internals.has_tf32(with_convolutions=tensors[0].is_cuda)
        most = rounding(tensors, has_autocast=bool(call.autocast), has_tf32=has_tf32)
        gaps = gap(ours[0], own[0]), gap(*(list(itertools.compress(one[1], are_used)) for one in (ours, own)))
        if not (gaps[0] <= most and gaps[1] <= max(most, min(_GRADIENT_SLACK * most, 0.05))):
            raise UnfitError(f"a compiled block differed by {max(gaps):.2%}, so nothing was trained that way.")
        return are_used

    def _results(self, call: _Pass, forward: Any, tensors: list[Any]) -> tuple[list[Any], list[Any]]:
        """The outputs with the statistics, and the gradients for the same random weights on those outputs."""
        inputs = [one.detach().requires_grad_(one.requires_grad) for one in tensors]
        with leaving_no_trace(self.statistics):
            outputs = call.compute(forward, inputs)
            results = [*outputs, *(one for one in read(self.statistics) if one.is_floating_point())]
            random = torch.Generator(call.device).manual_seed(0)
            weights = [
                torch.empty_like(one).normal_(generator=random) if one.requires_grad else None for one in outputs
            ]
        with torch.autocast(call.device.type, enabled=False):
            return results, _gradients(outputs, inputs, weights)


def _only(tensors: list[Any], are_used: list[bool]) -> list[Any]:
    """One that a block does not use stays out of the graph, since a zero gradient is not the same as none."""
    return [one if is_used else one.detach() for one, is_used in zip(tensors, are_used)]


class _Pass:
    """One call of a block, as a function of its tensors: the inputs, and then the weights."""

    def __init__(self, block: Block, inputs: Any) -> None:
        self.block, self._with_inputs = block, internals.form_of(inputs)
        self.device = getattr(*block.weights[0]).device if block.weights else internals.tensors_in(inputs)[0].device
        self.autocast, self.random_states = autocast_of(self.device), internals.random_states()
        self.modes, self.numbers = read(block.modes), read(block.numbers)

    def compute(self, forward: Any, tensors: list[Any]) -> list[Any]:
        block, count = self.block, len(tensors) - len(self.block.weights)
        # A compiled update of the statistics would otherwise void the graph of an earlier call.
        aliases = [one.data for one in read(block.statistics)]
        with shadowed(block.weights + block.statistics, [*tensors[count:], *aliases]), torch.enable_grad():
            output = forward(block.function, block.module, *self._with_inputs(tensors[:count]))
        self.output_of = internals.form_of(output)
        outputs = internals.tensors_in(output)
        self.differentiable_outputs = sum(one.requires_grad for one in outputs)
        return outputs

    def again(self, tensors: list[Any]) -> list[Any]:
        """Computes it as written, with the modes, the options and the random numbers that it had."""
        with (
            leaving_no_trace(self.block.statistics),
            shadowed(self.block.modes + self.block.numbers, self.modes + self.numbers),
            torch.autocast(self.device.type, self.autocast, bool(self.autocast)),
        ):
            internals.set_random_states(self.random_states)
            return self.compute(_forward, tensors)


class _Compiled(torch.autograd.Function):  # type: ignore[misc]
    """A compiled graph has no second derivative, and may refuse a second backward pass. This takes those as written."""

    @staticmethod
    def forward(context: Any, call: _Pass, *tensors: Any) -> tuple[Any, ...]:
        inputs = [one.detach().requires_grad_(one.requires_grad) for one in tensors]
        outputs = call.compute(_compiled(), inputs)
        context.call, context.graph = call, (outputs, inputs)
        context.save_for_backward(*tensors)
        results = tuple(one.detach() for one in outputs)
        context.mark_non_differentiable(*(result for result, one in zip(results, outputs) if not one.requires_grad))
        return results

    @staticmethod
    def backward(context: Any, *weights: Any) -> tuple[Any, ...]:
        graph, context.graph = context.graph, None
        if graph is not None and not torch.is_grad_enabled():
            with Contained():
                return None, *_gradients(graph[0], graph[1], weights)
        with torch.enable_grad():
            inputs = [one.view_as(one) for one in context.saved_tensors]
        return None, *_gradients(context.call.again(inputs), inputs, weights, create_graph=torch.is_grad_enabled())


def _gradients(outputs: list[Any], inputs: list[Any], weights: Any, *, create_graph: bool = False) -> list[Any]:
    """That of each input or None, contiguous if the input is."""
    ends, end_weights = zip(*((one, weight) for one, weight in zip(outputs, weights) if one.requires_grad))
    wanted = [one for one in inputs if one.requires_grad]
    found = iter(torch.autograd.grad(ends, wanted, end_weights, create_graph=create_graph, allow_unused=True))
    gradients = [next(found) if one.requires_grad else None for one in inputs]
    return [
        gradient.contiguous() if gradient is not None and one.is_contiguous() else gradient
        for gradient, one in zip(gradients, inputs)
    ]


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The script has not asked for a compiler, so it does not get one's messages."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
