"""What each sample counts for in the loss of a step, whichever part it is computed in."""

from __future__ import annotations

import contextlib
import enum
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from .obstacles import OddStepError
from .patching import intercepted
from .samples import IGNORED_LABEL, Samples


class Reduction(enum.Enum):
    """How the loss of a batch is made of its samples' losses."""

    SUM = enum.auto()
    MEAN = enum.auto()
    """Over the samples, or over what the user has counted in each."""
    LABELS = enum.auto()
    """A mean cross-entropy over the labels that are not ignored."""
    NEXT_LABELS = enum.auto()
    """The same without each sample's first label, as in a causal language model."""


class Weights:
    """`factors` has the one on each batch's loss, and `counts` may have what each sample counts for in its mean."""

    def __init__(self, reduction: Reduction, samples: Samples, factors: Sequence[float], counts: Sequence[float] | None) -> None:
        self._reduction = reduction
        if reduction in (Reduction.LABELS, Reduction.NEXT_LABELS):
            labelled = samples.labels().reshape(len(samples), -1) != IGNORED_LABEL
            counts = labelled[:, int(reduction is Reduction.NEXT_LABELS) :].sum(1).tolist()
        self._counts = counts or [1] * len(samples)
        totals = [sum(self._counts[sample] for sample in part.samples) for part in samples.own_parts]
        if not all(totals):
            raise OddStepError
        self._per_item = [factors[owner] / totals[owner] for owner in samples.owners]

    @contextlib.contextmanager
    def applied(self, samples: Sequence[int]) -> Iterator[float]:
        """Gives the factor on the loss of a part, which is computed within."""
        if self._reduction is Reduction.SUM:
            yield 1.0
        elif self._reduction is Reduction.MEAN:
            yield sum(self._counts[sample] * self._per_item[sample] for sample in samples)
        else:
            calls: list[None] = []
            with intercepted(torch.nn.functional, "cross_entropy", self._weighted_cross_entropy(samples, calls)):
                yield 1.0
            if not calls:
                # The loss is no such mean, and has not been weighted at all.
                raise OddStepError

    def _weighted_cross_entropy(self, samples: Sequence[int], calls: list[None]) -> Callable[..., Any]:
        """Divides each label's loss by the labels of its own batch. It is NaN if they are not those that were counted."""

        def cross_entropy(original: Callable[..., Any], input: Any, target: Any, *others: Any, **options: Any) -> Any:
            if (
                others
                or options.get("reduction", "mean") != "mean"
                or target.is_floating_point()
                or target.numel() % len(samples)
            ):
                return original(input, target, *others, **options)
            calls.append(None)
            losses = original(input, target, **options | {"reduction": "none"}).float().reshape(len(samples), -1)
            seen = (target != options.get("ignore_index", IGNORED_LABEL)).reshape(len(samples), -1).sum(1)
            counts, weights = (losses.new_tensor([each[sample] for sample in samples]) for each in (self._counts, self._per_item))
            return (losses.sum(1) * weights).sum() + torch.where((seen == counts).all(), 0.0, math.nan)

        return cross_entropy


def groups(samples: Samples, *, is_one_mean: bool) -> list[list[int]]:
    """The samples that may share a part. Each of a short batch counts for more in its mean, so it stays apart."""
    by_size: dict[int, list[int]] = {}
    for part in samples.own_parts:
        by_size.setdefault(0 if is_one_mean else len(part.samples), []).extend(part.samples)
    return list(by_size.values())
