"""A run on several nodes. Rank 0 has the command, and the first rank on each other node brings its news."""

from __future__ import annotations

import collections
import contextlib
import json
import os
import socket
import subprocess
from typing import Any

from . import _flags
from ._command import (
    PATIENCE_AFTER_A_FAULT,
    PATIENCE_AT_END,
    PATIENCE_AT_START,
    Command,
)
from ._errors import warn
from ._link import PATIENCE, Answer, LostError
from ._ranks import EndedError, Ranks

_NEWS = ("energy_j", "correction_j", "shared_s", "unmetered", "throttled", "shared", "not_set")
_LOST = {"unmetered": 1.0, "not_set": 1.0}


class Nodes:
    """Every rank has one, and makes the same calls in the same order."""

    def __init__(self, ranks: Ranks, owners: dict[int, int], program: str | None, flags: dict[str, object]) -> None:
        """`owners` has the first rank on each set of GPUs other than rank 0's, and the number of ranks there."""
        self._ranks, self._owners = ranks, list(owners)
        self._command: Command | None = None
        self._limit: float | None = None
        description = None
        if ranks.rank in owners:
            ranks.start_beating()
            words = _flags.words({name: flags[name] for name in ("gpu", "power_control") if name in flags})
            try:
                self._command = Command(program, ["node", f"--ranks={owners[ranks.rank]}", *words])
                self._command.relay_messages()
            except LostError as error:
                self._lose(str(error))
            description = self._receive(PATIENCE_AT_START)
        described = ranks.gather("nodes", description, self._owners)
        self.descriptions = [one or _unmetered(count) for one, count in zip(described, owners.values())]
        """In rank 0, what the other nodes say of themselves."""

    def news(self) -> dict[str, float]:
        """In rank 0, what has happened on the other nodes since the last call."""
        heard = [one or _LOST for one in self._ranks.gather("news", self._call("mark"), self._owners)]
        return {name: sum(one.get(name, 0.0) for one in heard) for name in _NEWS}

    def set_limit(self, limit: float | None) -> bool:
        """Sets it on every other node or on none, and returns which. None is the limit that each has found."""
        if limit == self._limit:
            return True
        answers = self._ranks.gather("set", self._call("set", limit_w=limit), self._owners)
        is_set = all(answer and not answer["not_set"] for answer in answers)
        if self._ranks.rank == 0:
            self._ranks.publish("is_set", is_set)
        else:
            is_set = False
            with contextlib.suppress(EndedError):
                is_set = bool(self._ranks.read("is_set"))
        self._limit = limit if is_set else None
        if not is_set:
            self._call("set", limit_w=None)
        return is_set

    def close(self) -> None:
        """Puts this node's limit back."""
        self._ranks.stop_beating()
        command, self._command = self._command, None
        if command is not None:
            command.end(PATIENCE_AT_END)

    def _call(self, kind: str, **fields: object) -> Answer | None:
        if self._command is not None:
            self._command.lines.send({"type": kind, **fields})
        return self._receive(PATIENCE)

    def _receive(self, patience: float) -> Answer | None:
        if self._command is None:
            return None
        try:
            answer = self._command.lines.receive(patience)
            if answer is not None:
                return answer
            self._lose(f"has not answered for {patience:.0f} s")
        except LostError as error:
            self._lose(str(error))
        return None

    def _lose(self, cause: str) -> None:
        warn(f"this node's `leanburn` command {cause}. Training goes on, with no limit and its energy unknown.")
        command, self._command = self._command, None
        if command is not None:
            command.end(PATIENCE_AFTER_A_FAULT)


def find(ranks: Ranks, program: str | None, flags: dict[str, object]) -> Nodes | None:
    """Finds out how the ranks are spread. It is None if all share rank 0's GPUs. Every rank calls it."""
    if not ranks.can_share() or os.environ.get("LOCAL_WORLD_SIZE") == str(ranks.count):
        return None
    places = ranks.gather("places", _place(program, flags), list(range(ranks.count)))
    if ranks.rank == 0:
        ranks.publish("owners", owners := _owners(places))
    else:
        owners = "cannot tell which nodes the ranks are on"
        with contextlib.suppress(EndedError):
            owners = ranks.read("owners") or owners
    if isinstance(owners, str):
        raise LostError(owners)
    return Nodes(ranks, dict(owners[1:]), program, flags) if len(owners) > 1 else None


def _place(program: str | None, flags: dict[str, object]) -> list[Any]:
    """This rank's node, and its GPUs if they may differ from those of other ranks there."""
    node = [socket.gethostname(), *map(os.environ.get, ("SLURMD_NODENAME", "GROUP_RANK", "NODE_RANK"))]
    if program is not None and "SLURM_PROCID" in os.environ and flags.get("gpu") in (None, "auto"):
        # Slurm may show each task only its own GPUs, and all under the same index.
        with contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):
            found = subprocess.run([program, "doctor", "--format=json"], capture_output=True, timeout=PATIENCE, check=False)
            gpus = json.loads(found.stdout).get("gpus", [])
            return [str(node), sorted(gpu["uuid"] for gpu in gpus if gpu.get("cuda_index") is not None)]
    return [str(node), []]


def _owners(places: list[Any]) -> list[tuple[int, int]] | str:
    """The first rank in each place and the number of ranks there, or why the run cannot be measured."""
    if None in places:
        return f"was not started, since rank {places.index(None)} has not called `tune`"
    by_place = collections.defaultdict(list)
    for rank, (node, gpus) in enumerate(places):
        by_place[node, tuple(gpus)].append(rank)
    seen = [(node, gpu) for node, gpus in by_place for gpu in gpus]
    if len(set(seen)) < len(seen):
        return "cannot measure tasks that share some GPUs and not others (give them the same GPUs, or each its own)"
    return [(ranks[0], len(ranks)) for ranks in by_place.values()]


def _unmetered(ranks: int) -> Answer:
    return {"name": "unmetered", "devices": 1, "ranks": ranks}
