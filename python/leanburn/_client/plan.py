"""What a run is to be, as the command has chosen it or as the user's own arguments have it."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from .link import Answer

_DEFAULT_EPOCHS = 100


@dataclass(frozen=True)
class Goal:
    """A job's target or tolerance. Its figures are of the metric times `sign`, so that higher is better."""

    sign: float
    target: float | None = None
    least: float | None = None
    """The worst final metric that is within the tolerance, at a size that the tuner chose."""

    def is_met_by(self, metric: float) -> bool:
        return self.target is not None and self.sign * metric >= self.target

    def tolerates(self, metric: float) -> bool:
        return self.least is None or self.sign * metric >= self.least


@dataclass(frozen=True)
class Plan:
    """The fields are those of the protocol's answer to `hello`."""

    run: int = 0
    seed: int = 0
    batch_size: int | None = None
    start_batch_size: int | None = None
    micro_batch_size: int | None = None
    learning_rate_factor: float = 1.0
    steps_factor: float = 1.0
    metric: str | None = None
    """Its name, if the user has given one."""
    max_epochs: int = _DEFAULT_EPOCHS
    has_default_epochs: bool = True
    max_steps: int | None = None
    epochs_done: int = 0
    steps_done: int = 0
    goal: Goal | None = None
    tally: list[str] | None = None
    brief_step_s: float = 0.0
    fetch_stride: int = 1
    """Where steps are briefer than `brief_step_s`, only one fetch in so many is timed."""
    rechecked_share: float = 1.0
    """The share of the steps that `accumulate` compares at random."""

    @staticmethod
    def of_answer(answer: Answer) -> Plan:
        known = {field.name: answer[field.name] for field in dataclasses.fields(Plan) if field.name in answer}
        return Plan(**{**known, "goal": Goal(**known["goal"]) if known.get("goal") else None})

    @staticmethod
    def of_flags(flags: dict[str, Any]) -> Plan:
        """The plan of a training that has no command."""
        listed = flags.get("batch_sizes", ())
        sizes = sorted(map(int, listed.replace(",", " ").split() if isinstance(listed, str) else listed))
        names = ("seed", "batch_size", "micro_batch_size", "max_epochs", "max_steps")
        given: dict[str, Any] = {name: int(flags[name]) for name in names if name in flags}
        size = given.setdefault("batch_size", sizes[(len(sizes) - 1) // 2] if sizes else None)
        sign = -1.0 if flags.get("lower_is_better") else 1.0
        target = sign * float(flags["target"]) if "target" in flags else None
        goal = Goal(sign, target) if "target" in flags or "tolerance" in flags else None
        given["metric"] = flags.get("metric")
        return Plan(**given, start_batch_size=size, has_default_epochs="max_epochs" not in flags, goal=goal)

    def filled_from(self, flags: dict[str, Any]) -> Plan:
        """This plan, with the sizes and bounds of `flags` where it has none of its own."""
        own = Plan.of_flags(flags)
        names = ("batch_size", "start_batch_size", "micro_batch_size", "max_steps", "metric")
        filled: dict[str, Any] = {name: getattr(own, name) for name in names if getattr(self, name) is None}
        if self.has_default_epochs:
            filled |= {"max_epochs": own.max_epochs, "has_default_epochs": own.has_default_epochs}
        return dataclasses.replace(self, **filled)

    def steps(self, base: int) -> int:
        """A count of steps at the starting size, as one that takes the same samples at this size."""
        return max(int(base * self.steps_factor + 0.5), min(base, 1))

    def as_answer(self) -> Answer:
        return dataclasses.asdict(self)

    def afresh(self) -> Plan:
        """This plan for another model."""
        return dataclasses.replace(self, epochs_done=0, steps_done=0)

    def untuned(self) -> Plan:
        """The plan for another try at the user's own batch size."""
        goal = self.goal and dataclasses.replace(self.goal, least=None)
        unscaled = dataclasses.replace(self.afresh(), learning_rate_factor=1.0, steps_factor=1.0)
        return dataclasses.replace(unscaled, batch_size=self.start_batch_size, goal=goal)
