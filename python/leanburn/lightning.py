"""Tunes a Lightning `Trainer`: add `callbacks=[LeanburnCallback("my-job")]`."""

from __future__ import annotations

import importlib.util
import sys
from functools import partialmethod
from typing import Any

from ._client.flags import Keywords
from ._trainers.lightning import take

__all__ = ["LeanburnCallback"]

# Lightning is published under two names, and a trainer takes only the callbacks of its own.
_PACKAGES = [name for name in ("lightning.pytorch", "pytorch_lightning") if name in sys.modules] or [
    "lightning.pytorch" if importlib.util.find_spec("lightning") else "pytorch_lightning"
]


class LeanburnCallback(Keywords, *(importlib.import_module(name).Callback for name in _PACKAGES)):  # type: ignore[misc]
    """Takes the arguments of `leanburn.tune`. The default metric is the checkpoint's `monitor`, or else `val_loss`."""

    def _take(self, event: str, trainer: Any, _module: Any, /, *arguments: Any) -> None:
        take(self, self._job, self._flags, event, trainer, *arguments)

    on_train_start = partialmethod(_take, "on_train_start")
    on_train_batch_start = partialmethod(_take, "on_train_batch_start")
    on_train_batch_end = partialmethod(_take, "on_train_batch_end")
    on_validation_start = partialmethod(_take, "on_validation_start")
    on_validation_end = partialmethod(_take, "on_validation_end")
    on_train_end = partialmethod(_take, "on_train_end")
    on_exception = partialmethod(_take, "on_exception")
