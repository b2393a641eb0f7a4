"""One way of computing a step: its parts, and the layers that each of them recomputes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .passes import Piece
from .samples import Format, Part, Samples, extent
from .weighing import Reduction, Weights

# Parts, each with the layers that it recomputes. A part is None where the user's batches stay as they are.
Plan = list[tuple[Any, int]]


@dataclass
class Step:
    """The user's batches of one update."""

    batches: list[object]
    format: Format
    factors: list[float]
    """On each batch's loss."""
    counts: list[float] | None = None
    """What each sample counts for in the mean of its batch, if the user has said."""
    indices: list[int] | None = None
    """Of the batches in the whole step, if these are only some."""

    @functools.cached_property
    def samples(self) -> Samples:
        return Samples(self.batches, self.format)

    def own_pieces(self, recomputed: int, *, with_parts: bool = False) -> list[Piece]:
        pieces = []
        for place, (batch, factor) in enumerate(zip(self.batches, self.factors)):
            part = self.samples.as_given(self.samples.own_parts[place].samples) if with_parts else None
            pieces.append(Piece(batch, self._index(place), functools.partial(_by, factor), *extent(batch), recomputed, part))
        return pieces

    def pieces(self, parts: Sequence[tuple[Part, int]], reduction: Reduction) -> list[Piece]:
        """The calls of the loss for these parts, each with the layers that it recomputes."""
        samples = self.samples
        weights = Weights(reduction, samples, self.factors, self.counts)
        return [
            Piece(
                samples.batch(part),
                self._index(samples.owners[part.samples[0]]),
                functools.partial(weights.applied, part.samples),
                samples.tokens(part),
                part.width,
                recomputed,
                part,
            )
            for part, recomputed in parts
        ]

    def smallest_batch(self) -> int:
        """The place of the batch that computes the fewest positions."""
        return min(range(len(self.batches)), key=lambda place: extent(self.batches[place])[0])

    def of_batches(self, places: list[int]) -> Step:
        return Step(
            [self.batches[place] for place in places], self.format, [self.factors[place] for place in places], None, places
        )

    def of_samples(self, chosen: list[int]) -> Step:
        """This step's batches with only these samples, which are in order."""
        samples, batches = self.samples, []
        places = sorted({samples.owners[sample] for sample in chosen})
        for place in places:
            own = samples.own_parts[place]
            left = [sample for sample in own.samples if sample in chosen]
            batches.append(self.batches[place] if len(left) == len(own.samples) else samples.batch(samples.within(own, left)))
        counts = self.counts and [self.counts[sample] for sample in chosen]
        return Step(batches, self.format, [self.factors[place] for place in places], counts, places)

    def _index(self, place: int) -> int:
        return self.indices[place] if self.indices else place


def _by(factor: float) -> contextlib.AbstractContextManager[float]:
    return contextlib.nullcontext(factor)
