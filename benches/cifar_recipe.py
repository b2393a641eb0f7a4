"""What the default CIFAR recipe takes to reach its accuracy, as a whole command. No limit is changed.

    cargo build --release --features cuda --example cifar    # or vulkan, or neither for the CPU
    python3 benches/cifar_recipe.py DATA                     # with torch, and on a GPU nvidia-ml-py

With --accuracy, it lengthens the schedule until that is reached, and does the same for ResNet-8 in plain PyTorch.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

from cifar_speed import ROOT, energy_counter

EPOCHS = [2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 60]
MOST_SHARE = 0.5


def train(name: str, command: list[str], joules: Callable[[], float] | None) -> tuple[float, float]:
    """Prints a training's figures. Returns its last accuracy and its CPU seconds."""

    def readings() -> list[float]:
        return [time.perf_counter(), sum(os.times()[2:4]), joules() if joules else 0.0]

    before, variables = readings(), {**os.environ, "LEANBURN_POWER_CONTROL": "off"}
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=variables, check=True).stdout
    seconds, computed, energy = (end - start for start, end in zip(before, readings()))
    *_, (epochs, percent) = re.findall(r"^epoch (\d+): .*top-1 ([\d.]+)%", output, re.MULTILINE)
    usage = f"{seconds:.1f} s, {computed:.1f} CPU seconds" + (f", {energy:.0f} J" if joules else "")
    print(f"{name}: {percent}% after {epochs} epochs, in {usage}", flush=True)
    return float(percent) / 100, computed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="CIFAR-10 in the binary layout")
    parser.add_argument("--trainer", default=str(ROOT / "target/release/examples/cifar"))
    parser.add_argument("--accuracy", type=float, help="from 0 to 1")
    args, joules = parser.parse_args(), energy_counter()

    def time_to_accuracy(name: str, command: list[str]) -> float:
        for epochs in EPOCHS:
            accuracy, computed = train(name, [*command, str(epochs)], joules)
            if accuracy >= args.accuracy:
                return computed
        sys.exit(f"{name} has not reached {args.accuracy}.")

    with tempfile.TemporaryDirectory() as folder:
        trainer = [args.trainer, "--data", args.data, "--dir", folder, "--gpu", "none"]
        if args.accuracy is None:
            train("leanburn", trainer, joules)
            return
        ours = time_to_accuracy("leanburn", [*trainer, "--max-epochs"])
    script = [sys.executable, str(ROOT / "benches/torch_cifar.py"), args.data, "resnet8", "128", "0.1"]
    share = ours / time_to_accuracy("PyTorch", script)
    print(f"Ours takes {share:.2f} of the CPU time, against an aim of {MOST_SHARE}.")
    sys.exit(share > MOST_SHARE)


if __name__ == "__main__":
    main()
