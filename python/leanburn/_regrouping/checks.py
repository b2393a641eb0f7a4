"""Compares gradients with those of the user's own code path, whenever a step is unlike those before, and at random."""

from __future__ import annotations

import collections
import contextlib
import functools
import random
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch

from .. import _frameworks, _torch_internals
from .._settings import DETERMINISM
from . import obstacles, trees
from .arrangement import Plan, Step
from .dropout import without_dropout
from .obstacles import OddStepError, UnsafeError
from .passes import Front, Gradients, Observer, Passes, Piece
from .replay import Blocks, Survey
from .samples import IGNORED_LABEL, Part, Samples
from .snapshots import RandomState
from .weighing import Reduction

# The share by which rounding may set two gradients apart: at least, with TF32, and in units of a lower precision.
_ROUNDING, _TF32_ROUNDING, _ROUNDINGS = 1e-4, 1e-2, 4
# A wider gap passes if it is within this many times what rounding is then seen to do, up to the second figure.
_NOISES, _MOST_NOISE = 3, 0.15
# Of each parameter's gradient, about this many numbers are compared.
_COMPARED = 4096
# Checks at random steps take about this share of the run.
_RECHECKED_SHARE = 0.004

# Something about a step that a check has to have seen, and the samples or the batch that show it.
Traits = dict[Hashable, list[int]]


class Checks:
    """`layers` is how many the user has recomputing. All ranks give the same `seed`, so that they check together."""

    def __init__(self, front: Front, passes: Passes, layers: int, seed: int) -> None:
        self._front, self._passes, self._layers = front, passes, layers
        self._modules = [module for _, module in passes.modules]
        self.is_compiled = any(map(_torch_internals.is_compiled, self._modules))
        self._reductions = list(front.reductions)
        self.rounding = _ROUNDING
        self.blocks: dict[bool, Blocks] = {}
        """By whether the samples are regrouped."""
        self._seen: set[Hashable] = set()
        self._random = random.Random(seed)

    @property
    def reduction(self) -> Reduction:
        """The one that the latest check has borne out."""
        return self._reductions[0]

    def reject_reduction(self) -> bool:
        """Gives up a reduction that has held only by chance.

        Returns whether there is another to try, which the next step then checks.
        """
        self.forget()
        has_other = len(self._reductions) > 1
        del self._reductions[:has_other]
        return has_other

    def is_inner(self, module: Any, *, is_regrouped: bool) -> bool:
        """Whether a module is computed in the parts alone, so that its state must not change."""
        blocks = self.blocks.get(is_regrouped)
        return module is not None and (blocks is None or module in blocks.modules)

    def due(self, step: Step, plan: Plan) -> Traits:
        traits = {trait: shown_by for trait, shown_by in self._traits(step, plan).items() if trait not in self._seen}
        part = plan[self._random.randrange(1 << 30) % len(plan)][0]
        share = 2 / len(step.batches) if part is None or self._front.is_users else 3 / len(step.samples)
        if self._random.random() < _RECHECKED_SHARE / (2 * min(share, 1)) and not traits:
            return {None: _mates(step.samples, part) if part else [0]}
        return traits

    def due_after(self, step: Step, pieces: list[Piece], *, has_checked: bool) -> Traits:
        """The checks that are due for a loss that is made of other operations than before, as with a new term."""
        new = [piece for piece in pieces if self._front.is_users and piece.graph not in self._seen]
        self._seen.update(piece.graph for piece in new)
        if has_checked or not new:
            return {}
        return {None: _mates(step.samples, new[0].part) if new[0].part else [new[0].index]}

    def forget(self) -> None:
        self._seen.clear()

    def forget_graphs(self) -> None:
        self._seen = {trait for trait in self._seen if not isinstance(trait, frozenset)}

    def run(self, step: Step, plan: Plan, traits: Traits) -> None:
        """Raises unless the plan gives the user's gradients. Each comparison takes a few samples that show some traits."""
        while traits:
            chosen = set(min(traits.values(), key=lambda shown_by: -len(shown_by)))
            for shown_by in traits.values() if plan[0][0] else ():
                chosen |= set(shown_by) if len(chosen | set(shown_by)) <= 4 and not self._front.is_users else set()
            if plan[0][0] is None:
                self._compare_recomputing(step.of_batches(sorted(chosen)), min(count for _, count in plan))
            else:
                chosen = _evened(step.samples, chosen, whole=self._front.is_users)
                self._compare_regrouped(step, plan, sorted(chosen))
            shown = {trait for trait, shown_by in traits.items() if chosen.issuperset(shown_by)}
            self._seen |= shown - {None}
            traits = {trait: shown_by for trait, shown_by in traits.items() if trait not in shown}

    @contextlib.contextmanager
    def uncompiled(self) -> Iterator[None]:
        with torch.compiler.set_stance("force_eager") if self.is_compiled else contextlib.nullcontext():
            yield

    def _traits(self, step: Step, plan: Plan) -> Traits:
        fields = tuple((key, leaf.dtype, leaf.ndim) for key, leaf in trees.leaves(step.batches[0]) if torch.is_tensor(leaf))
        # Freezing a layer, or leaving training mode, may change how the model treats a batch.
        kind = (fields, len(self._passes.trained()), sum(module.training for module in self._modules))
        least = min(count for _, count in plan)
        if plan[0][0] is None:
            smallest = [step.smallest_batch()]
            return {("own batches", kind): smallest, **{("recomputing", count): smallest for count in range(least, self._layers)}}
        samples = step.samples
        traits: Traits = {}
        places = {sample: place for place, (part, _) in enumerate(plan) for sample in part.samples}
        # Later parts are narrower, and so cheaper to check.
        for part, count in plan:
            mates = _mates(samples, part)
            if len(mates) > 1 or ("regrouped", kind) not in traits:
                traits["regrouped", kind] = mates
            traits |= {("recomputing", more): mates for more in range(count, self._layers)}
            if len(mates) > 1:
                traits["packed" if part.is_packed else "stacked", samples.owners[mates[0]] != samples.owners[mates[1]]] = mates
            for sample in part.samples:
                own = samples.own_parts[samples.owners[sample]]
                for number, axis in enumerate(samples.axes):
                    if not part.is_packed and part.widths[number] != own.widths[number]:
                        traits["resized", number, axis.is_solid[sample]] = [sample]
        for own in samples.own_parts:
            if apart := [sample for sample in own.samples if places[sample] != places[own.samples[-1]]]:
                traits["split"] = [apart[-1], own.samples[-1]]
        return traits

    def _compare_recomputing(self, step: Step, recomputed: int) -> None:
        """The batches are the user's own, so both passes can draw the same random numbers."""
        survey = Survey(self._front.networks, 1)
        with self._comparing(is_regrouped=False) as observer_of:
            start = RandomState(self._passes.devices)
            reference = self._sample(step.own_pieces(self._layers), observer_of(survey))
            start.restore()
            gap = self._gap(reference, self._sample(step.own_pieces(recomputed), None))
            self._adopt(survey, is_regrouped=False)
        if _frameworks.is_deterministic() and gap > 0:
            raise UnsafeError(DETERMINISM)
        if not gap <= self.rounding:
            raise UnsafeError("a layer gives other gradients when it is not recomputed. Keep no state in it between calls.")

    def _compare_regrouped(self, whole: Step, plan: Plan, chosen: list[int]) -> None:
        step, numbers = whole.of_samples(chosen), {sample: number for number, sample in enumerate(chosen)}
        left = [(part, [numbers[sample] for sample in part.samples if sample in numbers], count) for part, count in plan]
        parts = [(step.samples.within(part, samples), count) for part, samples, count in left if samples]
        survey = Survey(self._front.networks, self._front.rows_per_sample)
        with self._comparing(is_regrouped=True) as observer_of, without_dropout(self._modules):
            start = RandomState(self._passes.devices)
            reference = self._sample(step.own_pieces(self._layers, with_parts=True), observer_of(survey))
            if start.has_moved():
                raise UnsafeError(obstacles.RANDOM, obstacles.REGROUPING)
            _norm(reference)
            noise = functools.cache(lambda: self._noise(step, reference))
            if not self._front.replays and Reduction.SUM in self._reductions and len(self._reductions) > 1:
                means: list[Reduction] = [one for one in self._reductions if one is not Reduction.SUM]
                self._reductions = [Reduction.SUM] if self._is_sum(step) else means
            for reduction in [one for one in self._reductions if self.suits(one, step.samples)]:
                try:
                    other = self._sample(step.pieces(parts, reduction), observer_of(survey))
                except OddStepError:
                    continue
                gap = self._gap(reference, other)
                if gap <= self.rounding or (gap <= _MOST_NOISE and gap <= _NOISES * noise()):
                    self._reductions.sort(key=lambda one: one is not reduction)
                    break
            else:
                is_resized = len({part.widths for part in (*step.samples.own_parts, *(part for part, _ in parts))}) > 1
                raise UnsafeError(obstacles.WIDTH if is_resized else obstacles.TOGETHER)
            self._adopt(survey, is_regrouped=True)
            packed = next((one for one in parts if one[0].is_packed and len(one[0].samples) > 1), None)
            if packed and ("packed", True) not in self._seen and self._leaks(step, packed):
                raise UnsafeError(
                    "the model lets the texts of a packed row see each other. Use an attention that keeps them apart."
                )

    @contextlib.contextmanager
    def _comparing(self, *, is_regrouped: bool) -> Iterator[Any]:
        """Leaves no trace, notes the precision, and raises if the model's state has changed."""

        def note_precision(_module: Any, _inputs: Any, output: Any) -> None:
            if torch.is_tensor(output) and output.is_floating_point():
                self.rounding = max(self.rounding, _ROUNDINGS * torch.finfo(output.dtype).eps)

        with self._passes.traceless() as snapshot:
            with self.uncompiled(), self._on_each_layer(note_precision):
                self.rounding = max(self.rounding, _TF32_ROUNDING * any(map(self._has_tf32, self._passes.devices)))
                yield lambda survey: survey.observing if self._front.replays else None
            for name, module in snapshot.changes():
                if self.is_inner(module, is_regrouped=is_regrouped):
                    raise obstacles.stateful(name)

    def _adopt(self, survey: Survey, *, is_regrouped: bool) -> None:
        if self._front.replays:
            self.blocks[is_regrouped] = survey.blocks()

    def suits(self, reduction: Reduction, samples: Samples) -> bool:
        labels = samples.labels()
        if reduction is Reduction.MEAN:
            # With no replay, nothing else would show that a mean passes over some labels.
            return self._front.replays or labels is None or not bool((labels == IGNORED_LABEL).any())
        can_count = labels is not None and len(labels) == len(samples) and not self.is_compiled and not samples.is_packed
        return reduction is Reduction.SUM or (can_count and (reduction is Reduction.LABELS or labels.ndim == 2))

    def _sample(self, pieces: list[Piece], observer: Observer | None) -> Gradients:
        gradients = self._passes.gradients(pieces, observer)
        is_finite = all(piece.loss.isfinite() for piece in pieces)
        flat = ((parameter, gradient.to_dense().reshape(-1)) for parameter, gradient in gradients.items())
        return {
            key: numbers[:: len(numbers) // _COMPARED | 1].float().cpu() * (1 if is_finite else torch.nan)
            for key, numbers in flat
        }

    def _gap(self, reference: Gradients, other: Gradients) -> float:
        """How far apart the two are, as a share of the first."""
        gaps = [torch.zeros(1)] + [reference.get(key, 0) - other.get(key, 0) for key in reference.keys() | other.keys()]
        return float(torch.cat(gaps).double().norm()) / _norm(reference)

    def _is_sum(self, step: Step) -> bool:
        """Whether some samples twice over have twice their loss. A sum and a mean may well agree on a few even parts."""
        own = step.samples.own_parts[0].samples
        parts = [(step.samples.as_given(own * times), self._layers) for times in (1, 2)]
        with torch.no_grad():
            once, twice = (float(self._front.loss(piece.batch, piece.index)) for piece in step.pieces(parts, Reduction.SUM))
        torch.clear_autocast_cache()
        if not 0 < abs(once) < torch.inf:
            raise OddStepError
        return twice / once > 1.5

    def _noise(self, step: Step, reference: Gradients) -> float:
        """How far the user's own gradient moves if each layer rounds differently. That is far where its terms cancel."""

        def round_otherwise(_module: Any, _inputs: Any, output: Any) -> Any:
            if not torch.is_tensor(output) or not output.is_floating_point() or not output.ndim:
                return None
            return output + (output * output.roll(1, -1).sign()).detach() * (torch.finfo(output.dtype).eps / 2)

        with self._on_each_layer(round_otherwise):
            return self._gap(reference, self._sample(step.own_pieces(self._layers), None))

    @contextlib.contextmanager
    def _on_each_layer(self, hook: Callable[..., Any]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for module in self._modules:
                if not isinstance(module, torch.jit.ScriptModule) and next(module.children(), None) is None:
                    stack.enter_context(module.register_forward_hook(hook))
            yield

    def _leaks(self, step: Step, packed: tuple[Part, int]) -> bool:
        """Whether a text with no labels gets a gradient from the next in its row. That is exactly 0 in any precision."""
        if self._front.embeddings is None:
            return False
        (piece,), found = step.pieces([packed], self.reduction), []
        length = step.samples.axes[0].lengths[packed[0].samples[0]]
        piece.batch["labels"][0, :length] = IGNORED_LABEL

        def watch(_module: Any, _inputs: Any, output: Any) -> None:
            if torch.is_grad_enabled():
                output.requires_grad_().register_hook(lambda gradient: found.append(bool(gradient[0, :length].any())))

        with self._front.embeddings.register_forward_hook(watch):
            self._passes.gradients([piece])
        return any(found)

    def _has_tf32(self, device: Any) -> bool:
        """Tells by a product whether TF32 is in use, since torch's two ways of asking raise once the other has been used."""
        numbers = torch.linspace(1, 2, 64 * 64, dtype=torch.float32).view(64, 64)
        with torch.autocast(device.type, enabled=False):
            product = (numbers.to(device) @ torch.eye(64, device=device, dtype=torch.float32)).cpu()
        has_cudnn = any(
            _torch_internals.is_kind(module, "_ConvNd") or isinstance(module, torch.nn.RNNBase) for module in self._modules
        )
        return not torch.equal(product, numbers) or (device.type != "cpu" and has_cudnn)


def _norm(reference: Gradients) -> float:
    """Raises if the gradient shows nothing, as while a loss scale settles or for samples with no label."""
    norm = float(torch.cat([torch.zeros(1), *reference.values()]).double().norm())
    if not 0 < norm < torch.inf:
        raise OddStepError
    return norm


def _mates(samples: Samples, part: Part) -> list[int]:
    """Up to two of a part's last samples, from different batches if it has any."""
    last = part.samples[-1]
    strangers = [sample for sample in part.samples if samples.owners[sample] != samples.owners[last]]
    return [*(strangers or part.samples[:-1])[-1:], last]


def _evened(samples: Samples, chosen: set[int], *, whole: bool) -> set[int]:
    """The chosen samples with more samples from their batches, so that each gives as many and all count alike in a mean."""
    owners = collections.Counter(samples.owners[sample] for sample in chosen)
    rows = None if whole else max(owners.values())
    batches = (sorted(samples.own_parts[owner].samples, key=lambda sample: sample not in chosen) for owner in owners)
    return {sample for batch in batches for sample in batch[:rows]}
