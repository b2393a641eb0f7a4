"""What leanburn adds to a step of a 32-layer LoRA model: host time, waits for the device, and shapes.

    python3 benches/network_step.py    # with leanburn, transformers, accelerate and peft installed

The layers are narrow, since Python's time does not depend on their width. A step has 8 batches of 2 texts. The time is
that in leanburn's wrappers less that in the functions which they wrap, and is given for each configuration that ran.
The targets for time and shapes are those of the first, which the run has settled on.
"""

from __future__ import annotations

import collections
import functools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from types import FunctionType
from typing import Any

import peft
import torch
import transformers
from leanburn._networks.micro_batch_size import Group
from leanburn._networks.tuner import Tuner
from leanburn.transformers import LeanburnCallback
from torch.overrides import TorchFunctionMode

STEPS, MOST_MS, MOST_WAITS, MOST_SHAPES = 120, 10.0, 2, 16
# On a GPU, each of these waits for the device.
WAITS = {"item", "tolist", "cpu", "equal", "__bool__", "__int__", "__float__", "nonzero"}
spent: collections.Counter[str] = collections.Counter()
# Those of the network's calls in this step, and in each configuration.
shapes: set[tuple[int, ...]] = set()
all_shapes: dict[str, set[tuple[int, ...]]] = collections.defaultdict(set)


def timed(owner: Any, name: str, sign: int) -> None:
    """Adds the time in a function to ours, or takes it off. Only the outermost of each sign counts."""
    native = getattr(owner, name)

    def call(*arguments: Any, **options: Any) -> Any:
        side, began = spent["side"], time.thread_time_ns()
        spent["side"] = max(sign, 0)
        try:
            return native(*arguments, **options)
        finally:
            spent["ns"] += (spent["side"] - side) * (time.thread_time_ns() - began)
            spent["side"] = side

    # The package trusts a function by the module that its code is from.
    setattr(owner, name, functools.wraps(native)(FunctionType(call.__code__, TRUSTED, closure=call.__closure__)))


TRUSTED = {**globals(), "__name__": "leanburn"}


class Waits(TorchFunctionMode):  # type: ignore[misc]
    """Counts ours, beside the one at the edge of a window."""

    def __torch_function__(self, function: Callable[..., Any], _: Any, arguments: Any = (), options: Any = None) -> Any:
        caller = sys._getframe(1).f_code
        spent["waits"] += function.__name__ in WAITS and "leanburn/_" in caller.co_filename
        return function(*arguments, **(options or {}))


class Steps(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, counter: str) -> None:
        self.counter = counter
        self.figures: dict[Any, list[int]] = collections.defaultdict(list)

    def on_step_end(self, *_: Any, **__: Any) -> None:
        assert Tuner.latest is not None
        labels = map(Tuner.latest.loop.settings.label, ("micro_batch_size", "padding", "checkpointing"))
        name = ", ".join(label or "own" for label in labels)
        self.figures[name].append(spent.pop(self.counter, 0))
        all_shapes[name].update(shapes)
        shapes.clear()


def train(counter: str) -> dict[Any, float]:
    """The median of a counter over the steps of each configuration that had a few, the most used first."""
    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 32}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, **sizes))
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM"))
    lengths = (24 * (0.7 * torch.randn(16 * STEPS)).exp()).clamp(4, 128).long()
    texts = [torch.randint(1, 64, (int(length),)) for length in lengths]

    def collate(samples: list[Any]) -> dict[str, Any]:
        ids = torch.nn.utils.rnn.pad_sequence(samples, batch_first=True)
        return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": ids.where(ids > 0, -100)}

    with tempfile.TemporaryDirectory() as folder:
        batches = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 8, "max_steps": STEPS}
        quiet = {"save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True, "remove_unused_columns": False}
        settings = transformers.TrainingArguments(folder, gradient_checkpointing=True, **batches, **quiet)
        steps = Steps(counter)
        callbacks = [LeanburnCallback("bench", dir=folder, gpu="none"), steps]
        transformers.Trainer(model, settings, collate, texts, callbacks=callbacks).train()
    by_use = sorted(steps.figures.items(), key=lambda item: -len(item[1]))
    return {name: statistics.median(figures) for name, figures in by_use if len(figures) >= 3}


def main() -> None:
    embed = torch.nn.functional.embedding

    def note_shape(ids: Any, *arguments: Any, **options: Any) -> Any:
        shapes.add(tuple(ids.shape))
        return embed(ids, *arguments, **options)

    torch.nn.functional.embedding = note_shape
    for owner, name in ((Tuner, "_forward"), (Tuner, "begin_step"), (Group, "take"), (Group, "release")):
        timed(owner, name, 1)
    from leanburn._trainers import follower, transformers_batches

    timed(follower, "tell", 1)
    timed(transformers_batches.Batches, "_around", 1)
    for name in ("get_batch_samples", "training_step", "compute_loss_context_manager"):
        timed(transformers.Trainer, name, -1)
    for kind in (transformers.LlamaModel, transformers.LlamaForCausalLM):
        timed(kind, "forward", -1)
    times = train("ns")
    for name, nanoseconds in times.items():
        print(f"{name}: {nanoseconds / 1e6:.1f} ms a step, in {len(all_shapes[name])} shapes")
    made = all_shapes[next(iter(times))].copy()
    with Waits():
        waits = train("waits")
    print(f"At most {max(waits.values()):.0f} waits a step.")
    if next(iter(times.values())) > MOST_MS * 1e6 or max(waits.values()) > MOST_WAITS or len(made) > MOST_SHAPES:
        sys.exit("a target was missed")


if __name__ == "__main__":
    main()
