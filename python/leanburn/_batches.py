"""Cuts and joins batches of PyTorch tensors, however they are nested."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import torch

from ._errors import Error

IGNORED_LABEL = -100

_Leaves = Callable[[Any, list[Any]], Any]


def tensors(batch: Any) -> list[Any]:
    found: list[Any] = []
    _map(lambda _, leaves: found.append(leaves[0]), [batch])
    return [leaf for leaf in found if torch.is_tensor(leaf) and leaf.ndim]


def length(batch: Any) -> int:
    """The number of samples."""
    lengths = {len(tensor) for tensor in tensors(batch)} or ({len(batch)} if isinstance(batch, Sequence) else set())
    if len(lengths) != 1:
        raise Error(
            f"the batch cannot be split, as its tensors have the lengths {sorted(lengths)}. Put the samples along "
            "the first dimension of each, or give `range(samples)` as the batch and pick the samples yourself."
        )
    return lengths.pop()


def rows(batch: Any, start: int, stop: int) -> Any:
    samples = length(batch)

    def cut(_: Any, leaves: list[Any]) -> Any:
        return leaves[0][start:stop] if _is_per_sample(leaves[0], samples) else leaves[0]

    return batch if start == 0 and stop >= samples else _map(cut, [batch])


def copied(batch: Any) -> Any:
    return _map(lambda _, leaves: leaves[0].clone() if torch.is_tensor(leaves[0]) else copy.copy(leaves[0]), [batch])


def joined(batches: list[Any], pad_token: int = 0) -> Any:
    """Text of several widths is padded on the right, if a mask hides the padding. Other differences are errors."""
    samples = length(batches[0])
    padding = {"input_ids": pad_token, "attention_mask": 0, "token_type_ids": 0, "labels": IGNORED_LABEL}
    padding |= {"decoder_input_ids": pad_token, "decoder_attention_mask": 0}
    has_mask = isinstance(batches[0], Mapping) and "attention_mask" in batches[0]

    def join(key: Any, leaves: list[Any]) -> Any:
        first = leaves[0]
        if not _is_per_sample(first, samples):
            if not all(leaf == first for leaf in leaves[1:]):
                raise Error(f"the batches differ in {key!r}")
            return first
        if not torch.is_tensor(first):
            if hasattr(first, "ndim"):
                raise Error(f"{key!r} is an array, and no tensor")
            return [item for leaf in leaves for item in leaf]
        if has_mask and key in padding and first.ndim == 2:
            width = max(leaf.shape[1] for leaf in leaves)
            leaves = [torch.nn.functional.pad(leaf, (0, width - leaf.shape[1]), value=padding[key]) for leaf in leaves]
        if len({leaf.shape[1:] for leaf in leaves}) > 1:
            raise Error(f"the batches differ in the shape of {key!r}")
        return torch.cat(leaves)

    return batches[0] if len(batches) == 1 else _map(join, batches)


def _is_per_sample(leaf: Any, samples: int) -> bool:
    if torch.is_tensor(leaf):
        return bool(leaf.ndim)
    return (isinstance(leaf, (list, tuple, range)) or bool(getattr(leaf, "ndim", 0))) and len(leaf) == samples


def _map(function: _Leaves, batches: list[Any], key: Any = None) -> Any:
    """Calls `function` with the key and the leaves at each place of batches that are nested alike."""
    first = batches[0]
    if isinstance(first, Mapping):
        # A copy keeps the methods of a tokenizer's output.
        mapped = copy.copy(first) if isinstance(first, MutableMapping) else {}
        mapped.update({name: _map(function, [batch[name] for batch in batches], name) for name in first})
        return mapped
    if isinstance(first, (list, tuple)) and any(map(_holds_tensors, first)):
        items = [_map(function, list(leaves)) for leaves in zip(*batches)]
        return getattr(first, "_make", type(first))(items)
    return function(key, batches)


def _holds_tensors(item: Any) -> bool:
    if isinstance(item, (Mapping, list, tuple)):
        return any(map(_holds_tensors, item.values() if isinstance(item, Mapping) else item))
    return bool(torch.is_tensor(item))
