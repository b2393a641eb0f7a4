"""The micro-batch size of the moment, on which all ranks agree, and the step that is repeated if it fails."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from . import _frameworks

if TYPE_CHECKING:
    from ._run import Run

Result = TypeVar("Result")
Obstacle = Literal["out_of_memory", "error", "loss", "batch_norm", "unsupported"]
# Among the ranks, the last of these wins.
_OBSTACLES: tuple[Obstacle | None, ...] = (None, "out_of_memory", "error", "loss", "batch_norm", "unsupported")


class UnsplittableError(Exception):
    """The step cannot be taken at a size other than the user's own."""

    def __init__(self, obstacle: Obstacle) -> None:
        super().__init__(obstacle)
        self.obstacle: Obstacle = obstacle


class PartSize:
    def __init__(self, run: Run, own: int | None) -> None:
        self._run, self._own, self._chosen = run, own, own

    def is_tuned(self) -> bool:
        return self._own is not None

    def own(self) -> int:
        return self._at_most_the_batch(self._own)

    def now(self) -> int:
        return self._at_most_the_batch(self._chosen)

    def follow(self, answer: dict[str, Any] | None) -> dict[str, Any] | None:
        """Takes the size from rank 0's answer, which it returns in every rank."""
        if not self.is_tuned():
            return answer
        answer = answer if self._run._node else self._run._ranks.first(answer)
        self._chosen = (answer or {}).get("micro_batch_size") or self._own
        return answer

    def begin(self) -> None:
        """Before the first edge of any steps."""
        if self.is_tuned() and self._run._place[1] > 1 and _frameworks.process_group() is None:
            # These ranks have no way to agree.
            self.rule_out("unsupported")

    def rule_out(self, obstacle: Obstacle) -> None:
        """In the middle of a step, and in every rank."""
        if self.is_tuned():
            steps = self._run._steps
            step = max(0, steps.done - 1) if steps is not None else 0
            self.follow(self._run._ask_when_idle("rule_out", obstacle=obstacle, step=step))

    def take(self, gradients: Callable[[int], Result]) -> Result:
        size, own = self.now(), self.own()
        if size == own:
            return gradients(own)
        results: list[Result] = []
        obstacle: Obstacle | None = None
        try:
            results.append(gradients(size))
        except UnsplittableError as error:
            obstacle = error.obstacle
        except Exception as error:  # noqa: BLE001 (one that the size did not cause comes again below)
            obstacle = "out_of_memory" if _frameworks.is_out_of_memory(error) else "error"
        obstacle = _OBSTACLES[self._run._ranks.largest(_OBSTACLES.index(obstacle))]
        if obstacle is None:
            return results[0]
        # What another rank has seen may be true of this one's gradients too.
        results.clear()
        _frameworks.free_memory()
        self.rule_out(obstacle)
        return gradients(own)

    def _at_most_the_batch(self, size: int | None) -> int:
        return min(size or self._run.local_batch_size, self._run.local_batch_size)
