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
from collections.abc import Callable, Iterator
from time import perf_counter
from types import FrameType, TracebackType
from typing import Any, Generic, Protocol, SupportsFloat, TypeVar

__all__ = ["Batches", "Epoch", "Error", "Run", "connect"]

_PROTOCOL = 1
# One fetch in this many is timed. It is prime, so that it does not fall into step with workers.
_STRIDE = 23
# Holds the answer to hello, for the processes that a connected one starts.
_INHERITED = "LEANBURN_CONNECTED"
_OUT_OF_MEMORY = ("out of memory", "outofmemory", "resource_exhausted", "resourceexhausted", "_status_alloc_failed")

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

    def is_ours(self) -> bool:
        """A forked loader worker has a copy of the socket, and must keep off it."""
        return os.getpid() == self._process

    def ask(self, kind: str, **fields: object) -> dict[str, Any] | None:
        if not self._is_open or not self.is_ours():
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
            _warn("the launcher has gone. Training goes on untuned and unrecorded.")
            return None
        answer: dict[str, Any] = json.loads(line)
        if "error" in answer:
            raise Error(f"{answer['error']}.")
        self._is_open = True
        return answer


class Run:
    """One training, at one batch size. `connect` gives it."""

    def __init__(self, link: _Link | None, rank: int, ranks: int, hello: dict[str, Any]) -> None:
        self.number: int = hello["run"]
        """The run's number within its job, as in the CSV files."""
        self.seed: int = hello["seed"]
        """A seed for the weights and the shuffle, the same in every rank."""
        self.max_epochs: int = hello["max_epochs"]
        """The most epochs that the run may take."""
        self.outcome: str | None = None
        """How the run ended, once `epochs` has: "reached", "stopped_early" and so on."""
        self.keep_model = True
        """After the loop, whether to save the model. It is false if the tuner gave the run up."""
        self._link, self._rank, self._ranks, self._hello = link, rank, ranks, hello
        self._epoch = self._work = 0
        self._steps: _Steps | None = None
        self._is_mid_steps = self._has_warned = False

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
        link = self._link
        if link is None or not link.is_ours():
            raise Error("this process's parent has connected. Connect only in the processes that train.")
        while True:
            self._end_steps()
            answer = self._ask_when_idle("epoch") if self._rank == 0 else link.ask("epoch")
            if answer is None:
                is_over = self._epoch >= self.max_epochs
            else:
                is_over, self.outcome = answer["epoch"] is None, answer["outcome"]
                self.keep_model = answer.get("keep_model", True)
            if is_over:
                return
            self._epoch += 1
            yield Epoch(self, self._epoch)

    def fail(self, error: BaseException) -> None:
        """Tells of an error that the script has caught and will exit for. Uncaught ones need no call."""
        if self._link is not None:
            in_steps = self._is_mid_steps and not (self._steps and self._steps.are_all_taken())
            with contextlib.suppress(Error):
                self._link.ask("failure", out_of_memory=_is_out_of_memory(error), in_steps=in_steps)

    def _note_error(self, error: BaseException) -> None:
        if self._link is not None and _is_out_of_memory(error):
            with contextlib.suppress(Error):
                self._link.ask("failure", out_of_memory=True, in_steps=True, may_recover=True)

    def _ask_when_idle(self, kind: str, **fields: object) -> dict[str, Any] | None:
        if self._rank != 0 or self._link is None:
            return None
        for device in _gpus_in_use():
            sys.modules["torch"].cuda.synchronize(device)
        return self._link.ask(kind, **fields)

    def _end_steps(self) -> None:
        if self._steps is not None:
            self._steps.end()
        self._steps, self._is_mid_steps = None, False


class _Steps:
    """The measuring of one pass over a loader. If it is ended early, the batches still come."""

    def __init__(self, run: Run, length: int) -> None:
        self._run, self._length = run, length
        self._done, self._is_open, self._is_aside = 0, False, False
        self._fetches: list[float] = []

    def take(self, loader: _Loader[_Batch_co]) -> Iterator[_Batch_co]:
        self._is_open = self._run._is_mid_steps = self._run._steps is self
        edge = self._next_edge("steps", steps=self._length, gpus=len(_gpus_in_use()))
        step, next_timed = 0, 3
        try:
            if edge == 0:
                edge = self._next_edge("edge", step=0, work=self._run._work)
            stop, asked_at = min(edge, next_timed), perf_counter()
            for batch in loader:
                if asked_at:
                    self._fetches.append(perf_counter() - asked_at)
                    asked_at = 0.0
                self._done = step = step + 1
                yield batch
                if step == stop:
                    if step == edge:
                        edge = self._next_edge("edge", step=step, work=self._run._work)
                    is_timed = step == next_timed
                    if is_timed:
                        next_timed += _STRIDE
                    stop = min(edge, next_timed)
                    if is_timed:
                        asked_at = perf_counter()
            self._run._is_mid_steps = False
        except GeneratorExit:
            _watch_unwinding(self._run._note_error)
            raise
        finally:
            self.end()

    def are_all_taken(self) -> bool:
        """A loop may take every batch and never ask for more. Memory runs out in the first steps."""
        return self._done == self._length > 3

    def end(self) -> None:
        if not self._is_open:
            return
        self._is_open, is_exhausted = False, not self._run._is_mid_steps
        first, later = sum(self._fetches[:1]), self._fetches[1:]
        mean = sum(later) / len(later) if later else None
        try:
            self._run._ask_when_idle(
                "steps_end", step=self._done, exhausted=is_exhausted, first_fetch_s=first, mean_fetch_s=mean
            )
        except RuntimeError:
            # The loop was left by an error, and one from waiting for the GPU would hide it.
            if is_exhausted:
                raise

    def _next_edge(self, kind: str, **fields: object) -> int:
        answer = self._run._ask_when_idle(kind, **fields) if self._is_open else None
        edge = (answer or {}).get("next_edge")
        return sys.maxsize if edge is None else int(edge)


class Epoch:
    """One pass over the data. It ends at `report`, or else when the next one is asked for."""

    def __init__(self, run: Run, number: int) -> None:
        self.number = number
        """From 1."""
        self._run, self._is_reported = run, False

    def batches(self, loader: _Loader[_Batch_co]) -> Batches[_Batch_co]:
        """Wraps the training batches, once in each epoch. Iterate over validation batches directly."""
        return Batches(self, loader)

    def add_work(self, amount: int) -> None:
        """Adds to the work of the current step, such as its tokens. That cuts the noise of uneven steps."""
        self._run._work += max(0, int(amount))

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        """Keeps a `with` block among the steps, such as an evaluation or a checkpoint, out of the windows."""
        steps = self._run._steps
        if steps is None or not steps._is_open or steps._is_aside:
            yield
            return
        steps._next_edge("begin_aside", step=steps._done)
        steps._is_aside = True
        try:
            yield
        finally:
            steps._is_aside = False
            steps._next_edge("end_aside")

    def report(self, metric: SupportsFloat) -> None:
        """Ends the epoch with its validation metric. Only rank 0's counts."""
        if not self._is_open():
            raise Error(f"epoch {self.number} has ended already. Call `report` once, after its batches.")
        value, self._is_reported = float(metric), True
        self._run._end_steps()
        self._run._ask_when_idle("report", metric=value if math.isfinite(value) else None, infinite=math.isinf(value))

    def _is_open(self) -> bool:
        return not self._is_reported and self.number == self._run._epoch and self._run.outcome is None


class Batches(Generic[_Batch_co]):
    """A loader's batches, unchanged, with its length."""

    def __init__(self, epoch: Epoch, loader: _Loader[_Batch_co]) -> None:
        self._epoch, self._loader = epoch, loader

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[_Batch_co]:
        run = self._epoch._run
        if run._steps is None and self._epoch._is_open():
            run._steps = _Steps(run, len(self._loader))
            return run._steps.take(self._loader)
        if not run._has_warned:
            run._has_warned = True
            _warn("`batches` was called twice in an epoch, or after its end. Wrap the training loader alone.")
        return iter(self._loader)


_connected: Run | None = None


def connect() -> Run:
    """Joins the run that `leanburn run` has started. Call it in every rank."""
    global _connected
    if _connected is None:
        _connected = _inherited_run() or _new_run()
    return _connected


def _inherited_run() -> Run | None:
    """A spawned loader worker imports the script again. It gets the settings, and no connection."""
    token, *settings = json.loads(os.environ.get(_INHERITED, '[""]'))
    return Run(None, *settings) if token == os.environ.get("LEANBURN_TOKEN") else None


def _new_run() -> Run:
    rank, ranks = _place()
    try:
        link, token = _Link(os.environ["LEANBURN_SOCKET"]), os.environ["LEANBURN_TOKEN"]
        hello = link.ask("hello", protocol=_PROTOCOL, token=token, rank=rank, ranks=ranks)
    except (KeyError, OSError):
        hello = None
    if hello is None:
        raise Error("there is no launcher. Start this script with `leanburn run -- python3 ...`.")
    os.environ[_INHERITED] = json.dumps([token, rank, ranks, hello])
    run, earlier = Run(link, rank, ranks, hello), sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        earlier(kind, error, trace)
        run.fail(error)

    sys.excepthook = hook
    return run


def _warn(message: str) -> None:
    print(f"leanburn: warning: {message}", file=sys.stderr)


def _place() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    group = sys.modules.get("torch.distributed")
    if group is not None and group.is_available() and group.is_initialized():
        rank, ranks = group.get_rank(), group.get_world_size()
    else:
        rank, ranks = int(os.environ.get("RANK") or 0), int(os.environ.get("WORLD_SIZE") or 1)
    if int(os.environ.get("LOCAL_WORLD_SIZE") or ranks) != ranks:
        raise Error("the ranks are on several nodes, and a run is measured on one. Use --nnodes 1.")
    return rank, ranks


def _gpus_in_use() -> list[int]:
    """Those on which torch holds memory. Waiting for any other would give it a context."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return []
    return [device for device in range(cuda.device_count()) if cuda.memory_reserved(device)]


def _watch_unwinding(note: Callable[[BaseException], None]) -> None:
    """Calls `note` with the error that is leaving the loop, even if it is then caught.

    A generator is not told why it is closed. So the frames above it are traced for a single event:
    the error's arrival in a caller, or the first line of its handler.
    """
    if sys.gettrace() is not None:
        return
    frames: list[FrameType] = []

    def trace(_frame: FrameType, event: str, argument: Any) -> None:
        if event == "return" and argument is None:
            return
        sys.settrace(None)
        for traced in frames:
            traced.f_trace = None
        frames.clear()
        error = argument[1] if event == "exception" else sys.exc_info()[1]
        if error is not None:
            note(error)

    frame = sys._getframe(1).f_back
    while frame is not None:
        frames.append(frame)
        frame.f_trace, frame = trace, frame.f_back
    if frames:
        sys.settrace(lambda *_: None)


def _is_out_of_memory(error: BaseException | None) -> bool:
    # A chain of causes may be a loop.
    for _ in range(20):
        if error is None:
            break
        if any(sign in f"{type(error).__name__} {error}".lower() for sign in _OUT_OF_MEMORY):
            return True
        error = error.__cause__ or error.__context__
    return False
