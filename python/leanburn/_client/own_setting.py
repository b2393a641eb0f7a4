"""Settings that users declare themselves."""

from __future__ import annotations

import enum
import itertools
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any, Generic, TypeVar

from .errors import Error
from .settings import MICRO_BATCH_SIZE, Settings

Value = TypeVar("Value")
_MOST_VALUES, _LONGEST_TEXT, _LONGEST_LIST = 32, 64, 3000


class Setting(Generic[Value]):
    """A setting of your own, from `Run.setting`."""

    def __init__(
        self, settings: Settings, name: str, values: Iterable[Value] | Mapping[str, Value], start_s: Mapping[Any, float]
    ) -> None:
        if isinstance(values, (str, bytes, set, frozenset)) or not isinstance(values, Iterable):
            raise Error(f"the values of the setting {name!r} are no list. List them in order, with your own first.")
        keys: list[Any] = list(itertools.islice(values, _MOST_VALUES + 1))
        labels, prices = [_label(key) for key in keys], {_label(key): seconds for key, seconds in start_s.items()}
        if fault := _fault(name, labels, prices):
            raise Error(f"the setting {name!r} {fault}.")
        self._settings, self._name = settings, name
        self._values: list[Value] = [values[key] for key in keys] if isinstance(values, Mapping) else keys
        settings.declare(name, labels, start_s=[float(prices.get(label, 0)) for label in labels])

    @property
    def value(self) -> Value:
        """The value for this step. Read it after fetching each batch: a setting that is not read is not tuned."""
        level = self._settings.read(self._name)
        return self._values[level if level < len(self._values) else 0]


def _label(value: object) -> str:
    return value.name if isinstance(value, enum.Enum) else str(getattr(value, "__name__", value))


def _fault(name: object, labels: list[str], prices: dict[str, Any]) -> str | None:
    def is_plain(text: str) -> bool:
        return text.isprintable() and len(text.encode()) <= _LONGEST_TEXT

    if not isinstance(name, str) or not is_plain(name) or "," in name or name in ("", "power_limit", MICRO_BATCH_SIZE):
        return "cannot have that name. Give it a plain one of its own, of up to 64 bytes and with no comma"
    if not 1 <= len(labels) <= _MOST_VALUES:
        return "must have 1 to 32 values. List your own first"
    # An address differs from run to run, so later runs could not use what this one learns.
    is_named = all(is_plain(label) and " at 0x" not in label for label in labels)
    if not is_named or len(set(labels)) < len(labels) or len(json.dumps(labels)) > _LONGEST_LIST:
        return "has values with no short name of their own. Give a dict, from a name to each value"
    if not all(
        label in labels and isinstance(time, (int, float)) and 0 <= time < math.inf for label, time in prices.items()
    ):
        return f"has a `start_s` that does not go from its values to seconds. Its values are {labels}"
    return None
