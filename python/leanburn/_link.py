"""The connection to the `leanburn` command. docs/launcher.md describes its protocol."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys
from typing import Any

PROTOCOL = 1


class Error(RuntimeError):
    """The `leanburn` command cannot be reached, or has refused something."""


class Link:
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
            warn("the launcher has gone. Training goes on untuned and unrecorded.")
            return None
        answer: dict[str, Any] = json.loads(line)
        if "error" in answer:
            raise Error(f"{answer['error']}.")
        self._is_open = True
        return answer

    def close(self) -> None:
        self._is_open = False
        if self.is_ours():
            # A fork may hold the socket too.
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        self._answers.close()
        self._socket.close()


def warn(message: str) -> None:
    print(f"leanburn: warning: {message}", file=sys.stderr)
