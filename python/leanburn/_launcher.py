"""Joins the run that `leanburn run` has started this script for."""

from __future__ import annotations

import atexit
import json
import os
import shutil

from . import _frameworks
from ._command import restore_limits
from ._errors import Error, last_uncaught
from ._loop import Loop
from ._plan import Plan
from ._ranks import Ranks
from ._session import Session

# Holds the token and the run's settings, for the processes that a connected one starts.
_INHERITED = "LEANBURN_CONNECTED"

_joined: Loop | None = None


class _Launcher:
    name = "the launcher"

    def __init__(self, address: str, program: str | None, process: int | None) -> None:
        self._address, self._program, self._process = address, program, process
        self._is_our_parent, self._script = os.getppid() == process, os.getpid()

    def clean_up(self, *, is_lost: bool) -> None:
        if is_lost and self._program is not None:
            restore_limits(self._program)

    def remove_folder_if_dead(self) -> None:
        """Only the launched process itself knows that nothing after it will import the package from there."""
        if self._is_our_parent and os.getpid() == self._script and os.getppid() != self._process:
            folder = os.path.dirname(self._address)
            if os.path.basename(folder).startswith("leanburn-"):
                shutil.rmtree(folder, ignore_errors=True)


def is_launched() -> bool:
    return "LEANBURN_SOCKET" in os.environ and "LEANBURN_TOKEN" in os.environ


def joined() -> Loop:
    """The loop of this process, which is made at the first call."""
    global _joined
    if not is_launched():
        raise Error("there is no launcher. Start this script with `leanburn run -- python3 ...`, or use `tune`.")
    _joined = _joined or _join(os.environ["LEANBURN_SOCKET"], os.environ["LEANBURN_TOKEN"])
    return _joined


def _join(address: str, token: str) -> Loop:
    given = json.loads(os.environ.get("LEANBURN_RUN", "{}"))
    launcher = _Launcher(address, given.get("program"), given.get("launcher"))
    is_on_one_node = os.environ.get("LOCAL_WORLD_SIZE") in (None, os.environ.get("WORLD_SIZE", "1"))
    if not is_on_one_node and given.get("settings", {}).get("goal"):
        raise Error("the ranks are on several nodes, and `leanburn run` is on one. Leave it out, and call `tune`.")

    def ranks() -> Ranks:
        # Each node's launcher has a token of its own, so ranks on several nodes cannot share.
        store = _frameworks.store if is_on_one_node else lambda: None
        return Ranks(f"{token}/{_frameworks.attempt()}", _frameworks.place(), store)

    def join(has_begun: bool) -> None:
        """A process may learn its rank, or be started to train, only after the script has connected."""
        has_moved = not has_begun and _frameworks.place() != (session.ranks.rank, session.ranks.count)
        if has_moved or not session.is_connected():
            session.adopt(ranks())
            session.connect(address, token)

    session = Session(_frameworks, ranks(), launcher)
    # A spawned loader worker imports the script again. It connects only if it comes to train.
    inherited_token, settings = json.loads(os.environ.get(_INHERITED, '["", null]'))
    if inherited_token != token:
        settings = session.connect(address, token) or given.get("settings", {})
        os.environ[_INHERITED] = json.dumps([token, settings])
    if not is_on_one_node:
        session.give_up("is on one node, and the ranks are on several (leave it out, and call `tune`)")
    loop, earlier_error = Loop(session, Plan.of_answer(settings), join), id(last_uncaught())

    def at_exit() -> None:
        error = last_uncaught()
        if error is not None and id(error) != earlier_error:
            loop.fail(error)
        loop.close()
        launcher.remove_folder_if_dead()

    atexit.register(at_exit)
    return loop
