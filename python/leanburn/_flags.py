"""Python's keywords as the command's flags."""

from __future__ import annotations


def given(flags: dict[str, object]) -> dict[str, object]:
    """None and False leave a flag out."""
    return {name: value for name, value in flags.items() if value is not None and value is not False}


def words(flags: dict[str, object]) -> list[str]:
    return [f"--{name.replace('_', '-')}{_value(value)}" for name, value in flags.items()]


def _value(value: object) -> str:
    if isinstance(value, (list, tuple, range)):
        return "=" + ",".join(map(str, value))
    return "" if value is True else f"={value}"
