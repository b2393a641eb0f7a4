"""The setting `padding`: a call's texts are trimmed, sorted into parts or packed, and go back to the caller's shape."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .._client.settings import PADDING, Settings
from . import table
from .call import Fields
from .memory import Shape
from .texts import Texts, on_device

AS_GIVEN, TRIMMED, PACKED = "as given", "trimmed", "packed"
_PARTS = {AS_GIVEN: 1, TRIMMED: 1, "sorted in 2": 2, "sorted in 4": 4, "sorted in 8": 8}
# The widths within a doubling, and the least unit of a width on a GPU. cuDNN plans anew for each shape.
_SORTED_WIDTHS, _PACKED_WIDTHS, _LEAST_ON_GPU = 4, 8, 8
# A mask makes attention cover a whole packed row. Up to this width, or the network's own, that costs little.
_CHEAP_WIDTH = 512
# Each part costs about as much as this many further tokens on a CPU. On a GPU it is the second figure for each of its
# multiprocessors, over the square of the network's width: a small part waits for the host. f32 has an eighth of that.
_PART_ON_CPU, _PART_ON_GPU = 24, 1.5e7
# A value is offered if it leaves at most this share of the tokens of the one before it.
_WORTH_TRYING = 0.93
# Fewer texts than this do not show that later ones have no padding.
_TELLING_TEXTS = 8


class Widths:
    """The few widths that a network's parts may have. They keep to the alignment of the user's own."""

    def __init__(self, module: Any) -> None:
        self._own: set[int] = set()
        self.limit: int = getattr(module.config, "max_position_embeddings", None) or 2**30
        width = getattr(module.config, "hidden_size", 0) or _CHEAP_WIDTH
        self.packed_row = 2**30 if "flash" in table.attention(module) else min(self.limit, max(_CHEAP_WIDTH, width))
        self._least, self.part_tokens = 1, _PART_ON_CPU
        if module.device.type == "cuda":
            units = torch.cuda.get_device_properties(module.device).multi_processor_count
            is_half = torch.is_autocast_enabled("cuda") or module.dtype.itemsize == 2
            self._least, self.part_tokens = (
                _LEAST_ON_GPU,
                round(_PART_ON_GPU * units / width**2 / (1 if is_half else 8)),
            )

    def note(self, width: int) -> None:
        self._own.add(width)

    def rounded(self, width: int, rows: int, per_doubling: int, most: int) -> int:
        alignment, above = math.gcd(*self._own, 128 if len(self._own) > 1 else 8), 1 << (width - 1).bit_length()
        # Padding that is small beside a part's own cost is as good as free.
        free = min(1 << (self.part_tokens // (8 * rows)).bit_length(), above // 2) if self._least > 1 else 0
        unit = max(self._least, alignment, free, above // (2 * per_doubling))
        return min(math.ceil(width / unit) * unit, max(width, most))

    def widest_for(self, batches: list[Texts]) -> int:
        """A part may be wider than the user's batches only where theirs vary, and well within the positions."""
        return max(self.limit // 2 * (len(self._own) > 1), *(texts.width for texts in batches))


class Layout:
    """How the texts of some batches are put into parts. A part has a width and rows, and a row has texts."""

    def __init__(self, batches: list[Texts], value: str, widths: Widths, *, is_one_part: bool) -> None:
        self.batches = batches
        must_pack = not all(texts.can_sort for texts in batches)
        self.is_packed = must_pack or (value == PACKED and all(texts.can_pack for texts in batches))
        self._owners = [place for place, texts in enumerate(batches) for _ in range(texts.rows)]
        self._widths = [batches[place].width for place in self._owners]
        self._starts = [0 if value == AS_GIVEN else start for texts in batches for start in texts.starts]
        self._lengths = self._widths if value == AS_GIVEN else [length for texts in batches for length in texts.lengths]
        order = sorted(range(len(self._owners)), key=self._lengths.__getitem__, reverse=True)
        count = 1 if is_one_part else _PARTS.get(value, 2)
        self._parts = self._packed(order, widths) if self.is_packed else self._sorted(order, count, widths)
        self.shapes = [Shape(width * len(rows), width) for width, rows in self._parts]
        self.tokens = sum(shape.tokens for shape in self.shapes)
        self.cost = self.tokens + widths.part_tokens * len(self.shapes)
        """What it is expected to take, in tokens."""
        self.own_cost = sum(texts.rows * texts.width + widths.part_tokens for texts in batches)
        fullest = max(reversed(self._parts[-1][1]), key=len)
        self.hardest_batch, self.shares_rows = self._owners[fullest[-1]], len(fullest) > 1

    def _sorted(self, order: list[int], count: int, widths: Widths) -> list[tuple[int, list[list[int]]]]:
        """The long texts are few and far apart, so their parts have fewer rows."""
        edges = sorted({math.ceil(len(order) * (part / count) ** 1.5) for part in range(count + 1)})
        parts: dict[int, list[list[int]]] = {}
        for start, end in zip(edges, edges[1:]):
            width = widths.rounded(
                self._lengths[order[start]], end - start, _SORTED_WIDTHS, widths.widest_for(self.batches)
            )
            parts.setdefault(width, []).extend([text] for text in order[start:end])
        return list(parts.items())

    def _packed(self, order: list[int], widths: Widths) -> list[tuple[int, list[list[int]]]]:
        """Each text goes to the row that has least so far, the longest first."""
        most = max(widths.packed_row, self._lengths[order[0]])
        count, width = math.ceil(sum(self._lengths) / most) - 1, most + 1
        while width > most:
            count += 1
            rows: list[tuple[int, list[int]]] = [(0, []) for _ in range(count)]
            for text in order:
                heapq.heapreplace(rows, (rows[0][0] + self._lengths[text], [*rows[0][1], text]))
            width = max(rows)[0]
        return [(widths.rounded(width, count, _PACKED_WIDTHS, widths.limit), [texts for _, texts in rows])]

    def compute(self, forward: Callable[[Fields], list[Any]]) -> tuple[list[list[Any]], list[Any]]:
        """Returns each batch's outputs in its own shape, and the tensors that those at its positions are views of."""
        fields = [self._completed(texts) for texts in self.batches]
        source, is_text, back, row_of = (on_device(one, fields[0]["attention_mask"].device) for one in self._indices())
        flat = {
            name: torch.cat([one[name].flatten(0, 1) for one in fields]).index_select(0, source) for name in fields[0]
        }
        mask = flat.pop("attention_mask")
        flat |= {} if self.is_packed else {"attention_mask": mask * is_text}
        pieces = {name: tensor.split([shape.tokens for shape in self.shapes]) for name, tensor in flat.items()}
        results = [
            forward({name: split[place].unflatten(0, (-1, shape.width)) for name, split in pieces.items()})
            for place, shape in enumerate(self.shapes)
        ]
        outputs, wholes = [], []
        for parts in zip(*results):
            if parts[0].ndim == 3:
                wholes.append(torch.cat([part.flatten(0, 1) for part in parts]).index_select(0, back))
                outputs.append(_cut(wholes[-1], [(texts.rows, texts.width) for texts in self.batches]))
            else:
                outputs.append(
                    _cut(torch.cat(parts).index_select(0, row_of), [(texts.rows,) for texts in self.batches])
                )
        return list(map(list, zip(*outputs))), wholes

    def _completed(self, texts: Texts) -> Fields:
        """The batch's inputs, with those that the network would have made from its shape."""
        device, shape = next(iter(texts.fields.values())).device, (texts.rows, texts.width)
        made = {"attention_mask": torch.ones((), dtype=torch.long, device=device).expand(shape)}
        if self.is_packed or any(self._starts):
            made["position_ids"] = torch.arange(texts.width, device=device).expand(shape)
        return made | texts.fields

    def _indices(self) -> tuple[Any, Any, Any, Any]:
        """The position that each slot takes and whether as text, each position's slot, and each text's row.

        Both kinds of padding repeat the nearest token, since the config's padding token may be outside the table, and
        a loss may divide by an output's norm before it masks it.
        """
        in_order, room = [], []
        for width, row in ((width, row) for width, rows in self._parts for row in rows):
            in_order += row
            room += [self._lengths[text] for text in row]
            room[-1] += width - sum(room[-len(row) :])
        order, spans, widths, starts, lengths = map(
            np.array, (in_order, room, self._widths, self._starts, self._lengths)
        )
        row_of, first_positions = order.argsort(), widths.cumsum(0) - widths
        first_slots = (spans.cumsum(0) - spans)[row_of]
        text = order.repeat(spans)
        offset = np.arange(len(text)) - first_slots[text]
        source = (first_positions + starts)[text] + offset.clip(0, lengths[text] - 1)
        is_text, text = offset < lengths[text], np.arange(len(widths)).repeat(widths)
        offset = np.arange(len(text)) - (first_positions + starts)[text]
        return source, is_text, first_slots[text] + offset.clip(0, lengths[text] - 1), row_of


def _cut(whole: Any, shapes: list[Any]) -> list[Any]:
    # The pieces of a split cannot be changed in place.
    pieces = whole.split(list(map(math.prod, shapes))) if len(shapes) > 1 else [whole]
    return [piece.unflatten(0, shape) for piece, shape in zip(pieces, shapes)]


def declare(settings: Settings, groups: list[tuple[Callable[[list[Texts], str], Layout], list[Texts]]]) -> None:
    """Declares the values that leave out much padding. A group has the first step's batches that could be joined."""

    def layouts(value: str) -> list[Layout]:
        return [lay_out(batches, value) for lay_out, batches in groups]

    def time_ratio(value: str) -> float:
        """Between that for the user's own batches and that for joined ones."""
        apart = [lay_out([texts], value) for lay_out, batches in groups for texts in batches]
        given = sum(one.cost if len(one.batches) > 1 else one.own_cost for one in layouts(AS_GIVEN))
        ratios = (
            sum(one.cost for one in apart) / sum(one.own_cost for one in apart),
            sum(one.cost for one in layouts(value)) / given,
        )
        return math.sqrt(math.prod(ratios))

    batches = [texts for _, group in groups for texts in group]
    given = least = sum(sum(one.rows for one in group) * max(one.width for one in group) for _, group in groups)
    can_pack, shares = all(layout.is_packed for layout in layouts(PACKED)), {}
    for value in ["sorted in 2", PACKED] if can_pack else list(_PARTS)[1:]:
        if (tokens := sum(layout.tokens for layout in layouts(value))) <= _WORTH_TRYING * least:
            least, shares[value] = given if can_pack else tokens, tokens / given
    if not shares and max(one.rows for one in batches) > 1 and sum(one.rows for one in batches) < _TELLING_TEXTS:
        shares[PACKED if can_pack else "sorted in 2"] = 1.0
    if shares:
        settings.declare(
            PADDING,
            [AS_GIVEN, *shares],
            places=[] if can_pack else list(range(len(shares) + 1)),
            time_ratios=[1.0, *map(time_ratio, shares)],
            memory=[0.0, *map(math.log2, shares.values())],
            settling_steps=0,
        )
