"""GPT-2 under the Hugging Face Trainer on one GPU: tuned from micro-batches of 1, and at fixed sizes.

It checks leanburn's readings and its claimed saving against bare readings of NVML's counter. No limit is changed.

    python3 benches/gpu_fine_tune.py    # with leanburn, transformers, accelerate and nvidia-ml-py installed
"""

import argparse
import csv
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import pynvml
import torch
import transformers
from leanburn.transformers import LeanburnCallback

BATCH = 16
TEXT = (Path(__file__).parents[1] / "LICENSE-APACHE").read_bytes()


class Usage(NamedTuple):
    time_s: float
    energy_j: float


class BareMeter(transformers.TrainerCallback):  # type: ignore[misc]
    """Reads the counter twice: before the first step, and after the last."""

    def __init__(self) -> None:
        pynvml.nvmlInit()
        self.card = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(0).uuid}")
        self.readings: list[Usage] = []

    def read(self) -> None:
        torch.cuda.synchronize()
        self.readings.append(Usage(time.perf_counter(), pynvml.nvmlDeviceGetTotalEnergyConsumption(self.card) / 1e3))

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == 0:
            self.read()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == state.max_steps:
            self.read()


def train(args: argparse.Namespace, size: int, steps: int, callbacks: list[Any]) -> Usage:
    transformers.set_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    spans = torch.tensor(list(TEXT)).unfold(0, args.context, 1)[: BATCH * 500]
    settings = transformers.TrainingArguments(
        args.dir,
        max_steps=steps,
        per_device_train_batch_size=size,
        gradient_accumulation_steps=BATCH // size,
        bf16=True,
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
    )
    meter, samples = BareMeter(), [{"input_ids": span, "labels": span} for span in spans]
    transformers.Trainer(model, settings, train_dataset=samples, callbacks=[*callbacks, meter]).train()
    return Usage(*(end - start for start, end in zip(*meter.readings)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--context", type=int, default=256, help="tokens in a sample, up to 1024")
    parser.add_argument("--dir", default="results")
    args = parser.parse_args()

    # A process loads CUDA's kernels once, which would count against whichever training came first.
    train(args, 1, 2, [])
    untuned = train(args, 1, args.steps, [])
    tuner = LeanburnCallback("gpu-fine-tune", dir=args.dir, micro_batch_size=1, power_control="off")
    tuned = train(args, 1, args.steps, [tuner])
    whole = train(args, BATCH, args.steps, [])
    *_, run = csv.DictReader(Path(args.dir, "gpu-fine-tune/runs.csv").read_text().splitlines())

    print(f"{run['hardware']}, tuned to micro-batches of {run['micro_batch_size']}")
    holds = []
    for place, (name, unit) in enumerate([("time", "s"), ("energy", "j")]):
        read, saved = float(run[f"{name}_{unit}"]), untuned[place] - tuned[place]
        claim, margin = float(run[f"untuned_{name}_{unit}"]) - read, 1.96 * float(run[f"untuned_{name}_sd_{unit}"])
        print(f"{name}_{unit}: {untuned[place]:.1f} at 1, {whole[place]:.1f} at {BATCH}, {tuned[place]:.1f} tuned")
        print(f"  leanburn read {read:.1f}, and claims a saving of {claim:.1f} +- {margin:.1f}. It was {saved:.1f}.")
        holds.append(abs(read / tuned[place] - 1) < 0.02 and abs(saved - claim) <= margin)
    if not all(holds):
        sys.exit("a reading is over 2% off, or an interval misses the saving")


if __name__ == "__main__":
    main()
