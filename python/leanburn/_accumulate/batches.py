"""Cuts a batch along its samples, however its tensors are nested."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

from .._client.errors import Error


def count(batch: Any) -> int:
    lengths: set[int] = set()
    mapped(lambda leaf: lengths.add(len(leaf)) if getattr(leaf, "ndim", 0) else None, batch)
    lengths = lengths or ({len(batch)} if isinstance(batch, Sequence) else set())
    if len(lengths) != 1 or 0 in lengths:
        raise Error(
            "the batch cannot be split, as it has no tensors of one length. Put the samples along the first dimension "
            "of each, or give `range(samples)` as the batch and pick the samples yourself."
        )
    return lengths.pop()


def part(batch: Any, samples: int, rows: slice) -> Any:
    """Tensors are copied, since the loss may change its part in place and be called for it again."""

    def cut(leaf: Any) -> Any:
        is_array = bool(getattr(leaf, "ndim", 0))
        if not (is_array or isinstance(leaf, (list, tuple, range))) or len(leaf) != samples:
            return leaf
        return leaf[rows].clone() if hasattr(leaf, "clone") else copy.copy(leaf[rows])

    return mapped(cut, batch)


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, Mapping):
        items = {name: mapped(function, value) for name, value in tree.items()}
        # A copy keeps the methods of a tokenizer's output.
        result = copy.copy(tree) if isinstance(tree, MutableMapping) and not dataclasses.is_dataclass(tree) else {}
        result.update(items)
        return type(tree)(**items) if dataclasses.is_dataclass(tree) else result
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        copied = copy.copy(tree)
        for field in dataclasses.fields(tree):
            object.__setattr__(copied, field.name, mapped(function, getattr(tree, field.name, None)))
        return copied
    if isinstance(tree, (list, tuple)) and any(map(_holds_arrays, tree)):
        return getattr(tree, "_make", type(tree))([mapped(function, item) for item in tree])
    return function(tree)


def _holds_arrays(item: Any) -> bool:
    found: list[int] = []
    mapped(lambda leaf: found.append(getattr(leaf, "ndim", 0)), item)
    return any(found)
