"""The ways to get a run: from the launcher, or from a `leanburn` command that is started here."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import IO, Any, TypeVar

from . import _flags, _frameworks, _nodes
from ._link import Error
from ._run import Run

# Holds the run's settings, for the processes that a connected one starts.
_INHERITED = "LEANBURN_CONNECTED"

_Model = TypeVar("_Model")
_connected: Run | None = None
_is_used = False


def is_launched() -> bool:
    return "LEANBURN_SOCKET" in os.environ and "LEANBURN_TOKEN" in os.environ


def connect() -> Run:
    """Joins the run that `leanburn run` has started. Call it in every rank."""
    global _connected
    if _connected is not None:
        return _connected
    if not is_launched():
        raise Error("there is no launcher. Start this script with `leanburn run -- python3 ...`, or use `tune`.")
    if os.environ.get("LOCAL_WORLD_SIZE") not in (None, os.environ.get("WORLD_SIZE", "1")):
        raise Error("the ranks are on several nodes, and `leanburn run` is on one. Leave it out, and call `tune`.")
    address = os.environ["LEANBURN_SOCKET"], os.environ["LEANBURN_TOKEN"]
    # A spawned loader worker imports the script again. It connects only if it comes to train.
    token, settings = json.loads(os.environ.get(_INHERITED, '["", null]'))
    run = _connected = Run(address, settings if token == address[1] else None)
    os.environ[_INHERITED] = json.dumps([address[1], run._settings])
    earlier = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        earlier(kind, error, trace)
        run.fail(error)

    sys.excepthook = hook
    return run


@contextlib.contextmanager
def tune(job: str, **flags: object) -> Iterator[Run]:
    """Gives one run of `job`. The keywords are the flags of `leanburn run`, as in `max_slowdown=1.05`.

    Under `leanburn run` it joins the launcher, whose flags then hold. With several ranks, call it in each,
    once the process group is set up.
    """
    with _attended(job, flags, "once") as run:
        try:
            yield run
        except BaseException as error:
            if not (isinstance(error, SystemExit) and not error.code):
                run.fail(error)
            raise
        finally:
            run._end_steps()


def train(job: str, function: Callable[[Run], _Model], **flags: object) -> _Model:
    """Calls `function` with a run until it has trained one model, and returns what it returned for that.

    It is called again after an early stop, and after a failure at a batch size that the tuner chose.
    """
    models: list[_Model] = []
    with _attended(job, flags, "again") as run:
        while True:
            try:
                model = function(run)
            except Exception as error:
                run.fail(error)
                with contextlib.suppress(Error):
                    if run._next_run(new_model=False):
                        continue
                raise
            if run.keep_model:
                models[:] = [model]
            # A model that is given up must not hold the GPU's memory during the next run.
            del model
            if not run._next_run(new_model=False):
                break
    if not models:
        raise Error("the launcher has gone before a model was done. Its own output says why.")
    return models[0]


@contextlib.contextmanager
def _attended(job: str, flags: dict[str, object], tries: str) -> Iterator[Run]:
    global _is_used
    if is_launched():
        run = connect()
        if _is_used:
            run._next_run(new_model=True)
        _is_used = True
        yield run
        return
    (rank, ranks), group = _frameworks.place(), _frameworks.process_group()
    if ranks > 1 and group is None:
        raise Error("there are several ranks and no process group. Call `init_process_group` before `tune`.")
    flags = _flags.given(flags)
    with contextlib.ExitStack() as stack:
        node: _nodes.Node | None = None
        others: list[Any] = []
        if ranks > 1 and len(owners := _nodes.owners(_program(), flags)) > 1:
            node, others = stack.enter_context(_nodes.attended(_program(), flags, owners.get(rank) if rank else None))
        # The address, or what went wrong, which all ranks have to hear.
        shared: list[tuple[str, str] | str] = [""]
        try:
            if rank == 0:
                shared[0] = address = stack.enter_context(_command(job, flags, tries, others))
                if node is None:
                    run = _first_run(address, None)
        except Error as error:
            shared[0] = str(error)
        if ranks > 1:
            group.broadcast_object_list(shared)
        if isinstance(shared[0], str):
            raise Error(shared[0])
        if rank > 0 or node is not None:
            run = _first_run(shared[0], node)
        try:
            yield run
            run.usage()
            if node is not None:
                run._ask("meet")
            elif ranks > 1:
                # The command ends with rank 0, and another rank may still have to ask it something.
                group.barrier()
        finally:
            if rank == 0:
                with contextlib.suppress(Error):
                    run.usage()
            if run._link is not None:
                run._link.close()


def _first_run(address: tuple[str, str], node: _nodes.Node | None) -> Run:
    try:
        return Run(address, node=node)
    except Error:
        raise Error("the `leanburn` command could not start the run. Its message above says why.") from None


@contextlib.contextmanager
def _command(job: str, flags: dict[str, object], tries: str, other_nodes: list[Any]) -> Iterator[tuple[str, str]]:
    words = [_program(), "run", "--for-parent", tries] + ["--other-nodes"] * bool(other_nodes)
    words += _flags.words({"job": job, **flags})
    # In a session of its own, Ctrl-C reaches the script alone, which then tells it.
    with subprocess.Popen(
        words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
    ) as process:
        assert process.stdin is not None
        # If it has ended, its message is read below.
        with contextlib.suppress(BrokenPipeError), process.stdin:
            process.stdin.write(json.dumps(other_nodes).encode())
        assert process.stdout is not None
        assert process.stderr is not None
        line = process.stdout.readline()
        if not line:
            message = process.stderr.read().decode(errors="replace")
            # The command's usage, and its tip on `--`, mean nothing for a keyword.
            message = re.split(r"\n\nUsage:|\n +tip: to pass", message)[0].strip()
            raise Error(message.removeprefix("leanburn: ").removeprefix("error: "))
        relay = threading.Thread(target=_relay, args=(process.stderr,), daemon=True)
        relay.start()
        invitation = json.loads(line)
        try:
            yield invitation["socket"], invitation["token"]
        finally:
            relay.join()


def _relay(messages: IO[bytes]) -> None:
    """A notebook shows only what goes through `sys.stderr`."""
    for line in messages:
        print(line.decode(errors="replace"), end="", file=sys.stderr, flush=True)


def _program() -> str:
    """The command that was installed with this package comes first. Its environment may not be active."""
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user"), os.environ.get("PATH", "")]
    program = shutil.which("leanburn", path=os.pathsep.join(folders))
    if program is None:
        raise Error("the `leanburn` command is missing. Run `pip install .` in leanburn's checkout.")
    return program
