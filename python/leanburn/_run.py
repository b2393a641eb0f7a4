"""What a script holds while it trains."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, SupportsFloat, cast

from . import _frameworks
from ._link import PROTOCOL, Error, Link, warn
from ._nodes import Node, SharedLink
from ._parts import PartSize, Result
from ._ranks import Ranks
from ._steps import Batch_co, Steps

if TYPE_CHECKING:
    from ._gradients import Accumulator

_LONGEST_NAME = 200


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


class Run:
    """One training, at one batch size. `tune`, `train` and `connect` give it."""

    def __init__(self, address: tuple[str, str], settings: dict[str, Any] | None = None, node: Node | None = None) -> None:
        self._address, self._work, self._node = address, 0, node
        self._link: Link | SharedLink | None = None
        self._place, self._ranks = _frameworks.place(), Ranks()
        self._begin(settings or self._connect())

    def _begin(self, settings: dict[str, Any]) -> None:
        self.number: int = settings["run"]
        """The run's number within its job, as in the CSV files."""
        self.seed: int = settings["seed"]
        """A seed for the weights and the shuffle, the same in every rank."""
        self.max_epochs: int = settings["max_epochs"]
        """The most epochs that the run may take."""
        self.max_steps: int | None = settings["max_steps"]
        """The most steps, if the job has a bound."""
        self.epochs_done: int = settings["epochs_done"]
        """The epochs that have ended. At the start it is 0, unless the run was resumed."""
        self.steps_done: int = settings["steps_done"]
        """The steps in those epochs, or up to the last report."""
        self.outcome: str | None = None
        """How the run ended, once the loop has: "reached", "stopped_early" and so on."""
        self.keep_model = True
        """After the loop, whether to save the model. It is false if the tuner gave the run up."""
        self._settings, self._epoch = settings, self.epochs_done
        self._steps: Steps | None = None
        self._part_size = PartSize(self, settings.get("micro_batch_size"))
        self._accumulator: Accumulator | None = None
        self._usage = Usage(0.0, None, None)
        self._has_begun = self._is_granted = self._is_mid_steps = self._has_warned = False

    @property
    def batch_size(self) -> int:
        """The global batch size, over all ranks."""
        if self._settings["batch_size"] is None:
            raise Error("the job has no batch size. Give it one with --batch-size, or `batch_size=` in `tune`.")
        return int(self._settings["batch_size"])

    @property
    def local_batch_size(self) -> int:
        """This rank's share of the batch."""
        ranks = _frameworks.place()[1]
        if self.batch_size % ranks:
            raise Error(
                f"batch size {self.batch_size} cannot be split over {ranks} ranks. "
                f"Give --batch-sizes that are multiples of {ranks}."
            )
        return self.batch_size // ranks

    @property
    def micro_batch_size(self) -> int:
        """The samples to compute at once in this step. Read it after fetching the batch: it changes between steps."""
        return self._part_size.now()

    def with_micro_batch_size(self, gradients: Callable[[int], Result]) -> Result:
        """Calls `gradients` with the micro-batch size, and again with your own if it fails at another.

        So it must start from no gradients, wait for no other rank, and leave the optimizer's step to its caller.
        """
        return self._part_size.take(gradients)

    def accumulate(
        self,
        model: Any,
        batch: Any,
        loss: Callable[[Any], Any],
        *,
        weights: Any = None,
        scaler: Any = None,
    ) -> Any:
        """Does what `loss(batch).backward()` does in PyTorch, one micro-batch at a time. Returns the loss.

        `loss` gives a micro-batch's mean loss, and may be called again for the same samples. If that is a mean
        over tokens, `weights` has each sample's number of them. `scaler` is your `GradScaler`, if you have one.
        """
        if self._accumulator is None or self._accumulator.model is not model:
            from ._gradients import Accumulator

            self._accumulator = Accumulator(self, model)
        return self._accumulator.backward(batch, loss, weights, scaler)

    def learning_rate(self, base: float) -> float:
        """`base`, the rate that suits --batch-size, scaled to this run's size."""
        return base * float(self._settings["learning_rate_factor"])

    def epochs(self) -> Iterator[Epoch]:
        """Each epoch, until the run is over. All ranks get the same ones."""
        self._take_part(may_renew=True)
        while self._next_epoch(by_steps=False):
            yield Epoch(self, self._epoch)

    def batches(self, source: Iterable[Batch_co]) -> Iterator[Batch_co]:
        """Wraps the batches of a loop that has no epochs. They end with the source, or when the run is over."""
        self._take_part(may_renew=False)
        if not self._has_steps_left() and not self._has_warned:
            self._has_warned = True
            warn("the run is over, so it has no more batches. For another training, call `leanburn.tune` again.")
        steps, step, stop, last, asked_at = None, 0, 0, 0, 0.0
        try:
            for batch in source if self._has_steps_left() else ():
                if steps is None:
                    if not self._is_granted and not self._next_epoch(by_steps=True):
                        break
                    self._is_granted = False
                    self._steps = steps = Steps(self, None)
                    step, last, (stop, asked_at) = 0, self._steps_left(), steps.begin()
                if asked_at:
                    asked_at = steps.fetched(asked_at)
                steps.done = step = step + 1
                yield batch
                if step == last or self.outcome is not None:
                    break
                if not steps.is_open:
                    steps = None
                elif step == stop:
                    stop, asked_at = steps.reach()
            self._is_mid_steps = False
        except GeneratorExit:
            _frameworks.watch_unwinding(self._note_error)
            raise
        finally:
            if steps is not None:
                steps.end()

    def report(self, metric: SupportsFloat) -> None:
        """Gives the validation metric in a loop over `batches`, or after it. Call it in every rank.

        Only rank 0's value counts. The run may end here, and its batches with it. A metric with no step
        since the last one is ignored.
        """
        if self._steps is not None and self.outcome is None:
            self._is_mid_steps = False
            self._report(float(metric))
            self._is_granted = self._next_epoch(by_steps=True)

    def add_work(self, amount: int) -> None:
        """Adds to the work of the current step, such as its tokens. That cuts the noise of uneven steps."""
        self._work += max(0, int(amount))

    def set_aside(self) -> contextlib.AbstractContextManager[None]:
        """Keeps a `with` block among the steps, such as an evaluation or a checkpoint, out of the windows."""
        return contextlib.nullcontext() if self._steps is None else self._steps.set_aside()

    def usage(self) -> Usage:
        """The time and energy so far, of all ranks together. It does not wait for the GPU.

        On several nodes, only rank 0 is told.
        """
        answer = self._ask("usage")
        if answer:
            self._usage = Usage(answer["time_s"], answer["energy_j"], answer["power_limit_w"])
        return self._usage

    def log(self, name: str, value: SupportsFloat) -> None:
        """Adds a row to the job's logs.csv, with the step, time and energy. Only rank 0's count."""
        if len(name) > _LONGEST_NAME:
            raise Error(f"a name is {len(name)} characters long. Use {_LONGEST_NAME} at most.")
        if self._place[0] == 0:
            self._ask("log", name=name, value=_finite(float(value)), step=self._steps.done if self._steps else 0)

    def fail(self, error: BaseException) -> None:
        """Tells of an error that the script has caught and will exit for. Uncaught ones need no call."""
        in_steps = self._is_mid_steps and not (self._steps and self._steps.are_all_taken())
        with contextlib.suppress(Error):
            self._ask("failure", out_of_memory=_frameworks.is_out_of_memory(error), in_steps=in_steps)

    def _connect(self) -> dict[str, Any]:
        (path, token), (rank, ranks) = self._address, self._place
        # It stays open, since rank 0's leaving would end the run.
        self._earlier_link = self._link
        try:
            self._link = SharedLink(path, rank, self._node) if self._node else Link(path)
            settings = self._link.ask("hello", protocol=PROTOCOL, token=token, rank=rank, ranks=ranks)
        except OSError:
            settings = None
        if settings is None:
            raise Error("there is no launcher. Start this script with `leanburn run -- python3 ...`.")
        return settings

    def _take_part(self, *, may_renew: bool) -> None:
        """A process may learn its rank, or be started to train, only after the script has connected."""
        place = _frameworks.place()
        if self._link is None or not self._link.is_ours() or (place != self._place and not self._has_begun):
            self._place = place
            self._connect()
        if may_renew and self.outcome in ("completed", "reached"):
            self._next_run(new_model=True, same_settings=True)
        self._has_begun = True

    def _steps_left(self) -> int:
        return (self.max_steps or sys.maxsize) - self.steps_done

    def _has_steps_left(self) -> bool:
        return self.outcome is None and self._steps_left() > (self._steps.done if self._steps else 0)

    def _next_run(self, *, new_model: bool, same_settings: bool = False) -> bool:
        """Ends this run, and becomes the next one if there is one."""
        self._end_steps()
        answer = self._ask("next_run", new_model=new_model, same_settings=same_settings)
        if answer is None:
            # With no launcher, a second training still has to train.
            answer = self._settings if new_model else {"run": None}
        if answer.get("refusal"):
            raise Error(answer["refusal"])
        if answer["run"] is not None:
            self._begin(answer)
        return answer["run"] is not None

    def _next_epoch(self, *, by_steps: bool) -> bool:
        self._end_steps()
        self.epochs_done = self._epoch
        answer = (self._ask_when_idle if self._place[0] == 0 else self._ask)("epoch", by_steps=by_steps)
        if answer is None:
            is_granted = by_steps or self._epoch < self.max_epochs
        else:
            is_granted, self.outcome = answer["epoch"] is not None, answer["outcome"]
            self.keep_model = answer.get("keep_model", True)
        self._epoch += is_granted
        return is_granted

    def _report(self, metric: float) -> None:
        self._end_steps()
        self.epochs_done = self._epoch
        self._ask_when_idle("report", metric=_finite(metric), infinite=math.isinf(metric))

    def _note_error(self, error: BaseException) -> None:
        if _frameworks.is_out_of_memory(error):
            with contextlib.suppress(Error):
                self._ask("failure", out_of_memory=True, in_steps=True, may_recover=True)

    def _ask(self, kind: str, **fields: object) -> dict[str, Any] | None:
        return None if self._link is None else self._link.ask(kind, **fields)

    def _ask_when_idle(self, kind: str, **fields: object) -> dict[str, Any] | None:
        if self._place[0] == 0:
            _frameworks.wait_for_gpus()
        elif self._node is None:
            return None
        return self._ask(kind, **fields)

    def _end_steps(self) -> None:
        if self._steps is not None:
            self._steps.end()
            self.steps_done += self._steps.done
        self._steps, self._is_mid_steps = None, False


class Epoch:
    """One pass over the data. It ends at `report`, or else when the next one is asked for."""

    def __init__(self, run: Run, number: int) -> None:
        self.number = number
        """From 1."""
        self._run, self._is_reported = run, False

    def batches(self, loader: Iterable[Batch_co]) -> Batches[Batch_co]:
        """Wraps the training batches, once in each epoch. Iterate over validation batches directly."""
        return Batches(self, loader)

    def report(self, metric: SupportsFloat) -> None:
        """Ends the epoch with its validation metric. Only rank 0's counts."""
        if not self._is_open():
            raise Error(f"epoch {self.number} has ended already. Call `report` once, after its batches.")
        value, self._is_reported = float(metric), True
        self._run._report(value)

    def _is_open(self) -> bool:
        return not self._is_reported and self.number == self._run._epoch and self._run.outcome is None


class Batches(Generic[Batch_co]):
    """A loader's batches, unchanged, with its length if it has one."""

    def __init__(self, epoch: Epoch, loader: Iterable[Batch_co]) -> None:
        self._epoch, self._loader = epoch, loader

    def __len__(self) -> int:
        return len(cast(Sized, self._loader))

    def __iter__(self) -> Iterator[Batch_co]:
        run = self._epoch._run
        if run._steps is None and self._epoch._is_open():
            length = None
            # A DataLoader over a stream has the method, and raises.
            with contextlib.suppress(TypeError, NotImplementedError):
                length = len(self)
            run._steps = Steps(run, length)
            return run._steps.take(self._loader)
        if not run._has_warned:
            run._has_warned = True
            warn("`batches` was called twice in an epoch, or after its end. Wrap the training loader alone.")
        return iter(self._loader)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
