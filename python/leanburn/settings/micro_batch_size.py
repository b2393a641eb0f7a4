"""The micro-batch size of the moment, and the step that is repeated if it fails."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, TypeVar

from .. import _frameworks
from .._errors import is_out_of_memory
from .._settings import MICRO_BATCH_SIZE, Settings

Result = TypeVar("Result")
Obstacle = Literal["out_of_memory", "error", "loss", "batch_norm", "unsupported"]
# Among the ranks, the last of these wins.
_OBSTACLES: tuple[Obstacle | None, ...] = (None, "out_of_memory", "error", "loss", "batch_norm", "unsupported")


class UnsplittableError(Exception):
    """The step cannot be taken at a size other than the user's own."""

    def __init__(self, obstacle: Obstacle) -> None:
        super().__init__(obstacle)
        self.obstacle: Obstacle = obstacle


class MicroBatchSize:
    """`batch` gives the samples of a step in this rank."""

    def __init__(self, settings: Settings, own: int | None, batch: Callable[[], int]) -> None:
        self._settings, self._own, self.batch = settings, own, batch
        self._largest = _frameworks.Largest()

    def is_tuned(self) -> bool:
        return self._settings.is_tuned(MICRO_BATCH_SIZE)

    def own(self) -> int:
        return self._at_most_the_batch(self._own)

    def now(self) -> int:
        return self._at_most_the_batch(self._settings.micro_batch_size if self._settings.read(MICRO_BATCH_SIZE) else self._own)

    def rule_out(self, obstacle: Obstacle) -> None:
        """Gives up the size in force. Every rank calls it, at the same step."""
        if obstacle == "out_of_memory":
            self._settings.rule_out_for_memory()
        else:
            self._settings.keep(MICRO_BATCH_SIZE, obstacle)

    def take(self, gradients: Callable[[int], Result]) -> Result:
        """Calls `gradients` with the size, and again with another if that fails in any rank."""
        while (size := self.now()) != self.own():
            results: list[Result] = []
            obstacle: Obstacle | None = None
            try:
                results.append(gradients(size))
            except UnsplittableError as error:
                obstacle = error.obstacle
            except Exception as error:  # noqa: BLE001 (one that the size did not cause comes again below)
                obstacle = "out_of_memory" if is_out_of_memory(error) else "error"
            obstacle = _OBSTACLES[self._largest.of(_OBSTACLES.index(obstacle))]
            if obstacle is None:
                return results[0]
            # What another rank has seen may be true of this one's gradients too.
            results.clear()
            _frameworks.free_memory()
            self.rule_out(obstacle)
        return gradients(size)

    def _at_most_the_batch(self, size: int | None) -> int:
        batch = self.batch()
        return min(size or batch, batch)
