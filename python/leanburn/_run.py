"""What a script holds while it trains."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import TYPE_CHECKING, Any, Generic, SupportsFloat, cast

from ._client.errors import Error
from ._client.loop import Loop, Usage
from ._client.micro_batch_size import Result
from ._client.own_setting import Setting, Value
from ._client.steps import Batch_co

if TYPE_CHECKING:
    from ._accumulate.accumulator import Accumulator


class Run:
    """One training, at one batch size. `tune`, `train` and `connect` give it."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._accumulator: Accumulator | None = None

    @property
    def number(self) -> int:
        """The run's number within its job, as in the CSV files. It is 0 if the command could not start."""
        return self._loop.plan.run

    @property
    def seed(self) -> int:
        """A seed for the weights and the shuffle, the same in every rank."""
        return self._loop.plan.seed

    @property
    def max_epochs(self) -> int:
        """The most epochs that the run may take."""
        return self._loop.plan.max_epochs

    @property
    def max_steps(self) -> int | None:
        """The most steps, if the job has a bound."""
        return self._loop.plan.max_steps

    @property
    def epochs_done(self) -> int:
        """The epochs that have ended. At the start it is 0, unless the run was resumed."""
        return self._loop.epochs_done

    @property
    def steps_done(self) -> int:
        """The steps in those epochs, or up to the last report."""
        return self._loop.steps_done

    @property
    def outcome(self) -> str | None:
        """How the run ended, once the loop has: "reached", "stopped_early" and so on."""
        return self._loop.outcome

    @property
    def keep_model(self) -> bool:
        """After the loop, whether to save the model. Not if the tuner gave it up, or it is below the tolerance."""
        return self._loop.keep_model

    @property
    def batch_size(self) -> int:
        """The global batch size, over all ranks."""
        return self._loop.batch_size()

    @property
    def local_batch_size(self) -> int:
        """This rank's share of the batch."""
        return self._loop.local_batch_size()

    @property
    def micro_batch_size(self) -> int:
        """The samples to compute at once in this step. Read it after fetching the batch: it changes between steps."""
        return self._loop.micro_batch_size.now()

    def with_micro_batch_size(self, gradients: Callable[[int], Result]) -> Result:
        """Calls `gradients` with the micro-batch size, and again if it fails at any value that the tuner chose.

        So it must start from no gradients, wait for no other rank, and leave the optimizer's step to its caller.
        """
        return self._loop.micro_batch_size.take(gradients, self._loop.framework.free_memory)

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
        if self._accumulator is None or not self._accumulator.is_for(self._loop, model):
            # It imports torch, which a script need not have.
            from ._accumulate.accumulator import Accumulator

            self._accumulator = Accumulator(self._loop, model)
        return self._accumulator.backward(batch, loss, weights, scaler)

    def setting(
        self, name: str, values: Iterable[Value] | Mapping[str, Value], *, start_s: Mapping[Any, float] | None = None
    ) -> Setting[Value]:
        """Declares a setting of your own, in every rank and before the first step. The tuner finds its cheapest value.

        The first value is the one that you would use, and you vouch that all give the same model. A dict gives them
        names. `start_s` has the seconds that the first use of a value takes, as for compiling.
        """
        return Setting(self._loop.prepare_settings(), name, values, start_s or {})

    def learning_rate(self, base: float) -> float:
        """`base`, the rate that suits --batch-size, scaled to this run's size."""
        return base * self._loop.plan.learning_rate_factor

    def steps(self, base: int) -> int:
        """`base`, a count of steps that suits --batch-size, scaled to take the same samples at this run's size."""
        return self._loop.plan.steps(base)

    def epochs(self) -> Iterator[Epoch]:
        """Each epoch, until the run is over. All ranks get the same ones."""
        return (Epoch(self._loop, number) for number in self._loop.epochs())

    def batches(self, source: Iterable[Batch_co]) -> Iterator[Batch_co]:
        """Wraps the batches of a loop that has no epochs. They end with the source, or when the run is over."""
        return self._loop.batches(source, _length_of(source))

    def report(self, metric: SupportsFloat) -> None:
        """Gives the validation metric in a loop over `batches`, or after it. Call it in every rank.

        Only rank 0's value counts. The run may end here, and its batches with it. A metric with no step
        since the last one is ignored.
        """
        self._loop.report(float(metric))

    def add_work(self, amount: int) -> None:
        """Adds to the work of the current step, such as its tokens. That cuts the noise of uneven steps."""
        self._loop.work.add(amount)

    def add_padding(self, tokens: int) -> None:
        """Adds to the padding tokens that the current step computes beside its work, for the report."""
        self._loop.work.add_padding(tokens)

    def checkpoint(self) -> contextlib.AbstractContextManager[None]:
        """Sets a `with` block aside, and counts it as a checkpoint in the report. `torch.save` needs none."""
        return self._loop.checkpoint()

    def set_aside(self) -> contextlib.AbstractContextManager[None]:
        """Keeps a `with` block among the steps, such as an evaluation, out of the windows."""
        return self._loop.set_aside()

    def usage(self) -> Usage:
        """The time and energy so far, of all ranks together. It works from any thread, and does not wait for the GPU.

        On several nodes, only rank 0 is told.
        """
        return self._loop.usage()

    def log(self, name: str, value: SupportsFloat) -> None:
        """Adds a row to the job's logs.csv, with the step, time and energy, from any thread. Only rank 0's count."""
        self._loop.log(name, value)

    def fail(self, error: BaseException) -> None:
        """Tells of an error that the script has caught and will exit for. Uncaught ones need no call."""
        self._loop.fail(error)


class Epoch:
    """One pass over the data. It ends at `report`, or else when the next one is asked for."""

    def __init__(self, loop: Loop, number: int) -> None:
        self.number = number
        """From 1."""
        self._loop, self._is_reported = loop, False

    def batches(self, loader: Iterable[Batch_co]) -> Batches[Batch_co]:
        """Wraps the training batches, once in each epoch. Iterate over validation batches directly."""
        return Batches(loader, lambda length: self._loop.batches_of_epoch(loader, length, is_open=self._is_open()))

    def report(self, metric: SupportsFloat) -> None:
        """Ends the epoch with its validation metric. Only rank 0's counts."""
        if not self._is_open():
            raise Error(f"epoch {self.number} has ended already. Call `report` once, after its batches.")
        value, self._is_reported = float(metric), True
        self._loop.end_epoch(value)

    def _is_open(self) -> bool:
        return not self._is_reported and self.number == self._loop.epoch and self._loop.outcome is None


class Batches(Generic[Batch_co]):
    """A loader's batches, unchanged, with its length if it has one."""

    def __init__(self, loader: Iterable[Batch_co], begin: Callable[[int | None], Iterator[Batch_co]]) -> None:
        self._loader, self._begin = loader, begin

    def __len__(self) -> int:
        return len(cast(Sized, self._loader))

    def __iter__(self) -> Iterator[Batch_co]:
        return self._begin(_length_of(self._loader))


def _length_of(source: object) -> int | None:
    # A DataLoader over a stream has the method, and raises.
    with contextlib.suppress(TypeError, NotImplementedError, OverflowError):
        return len(cast(Sized, source))
    return None
