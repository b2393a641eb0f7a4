"""Lets `leanburn run` tune this script's GPU power limit and batch size.

    run = leanburn.connect()
    for epoch in run.epochs():
        for batch in epoch.batches(loader):
            ...
        epoch.report(accuracy)

The launcher decides everything. This module only tells it where the loop is.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import socket
import sys
import weakref
from collections.abc import Generator, Iterator
from time import perf_counter
from types import TracebackType
from typing import Any, Generic, Protocol, SupportsFloat, TypeVar

__all__ = ["Batches", "Epoch", "Error", "Run", "connect"]

_PROTOCOL = 1
# One fetch in this many is timed. It is prime, so that it does not fall into step with workers.
_STRIDE = 23
_OUT_OF_MEMORY = ("cuda out of memory", "cuda error: out of memory", "_status_alloc_failed")

_Batch_co = TypeVar("_Batch_co", covariant=True)


class _Loader(Protocol[_Batch_co]):
    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[_Batch_co]: ...


class Error(RuntimeError):
    """The launcher cannot be reached, or has refused something."""


class _Link:
    """One request, then one answer. If the launcher goes away, every answer is None."""

    def __init__(self, path: str) -> None:
        self._process = os.getpid()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(None)
        self._socket.connect(path)
        self._answers = self._socket.makefile("rb")
        self._is_open = True

    def ask(self, kind: str, **fields: object) -> dict[str, Any] | None:
        # A forked loader worker has a copy of the socket, and must keep off it.
        if not self._is_open or os.getpid() != self._process:
            return None
        # It stays closed if an interrupt comes between the request and its answer.
        self._is_open = False
        # If this fails, the launcher may still have said why before it left.
        with contextlib.suppress(OSError):
            self._socket.sendall(json.dumps({"type": kind, **fields}).encode() + b"\n", socket.MSG_NOSIGNAL)
        try:
            line = self._answers.readline()
        except OSError:
            line = b""
        if not line.endswith(b"\n"):
            print("leanburn: warning: the launcher has gone. Training goes on untuned and unrecorded.", file=sys.stderr)
            return None
        answer: dict[str, Any] = json.loads(line)
        if "error" in answer:
            raise Error(f"{answer['error']}.")
        self._is_open = True
        return answer


class Run:
    """One training, at one batch size. `connect` gives it."""

    def __init__(self, link: _Link, rank: int, ranks: int, hello: dict[str, Any]) -> None:
        self.number: int = hello["run"]
        """The run's number within its job, as in the CSV files."""
        self.seed: int = hello["seed"]
        """A seed for the weights and the shuffle, the same in every rank."""
        self.max_epochs: int = hello["max_epochs"]
        """The most epochs that the run may take."""
        self.outcome: str | None = None
        """How the run ended, once `epochs` has: "reached", "stopped_early" and so on."""
        self._link, self._rank, self._ranks, self._hello = link, rank, ranks, hello
        self._epoch = 0
        # Weak, so that a `break` ends the steps at once, and not after the validation.
        self._steps: weakref.ref[Generator[object, None, None]] | None = None
        self._is_mid_steps = False

    @property
    def batch_size(self) -> int:
        """The global batch size, over all ranks."""
        if self._hello["batch_size"] is None:
            raise Error("the job has no batch size. Give `leanburn run` one with --batch-size.")
        return int(self._hello["batch_size"])

    @property
    def local_batch_size(self) -> int:
        """This rank's share of the batch."""
        if self.batch_size % self._ranks:
            raise Error(
                f"batch size {self.batch_size} cannot be split over {self._ranks} ranks. "
                f"Give --batch-sizes that are multiples of {self._ranks}."
            )
        return self.batch_size // self._ranks

    def learning_rate(self, base: float) -> float:
        """`base`, the rate that suits --batch-size, scaled to this run's size."""
        return base * float(self._hello["learning_rate_factor"])

    def epochs(self) -> Iterator[Epoch]:
        """Each epoch, until the run is over. All ranks get the same ones."""
        while True:
            self._close_steps()
            answer = self._ask_when_idle("epoch") if self._rank == 0 else self._link.ask("epoch")
            if answer is None:
                is_over = self._epoch >= self.max_epochs
            else:
                is_over, self.outcome = answer["epoch"] is None, answer["outcome"]
            if is_over:
                return
            self._epoch += 1
            yield Epoch(self, self._epoch)

    def _ask_when_idle(self, kind: str, **fields: object) -> dict[str, Any] | None:
        if self._rank != 0:
            return None
        for device in _gpus_in_use():
            sys.modules["torch"].cuda.synchronize(device)
        return self._link.ask(kind, **fields)

    def _next_edge(self, kind: str, **fields: object) -> int:
        edge = (self._ask_when_idle(kind, **fields) or {}).get("next_edge")
        return sys.maxsize if edge is None else int(edge)

    def _close_steps(self) -> None:
        """Ends batches that the loop has left but still holds."""
        steps = self._steps and self._steps()
        if steps is not None:
            steps.close()
        self._steps, self._is_mid_steps = None, False

    def _take_steps(self, loader: _Loader[_Batch_co]) -> Generator[_Batch_co, None, None]:
        self._is_mid_steps = True
        edge = self._next_edge("steps", steps=len(loader), gpus=len(_gpus_in_use()))
        step, next_timed, fetches = 0, 3, []
        try:
            if edge == 0:
                edge = self._next_edge("edge", step=0)
            stop, asked_at = min(edge, next_timed), perf_counter()
            for batch in loader:
                if asked_at:
                    fetches.append(perf_counter() - asked_at)
                    asked_at = 0.0
                step += 1
                yield batch
                if step == stop:
                    if step == edge:
                        edge = self._next_edge("edge", step=step)
                    is_timed = step == next_timed
                    if is_timed:
                        next_timed += _STRIDE
                    stop = min(edge, next_timed)
                    if is_timed:
                        asked_at = perf_counter()
            self._is_mid_steps = False
        finally:
            self._end_steps(step, fetches)

    def _end_steps(self, step: int, fetches: list[float]) -> None:
        first, later = sum(fetches[:1]), fetches[1:]
        mean = sum(later) / len(later) if later else None
        is_exhausted = not self._is_mid_steps
        try:
            self._ask_when_idle("steps_end", step=step, exhausted=is_exhausted, first_fetch_s=first, mean_fetch_s=mean)
        except RuntimeError:
            # The loop was left by an error, and one from waiting for the GPU would hide it.
            if is_exhausted:
                raise


class Epoch:
    """One pass over the data. It ends at `report`, or else when the next one is asked for."""

    def __init__(self, run: Run, number: int) -> None:
        self.number = number
        """From 1."""
        self._run = run

    def batches(self, loader: _Loader[_Batch_co]) -> Batches[_Batch_co]:
        """Wraps the training batches. Iterate over validation batches directly."""
        return Batches(self._run, loader)

    def report(self, metric: SupportsFloat) -> None:
        """Ends the epoch with its validation metric. Only rank 0's counts."""
        self._run._close_steps()
        value = float(metric)
        self._run._ask_when_idle("report", metric=value if math.isfinite(value) else None)


class Batches(Generic[_Batch_co]):
    """A loader's batches, unchanged, with its length."""

    def __init__(self, run: Run, loader: _Loader[_Batch_co]) -> None:
        self._run, self._loader = run, loader

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[_Batch_co]:
        self._run._close_steps()
        steps = self._run._take_steps(self._loader)
        self._run._steps = weakref.ref(steps)
        return steps


_connected: Run | None = None


def connect() -> Run:
    """Joins the run that `leanburn run` has started. Call it in every rank."""
    global _connected
    if _connected is None:
        rank, ranks = _place()
        try:
            link = _Link(os.environ["LEANBURN_SOCKET"])
            hello = link.ask("hello", protocol=_PROTOCOL, token=os.environ["LEANBURN_TOKEN"], rank=rank, ranks=ranks)
        except (KeyError, OSError):
            hello = None
        if hello is None:
            raise Error("there is no launcher. Start this script with `leanburn run -- python3 ...`.")
        _connected = Run(link, rank, ranks, hello)
        _watch_for_out_of_memory(_connected)
    return _connected


def _place() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    group = sys.modules.get("torch.distributed")
    if group is not None and group.is_available() and group.is_initialized():
        rank, ranks = group.get_rank(), group.get_world_size()
    else:
        rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    if int(os.environ.get("LOCAL_WORLD_SIZE", ranks)) != ranks:
        raise Error("the ranks are on several nodes, and a run is measured on one. Use --nnodes 1.")
    return rank, ranks


def _gpus_in_use() -> list[int]:
    """Those on which torch holds memory. Waiting for any other would give it a context."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return []
    return [device for device in range(cuda.device_count()) if cuda.memory_reserved(device)]


def _watch_for_out_of_memory(run: Run) -> None:
    earlier = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        earlier(kind, error, trace)
        if _is_out_of_memory(error):
            with contextlib.suppress(Error):
                run._link.ask("out_of_memory", in_steps=run._is_mid_steps)

    sys.excepthook = hook


def _is_out_of_memory(error: BaseException | None) -> bool:
    # A chain of causes may be a loop.
    for _ in range(20):
        if error is None:
            break
        if type(error).__name__ == "OutOfMemoryError" or any(sign in str(error).lower() for sign in _OUT_OF_MEMORY):
            return True
        error = error.__cause__ or error.__context__
    return False
