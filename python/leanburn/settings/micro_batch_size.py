"""The micro-batch size of the moment, on which all ranks agree, and the step that is repeated if it fails."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from threading import get_ident
from typing import Literal, TypeVar

from .. import _frameworks
from .._errors import is_out_of_memory
from .._link import Answer
from .._ranks import EndedError
from .._session import Session

Result = TypeVar("Result")
Obstacle = Literal["out_of_memory", "error", "loss", "batch_norm", "unsupported"]
# Among the ranks, the last of these wins.
_OBSTACLES: tuple[Obstacle | None, ...] = (None, "out_of_memory", "error", "loss", "batch_norm", "unsupported")
# Whether a loop reads the size is judged over at least this many steps, since it may skip a batch.
_STEPS_JUDGED = 4


class UnsplittableError(Exception):
    """The step cannot be taken at a size other than the user's own."""

    def __init__(self, obstacle: Obstacle) -> None:
        super().__init__(obstacle)
        self.obstacle: Obstacle = obstacle


class MicroBatchSize:
    """`batch` gives the samples of a step in this rank, and `steps_done` those before the current one."""

    def __init__(
        self, session: Session, own: int | None, batch: Callable[[], int], steps_done: Callable[[], int]
    ) -> None:
        self._session, self.batch, self._steps_done = session, batch, steps_done
        self._own = self._chosen = own
        self._is_tuned = own is not None
        self._fetcher, self._channel = get_ident(), "steps"
        self._reads = self._judged_at = 0
        self._largest = _frameworks.Largest()

    def is_tuned(self) -> bool:
        """Whether another size may still come, so that all ranks have to hear of each change."""
        return self._is_tuned

    def own(self) -> int:
        return self._at_most_the_batch(self._own)

    def now(self) -> int:
        """Another thread than the one that fetches is at another step, and so gets the user's own size."""
        if get_ident() != self._fetcher:
            return self.own()
        self._reads += 1
        return self._at_most_the_batch(self._chosen)

    def begin_steps(self, channel: str) -> None:
        self._fetcher, self._channel = get_ident(), channel
        ranks = self._session.ranks
        if ranks.count > 1 and not ranks.can_share():
            # These ranks have no way to agree.
            self.rule_out("unsupported")

    def check_reads(self, steps_in_run: int, step: int) -> Answer:
        """In rank 0, at an edge. A loop that does not read the size would not apply another, so none is tried."""
        unjudged = steps_in_run - self._judged_at
        if not self._is_tuned or unjudged < _STEPS_JUDGED:
            return {}
        reads, self._reads, self._judged_at = self._reads, 0, steps_in_run
        if 2 * reads >= unjudged:
            return {}
        self._session.lead("rule_out", obstacle="unread", step=step)
        return {"is_fixed": True}

    def follow(self, answer: Answer) -> None:
        """Takes the size from an answer of rank 0's."""
        self._is_tuned &= not answer.get("is_fixed")
        self._chosen = (self._is_tuned and answer.get("micro_batch_size")) or self._own

    def rule_out(self, obstacle: Obstacle) -> None:
        """Gives up the size in force. Every rank calls it, at the same step."""

        def decide() -> Answer:
            return self._session.lead("rule_out", obstacle=obstacle, step=self._steps_done()) or {}

        if self._is_tuned:
            answer = None
            with self._session.lock, contextlib.suppress(EndedError):
                answer = self._session.share(self._channel, decide)
            self.follow({**(answer or {}), "is_fixed": obstacle != "out_of_memory"})

    def take(self, gradients: Callable[[int], Result]) -> Result:
        """Calls `gradients` with the size, and again with the user's own if that fails in any rank."""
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
            obstacle = "out_of_memory" if is_out_of_memory(error) else "error"
        obstacle = _OBSTACLES[self._largest.of(_OBSTACLES.index(obstacle))]
        if obstacle is None:
            return results[0]
        # What another rank has seen may be true of this one's gradients too.
        results.clear()
        _frameworks.free_memory()
        self.rule_out(obstacle)
        return gradients(own)

    def _at_most_the_batch(self, size: int | None) -> int:
        batch = self.batch()
        return min(size or batch, batch)
