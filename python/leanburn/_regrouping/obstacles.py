"""Why a step is left to the user's own code, in the user's terms."""

from __future__ import annotations

import traceback
from pathlib import Path

from .._settings import CHECKPOINTING, MICRO_BATCH_SIZE, PADDING

REGROUPING = (MICRO_BATCH_SIZE, PADDING)
EVERY_SETTING = (*REGROUPING, CHECKPOINTING)
_LONGEST_QUOTE = 160

BALANCED = "the loss balances experts over a batch, so it depends on which samples are together. Turn that term off to tune it."
BATCH_NORM = "the model has batch normalisation, which depends on the split. Freeze it, or use group or layer normalisation."
COLLECTIVE = "the loss waits for other ranks, whose parts would differ. Gather or reduce outside the loss."
COMPILED = "each value would be another compiled graph, and torch stops compiling after a few. Try them by hand."
GRADIENT_HOOKS = "the parameters have hooks, which see the gradient of each batch. Do their work before the optimizer's step."
OUTSIDE = "the loss trains a tensor that is no parameter of the model. Register it on the model."
RANDOM = (
    "the loss draws random numbers other than dropout's, as mixup and NEFTune do, and their effect may depend on the "
    "batch. Draw them in the loader."
)
SHARDED = (
    "under FSDP, DeepSpeed or tensor parallelism, a step can be neither checked nor taken again if memory runs out. "
    "Try other values by hand."
)
TOGETHER = (
    "the loss of a sample depends on its batch, as with class weights, in-batch negatives or a term that follows the "
    "batch's index. A mean over samples can be tuned, and one over tokens given `labels` or `weights`."
)
UNEVEN_STEPS = (
    "in several steps in a row, the loss was missing or not finite, or called other layers than before. Those steps "
    "were taken as you wrote them."
)
WIDTH = (
    "the loss of a sample changes with the padding beside it, or depends on its batch. Mask the padding in the model "
    "and in the loss, and take a mean over samples or over tokens."
)


class UnsafeError(Exception):
    """Another value may change the training. With no `settings`, the boldest one in force is blamed."""

    def __init__(self, cause: str, settings: tuple[str, ...] = ()) -> None:
        super().__init__(cause)
        self.cause, self.settings = cause, settings


class OddStepError(Exception):
    """This step cannot be compared with the user's own, though the next may be."""


def stateful(name: str) -> UnsafeError:
    if name.endswith(("running_mean", "running_var", "num_batches_tracked")):
        cause = BATCH_NORM
    else:
        cause = f"`{name}` changes within a step, so it would depend on the parts. Change it after the optimizer's step."
    return UnsafeError(cause, EVERY_SETTING)


def unsupported(feature: str) -> UnsafeError:
    return UnsafeError(f"leanburn cannot take the step in other parts with {feature}. Do without that to tune it.", EVERY_SETTING)


def of_error(error: Exception) -> UnsafeError:
    """Tells an error of the user's code, on a part that it cannot take, from one of leanburn's own."""
    if isinstance(error, UnsafeError):
        return error
    quote = " ".join(f"{type(error).__name__}: {error}".split())[:_LONGEST_QUOTE]
    files = [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
    outside_torch = [file for file in files if "torch" not in file.parts and file.name != "contextlib.py"]
    if not outside_torch or Path(__file__).parents[1] in outside_torch[-1].parents:
        return UnsafeError(f"leanburn's own code failed ({quote}). That is no fault of your model. Please report it.")
    return UnsafeError(
        f"the step failed in other parts ({quote}), and was taken as you wrote it. Let it take batches of any shape, and no gradients of its own."
    )
