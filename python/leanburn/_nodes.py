"""A run on several nodes. Rank 0 has the command, and the ranks bring it the other nodes' news."""

from __future__ import annotations

import collections
import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

from . import _flags, _frameworks
from ._link import Error, Link, warn

# All ranks make these requests, at the same steps. Any other is rank 0's alone.
_MEETINGS = ("hello", "epoch", "steps", "edge", "rule_out", "next_run", "meet")
_NEWS = ("energy_j", "correction_j", "unmetered", "throttled", "shared", "not_set")
# After a failure, the other ranks have this many seconds to fail too.
_PATIENCE = 10.0
_LOST = {"unmetered": 1.0, "not_set": 1.0}


def owners(program: str, flags: dict[str, object]) -> dict[int, int]:
    """The first rank on each set of GPUs, with the number of ranks there. Every rank calls it."""
    variables, gpus = os.environ, []
    node = socket.gethostname(), *(variables.get(name) for name in ("SLURMD_NODENAME", "GROUP_RANK", "NODE_RANK"))
    if "SLURM_PROCID" in variables and flags.get("gpu") in (None, "auto"):
        # Slurm may show each task only its own GPUs, and all under the same index.
        found = subprocess.run([program, "doctor", "--format=json"], capture_output=True, check=False).stdout
        gpus = [gpu["uuid"] for gpu in json.loads(found or "{}").get("gpus", []) if gpu.get("cuda_index") is not None]
    places = collections.defaultdict(list)
    for rank, place in enumerate(_gathered((node, frozenset(gpus)))):
        places[place].append(rank)
    seen = [(node, gpu) for node, gpus in places for gpu in gpus]
    if len(set(seen)) < len(seen):
        raise Error("two tasks on a node share some GPUs and not others. Give them the same GPUs, or each its own.")
    return {ranks[0]: len(ranks) for ranks in places.values()}


class Node:
    """The `leanburn node` beside this rank, if this rank is the first on its GPUs."""

    def __init__(self, program: str, process: subprocess.Popen[bytes] | None) -> None:
        self._program, self._process, self._is_lost = program, process, False

    def read(self) -> Any:
        return json.loads(self._process.stdout.readline() or "null") if self._process and self._process.stdout else {}

    def call(self, kind: str, **fields: object) -> dict[str, float]:
        if self._process and self._process.stdin:
            with contextlib.suppress(OSError):
                self._process.stdin.write(json.dumps({"type": kind, **fields}).encode() + b"\n")
        answer: dict[str, float] | None = self.read()
        if answer is None and not self._is_lost:
            self._is_lost = True
            warn("this node's `leanburn node` was killed. Training goes on, with no limit and its energy unknown.")
            subprocess.run([self._program, "restore"], stdout=subprocess.DEVNULL, check=False)
        return _LOST if answer is None else answer


@contextlib.contextmanager
def attended(program: str, flags: dict[str, object], ranks: int | None) -> Iterator[tuple[Node, list[Any]]]:
    """Gives this rank's node, and all that the others say of themselves. `ranks` is None if it is to have none."""
    words = _flags.words({name: flags[name] for name in ("gpu", "power_control") if name in flags})
    process = None
    if ranks is not None:
        words = [program, "node", f"--ranks={ranks}", *words]
        process = subprocess.Popen(words, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
    try:
        node = Node(program, process)
        described = _gathered(node.read())
        if None in described:
            raise Error(f"the GPUs of rank {described.index(None)} cannot be opened. Its own output says why.")
        yield node, list(filter(None, described))
    finally:
        if process is not None:
            # It puts the limit back first.
            process.terminate()
            process.communicate()


class SharedLink:
    """A link whose answers every rank gets. It uses the training's own process group, and so its timeout."""

    def __init__(self, path: str, rank: int, node: Node) -> None:
        self._path, self._node, self._process = path, node, os.getpid()
        self._runs, self._has_failed = 0, False
        self._link: Link | None = None
        # If the command has gone, all ranks hear of it at the first meeting.
        with contextlib.suppress(OSError):
            self._link = None if rank else Link(path)
        self._limit: float | None = None
        self._report: dict[str, object] | None = None

    def is_ours(self) -> bool:
        return os.getpid() == self._process

    def ask(self, kind: str, **fields: object) -> dict[str, Any] | None:
        if not self.is_ours():
            return None
        if kind == "report":
            # The epoch ends at the next meeting, where every node's energy is known.
            self._report = fields
            return {}
        if kind not in _MEETINGS:
            return self._fail(fields) if kind == "failure" else self._lead(kind, **fields)
        if kind == "next_run":
            if self._has_failed and not self._have_all_failed():
                raise Error("another rank trains on, and cannot be called back")
            self._runs, self._has_failed = self._runs + 1, False
        _frameworks.wait_for_gpus()
        news = self._node.call("mark")
        answer, limit = self._shared(kind, fields, dict(zip(_NEWS, _summed([news.get(name, 0.0) for name in _NEWS]))))
        if limit != self._limit:
            self._limit = limit
            if any(_summed([self._node.call("set", limit_w=limit).get("not_set", 0.0)])):
                self._limit = None
                self._node.call("set", limit_w=None)
                self._lead("nodes_limit", not_set=True)
        if kind in ("hello", "next_run"):
            # A run has begun, and the nodes' energy counts from here.
            self.ask("meet")
        return answer

    def close(self) -> None:
        if self._link is not None:
            with contextlib.suppress(Error):
                self._send_report()
            self._link.close()

    def _shared(
        self, kind: str, fields: dict[str, object], news: dict[str, float]
    ) -> tuple[dict[str, Any] | None, float | None]:
        shared: list[Any] = [None]
        try:
            if kind != "hello":
                self._lead("nodes", **news)
            self._send_report()
            answer = None if kind == "meet" else self._lead(kind, **fields)
            shared[0] = answer, (self._lead("nodes_limit") or {}).get("limit_w")
        except Error as error:
            shared[0] = str(error)
        _frameworks.process_group().broadcast_object_list(shared)
        if isinstance(shared[0], str):
            raise Error(shared[0])
        return shared[0][0], shared[0][1]

    def _fail(self, fields: dict[str, object]) -> dict[str, Any] | None:
        if not fields.get("may_recover") and not self._has_failed:
            self._has_failed = True
            if self._count("out_of_memory", int(fields["out_of_memory"] is True)):
                fields["out_of_memory"] = True
            self._count("failed", 1)
        self._send_report()
        return self._lead("failure", **fields)

    def _have_all_failed(self) -> bool:
        end = time.monotonic() + _PATIENCE
        while self._count("failed", 0) < _frameworks.place()[1]:
            if time.monotonic() > end:
                return False
            time.sleep(0.05)
        return True

    def _count(self, name: str, more: int) -> int:
        """In the process group's store, since a failed rank cannot take part in a collective."""
        with contextlib.suppress(AttributeError, RuntimeError, ValueError):
            store = _frameworks.process_group().distributed_c10d._get_default_store()
            return int(store.add(f"{self._path}/{self._runs}/{name}", more))
        return 0

    def _send_report(self) -> None:
        report, self._report = self._report, None
        if report is not None:
            self._lead("report", **report)

    def _lead(self, kind: str, **fields: object) -> dict[str, Any] | None:
        return None if self._link is None else self._link.ask(kind, **fields)


def _gathered(value: Any) -> list[Any]:
    values = [None] * _frameworks.place()[1]
    _frameworks.process_group().all_gather_object(values, value)
    return values


def _summed(values: list[float]) -> list[float]:
    torch, distributed = sys.modules["torch"], _frameworks.process_group()
    tensor = torch.tensor(values, dtype=torch.float64, device="cuda" if distributed.get_backend() == "nccl" else "cpu")
    distributed.all_reduce(tensor)
    return list(tensor.tolist())
