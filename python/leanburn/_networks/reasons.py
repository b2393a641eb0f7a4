"""Keeps a setting, and says why, once no call allows it."""

from __future__ import annotations

import collections
from collections.abc import Callable

from .._client.settings import CHECKPOINTING, MICRO_BATCH_SIZE, PADDING, Settings

# A setting is kept once no call has allowed it in this many steps in a row.
_DENIED_STEPS = 2
# What the user can do where the cause has no remedy of its own.
_BY_HAND = {
    MICRO_BATCH_SIZE: " If the loss does not depend on its batch, try a larger one with less accumulation.",
    PADDING: " To have less padding, group the texts by length and pad each batch to its longest.",
}
_ADVICE = " The steps leave over half of the memory free, so try turning gradient checkpointing off."


class Reasons:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.assumed: dict[str, str] = {}
        """These causes hold until a call has shown otherwise."""
        # Why no call of this step has allowed a setting, or None if one has.
        self._now: dict[str, str | None] = {}
        self._denied_steps: collections.Counter[str] = collections.Counter()

    def note(self, name: str, cause: str | None) -> None:
        """Takes one call's obstacle, or None. A setting is tuned if any network gains from it."""
        self._now[name] = cause and self._now.get(name, cause)

    def overrule(self, name: str, cause: str) -> None:
        self._now[name] = cause

    def was_denied(self, name: str) -> bool:
        return self._denied_steps[name] > 0

    def end_step(self, has_spare_memory: Callable[[], bool]) -> None:
        self.assumed = {name: cause for name, cause in self.assumed.items() if name not in self._now}
        causes, self._now = {**self.assumed, **self._now}, {}
        for name, cause in causes.items():
            self._denied_steps[name] = self._denied_steps[name] + 1 if cause else 0
            if cause and self._denied_steps[name] == _DENIED_STEPS and name in self._settings.applied_by_us:
                is_advised = name == CHECKPOINTING and "use_reentrant" not in cause and has_spare_memory()
                self._settings.keep(
                    name, cause=cause + _BY_HAND.get(name, "") * (". " not in cause) + _ADVICE * is_advised
                )
