"""Every use of what Lightning keeps from its callbacks. A version that lacks a name loses what needs it."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from ._follower import Follower
from ._regrouping import Regrouper


def regroup(follower: Follower, trainer: Any, own_size: int | None) -> None:
    """Puts the loss of all of a step's batches in the place of its last one's, and 0 in that of the others."""
    module, native, size = trainer.lightning_module, trainer.strategy.training_step, follower.loop.micro_batch_size
    if (
        own_size is None
        or not hasattr(trainer.fit_loop, "_should_accumulate")
        or not module.automatic_optimization
        or "dataloader_iter" in inspect.signature(module.training_step).parameters
        # It computes a batch several times.
        or any(type(optimizer).__name__ == "LBFGS" for optimizer in trainer.optimizers)
    ):
        size.rule_out("unsupported")
        return
    regrouper = Regrouper(size, trainer.strategy.model, own_size)

    def training_step(batch: Any, *others: Any) -> Any:
        if not regrouper.takes(batch):
            output = native(batch, *others)
            if isinstance(output, Mapping) and len(output) > 1:
                # Hooks may read the rest, batch by batch.
                size.rule_out("unsupported")
            return output
        if trainer.fit_loop._should_accumulate():
            return regrouper.no_loss()

        def loss_of(part: Any) -> Any:
            output = native(part, *others)
            loss = output["loss"] if isinstance(output, Mapping) else output
            return regrouper.no_loss() if loss is None else loss

        return regrouper.loss(loss_of, getattr(trainer.precision_plugin, "scaler", None), is_sum=False)

    follower.replace(trainer.strategy, "training_step", training_step)
