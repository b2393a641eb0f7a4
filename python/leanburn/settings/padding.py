"""How a step's texts are put together in parts: as they come, sorted by length and trimmed, or packed in a row."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence

from .._regrouping.samples import Part, Samples
from .._settings import PADDING, Settings

# If all of the user's widths are multiples of a divisor of this, as for tensor cores, so are ours.
_ALIGNMENT = 8
# A step's time is expected to follow this power of its tokens, and even parts to save this much beside that.
_POWER, _EVENNESS = 0.8, 0.9
# Fewer texts than this do not show that all are of one length.
_TELLING_SAMPLES = 4


class Cut(enum.Enum):
    AS_GIVEN = 0
    SORTED = 1
    PACKED = 2


class Padding:
    """`longest` is the most tokens that the model takes in a row."""

    def __init__(self, settings: Settings, longest: int | None, *, is_compiled: bool) -> None:
        self._settings, self._longest = settings, longest or math.inf
        self._is_compiled, self._alignment = is_compiled, _ALIGNMENT

    def declare(self, samples: Samples, *, can_pack: bool) -> bool:
        """Returns whether the first step's samples are texts that leave anything to gain."""
        if not samples.axes or samples.is_packed:
            return False
        lengths = list(map(sum, zip(*(axis.lengths for axis in samples.axes))))
        filled = sum(lengths) * samples.format.rows_per_sample / sum(map(samples.tokens, samples.own_parts))
        if filled == 1 and len(set(lengths)) == 1 and len(lengths) >= _TELLING_SAMPLES:
            return False
        labels = ["as given", "sorted", "packed"][: 2 + (can_pack and samples.can_pack())]
        ratios = [1.0, _EVENNESS * ((1 + 3 * filled) / 4) ** _POWER, _EVENNESS * filled**_POWER]
        memory = [0.0, math.log2(filled) - 0.5, math.log2(filled) - 0.4]
        self._settings.declare(PADDING, labels, time_ratios=ratios[: len(labels)], memory=memory[: len(labels)], settling_steps=0)
        return True

    def now(self) -> Cut:
        return Cut(self._settings.read(PADDING))

    def parts(self, samples: Samples, groups: list[list[int]], cut: Cut, growth: float, *, may_grow: bool) -> list[Part]:
        """Cuts each group into parts that are `growth` times the user's batches, the largest first.

        Sorted or packed, a part has the tokens of that many samples of the step's mean length. Without
        `may_grow`, it has no more samples than that either.
        """
        size = max(1, round(growth * max(len(part.samples) for part in samples.own_parts)))
        self._alignment = math.gcd(self._alignment, *(width for part in samples.own_parts for width in part.widths))
        parts: list[Part] = []
        for group in groups:
            if samples.is_packed or (cut is Cut.PACKED and samples.can_pack()):
                parts += self._packs(samples, group, size, math.inf if may_grow else size)
            elif cut is Cut.AS_GIVEN or not samples.axes:
                chunks = [group[start : start + size] for start in range(0, len(group), size)]
                parts += map(samples.as_given, self._without_lone_samples(samples, chunks))
            else:
                parts += self._sorted(samples, group, size, math.inf if may_grow else size)
        return sorted(parts, key=samples.tokens, reverse=True)

    def halves(self, samples: Samples, part: Part, cut: Cut) -> list[Part]:
        if part.is_packed:
            return [samples.packed(part.samples[start::2]) for start in (0, 1)]
        halves = (part.samples[: len(part.samples) // 2], part.samples[len(part.samples) // 2 :])
        return [samples.as_given(half) if cut is Cut.AS_GIVEN else self._trimmed(samples, half) for half in halves]

    def _sorted(self, samples: Samples, group: list[int], size: int, most: float) -> list[Part]:
        lengths = {sample: sum(axis.lengths[sample] for axis in samples.axes) for sample in group}
        budget, left = size * sum(lengths.values()) / len(group), sorted(group, key=lengths.__getitem__, reverse=True)
        chunks = []
        while left:
            rows = int(max(1, min(most, budget // lengths[left[0]])))
            chunks.append(left[:rows])
            left = left[rows:]
        return [self._trimmed(samples, chunk) for chunk in self._without_lone_samples(samples, chunks)]

    def _packs(self, samples: Samples, group: list[int], size: int, most: float) -> list[Part]:
        """Each text goes to the row that has least so far, the longest first."""
        lengths = samples.axes[0].lengths
        count = max(math.ceil(len(group) / size), math.ceil(sum(lengths[sample] for sample in group) / self._longest))
        rows: list[tuple[int, list[int]]] = [(0, []) for _ in range(count)]
        for sample in sorted(group, key=lengths.__getitem__, reverse=True):
            has_room = [row for row in rows if not row[1] or (row[0] + lengths[sample] <= self._longest and len(row[1]) < most)]
            tokens, members = row = min(has_room, key=lambda row: row[0], default=(0, []))
            rows = [*(other for other in rows if other is not row), (tokens + lengths[sample], [*members, sample])]
        return [samples.packed(members) for _, members in rows if members]

    def _trimmed(self, samples: Samples, members: Sequence[int]) -> Part:
        longest = (max(2, *(axis.lengths[sample] for sample in members)) for axis in samples.axes)
        aligned = (math.ceil(length / self._alignment) * self._alignment for length in longest)
        return Part(tuple(members), tuple(map(min, aligned, samples.as_given(members).widths)))

    def _without_lone_samples(self, samples: Samples, chunks: list[list[int]]) -> list[list[int]]:
        """torch compiles another graph for a single row."""
        if not self._is_compiled or len(samples.own_parts[0].samples) == 1:
            return chunks
        merged: list[list[int]] = []
        for place, chunk in enumerate(chunks):
            joins = bool(merged) and (len(merged[-1]) == 1 or (len(chunk) == 1 and place == len(chunks) - 1))
            merged[len(merged) - joins :] = [merged[-1] * joins + chunk if merged else chunk]
        return merged
