"""The `leanburn` processes that this package starts beside the script."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import socket
import subprocess
import sysconfig
import threading
from typing import IO

from .errors import say
from .link import SLICE, Lines, LostError

# In seconds: for a command to start, to write its results at the end, and to end once it has failed.
PATIENCE_AT_START, PATIENCE_AT_END, PATIENCE_AFTER_A_FAULT = 20.0, 20.0, 3.0
_USAGE_ERROR = 2
# These are read here, since the first call of `get_path` is not safe in two threads at once.
_SCRIPT_FOLDERS = (sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user"))


def find_program() -> str | None:
    """The command that was installed with this package comes first. Its environment may not be active."""
    return shutil.which("leanburn", path=os.pathsep.join([*_SCRIPT_FOLDERS, os.environ.get("PATH", "")]))


def restore_limits(program: str) -> None:
    """Puts back the limits that a killed command has left. If that is slow, it goes on in the background."""
    with contextlib.suppress(OSError):
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(
            [program, "restore"], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
        )
        _has_ended(process, PATIENCE_AFTER_A_FAULT)


class Command:
    """One such process. It ends when the script does, and `lines` are its standard input and output."""

    def __init__(self, program: str | None, words: list[str]) -> None:
        if program is None:
            raise LostError("is missing (`pip install .` in leanburn's checkout installs it)")
        ours, theirs = socket.socketpair()
        self.lines, self._program = Lines(ours), program
        try:
            # In a session of its own, Ctrl-C reaches the script alone, which then tells it.
            with theirs:
                self._process = subprocess.Popen(
                    [program, *words, f"--parent={os.getpid()}"],
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                )
        except OSError as error:
            raise LostError(f"cannot be started ({error})") from None
        except BaseException:
            # After an interrupt the process may exist, and this ends it.
            self.lines.close()
            raise
        self._relay: threading.Thread | None = None

    def relay_messages(self) -> None:
        """Passes on what it prints, from its start."""
        if self._relay is None and self._process.stderr is not None:
            self._relay = threading.Thread(target=_relay, args=(self._process.stderr,), daemon=True)
            self._relay.start()

    def usage_error(self) -> str | None:
        """What it has said of its flags, if it has ended for them."""
        if not _has_ended(self._process, PATIENCE_AFTER_A_FAULT) or self._process.returncode != _USAGE_ERROR:
            return None
        message = self._process.communicate()[1].decode(errors="replace")
        self._relay = threading.current_thread()
        # The command's usage, and its tip on `--`, mean nothing for a keyword.
        message = re.split(r"\n\nUsage:|\n +tip: to pass", message)[0].strip()
        return message.removeprefix("leanburn: ").removeprefix("error: ")

    def end(self, patience: float) -> None:
        """Waits for it to end, and kills it if it does not. The limit is back in either case."""
        self.lines.close()
        self.relay_messages()
        if not _has_ended(self._process, patience):
            self._process.kill()
            _has_ended(self._process, 1.0)
        if (self._process.returncode or 0) < 0:
            restore_limits(self._program)
        if self._relay is not None and self._relay is not threading.current_thread():
            self._relay.join(1.0)


def _has_ended(process: subprocess.Popen[bytes], patience: float) -> bool:
    for _ in range(round(patience / SLICE)):
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(SLICE)
            return True
    return False


def _relay(messages: IO[bytes]) -> None:
    # Unbuffered, since a buffer's lock could still be held when the interpreter ends.
    with messages:
        unsaid = b""
        while more := os.read(messages.fileno(), 65536):
            whole, end, unsaid = (unsaid + more).rpartition(b"\n")
            say((whole + end).decode(errors="replace"))
