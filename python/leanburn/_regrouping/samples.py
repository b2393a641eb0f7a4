"""The samples of a step's batches, from which other batches can be made."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import pad

from . import trees
from .obstacles import REGROUPING, UnsafeError

IGNORED_LABEL = -100
_LABELS = ("labels", "shift_labels")
_TARGETS = ("labels", "decoder_input_ids", "decoder_attention_mask")
# What a collator adds to a row of several texts. It follows from the positions.
_BOUNDS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "seq_idx")


@dataclass(frozen=True)
class Format:
    """What is known of how the batches are laid out."""

    pad_token: int = 0
    has_decoder: bool = False
    """Whether the labels are another text than the input."""
    rows_per_sample: int = 1
    """A batch of pairs has the first row of each, and then the second of each."""


@dataclass(frozen=True)
class Part:
    samples: tuple[int, ...]
    widths: tuple[int, ...]
    """One for each axis."""
    is_packed: bool = False
    """Whether its samples follow each other in a single row."""

    @property
    def width(self) -> int:
        """The length of its widest axis, or 1 if it is no text."""
        return max(self.widths, default=1)


@dataclass(frozen=True)
class Axis:
    """A dimension along which texts are padded: that of the input, or that of a decoder's labels."""

    keys: list[str]
    lengths: list[int]
    """For each sample, up to its last token or label. Padding on the left counts as part of it."""
    is_solid: list[bool]
    """For each sample, whether the mask covers all of that."""


class Samples:
    """Samples are numbered through the batches. Raises `UnsafeError` if the batches cannot be joined."""

    def __init__(self, batches: list[Any], format: Format) -> None:
        self.batches, self.format = batches, format
        first = batches[0]
        self.is_packed = (
            isinstance(first, Mapping)
            and "attention_mask" not in first
            and all(_is_text(batch.get("position_ids")) and len(batch["position_ids"]) == 1 for batch in batches)
        )
        """Whether the collator has packed each batch in one row, which then counts as one sample."""
        self._bounds = [key for key in _BOUNDS if isinstance(first, Mapping) and "position_ids" in first and key in first]
        plain = [{key: batch[key] for key in batch if key not in _BOUNDS} for batch in batches] if self._bounds else batches
        counts = [count(batch, format.rows_per_sample) for batch in plain]
        ends = list(itertools.accumulate(counts))
        self.owners = [index for index, samples in enumerate(counts) for _ in range(samples)]
        """For each sample, the index of its batch."""
        keys = self._keys_of_axes(plain)
        widths = [tuple(batch[names[0]].shape[1] for names in keys) for batch in plain]
        self.own_parts = [Part(tuple(range(end - size, end)), wide) for end, size, wide in zip(ends, counts, widths)]
        self._padded = {key: axis for axis, names in enumerate(keys) for key in names}
        if len({tuple(key for key, _ in trees.leaves(batch)) for batch in plain}) > 1:
            raise _unjoinable("the batches of a step have different fields")
        self._whole = trees.mapped(lambda key, leaves: self._joined(key, leaves, counts), plain)
        self.axes = [self._axis(names) for names in keys]

    def __len__(self) -> int:
        return len(self.owners)

    def rows(self, samples: Sequence[int], parts: Sequence[Part]) -> list[int]:
        """The rows that `samples` have in a tensor that joins those of `parts`, in the order of one batch."""
        sides, start = range(self.format.rows_per_sample), 0
        places: dict[int, tuple[int, int]] = {}
        for part in parts:
            places |= {sample: (start + place, len(part.samples)) for place, sample in enumerate(part.samples)}
            start += len(sides) * len(part.samples)
        return [places[sample][0] + side * places[sample][1] for side in sides for sample in samples]

    def tokens(self, part: Part) -> int:
        """The positions that a part computes. A sample that is no text counts as one."""
        return (1 if part.is_packed else len(part.samples) * self.format.rows_per_sample) * (sum(part.widths) or 1)

    def packed(self, samples: Sequence[int]) -> Part:
        return Part(tuple(samples), (sum(self.axes[0].lengths[sample] for sample in samples),), is_packed=True)

    def as_given(self, samples: Sequence[int]) -> Part:
        """The part that is as wide as the widest of the samples' own batches."""
        widths = zip(*(self.own_parts[self.owners[sample]].widths for sample in samples))
        return self.packed(samples) if self.is_packed else Part(tuple(samples), tuple(map(max, widths)))

    def within(self, part: Part, samples: Sequence[int]) -> Part:
        """Some of a part's samples, with the padding that they have in it."""
        return self.packed(samples) if part.is_packed else Part(tuple(samples), part.widths)

    def labels(self) -> Any:
        """Every sample's labels, if they are whole numbers."""
        labels = self._whole.get("labels") if isinstance(self._whole, Mapping) else None
        return labels if labels is not None and torch.is_tensor(labels) and not labels.is_floating_point() else None

    def can_pack(self) -> bool:
        """Whether they are texts with a label for each token, and hold nothing else."""
        return (
            len(self.axes) == 1
            and "labels" in self._padded
            and all(self.axes[0].is_solid)
            and all(key in self._padded for key, leaf in trees.leaves(self._whole) if torch.is_tensor(leaf))
        )

    def batch(self, part: Part) -> Any:
        """A new batch, which shares no tensor with the user's."""
        samples, rows = list(part.samples), self.rows(part.samples, self.own_parts)

        def take(key: Any, leaves: list[Any]) -> Any:
            (leaf,) = leaves
            if isinstance(leaf, _Items):
                return leaf.take(samples)
            if not torch.is_tensor(leaf) or not leaf.ndim:
                return leaf
            if key not in self._padded:
                return leaf[samples if len(leaf) == len(self) else rows]
            if part.is_packed:
                return torch.cat([leaf[sample, : self.axes[0].lengths[sample]] for sample in samples])[None]
            return widened(leaf[rows], part.widths[self._padded[key]], self._filler(key))

        batch = trees.mapped(take, [self._whole])
        if part.is_packed:
            self._mark_texts(batch, [self.axes[0].lengths[sample] for sample in samples])
        if self._bounds:
            begins = batch["position_ids"].flatten() == 0
            edges = pad(begins.nonzero().flatten(), (0, 1), value=len(begins)).int()
            longest, numbers = int(edges.diff().max()), (begins.cumsum(0) - 1).int().view_as(batch["position_ids"])
            batch.update(
                {key: bound for key, bound in zip(_BOUNDS, (edges, edges, longest, longest, numbers)) if key in self._bounds}
            )
        return batch

    def _mark_texts(self, batch: Any, lengths: list[int]) -> None:
        """Marks where each text of a packed row begins. A model with a cache would pass over those marks."""
        batch.pop("attention_mask", None)
        if "position_ids" not in batch:
            batch["position_ids"] = torch.cat([torch.arange(length) for length in lengths])[None].to(batch["labels"].device)
        if "labels" in self._padded:
            batch["labels"][0, [0, *itertools.accumulate(lengths[:-1])]] = IGNORED_LABEL
        if not self.is_packed:
            batch["use_cache"] = False

    def _keys_of_axes(self, batches: list[Any]) -> list[list[str]]:
        first = batches[0]
        if not isinstance(first, Mapping) or not all(
            isinstance(batch, Mapping) and batch.keys() == first.keys() for batch in batches
        ):
            return []
        targets = [key for key in _TARGETS if self.format.has_decoder and _is_text(first.get(key))]

        def follows_input(key: str) -> bool:
            is_score = key == "labels" and torch.is_tensor(first[key]) and first[key].is_floating_point()
            shapes = ((getattr(batch[key], "shape", ())[:2], batch["input_ids"].shape) for batch in batches)
            return torch.is_tensor(first[key]) and not is_score and key not in targets and all(a == b for a, b in shapes)

        inputs = list(filter(follows_input, first)) if _is_text(first.get("input_ids")) else []
        can_pad = "attention_mask" in inputs or "labels" in inputs or self.is_packed
        return [keys for keys in (inputs * can_pad, targets * ("labels" in targets)) if keys]

    def _joined(self, key: Any, leaves: list[Any], counts: list[int]) -> Any:
        first = leaves[0]
        if all(torch.is_tensor(leaf) and leaf.ndim for leaf in leaves):
            if key in self._padded:
                widest = max(leaf.shape[1] for leaf in leaves)
                leaves = [widened(leaf, widest, self._filler(key)) for leaf in leaves]
            if len({(leaf.shape[1:], leaf.dtype) for leaf in leaves}) == 1:
                return torch.cat(leaves)
        elif all(map(is_per_sample, leaves, counts)):
            return _Items(leaves)
        elif all(type(leaf) is type(first) and bool(leaf == first) for leaf in leaves if leaf is not first):
            return first
        raise _unjoinable(f"the batches of a step differ in {'a field' if key is None else repr(key)} or its shape")

    def _filler(self, key: str) -> int:
        return IGNORED_LABEL if key in _LABELS else self.format.pad_token * key.endswith("input_ids")

    def _axis(self, keys: list[str]) -> Axis:
        text = self._whole[keys[0]]
        places = torch.arange(1, text.shape[1] + 1, device=text.device)
        masks = [self._whole[key] != 0 for key in keys if key.endswith("attention_mask")]
        labelled = [self._whole[key] != IGNORED_LABEL for key in keys if key in _LABELS]
        if not masks and "input_ids" in keys:
            widths = torch.tensor([self.own_parts[owner].widths[0] for owner in self.owners], device=text.device)
            masks = [places <= widths.repeat_interleave(self.format.rows_per_sample)[:, None]]
        used = [marks.reshape(*text.shape[:2], -1).any(2) for marks in masks + labelled]
        lengths = (torch.stack(used).any(0) * places).amax(1).clamp(min=1)
        of_rows = torch.stack([lengths, used[0].sum(1) == lengths])[:, self.rows(range(len(self)), self.own_parts)]
        sides = of_rows.view(2, self.format.rows_per_sample, -1)
        return Axis(keys, sides[0].amax(0).tolist(), sides[1].bool().all(0).tolist())


class _Items:
    """A field that is no tensor, such as a list of names, over all batches."""

    def __init__(self, fields: list[Any]) -> None:
        self._first, self._items = fields[0], [item for field in fields for item in field]
        self.ndim = getattr(self._first, "ndim", 0)

    def take(self, samples: list[int]) -> Any:
        items = [self._items[sample] for sample in samples]
        if isinstance(self._first, range):
            return range(items[0], items[-1] + 1) if items == list(range(items[0], items[-1] + 1)) else items
        if self.ndim:
            return sys.modules["numpy"].stack(items)
        return tuple(items) if isinstance(self._first, tuple) else items


def count(batch: Any, rows_per_sample: int = 1) -> int:
    """The samples of a batch."""
    lengths = {len(leaf) for _, leaf in trees.leaves(batch) if getattr(leaf, "ndim", 0)}
    lengths = lengths or ({len(batch)} if isinstance(batch, Sequence) else set())
    samples = max(lengths, default=0) // rows_per_sample
    if not samples or not lengths <= {samples, samples * rows_per_sample}:
        raise _unjoinable(f"the tensors of a batch have the lengths {sorted(lengths)}")
    return samples


def is_per_sample(leaf: Any, samples: int) -> bool:
    return (isinstance(leaf, (list, tuple, range)) or bool(getattr(leaf, "ndim", 0))) and len(leaf) == samples


def widened(tensor: Any, width: int, filler: int = 0) -> Any:
    """Padded on the right of its second dimension, or cut there."""
    return pad(tensor, (0, 0) * (tensor.ndim - 2) + (0, width - tensor.shape[1]), value=filler)


def tokens_in(batch: Any) -> tuple[Any, int]:
    """A batch's real tokens, which may be a tensor, and those that it computes. Both are 0 if it is no text."""
    computed = computed_tokens(batch)
    has_mask = computed > 0 and _is_text(batch.get("attention_mask"))
    return batch["attention_mask"].count_nonzero() if has_mask else computed, computed


def computed_tokens(batch: Any) -> int:
    return int(batch["input_ids"].numel()) if isinstance(batch, Mapping) and _is_text(batch.get("input_ids")) else 0


def extent(batch: Any) -> tuple[int, int]:
    """The positions that a batch computes, and its width. It is for one that cannot be taken apart."""
    texts = [tensor for key, tensor in trees.leaves(batch) if str(key).endswith("input_ids") and _is_text(tensor)]
    rows = max((len(tensor) for tensor in trees.tensors(batch) if tensor.ndim), default=1)
    return sum(text.numel() for text in texts) or rows, max((text.shape[1] for text in texts), default=1)


def _is_text(field: Any) -> bool:
    return bool(torch.is_tensor(field) and field.ndim == 2)


def _unjoinable(fault: str) -> UnsafeError:
    remedy = "Put the samples along the first dimension of each tensor. Only `input_ids` in rows, with an `attention_mask`, may differ in width."
    return UnsafeError(f"{fault}, so they cannot be regrouped. {remedy}", REGROUPING)
