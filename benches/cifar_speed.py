"""One of our networks beside the same in plain PyTorch, in f32 on random CIFAR images. No limit is changed.

    cargo build --release --features cuda --example cifar    # or vulkan, or neither for the CPU
    python3 benches/cifar_speed.py                           # with torch, and on a GPU nvidia-ml-py

Both are measured from outside, between the lines that end their epochs. An epoch has its validation and its checkpoint.
Each program runs twice, since the first process autotunes and fills the caches.
"""

from __future__ import annotations

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
MOST_JOULES = 1.5
FILES = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]


class Usage(NamedTuple):
    time_s: float
    energy_j: float | None


def energy_counter() -> Callable[[], float] | None:
    """Reads the joules of the GPU that both train on. None where torch has no GPU."""
    ask = "import torch; print(torch.cuda.get_device_properties(0).uuid if torch.cuda.is_available() else '')"
    uuid = subprocess.run([sys.executable, "-c", ask], capture_output=True, text=True, check=True).stdout.strip()
    if not uuid:
        return None
    import pynvml

    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    return lambda: float(pynvml.nvmlDeviceGetTotalEnergyConsumption(card)) / 1e3


def epochs_of(command: list[str], joules: Callable[[], float] | None) -> list[Usage]:
    """The first counts from the start of the process."""
    readings = [(time.perf_counter(), joules() if joules else 0.0)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env={**os.environ, "LEANBURN_POWER_CONTROL": "off"}
    ) as run:
        readings += (
            (time.perf_counter(), joules() if joules else 0.0) for line in run.stdout or () if line.startswith("epoch ")
        )
    if run.returncode:
        sys.exit(f"{command[0]} has failed, with the exit code {run.returncode}.")
    return [
        Usage(end[0] - start[0], end[1] - start[1] if joules else None) for start, end in zip(readings, readings[1:])
    ]


def measure(name: str, command: Callable[[int], list[str]], images: int, joules: Callable[[], float] | None) -> Usage:
    """Prints a program's figures, and returns its median later epoch."""
    (cold,) = epochs_of(command(1), joules)
    first, *later = epochs_of(command(4), joules)
    epoch = Usage(
        statistics.median(one.time_s for one in later), statistics.median(one.energy_j or 0.0 for one in later) or None
    )
    energy = "" if epoch.energy_j is None else f", {epoch.energy_j:.0f} J an epoch"
    print(f"{name}: {images / epoch.time_s:.1f} images a second{energy}. An epoch takes {epoch.time_s:.1f} s.")
    print(
        f"  The first takes {cold.time_s:.1f} s in the first process, and {first.time_s:.1f} s in the second.",
        flush=True,
    )
    return epoch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trainer", default=str(ROOT / "target/release/examples/cifar"))
    parser.add_argument("--model", default="resnet18", choices=["resnet8", "resnet18", "resnet50", "shufflenetv2"])
    parser.add_argument("--steps", type=int, help="in an epoch: 100 on a GPU, and 10 on the CPU")
    parser.add_argument("--batch-size", type=int, help="128 on a GPU, and 32 on the CPU")
    args, joules = parser.parse_args(), energy_counter()
    if not os.access(args.trainer, os.X_OK):
        parser.error(f"{args.trainer} is missing. Build it, as --help shows.")
    size = args.batch_size or (128 if joules else 32)
    in_a_file = size * (args.steps or (100 if joules else 10)) // 5

    with tempfile.TemporaryDirectory() as folder:
        draw = random.Random(0)
        for name in FILES:
            Path(folder, name).write_bytes(
                b"".join(bytes([index % 10]) + draw.randbytes(3072) for index in range(in_a_file))
            )
        flags = f"--model {args.model} --batch-size {size} --lr 0.01 --gpu none --keep workers --max-epochs".split()
        script = [sys.executable, str(ROOT / "benches/torch_cifar.py"), folder, args.model, str(size), "0.01"]
        theirs = measure("PyTorch", lambda epochs: [*script, str(epochs)], 5 * in_a_file, joules)
        trainer = [args.trainer, "--data", folder, "--dir", folder, *flags]
        ours = measure("leanburn", lambda epochs: [*trainer, str(epochs)], 5 * in_a_file, joules)

    print(f"Ours takes {ours.time_s / theirs.time_s:.2f} times PyTorch's time, on the {'GPU' if joules else 'CPU'}.")
    if ours.energy_j and theirs.energy_j:
        print(f"It takes {ours.energy_j / theirs.energy_j:.2f} times the joules, against an aim of {MOST_JOULES}.")
        sys.exit(ours.energy_j > MOST_JOULES * theirs.energy_j)


if __name__ == "__main__":
    main()
