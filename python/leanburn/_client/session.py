"""The session with the command: the link, the ranks, the deadlines and the lock. It knows no framework.

Only rank 0 leads the command, and the others follow what it publishes. So if the command is lost,
all ranks still get the same answers, which rank 0 then makes up.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, Protocol

from .errors import warn
from .link import PATIENCE, PROTOCOL, Answer, Link, LostError
from .nodes import Nodes
from .ranks import Ranks, Store

# A rank that has nothing to lead waits less, so that its wait and rank 0's do not add up to too much.
_FOLLOWERS_PATIENCE = 5.0
# The kinds of decision within a run. Each has a channel of its own, since a rank may skip all of one kind.
_CHANNELS = ("epoch", "report")


class Framework(Protocol):
    """What the client asks of the libraries that the script trains with."""

    def place(self) -> tuple[int, int]: ...
    def store(self) -> Store | None: ...
    def gpu_count(self) -> int: ...
    def wait_for_gpus(self) -> None: ...
    def free_memory(self) -> None: ...
    def is_deterministic(self) -> bool: ...
    def is_loader_worker(self) -> bool: ...
    def watch(self, loop: Any, stack: contextlib.ExitStack, /) -> None: ...


class Host(Protocol):
    """Whatever runs the command."""

    name: str

    def clean_up(self, *, is_lost: bool) -> None:
        """Called once, when the command has been lost or is no longer needed."""


class Session:
    def __init__(self, framework: Framework, ranks: Ranks, host: Host, nodes: Nodes | None = None) -> None:
        self.framework, self.ranks = framework, ranks
        self.lock = threading.RLock()
        """Held while the loop's state changes, since another thread may fetch the batches."""
        self._host, self._nodes = host, nodes
        self._process, self._runs = os.getpid(), 0
        self._links: list[Link] = []
        self._is_over = False
        self._ending = threading.Lock()
        self.before_leaving: Callable[[], None] = lambda: None
        """It is called when the command is about to end a script whose model is not to be kept."""

    def is_ours(self) -> bool:
        """A forked loader worker has a copy of the session, and must keep off it."""
        return os.getpid() == self._process

    def is_connected(self) -> bool:
        return self.is_ours() and bool(self._links)

    def adopt(self, ranks: Ranks) -> None:
        """Makes the session this process's, which may be a fork or may have learnt its rank late."""
        if not self.is_ours():
            self._process, self.lock, self._ending = os.getpid(), threading.RLock(), threading.Lock()
        self.ranks = ranks

    def connect(self, address: str, token: str, **kind: bool) -> Answer | None:
        """Says hello, and returns the run's settings."""
        # An earlier link stays open, since rank 0's leaving would end the run.
        self._links.append(Link(address))
        place = {"rank": self.ranks.rank, "ranks": self.ranks.count}
        return self.ask("hello", protocol=PROTOCOL, token=token, **kind, **place)

    def ask(self, kind: str, **fields: object) -> Answer | None:
        """Makes a request of this rank's own, from any thread. The answer is None if there is no command."""
        if self._is_over or not self.is_connected():
            return None
        is_follower = self.ranks.rank > 0 and self.ranks.can_share()
        try:
            answer = self._links[-1].ask(kind, fields, _FOLLOWERS_PATIENCE if is_follower else PATIENCE)
            if answer.get("leave"):
                self._leave()
            return answer
        except LostError as error:
            self.give_up(str(error))
            return None

    def lead(self, kind: str, *, waits: bool = True, **fields: object) -> Answer | None:
        """Makes a request in rank 0 alone, once its GPUs have done their queued work.

        Any other nodes first give their news, and afterwards set the limit that follows.
        """
        if self.ranks.rank > 0 or self._is_over or not self.is_ours():
            return None
        if waits:
            self.framework.wait_for_gpus()
        # After an error, a node may have died. Its energy is then extrapolated.
        if self._nodes is None or not waits or not self.ranks.can_share():
            return self.ask(kind, **fields)
        with self.lock:
            self.ask("nodes", **self._nodes.news())
            answer = self.ask(kind, **fields)
            if not self._nodes.set_limit((self.ask("nodes_limit") or {}).get("limit_w")):
                self.ask("nodes_limit", not_set=True)
            return answer

    def share(self, channel: str, decide: Callable[[], Answer]) -> Answer | None:
        """Calls `decide` in rank 0, and returns its answer in every rank. All ranks call this.

        It is None in a rank that cannot hear rank 0. `EndedError` means that rank 0 has left the run.
        """
        if not self.is_ours():
            return None
        if self.ranks.rank > 0:
            return self.ranks.read(self._named(channel)) if self.ranks.can_share() else None
        answer = decide()
        self.ranks.publish(self._named(channel), answer)
        return answer

    def report(self, value: object) -> None:
        """Leaves a value for rank 0, and does not wait for it."""
        if self.is_ours():
            self.ranks.send(self._named("reports"), value)

    def reports(self) -> list[Any]:
        """In rank 0, the values that the others have left since it last asked."""
        return self.ranks.received(self._named("reports")) if self.ranks.rank == 0 and self.is_ours() else []

    def end_channel(self, channel: str) -> None:
        """Releases the ranks that wait on `channel`, now or later."""
        if self.ranks.rank == 0 and self.is_ours():
            self.ranks.close_channel(self._named(channel))

    def mark_nodes(self) -> None:
        """Has every node's energy read, where a run begins or ends."""
        if self._nodes is not None:
            self.lead("ping")

    def wait_for_followers(self, channel: str) -> None:
        """Called after a decision that rank 0 may follow with its exit."""
        if self.ranks.rank == 0 and self.is_ours():
            self.ranks.wait_for_readers(self._named(channel))

    def fail(self, *, out_of_memory: bool, **fields: object) -> None:
        """Tells of an error that ends the run in this rank."""
        if not self.is_ours():
            return
        # Another node's rank has no link, and rank 0 fails soon after it.
        out_of_memory |= self.ranks.add(self._named("out_of_memory"), out_of_memory) > 0
        self.ranks.add(self._named("failed"), 1)
        self.ask("failure", out_of_memory=out_of_memory, **fields)

    def have_all_failed(self) -> bool:
        """Waits a while for the other ranks. One that trains on cannot be called back for another try."""
        counter = self._named("failed")
        return not self.ranks.can_share() or self.ranks.wait_for_count(counter, self.ranks.count)

    def end_run(self) -> None:
        """Releases the ranks that still wait for a decision within this run."""
        for channel in _CHANNELS:
            self.end_channel(channel)
        self._runs += 1

    def give_up(self, cause: str) -> None:
        """Goes on without the command."""
        if not self._ending.acquire(blocking=False):
            return
        self._is_over = True
        if self.ranks.rank == 0:
            warn(f"{self._host.name} {cause}. Training goes on untuned and unrecorded.")
            if self._nodes is not None:
                self._nodes.close()
        for link in self._links[-1:]:
            link.detach()
        self._host.clean_up(is_lost=True)

    def close(self, *, has_failed: bool) -> None:
        if not self.is_ours():
            return
        self.ranks.add("left", 1)
        self.end_run()
        if self.ranks.rank == 0:
            self.ranks.close_channel("next_run")
            if not has_failed:
                # The command may end with rank 0, and the others may be about to ask for their usage.
                self.ranks.wait_for_count("left", self.ranks.count, _FOLLOWERS_PATIENCE)
            self.ask("bye")
            self.ranks.add("over", 1)
        if self._nodes is not None:
            self._nodes.close(0.0 if has_failed else _FOLLOWERS_PATIENCE)
        if self._ending.acquire(blocking=False):
            self._is_over = True
            for link in self._links:
                link.close()
            self._host.clean_up(is_lost=False)

    def _leave(self) -> None:
        """Waits to be killed. Even with the command lost, the script must not go on to publish its model."""
        with contextlib.suppress(Exception):
            self.before_leaving()
            sys.stdout.flush()
        with contextlib.suppress(LostError):
            self._links[-1].ask("leave", {}, PATIENCE)
        os._exit(1)

    def _named(self, channel: str) -> str:
        """Every channel but the one between the runs belongs to one run."""
        return channel if channel == "next_run" else f"{self._runs}/{channel}"
