"""On a node other than rank 0's: its `leanburn` command, and the thread that passes rank 0's calls to it.

The training's own thread takes no part, so it need not be in step with rank 0's.
"""

from __future__ import annotations

import contextlib
import threading
import time

from .command import (
    PATIENCE_AFTER_A_FAULT,
    PATIENCE_AT_END,
    PATIENCE_AT_START,
    Command,
)
from .errors import warn
from .flags import as_words
from .link import PATIENCE, Answer, LostError
from .ranks import EndedError, Ranks

CALLS = "node_calls"
LOST = {"unmetered": 1.0, "not_set": 1.0}
# Windows come in series. So for this many seconds after a call, the next is looked for more often.
_BUSY_TIME, _BUSY_PERIOD, _IDLE_PERIOD = 3.0, 0.002, 0.02


class NodeAgent:
    def __init__(self, ranks: Ranks, local_ranks: int, program: str | None, flags: dict[str, object]) -> None:
        self._ranks, self._is_leaving = ranks, threading.Event()
        self._command: Command | None = None
        words = as_words({name: flags[name] for name in ("gpu", "power_control") if name in flags})
        try:
            self._command = Command(program, ["node", f"--ranks={local_ranks}", *words])
            self._command.relay_messages()
        except LostError as error:
            self._lose(str(error))
        ranks.post("node", self._receive(PATIENCE_AT_START) or {})
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self, patience: float) -> None:
        """Gives rank 0 `patience` seconds to end the run, and then puts this node's limit back."""
        self._thread.join(patience)
        self._is_leaving.set()
        self._thread.join(PATIENCE_AT_END)

    def _serve(self) -> None:
        last_call = time.monotonic()
        with contextlib.suppress(EndedError):
            while not self._is_leaving.wait(
                _BUSY_PERIOD if time.monotonic() < last_call + _BUSY_TIME else _IDLE_PERIOD
            ):
                if self._ranks.can_read(CALLS):
                    number, call = self._ranks.read(CALLS)
                    self._ranks.post(f"node_answer/{number}", self._call(call))
                    last_call = time.monotonic()
            self._ranks.post("node_left", self._call({"type": "mark"}))
        if self._command is not None:
            self._command.end(PATIENCE_AT_END)

    def _call(self, call: Answer) -> Answer:
        if self._command is not None:
            self._command.lines.send(call)
        return self._receive(PATIENCE) or LOST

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
