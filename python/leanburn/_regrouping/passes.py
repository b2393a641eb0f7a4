"""Passes through the user's loss whose gradients are kept aside until they are known to be right."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import _torch_internals
from ..settings.checkpointing import Checkpointing
from . import graphs, obstacles, trees
from .parallel import Parallel
from .samples import Part
from .snapshots import RandomState, Snapshot
from .weighing import Reduction


@dataclass
class Front:
    """What a trainer, or `run.accumulate`, tells of its step."""

    model: Any
    loss: Callable[[Any, int], Any]
    """The user's loss of a batch, as that with this index in the step. It may be None."""
    backward: Callable[[Callable[[], Any]], None]
    """Calls the function for a loss, and takes its backward pass with the trainer's own factors."""
    networks: list[Any]
    """The modules whose calls may be answered from a record."""
    reductions: list[Reduction]
    """Those that the loss may have, the likeliest first."""
    holders: Callable[[], list[Any]] = list
    """What else a call of the loss may change."""
    silenced: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    """Keeps the trainer from logging or gathering."""
    is_users: bool = True
    """Whether the user has written any of the model or the loss."""
    replays: bool = True
    """Whether the loss is called on the user's own batches too, for what it logs and as a check."""
    keeps_effects: bool = False
    """Whether what the loss changes outside the model is left as the parts have made it."""
    has_hooks: bool = False
    """Whether the user's code runs between the batches of a step."""
    rows_per_sample: int = 1
    embeddings: Any = None
    """The input embeddings of a causal language model, whose samples may then be packed."""


@dataclass
class Piece:
    """One call of the loss."""

    batch: Any
    index: int
    """Of the user's batch that it is, or that its first sample is from."""
    weighted: Callable[[], contextlib.AbstractContextManager[float]]
    tokens: int
    width: int
    recomputed: int
    part: Part | None = None
    """None for a batch of the user's that has not been taken apart."""
    is_dynamic: bool = False
    """Whether a compiled model is to make one graph for all such shapes."""
    loss: Any = None
    graph: graphs.Signature = frozenset()
    nodes: set[Any] = field(default_factory=set)


Observer = Callable[[Piece], contextlib.AbstractContextManager[None]]
Gradients = dict[Any, Any]


class Passes:
    def __init__(self, front: Front, parallel: Parallel, checkpointing: Checkpointing) -> None:
        self._front, self._parallel, self._checkpointing = front, parallel, checkpointing
        self.modules = [(name.removeprefix("module."), module) for name, module in front.model.named_modules()]
        self.parameters = list(front.model.parameters())
        self.devices = {parameter.device for parameter in self.parameters}
        self.unfinished: Piece | None = None
        """The piece that was being computed, after an error."""

    def trained(self) -> list[Any]:
        return [parameter for parameter in self._front.model.parameters() if parameter.requires_grad]

    def snapshot(self, *, with_model: bool = True, copies: bool = True) -> Snapshot:
        return Snapshot(self.modules * with_model, self._front.holders(), copies=copies)

    @contextlib.contextmanager
    def silent(self) -> Iterator[None]:
        """Nothing within is logged, or seen by another rank."""
        try:
            with self._front.silenced(), self._parallel.alone():
                yield
        finally:
            # Weights that were cast for a pass must not be used after its graph is gone.
            torch.clear_autocast_cache()

    @contextlib.contextmanager
    def traceless(self) -> Iterator[Snapshot]:
        """Silences a block, and leaves the model, the trainer and the random numbers as they were."""
        snapshot, random = self.snapshot(), RandomState(self.devices)
        try:
            with self.silent():
                yield snapshot
        finally:
            snapshot.restore()
            random.restore()

    def loss(self, piece: Piece, observer: Observer | None = None) -> Any:
        """The weighted loss of a piece. It notes that and its graph in the piece."""
        self.unfinished, batch = piece, trees.copied(piece.batch)
        for tensor in trees.tensors(batch) if piece.is_dynamic else ():
            _torch_internals.mark_dynamic(
                tensor, 1 + bool(piece.part and tensor.ndim > 1 and tensor.shape[1] in piece.part.widths)
            )
        with self._checkpointing.applied(piece.recomputed), piece.weighted() as factor:
            with observer(piece) if observer else contextlib.nullcontext():
                loss = self._front.loss(batch, piece.index)
                if loss is None or not loss.requires_grad:
                    raise obstacles.OddStepError
                if self._front.replays:
                    self._note_graph(piece, loss)
            piece.nodes = set()
        # A part in which nothing counts has no mean.
        loss = loss.float() * factor if factor else torch.zeros((), device=loss.device, requires_grad=True)
        piece.loss = loss.detach().reshape(())
        return loss

    def gradients(self, pieces: list[Piece], observer: Observer | None = None) -> Gradients:
        with self.gradients_set_aside() as found:
            for piece in pieces:
                self.backward(piece, observer)
        return found

    def backward(self, piece: Piece, observer: Observer | None = None) -> None:
        self._front.backward(lambda: self.loss(piece, observer))
        self.unfinished = None

    @contextlib.contextmanager
    def gradients_set_aside(self) -> Iterator[Gradients]:
        """Lets a block compute gradients from none, with no hook called. Gives those, and puts back the earlier ones."""
        self.parameters = list(self._front.model.parameters())
        earlier = {parameter: parameter.grad for parameter in self.parameters}
        found: Gradients = {}
        for parameter in earlier:
            parameter.grad = None
        try:
            with _torch_internals.without_gradient_hooks(list(earlier)):
                yield found
            found.update({parameter: parameter.grad for parameter in earlier if parameter.grad is not None})
        finally:
            for parameter, gradient in earlier.items():
                parameter.grad = gradient

    def _note_graph(self, piece: Piece, loss: Any) -> None:
        piece.nodes = graphs.nodes_of([loss.grad_fn])
        leaves = {node.variable for node in piece.nodes if hasattr(node, "variable")}
        # Its gradient would be left with what a check or a failed part had added.
        if any(isinstance(leaf, torch.nn.Parameter) for leaf in leaves - set(self.parameters)):
            raise obstacles.UnsafeError(obstacles.OUTSIDE, obstacles.EVERY_SETTING)
        piece.graph = graphs.signature(piece.nodes)


def with_gradients(loss: Any, gradients: Gradients) -> Any:
    """A loss of the same value, whose backward pass hands these gradients to their parameters. It empties `gradients`."""
    # A parameter that has been frozen within the step takes no part in the pass.
    for parameter in [parameter for parameter in gradients if not parameter.requires_grad]:
        gradient = gradients.pop(parameter)
        parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient
    parameters, known = list(gradients), list(gradients.values())
    gradients.clear()
    return _KnownGradients.apply(loss.detach().requires_grad_(), known, *parameters)


class _KnownGradients(torch.autograd.Function):  # type: ignore[misc]
    """The gradients have the trainer's factors already, so the one that comes from above is passed over."""

    @staticmethod
    def forward(context: Any, loss: Any, gradients: list[Any], *_: Any) -> Any:
        context.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(context: Any, _: Any) -> tuple[Any, ...]:
        gradients = tuple(context.gradients)
        # With no other owner, they become the parameters' gradients without a copy.
        context.gradients.clear()
        return None, None, *gradients
