"""Ten models from a poor batch size, tuned and not, in turns on the CPU. It holds the claimed saving against the clock.

cargo build --release --example cifar
python3 benches/ten_models/turns.py burn pytorch --data CIFAR_FOLDER    # with leanburn and torch
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
MODELS = 10
CIFAR = "{cifar} --data {data} --model resnet8 --max-epochs 3 --batch-size 2 --lr 0.005 --gpu none"
PLAIN = "{python} {here}/plain.py"
# The command as written, the tuned one, and the accuracy in their output with its unit.
CASES = {
    "burn": (
        f"{CIFAR} --job own --seed {{seed}}",
        f"{CIFAR} --job job --tolerance 0.05",
        r"top-1 ([\d.]+)%, top-5",
        100,
    ),
    "pytorch": (
        f"{PLAIN} 4 0.001",
        (
            "leanburn run --job job --gpu none --tolerance 0.02 --metric accuracy --batch-size 4 --learning-rate 0.001 "
            f"-- {PLAIN} {{{{batch_size}}}} {{{{learning_rate}}}}"
        ),
        r"accuracy ([\d.]+)",
        1,
    ),
}


def compare(name: str, data: Path | None, folder: str) -> bool:
    def run(*words: str) -> str:
        variables = {**os.environ, "OMP_NUM_THREADS": "1", "LEANBURN_DIR": "results", "LEANBURN_STORE": ""}
        return subprocess.run(words, cwd=folder, env=variables, capture_output=True, text=True, check=True).stdout

    *commands, pattern, unit = CASES[name]
    cifar = HERE.parents[1] / "target/release/examples/cifar"
    places = {"python": sys.executable, "here": HERE, "cifar": cifar, "data": data and data.resolve()}
    seconds, accuracies = [0.0, 0.0], [list[float](), list[float]()]
    for seed in range(MODELS):
        for side, command in enumerate(commands):
            began = time.perf_counter()
            output = run(*(word.format(**places, seed=seed) for word in command.split()))
            seconds[side] += time.perf_counter() - began
            accuracies[side].append(float(re.findall(pattern, output)[-1]) / unit)
    claim = json.loads(run("leanburn", "report", "--job", "job", "--format", "json"))[0]["net_time_change"]
    runs = csv.DictReader(Path(folder, "results/job/runs.csv").read_text().splitlines())
    change = seconds[1] / seconds[0] - 1
    print(f"{name}: {seconds[0]:.0f} s as written and {seconds[1]:.0f} s tuned, which is {change:+.0%}.")
    print(f"  It claims {claim['estimate']:+.0%}, from {claim['low']:+.0%} to {claim['high']:+.0%}.")
    print("  The mean accuracies are {:.3f} and {:.3f}.".format(*map(statistics.fmean, accuracies)))
    print("  Its sizes were", *(run["batch_size"] for run in runs if run["kind"] != "probe"))
    return change < 0 and bool(claim["low"] <= change <= claim["high"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--data", type=Path, help="a sample of CIFAR-10, for burn")
    args, holds = parser.parse_args(), []
    if "burn" in args.cases and args.data is None:
        parser.error("burn needs --data")
    for name in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            holds.append(compare(name, args.data, folder))
    if not all(holds):
        sys.exit("the tuner saved nothing, or not what it claimed")


if __name__ == "__main__":
    main()
