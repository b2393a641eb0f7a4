"""Where a training is: its run, its epoch and its steps. The public `Run` and the callbacks are built on it."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from .errors import Error, is_interrupt, is_out_of_memory, warn, watch_unwinding
from .link import Answer
from .micro_batch_size import MicroBatchSize
from .plan import Goal, Plan
from .ranks import EndedError
from .session import Session
from .settings import DETERMINISM, MICRO_BATCH_SIZE, Settings
from .steps import Batch_co, Steps
from .tally import open_tally
from .work import Work

_LONGEST_NAME = 200
_MOST_STEPS = 2**32 - 1


@dataclass(frozen=True)
class Usage:
    """What a run has taken so far. Unknown is None."""

    time_s: float
    energy_j: float | None
    power_limit_w: float | None
    """Each GPU's limit at this moment."""

    @property
    def power_w(self) -> float | None:
        """The mean over that time."""
        return None if self.energy_j is None or self.time_s <= 0 else self.energy_j / self.time_s


class Loop:
    """Others read its public attributes, and change them only through its methods.

    `join` is called before a loop starts, with whether one has started before.
    """

    def __init__(self, session: Session, plan: Plan, join: Callable[[bool], None] | None = None) -> None:
        self._session, self._join, self.framework = session, join, session.framework
        self._watchers, self._saves = contextlib.ExitStack(), 0
        self._pause: contextlib.ExitStack | None = None
        self._own_flags: dict[str, Any] = {}
        self._warnings: set[str] = set()
        self._begin(plan)

    def _begin(self, plan: Plan) -> None:
        self._watchers.close()
        self.look: Callable[[], None] = lambda: None
        """It is called between some of the first steps, and a watcher may set it."""
        self.plan = plan = plan.filled_from(self._own_flags)
        self.epoch = self.epochs_done = plan.epochs_done
        self.steps_done = plan.steps_done
        self.outcome: str | None = None
        self.keep_model, self.work = True, Work()
        declared = [MICRO_BATCH_SIZE] if plan.micro_batch_size else []
        self.settings = Settings(self._session, declared, lambda: max(0, self._open_steps() - 1))
        self.micro_batch_size = MicroBatchSize(self.settings, plan.micro_batch_size, self.local_batch_size)
        self._length: int | None = None
        self._steps: Steps | None = None
        self._metric: float | None = None
        self._usage = Usage(0.0, None, None)
        self._has_begun = self._is_granted = self._is_unbounded = self._is_over = self._has_failed = False
        self._is_watched = False
        self._session.mark_nodes()

    def fill_plan(self, flags: dict[str, object]) -> None:
        """Takes the script's own sizes and bounds, for each that the launcher was not given."""
        self._own_flags = flags
        if not self._has_begun:
            self._begin(self.plan)

    def batch_size(self) -> int:
        if self.plan.batch_size is None:
            raise Error("the job has no batch size. Give it one with --batch-size, or `batch_size=` in `tune`.")
        return self.plan.batch_size

    def local_batch_size(self) -> int:
        size, ranks = self.batch_size(), self.framework.place()[1]
        if size % ranks:
            raise Error(
                f"batch size {size} cannot be split over {ranks} ranks. "
                f"Give --batch-sizes that are multiples of {ranks}."
            )
        return size // ranks

    def epochs(self) -> Iterator[int]:
        """The number of each epoch, until the run is over. After a model is done, it starts a new run."""
        self._take_part()
        if self.outcome in ("completed", "reached"):
            self.next_run(new_model=True, same_settings=True)
            self._has_begun = True
        while self._next_epoch(by_steps=False):
            yield self.epoch

    def batches_of_epoch(self, loader: Iterable[Batch_co], length: int | None, *, is_open: bool) -> Iterator[Batch_co]:
        with self._session.lock:
            if self._steps is None and is_open:
                self._steps = self._new_steps(length)
                return self._steps.take(loader)
        self.warn_once("`batches` was called twice in an epoch, or after its end. Wrap the training loader alone.")
        return iter(loader)

    def batches(
        self, source: Iterable[Batch_co], length: int | None, *, is_trainers: bool = False
    ) -> Iterator[Batch_co]:
        """The batches of a loop by steps, which is likely to take `length`. Only a goal ends a trainer's loop."""
        self._take_part()
        self._length = length and min(max(length, 0), _MOST_STEPS)
        self._is_unbounded = is_trainers and self.plan.goal is None
        if not self.has_steps_left():
            self.warn_once(
                "the run is over, so it has no more batches. For another training, call `leanburn.tune` again."
            )
            return
        steps, left = None, self._steps_left()
        step, stop, asked_at = 0, 0, 0.0
        try:
            for batch in source:
                # A report ends the steps, and another thread may make one at any moment.
                if steps is None or not steps.is_open:
                    if (begun := self._begin_steps()) is None:
                        break
                    step, (steps, stop, asked_at) = 0, begun
                if asked_at:
                    asked_at = steps.fetched(asked_at)
                steps.done = steps.tally[0] = step = step + 1
                yield batch
                left -= 1
                if not left or self._is_over:
                    break
                if step == stop:
                    stop, asked_at = steps.reach()
                    if steps.is_given_up:
                        self._next_epoch(by_steps=True)
                        break
            if steps is not None:
                steps.finish()
        except GeneratorExit:
            if steps is not None and steps.is_open:
                watch_unwinding(steps.note_exit)
            raise
        finally:
            if steps is not None:
                steps.end()

    def has_steps_left(self) -> bool:
        return not self._is_over and self._steps_left() > 0

    def end_epoch(self, metric: float) -> None:
        with self._session.lock:
            answer, goal = self._report(metric), self.plan.goal
            if goal is not None:
                # The script may leave its loop now, and so never ask for another epoch.
                with contextlib.suppress(EndedError):
                    verdict = self._session.share("report", lambda: answer or {"keep_model": goal.tolerates(metric)})
                    self.keep_model = (verdict or {}).get("keep_model", True)

    def report(self, metric: float) -> None:
        """Ends the steps of a loop by steps with a metric, unless there has been none since the last one."""
        with self._session.lock:
            if self._steps is not None and not self._is_over:
                self._steps.finish()
                self._report(metric)
                self._is_granted = self._next_epoch(by_steps=True)

    def prepare_settings(self) -> Settings:
        """The settings, for declaring one. A process that has been started to train takes its rank over first."""
        if self._join is not None:
            self._join(self._has_begun)
        return self.settings

    def add_wait(self, seconds: float) -> None:
        """Counts a wait for data in a loop whose batches do not pass through here."""
        if (steps := self._steps) is not None:
            steps.add_wait(seconds)

    def take_trainer(self, batch_size: int | None, **facts: object) -> None:
        """Tells the command of the trainer that owns the loop. Its metric's direction may change the goal."""
        if batch_size and batch_size != self.plan.batch_size:
            self.plan = dataclasses.replace(self.plan, batch_size=batch_size)
        answer = self._session.lead("describe", waits=False, batch_size=self.plan.batch_size, **facts)
        if answer and answer.get("goal"):
            self.plan = dataclasses.replace(self.plan, goal=Goal(**answer["goal"]))

    def on_rejection(self, clean_up: Callable[[], None]) -> None:
        self._session.before_leaving = clean_up

    def has_metric(self) -> bool:
        return self._metric is not None

    def conclude(self) -> None:
        """Has a trainer's run judged. Every rank waits for that, since the script may be ended here."""
        with self._session.lock, contextlib.suppress(EndedError):
            self._session.share("report", lambda: self._session.lead("conclude") or {})

    def describe(self, **facts: object) -> None:
        self._session.lead("describe", waits=False, **facts)

    def watch(self) -> None:
        """Has the frameworks watched from now to the end of the run."""
        if not self._is_watched:
            self._is_watched = True
            self.framework.watch(self, self._watchers)

    def step(self) -> int | None:
        """The number of the step that this thread is taking, or None outside the steps."""
        steps = self._steps
        return self.steps_done + steps.done if steps and steps.is_in_step() and self.settings.is_fetcher() else None

    def set_aside(self, *, is_overhead: bool = False) -> contextlib.AbstractContextManager[None]:
        """Keeps a block out of the windows.

        With `is_overhead` it is for a check in the middle of a step, which counts as spent on tuning.
        """
        steps = self._steps
        return contextlib.nullcontext() if steps is None else steps.set_aside(is_overhead=is_overhead)

    def pause(self) -> None:
        """Sets aside what follows, until `resume`."""
        if self._pause is None:
            self._pause = contextlib.ExitStack()
            self._pause.enter_context(self.set_aside())

    def resume(self) -> None:
        pause, self._pause = self._pause, None
        if pause is not None:
            pause.close()

    @contextlib.contextmanager
    def checkpoint(self) -> Iterator[None]:
        """Sets a block aside, and counts it as a checkpoint. Such blocks may nest."""
        with self.set_aside():
            self._count_saves(1)
            try:
                yield
            finally:
                self._count_saves(-1)

    @contextlib.contextmanager
    def generation(self) -> Iterator[None]:
        """Counts a block within a step as the generation of text. In a pause, it is part of that."""
        if self._steps is None or self.step() is None:
            yield
            return
        with self._steps.set_aside(is_mid_step=True):
            try:
                yield
            finally:
                self.note_activity("generation")

    def note_activity(self, activity: str, *, saves: bool = False) -> None:
        """Tells the report what the open pause has held, since it began or since the last call."""
        self._session.lead("activity", waits=False, was=activity, saves=saves)

    def usage(self) -> Usage:
        answer = self._session.ask("usage")
        if answer:
            self._usage = Usage(answer["time_s"], answer["energy_j"], answer["power_limit_w"])
        return self._usage

    def log(self, name: object, value: Any) -> None:
        """Nothing that is logged is worth an error."""
        if self._session.ranks.rank > 0:
            return
        text = str(name).encode(errors="replace").decode()
        if len(text) > _LONGEST_NAME:
            self.warn_once(f"a name given to `log` is over {_LONGEST_NAME} characters long, and is cut short.")
        try:
            number = _finite(float(value))
        except (TypeError, ValueError, OverflowError, RuntimeError):
            number = None
            self.warn_once("a value given to `log` is not one number, and is left empty.")
        self._session.ask("log", name=text[:_LONGEST_NAME], value=number, step=self._open_steps())

    def fail(self, error: BaseException) -> None:
        """Tells of the error that ends the run. Only the first counts, unless a later one is about memory."""
        out_of_memory = is_out_of_memory(error)
        if self._has_failed and not out_of_memory:
            return
        in_steps = self._steps is not None and self._steps.is_unfinished()
        if self._has_failed:
            self._session.ask("failure", out_of_memory=True, in_steps=in_steps)
        else:
            self._has_failed = True
            self._session.fail(out_of_memory=out_of_memory, in_steps=in_steps, interrupted=is_interrupt(error))

    def has_failed(self) -> bool:
        return self._has_failed

    def next_run(self, *, new_model: bool, same_settings: bool = False, **own_sizes: int | None) -> bool:
        """Ends this run, and becomes the next one if there is one. Without `new_model`, that is another try."""
        with self._session.lock:
            self.end_steps()
            if self._has_failed and not new_model and not self._session.have_all_failed():
                return False
            self._session.end_run()
            fields = {"new_model": new_model, "same_settings": same_settings, **own_sizes}

            def settled(answer: Answer | None) -> Answer:
                if answer is not None and (answer["run"] is not None or not new_model):
                    return answer
                if answer is not None:
                    self._session.give_up("is ending")
                return self._next_run_alone(new_model, own_sizes)

            answer = self._decide("next_run", fields, settled, {"run": None})
            if answer["run"] is None:
                self._session.wait_for_followers("next_run")
                if answer.get("refusal"):
                    raise Error(answer["refusal"])
                return False
            self._begin(Plan.of_answer(answer))
            return True

    def end_steps(self, *, is_finished: bool = False) -> None:
        with self._session.lock:
            steps, self._steps = self._steps, None
            if steps is not None:
                if is_finished:
                    steps.finish()
                steps.end()
                self.steps_done += steps.done

    def close(self) -> None:
        """Ends the run and the session."""
        if not self._session.is_ours():
            return
        try:
            self._watchers.close()
            self.end_steps()
            if not self._has_failed:
                self._session.mark_nodes()
            self.usage()
        finally:
            self._session.close(has_failed=self._has_failed)

    def _take_part(self) -> None:
        if self._join is not None:
            self._join(self._has_begun)
        self._has_begun = True

    def _open_steps(self) -> int:
        steps = self._steps
        return 0 if steps is None else steps.done

    def _steps_left(self) -> int:
        most = None if self._is_unbounded else self.plan.max_steps
        return (most or sys.maxsize) - self.steps_done - self._open_steps()

    def _new_steps(self, length: int | None) -> Steps:
        before = self.steps_done - self.plan.steps_done
        if self.framework.is_deterministic():
            self.settings.keep(MICRO_BATCH_SIZE, cause=DETERMINISM)
        self.watch()
        tally = open_tally(self.plan.tally if self._session.ranks.rank == 0 else None)
        return Steps(self._session, self.settings, self.plan, self.epoch, length, before, self.work, tally, self.look)

    def _count_saves(self, change: int) -> None:
        if not self._session.is_ours():
            return
        with self._session.lock:
            was_saving, self._saves = self._saves > 0, self._saves + change
            if was_saving != (self._saves > 0):
                self.note_activity("checkpoint" if was_saving else "evaluation", saves=not was_saving)

    def _begin_steps(self) -> tuple[Steps, int, float] | None:
        with self._session.lock:
            if self._is_over or not (self._is_granted or self._next_epoch(by_steps=True)):
                return None
            self._is_granted, self._steps = False, self._new_steps(None)
            return (self._steps, *self._steps.begin())

    def _report(self, metric: float) -> Answer | None:
        self.end_steps()
        self.epochs_done, self._metric = self.epoch, metric
        return self._session.lead("report", metric=_finite(metric), infinite=math.isinf(metric))

    def _next_epoch(self, *, by_steps: bool) -> bool:
        with self._session.lock:
            self.end_steps()
            self.epochs_done = self.epoch
            max_epochs = None if self.plan.has_default_epochs else self.plan.max_epochs
            bounds = {"unbounded": self._is_unbounded, "max_epochs": max_epochs, "max_steps": self.plan.max_steps}
            fields = {"by_steps": by_steps, "length": self._length, **bounds}
            end = {"epoch": None, "outcome": self.outcome}
            answer = self._decide("epoch", fields, lambda answer: answer or self._next_epoch_alone(by_steps), end)
            self._is_over, self.outcome = answer["epoch"] is None, answer["outcome"]
            self.keep_model = answer.get("keep_model", self.keep_model)
            if self._is_over:
                self._session.wait_for_followers("epoch")
            else:
                self.epoch += 1
            return not self._is_over

    def _decide(self, kind: str, fields: Answer, settled: Callable[[Answer | None], Answer], end: Answer) -> Answer:
        """The answer to a request that all ranks make. `settled` turns the command's, or None, into one to follow."""
        session = self._session
        if session.ranks.rank > 0 and not session.ranks.can_share():
            return settled(session.ask(kind, **fields))
        try:
            answer = session.share(kind, lambda: settled(session.lead(kind, waits=not self._has_failed, **fields)))
        except EndedError:
            return settled(None) if fields.get("new_model") else end
        return answer or settled(None)

    def _next_epoch_alone(self, by_steps: bool) -> Answer:
        """What the command would answer, less any early stop."""
        goal, ranks = self.plan.goal, self._session.ranks
        # Only rank 0's metric counts, so the others must be able to hear of it.
        metric = self._metric if ranks.count == 1 or (ranks.rank == 0 and ranks.can_share()) else None
        keeps = goal is None or metric is None or goal.tolerates(metric)
        if self._is_over:
            return {"epoch": None, "outcome": self.outcome}
        if goal is not None and metric is not None and goal.is_met_by(metric):
            return {"epoch": None, "outcome": "reached", "keep_model": True}
        if self._steps_left() > 0 and (by_steps or self.epoch < self.plan.max_epochs):
            return {"epoch": self.epoch + 1, "outcome": None, "keep_model": keeps}
        has_target = goal is not None and goal.target is not None
        return {"epoch": None, "outcome": "out_of_epochs" if has_target else "completed", "keep_model": keeps}

    def _next_run_alone(self, new_model: bool, own_sizes: dict[str, int | None]) -> Answer:
        plan = self.plan
        if new_model:
            sizes: dict[str, Any] = {name: size for name, size in own_sizes.items() if size and getattr(plan, name)}
            return dataclasses.replace(plan.afresh(), **sizes).as_answer()
        is_ours_to_mend = plan.batch_size != plan.start_batch_size or self.outcome == "stopped_early"
        if is_ours_to_mend and (self._has_failed or not self.keep_model):
            return plan.untuned().as_answer()
        return {"run": None}

    def warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            warn(message)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
