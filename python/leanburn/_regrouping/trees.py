"""Walks tensors however they are nested, as in a batch or a layer's output."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch

SCALARS = (bool, int, float, str, type(None))


def mapped(function: Callable[[Any, list[Any]], Any], trees: list[Any], key: Any = None) -> Any:
    """Calls `function` with the key and the leaves at each place of trees that are nested alike."""
    first = trees[0]
    if isinstance(first, Mapping):
        items = {name: mapped(function, [tree[name] for tree in trees], name) for name in first}
        if dataclasses.is_dataclass(first):
            return type(first)(**items)
        # A copy keeps the methods of a tokenizer's output.
        result = copy.copy(first) if isinstance(first, MutableMapping) else {}
        result.update(items)
        return result
    if _is_dataclass(first):
        result = copy.copy(first)
        for name, value in mapped(function, list(map(_fields, trees))).items():
            object.__setattr__(result, name, value)
        return result
    if isinstance(first, (list, tuple)) and any(map(_holds_tensors, first)):
        return getattr(first, "_make", type(first))([mapped(function, list(leaves)) for leaves in zip(*trees)])
    return function(key, trees)


def leaves(tree: Any, key: Any = None) -> list[tuple[Any, Any]]:
    """Each leaf with its key, in the order in which `mapped` meets them."""
    if _is_dataclass(tree):
        tree = _fields(tree)
    if isinstance(tree, Mapping):
        return [leaf for name in tree for leaf in leaves(tree[name], name)]
    if isinstance(tree, (list, tuple)) and any(map(_holds_tensors, tree)):
        return [leaf for item in tree for leaf in leaves(item)]
    return [(key, tree)]


def tensors(tree: Any) -> list[Any]:
    return [leaf for _, leaf in leaves(tree) if torch.is_tensor(leaf)]


def copied(tree: Any) -> Any:
    return mapped(lambda _, found: found[0].clone() if torch.is_tensor(found[0]) else copy.copy(found[0]), [tree])


def moved(tree: Any, device: Any) -> Any:
    return mapped(lambda _, found: found[0].to(device) if torch.is_tensor(found[0]) else found[0], [tree])


def _holds_tensors(item: Any) -> bool:
    """NumPy's arrays count too."""
    item = _fields(item) if _is_dataclass(item) else item
    if isinstance(item, (Mapping, list, tuple)):
        return any(map(_holds_tensors, item.values() if isinstance(item, Mapping) else item))
    return bool(torch.is_tensor(item) or getattr(item, "ndim", 0))


def _is_dataclass(item: Any) -> bool:
    return dataclasses.is_dataclass(item) and not isinstance(item, (type, Mapping))


def _fields(item: Any) -> dict[str, Any]:
    return {field.name: getattr(item, field.name, None) for field in dataclasses.fields(item)}
