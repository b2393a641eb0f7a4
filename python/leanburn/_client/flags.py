"""Python's keywords as the command's flags."""

from __future__ import annotations

from collections.abc import Sequence


class Keywords:
    """A job's name and its tuning flags, spelt out for tools that read a signature, as LightningCLI does."""

    def __init__(
        self,
        job: str,
        *,
        dir: str | None = None,
        gpu: int | str | Sequence[int | str] | None = None,
        power_control: str | None = None,
        eta: float | None = None,
        max_slowdown: float | None = None,
        batch_size: int | None = None,
        micro_batch_size: int | None = None,
        keep: Sequence[str] | str | None = None,
        tolerance: float | None = None,
        target: float | None = None,
        metric: str | None = None,
        lower_is_better: bool | None = None,
        budget: str | None = None,
        batch_sizes: Sequence[int] | str | None = None,
        max_epochs: int | None = None,
        max_steps: int | None = None,
        policy: str | None = None,
        seed: int | None = None,
        repeat: Sequence[int] | str | None = None,
        resume: bool | None = None,
        lr_scaling: str | None = None,
        **others: object,
    ) -> None:
        named = {name: value for name, value in locals().items() if name not in ("self", "job", "others")}
        self._job = job
        self._flags = {name: value for name, value in {**named, **others}.items() if value is not None}


def given(flags: dict[str, object]) -> dict[str, object]:
    """The flags that are neither None nor False."""
    return {name: value for name, value in flags.items() if value is not None and value is not False}


def as_words(flags: dict[str, object]) -> list[str]:
    return [f"--{name.replace('_', '-')}{_value(value)}" for name, value in flags.items()]


def _value(value: object) -> str:
    # Hydra's lists are sequences, and no lists.
    if isinstance(value, Sequence) and not isinstance(value, str):
        return "=" + ",".join(map(str, value))
    return "" if value is True else f"={value}"
