"""Starts a `leanburn` command beside a script that no launcher has started, and a run with it."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
from typing import Any, Literal

from .command import (
    PATIENCE_AFTER_A_FAULT,
    PATIENCE_AT_END,
    PATIENCE_AT_START,
    Command,
    find_program,
)
from .errors import Error
from .flags import as_words, given
from .link import Answer, LostError
from .loop import Loop
from .nodes import find_nodes
from .plan import Plan
from .ranks import EndedError, Ranks
from .session import Framework, Session

# Whether the script can train a model once, or again if a run is given up.
Tries = Literal["once", "again"]

_sessions = itertools.count()


class _SideCommand:
    name = "the `leanburn` command"

    def __init__(self) -> None:
        self._command: Command | None = None

    def start(self, program: str | None, words: list[str], other_nodes: list[Answer]) -> Answer:
        """Returns how to connect, or else the `refusal` of an argument or the `fault` that keeps it from starting."""
        try:
            command = self._command = Command(program, words + ["--other-nodes"] * bool(other_nodes))
        except LostError as error:
            return {"fault": str(error)}
        if other_nodes:
            command.lines.send(other_nodes)
        try:
            answer = command.lines.receive(PATIENCE_AT_START)
        except LostError:
            refusal = command.usage_error()
            answer = {"fault": "ended as it started"} if refusal is None else {"refusal": refusal}
        command.relay_messages()
        return answer or {"fault": f"has not started in {PATIENCE_AT_START:.0f} s"}

    def clean_up(self, *, is_lost: bool) -> None:
        if self._command is not None:
            self._command.end(PATIENCE_AFTER_A_FAULT if is_lost else PATIENCE_AT_END)


def _next_ranks(framework: Framework) -> Ranks:
    """The ranks of the next session. A rank passes over those that rank 0 has had without it."""

    def ranks_of(number: int) -> Ranks:
        return Ranks(str(number), framework.place(), framework.store)

    number = next(_sessions)
    ranks = ranks_of(number)
    if ranks.rank == 0:
        ranks.add("begun", 1)
    elif ranks.add("over", 0) and ranks_of(number + 1).wait_for_count("begun", 1, PATIENCE_AT_START):
        return _next_ranks(framework)
    return ranks


def of_launchers() -> dict[str, Any]:
    """The `program` and the `flags` of a `leanburn run` that is on each node, and so leaves the run to rank 0."""
    return dict(json.loads(os.environ.get("LEANBURN_NODES", "{}")))


def start(framework: Framework, job: str, flags: dict[str, object], tries: Tries, *, attached: bool = False) -> Loop:
    """Every rank calls it. Only a wrong argument, or the unreadable history of a job with a goal, is an error."""
    launchers, host = of_launchers(), _SideCommand()
    flags, program = given({**flags, **launchers.get("flags", {})}), launchers.get("program") or find_program()
    ranks, nodes = _next_ranks(framework), None
    with contextlib.ExitStack() as unless_started:
        unless_started.callback(host.clean_up, is_lost=True)
        try:
            if ranks.count > 1 and not ranks.can_share():
                raise LostError("needs the ranks' process group (call `init_process_group` before `tune`)")
            nodes = find_nodes(ranks, program, flags)
            if nodes is not None:
                unless_started.callback(nodes.close)
            if ranks.rank == 0:
                words = ["run", "--for-parent", tries, *as_words({"job": job, **flags})]
                ranks.publish("start", started := host.start(program, words, nodes.descriptions if nodes else []))
            else:
                started = ranks.read("start") or {"fault": "has not started"}
        except (LostError, EndedError) as error:
            started = {"fault": str(error)}
        if "refusal" in started:
            if ranks.rank == 0:
                ranks.wait_for_readers("start")
            raise Error(started["refusal"])
        session = Session(framework, ranks, host, nodes)
        if "fault" in started:
            session.give_up(started["fault"])
            plan = Plan.of_flags(flags)
        else:
            plan = Plan.of_answer(started["settings"])
            if ranks.rank == 0 or nodes is None:
                session.connect(started["socket"], started["token"], attached=attached)
        loop = Loop(session, plan)
        unless_started.pop_all()
    return loop
