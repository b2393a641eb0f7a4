"""The connection to the `leanburn` command. docs/protocol.md describes its protocol.

Every wait is counted in slices, so that a suspension of the whole job does not use up its patience.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import select
import signal
import socket
import struct
import threading
from typing import Any

PROTOCOL = 1
# How many seconds of silence the command is allowed.
PATIENCE = 15.0
SLICE = 0.1
# The answers to these come only once rank 0 has got that far, which may take any time.
_DEFERRED = ("epoch", "next_run")
_PING_PERIOD = 10

Answer = dict[str, Any]


class LostError(Exception):
    """The command cannot be used any more. The message says why."""


class Lines:
    """JSON objects over a socket, one on each line."""

    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(False)
        self._socket, self._unread = connected, b""

    def send(self, line: object) -> None:
        # If this fails, the other end may still have said why before it left.
        with contextlib.suppress(ConnectionError, BlockingIOError):
            self._socket.sendall(json.dumps(line).encode() + b"\n", socket.MSG_NOSIGNAL)

    def receive(self, patience: float) -> Answer | None:
        """The next object, or None if none comes in time."""
        arrivals, slices = select.poll(), round(patience / SLICE)
        arrivals.register(self._socket, select.POLLIN)
        while b"\n" not in self._unread:
            # The wait is outside any `try`, since a signal's handler may raise an error of the script's in it.
            if arrivals.poll(1000 * SLICE):
                self._read_more()
            elif (slices := slices - 1) <= 0:
                return None
        line, _, self._unread = self._unread.partition(b"\n")
        try:
            return dict(json.loads(line))
        except (ValueError, TypeError):
            raise LostError("has gone") from None

    def _read_more(self) -> None:
        more = b""
        try:
            more = self._socket.recv(65536)
        except BlockingIOError:
            return
        except ConnectionError:
            pass
        if not more:
            raise LostError("has gone")
        self._unread += more

    def wake_peer(self) -> None:
        """Lets the other end's process go on if it has been stopped, so that it can put the limit back."""
        with contextlib.suppress(OSError):
            process = struct.unpack("3i", self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
            if process > 0:
                os.kill(process, signal.SIGCONT)

    def close(self) -> None:
        # A fork may hold the socket too, and another thread may be waiting on it.
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def __del__(self) -> None:
        self._socket.close()


class Link:
    """Requests and their answers. Any thread or signal handler may ask, and an interrupt does no harm."""

    def __init__(self, address: str) -> None:
        connection = socket.socket(socket.AF_UNIX)
        self._lines = Lines(connection)
        self._ids, self._reading = itertools.count(), threading.RLock()
        self._answers: dict[int, Answer] = {}
        self._lines_heard = 0
        self._loss: str | None = None
        try:
            connection.connect("\0" + address[1:] if address.startswith("@") else address)
        except OSError:
            self._loss = "cannot be reached"

    def ask(self, kind: str, fields: Answer, patience: float = PATIENCE) -> Answer:
        """Raises `LostError` from the first fault on."""
        number, heard, silent_slices = next(self._ids), self._lines_heard, 0
        if self._loss is None:
            self._lines.send({"type": kind, "id": number, **fields})
        while (answer := self._answers.pop(number, None)) is None:
            if self._loss is not None:
                raise LostError(self._loss)
            self._read(number)
            if kind in _DEFERRED and heard != self._lines_heard:
                heard, silent_slices = self._lines_heard, 0
            silent_slices += heard == self._lines_heard
            heard = self._lines_heard
            if silent_slices * SLICE > patience:
                self._loss = f"has not answered for {patience:.0f} s"
            elif kind in _DEFERRED and silent_slices == _PING_PERIOD:
                self._lines.send({"type": "ping"})
        return answer

    def detach(self) -> None:
        """Tells the command, should it ever read this, that the training goes on without it."""
        with contextlib.suppress(OSError):
            self._lines.send({"type": "detach"})
        self.close()
        self._lines.wake_peer()

    def close(self) -> None:
        self._loss = self._loss or "has ended"
        self._lines.close()

    def _read(self, awaited: int) -> None:
        """Waits up to one slice for a line, which may be another thread's answer."""
        if not self._reading.acquire(timeout=SLICE):
            return
        try:
            line = None if awaited in self._answers else self._lines.receive(SLICE)
            if line is None:
                return
            self._lines_heard += 1
            if "error" in line:
                self._loss = self._loss or f"has turned the script away ({line['error']})"
            elif "id" in line:
                self._answers[line.pop("id")] = line
        except LostError as error:
            self._loss = self._loss or str(error)
        finally:
            self._reading.release()
