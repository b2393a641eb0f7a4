"""What a loss has been made of, by its graph for the backward pass."""

from __future__ import annotations

import collections
import re
from collections.abc import Hashable, Iterable
from typing import Any

# These nodes come and go with the shapes of a batch.
_RESHAPING = re.compile("View|Reshape|Clone|Expand|Copy|Transpose|Slice|Select|queeze|Alias|Strided|Permute|^TBack|Cat|Stack")

# How many operations of each kind there are.
Signature = frozenset[tuple[Hashable, int]]


def nodes_of(roots: Iterable[Any]) -> set[Any]:
    pending, nodes = list(roots), set()
    while pending:
        if (node := pending.pop()) is not None and node not in nodes:
            nodes.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return nodes


def signature(nodes: Iterable[Any], *, with_factors: bool = False) -> Signature:
    """`with_factors` tells a user's own functions apart by the numbers that they keep, such as a reversal's strength."""

    def kind(node: Any) -> Hashable:
        factors = (value for value in getattr(node, "__dict__", {}).values() if isinstance(value, float))
        return (type(node).__name__, *(factors if with_factors else ()))

    return frozenset(collections.Counter(kind(node) for node in nodes if not _RESHAPING.search(type(node).__name__)).items())
