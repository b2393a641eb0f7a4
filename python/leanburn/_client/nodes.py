"""A run on several nodes. Rank 0 has the command, and calls on an agent in the first rank of each other node."""

from __future__ import annotations

import collections
import contextlib
import json
import os
import socket
import subprocess
from typing import Any

from .command import PATIENCE_AT_START
from .link import PATIENCE, Answer, LostError
from .node_agent import CALLS, LOST, NodeAgent
from .ranks import EndedError, Ranks, wait_until

_NEWS = ("energy_j", "correction_j", "shared_s", "unmetered", "throttled", "shared", "not_set")
# In seconds: how long rank 0 waits for the other ranks to call `tune`.
_PATIENCE_WITH_RANKS = 25.0


class Nodes:
    """Every rank has one. Only rank 0 asks for news and sets limits."""

    def __init__(self, ranks: Ranks, owners: dict[int, int], program: str | None, flags: dict[str, object]) -> None:
        """`owners` has the first rank on each set of GPUs other than rank 0's, and the number of ranks there."""
        self._ranks, self._present = ranks, list(owners)
        self._agent = NodeAgent(ranks, owners[ranks.rank], program, flags) if ranks.rank in owners else None
        self._calls, self._is_whole = 0, True
        self._limit: float | None = None
        # For each node that has not answered in time, the number of that call.
        self._silent: dict[int, int] = {}
        described = ranks.collect("node", self._present, PATIENCE_AT_START) if ranks.rank == 0 else []
        self.descriptions = [one or _unmetered(count) for one, count in zip(described, owners.values())]
        """In rank 0, what the other nodes say of themselves."""

    def news(self) -> dict[str, float]:
        """What has happened on the other nodes since the last call. One whose rank has left adds no more."""
        heard = self._call({"type": "mark"})
        return {name: sum(one.get(name, 0.0) for one in heard) for name in _NEWS}

    def set_limit(self, limit: float | None) -> bool:
        """Sets it on every other node or on none, and returns which. None is the limit that each has found."""
        if limit == self._limit and (self._is_whole or limit is None):
            return True
        answers = self._call({"type": "set", "limit_w": limit})
        is_set = (self._is_whole or limit is None) and not any(answer["not_set"] for answer in answers)
        self._limit = limit if is_set else None
        if not is_set:
            self._call({"type": "set", "limit_w": None})
        return is_set

    def close(self, patience: float = 0.0) -> None:
        """Has this node's limit put back, and in rank 0 every node's."""
        if self._ranks.rank == 0:
            self._ranks.close_channel(CALLS)
        if self._agent is not None:
            self._agent.close(patience)

    def _call(self, call: Answer) -> list[Answer]:
        """The answer of each node that was still there. A silent one is waited for only once."""
        ranks, self._calls = self._ranks, self._calls + 1
        self._silent = {
            node: last for node, last in self._silent.items() if not ranks.posted(f"node_answer/{last}", node)
        }
        answers: dict[int, Answer] = dict.fromkeys(self._silent, LOST)
        ranks.publish(CALLS, [self._calls, call])

        def have_all_answered() -> bool:
            for node in [node for node in self._present if node not in answers]:
                if answer := ranks.posted(f"node_answer/{self._calls}", node):
                    answers[node] = answer
                elif answer := ranks.posted("node_left", node):
                    answers[node], self._is_whole = answer, False
                    self._present.remove(node)
            return set(self._present) <= set(answers)

        wait_until(have_all_answered, PATIENCE)
        self._silent |= {node: self._calls for node in self._present if node not in answers}
        return [*answers.values(), *(LOST for node in self._present if node not in answers)]


def find_nodes(ranks: Ranks, program: str | None, flags: dict[str, object]) -> Nodes | None:
    """Finds out how the ranks are spread. It is None if all share rank 0's GPUs. Every rank calls it."""
    if not ranks.can_share() or os.environ.get("LOCAL_WORLD_SIZE") == str(ranks.count):
        return None
    ranks.post("place", _place(program, flags))
    if ranks.rank == 0:
        ranks.publish(
            "owners", owners := _owners(ranks.collect("place", list(range(ranks.count)), _PATIENCE_WITH_RANKS))
        )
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
            found = subprocess.run(
                [program, "doctor", "--format=json"], capture_output=True, timeout=PATIENCE, check=False
            )
            gpus = json.loads(found.stdout).get("gpus", [])
            return [str(node), sorted(gpu["uuid"] for gpu in gpus if gpu.get("cuda_index") is not None)]
    return [str(node), []]


def _owners(places: list[Any]) -> list[tuple[int, int]] | str:
    """The first rank in each place and the number of ranks there, or why the run cannot be measured."""
    if None in places:
        rank, seconds = places.index(None), _PATIENCE_WITH_RANKS
        return (
            f"was not started, since rank {rank} has not called `tune` within {seconds:.0f} s (call it in every rank)"
        )
    by_place = collections.defaultdict(list)
    for rank, (node, gpus) in enumerate(places):
        by_place[node, tuple(gpus)].append(rank)
    seen = [(node, gpu) for node, gpus in by_place for gpu in gpus]
    if len(set(seen)) < len(seen):
        return "cannot measure tasks that share some GPUs and not others (give them the same GPUs, or each its own)"
    return [(ranks[0], len(ranks)) for ranks in by_place.values()]


def _unmetered(ranks: int) -> Answer:
    return {"name": "unmetered", "devices": 1, "ranks": ranks}
