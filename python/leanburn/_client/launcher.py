"""Joins the run that `leanburn run` has started this script for."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator

from . import side_command
from .command import restore_limits
from .errors import Error, last_uncaught, warn
from .link import Answer
from .loop import Loop
from .plan import Plan
from .ranks import Ranks
from .session import Framework, Session

# Holds the token and the run's settings, for the processes that a connected one starts.
_INHERITED = "LEANBURN_CONNECTED"

# How long the ranks wait to see that all of them have been attached to.
_PATIENCE_FOR_RANKS = 10.0

_joined: Loop | None = None
# Ends the attached training, if there is one and it can be ended.
_give_way: Callable[[], None] | None = None
_attachments = itertools.count()


class _Launcher:
    name = "the launcher"

    def __init__(self, address: str) -> None:
        given = json.loads(os.environ.get("LEANBURN_RUN", "{}"))
        self.settings: Answer = given.get("settings", {})
        self._address, self._program, self._process = address, given.get("program"), given.get("launcher")
        self._is_our_parent, self._script = os.getppid() == self._process, os.getpid()

    def clean_up(self, *, is_lost: bool) -> None:
        if is_lost and self._program is not None:
            restore_limits(self._program)

    def remove_folder_if_dead(self) -> None:
        """Removes the folder of a launcher that has died.

        Only the launched process itself knows that nothing after it will import the package from there.
        """
        if self._is_our_parent and os.getpid() == self._script and os.getppid() != self._process:
            folder = os.path.dirname(self._address)
            if os.path.basename(folder).startswith("leanburn-"):
                shutil.rmtree(folder, ignore_errors=True)


def is_launched() -> bool:
    return "LEANBURN_SOCKET" in os.environ and "LEANBURN_TOKEN" in os.environ


def planned_sizes() -> tuple[int, int, Plan] | None:
    """The job's starting size and this run's, with the plan, if a trainer's size is ours to set."""
    given = json.loads(os.environ.get("LEANBURN_RUN", "{}"))
    is_free = given.get("resize") and _joined is None and _inherited(os.environ["LEANBURN_TOKEN"]) is None
    if not (is_free and _is_on_one_node()):
        return None
    start, size = given["resize"]
    return start, size, Plan.of_answer(given["settings"])


def joined(framework: Framework) -> Loop:
    """The loop of this process, which is made at the first call."""
    global _joined
    if not is_launched() and not side_command.of_launchers():
        raise Error("there is no launcher. Start this script with `leanburn run -- python3 ...`, or use `tune`.")
    if _give_way is not None:
        _give_way()
    if _joined is None and is_launched():
        _joined = _join(framework, os.environ["LEANBURN_SOCKET"], os.environ["LEANBURN_TOKEN"])
    elif _joined is None:
        _joined = side_command.start(framework, "", {}, "once")
        _close_at_exit(_joined)
    return _joined


@contextlib.contextmanager
def attached(
    framework: Framework, give_way: Callable[[], None] | None = None, *, is_alone: bool = False, resizes: bool = False
) -> Iterator[Loop]:
    """Gives a run to one training of a script that knows nothing of leanburn, or raises `Error`.

    Every rank calls it, or rank 0 alone. A plain loop passes `give_way`, which is called if the script joins by itself.
    """
    global _give_way
    is_spread, token = not is_launched(), os.environ.get("LEANBURN_TOKEN", "nodes")
    # Only a trainer's attachments are counted, since all ranks must agree on the number.
    name = f"{token}/attached/{'loop' if give_way else next(_attachments)}"
    ranks = Ranks(name, framework.place(), (lambda: None) if is_alone else framework.store)
    # The ranks of a plain loop need not be in step, so none waits long for rank 0.
    ranks.patience = _PATIENCE_FOR_RANKS if give_way else None
    if _inherited(token) is not None or framework.is_loader_worker() or not (is_spread or _is_on_one_node()):
        raise Error("this process is not one to attach to.")
    if is_spread and is_alone and ranks.count > 1:
        warn("the ranks have no process group, or not all are under leanburn. Training goes on untuned and unrecorded.")
        raise Error("not every rank is attached to.")
    if not is_alone and ranks.count > 1 and not _have_all_come(ranks):
        raise Error("not every rank is attached to.")
    if is_spread:
        loop = side_command.start(framework, "", {}, "once", attached=True)
    else:
        session = Session(framework, ranks, _Launcher(address := os.environ["LEANBURN_SOCKET"]))
        loop = Loop(session, Plan.of_answer(session.connect(address, token, attached=True, resizes=resizes) or {}))
    earlier_error, is_open, process = id(last_uncaught()), True, os.getpid()

    def end() -> None:
        global _give_way
        nonlocal is_open
        if not is_open or os.getpid() != process:
            return
        is_open, _give_way = False, None
        os.environ.pop(_INHERITED, None)
        error = last_uncaught()
        if error is not None and id(error) != earlier_error:
            loop.fail(error)
        else:
            loop.end_steps(is_finished=not loop.has_failed())
        loop.close()

    os.environ[_INHERITED], _give_way = json.dumps([token, loop.plan.as_answer()]), give_way
    _call_at_exit(give_way or end)
    try:
        yield loop
    finally:
        end()


def _have_all_come(ranks: Ranks) -> bool:
    """Whether every rank is here, under this launcher. One that is not would leave the others waiting for it."""
    ranks.add("come", 1)
    return ranks.can_share() and ranks.wait_for_count("come", ranks.count, _PATIENCE_FOR_RANKS)


def _call_at_exit(function: Callable[[], None]) -> None:
    atexit.register(function)
    # A process that multiprocessing has forked runs only these.
    if "multiprocessing.util" in sys.modules:
        sys.modules["multiprocessing.util"].Finalize(None, function, exitpriority=0)


def _is_on_one_node() -> bool:
    return os.environ.get("LOCAL_WORLD_SIZE") in (None, os.environ.get("WORLD_SIZE", "1"))


def _inherited(token: str) -> Answer | None:
    """The run's settings, if this process or one that has started it is connected."""
    inherited_token, settings = json.loads(os.environ.get(_INHERITED, '["", null]'))
    return dict(settings) if inherited_token == token else None


def _join(framework: Framework, address: str, token: str) -> Loop:
    launcher, is_on_one_node = _Launcher(address), _is_on_one_node()
    if not is_on_one_node and launcher.settings.get("goal"):
        raise Error("the ranks are on several nodes, and `leanburn run` was not told. Set NNODES before it.")

    def ranks() -> Ranks:
        # Each node's launcher has a token of its own, so ranks on several nodes cannot share.
        return Ranks(token, framework.place(), framework.store if is_on_one_node else lambda: None)

    def join(has_begun: bool) -> None:
        """A process may learn its rank, or be started to train, only after the script has connected."""
        has_moved = not has_begun and framework.place() != (session.ranks.rank, session.ranks.count)
        if has_moved or not session.is_connected():
            session.adopt(ranks())
            session.connect(address, token)

    session = Session(framework, ranks(), launcher)
    # A spawned loader worker imports the script again. It connects only if it comes to train.
    if (settings := _inherited(token)) is None:
        settings = session.connect(address, token) or launcher.settings
        os.environ[_INHERITED] = json.dumps([token, settings])
    if not is_on_one_node:
        session.give_up("was not told that the ranks are on several nodes (set NNODES before it)")
    loop = Loop(session, Plan.of_answer(settings), join)
    atexit.register(launcher.remove_folder_if_dead)
    _close_at_exit(loop)
    return loop


def _close_at_exit(loop: Loop) -> None:
    earlier_error = id(last_uncaught())

    def at_exit() -> None:
        error = last_uncaught()
        if error is not None and id(error) != earlier_error:
            loop.fail(error)
        loop.close()

    atexit.register(at_exit)
