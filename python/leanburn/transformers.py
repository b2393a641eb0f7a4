"""Tunes a Hugging Face `Trainer`: add `callbacks=[LeanburnCallback("my-job")]`."""

from __future__ import annotations

from functools import partialmethod
from typing import Any

from transformers import TrainerCallback

from ._client.flags import Keywords
from ._trainers.transformers import take

__all__ = ["LeanburnCallback"]


class LeanburnCallback(Keywords, TrainerCallback):  # type: ignore[misc]
    """Takes the arguments of `leanburn.tune`. The default metric is `metric_for_best_model`, or else the loss."""

    def _take(self, event: str, /, *arguments: Any, **options: Any) -> None:
        take(self, self._job, self._flags, event, *arguments, **options)

    on_train_begin = partialmethod(_take, "on_train_begin")
    on_step_begin = partialmethod(_take, "on_step_begin")
    on_step_end = partialmethod(_take, "on_step_end")
    on_epoch_end = partialmethod(_take, "on_epoch_end")
    on_evaluate = partialmethod(_take, "on_evaluate")
    on_log = partialmethod(_take, "on_log")
    on_train_end = partialmethod(_take, "on_train_end")
