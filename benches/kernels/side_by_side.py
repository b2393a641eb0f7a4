"""Whole commands on full batches: as written, under `leanburn run`, and with each kernel's switch set by hand.

    python3 benches/kernels/side_by_side.py    # with leanburn, torchvision, timm, lightning and transformers

On a CPU, each command has one core, with the command as written beside it on another. On a GPU they take turns.
Each has an empty cache for `torch.compile`.
"""

from __future__ import annotations

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple


class Case(NamedTuple):
    steps: int
    switches: tuple[str, ...]
    most_time: float = 1.02


CASES = {
    "mobilenet_v3_large": Case(150, ("layout",), 0.85),
    "resnet50": Case(60, ("layout",)),
    "timm": Case(100, ("layout",)),
    "transformer": Case(250, ("attention", "compile")),
}


class Result(NamedTuple):
    seconds: float
    loss: str
    settings: str


def run(words: list[str], core: int | None) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        variables = {**os.environ, "LEANBURN_DIR": "results", "LEANBURN_STORE": "", "TORCHINDUCTOR_CACHE_DIR": folder}
        if core is not None:
            words, variables["OMP_NUM_THREADS"] = ["taskset", "--cpu-list", str(core), *words], "1"
        began = time.perf_counter()
        ran = subprocess.run(words, cwd=folder, env=variables, capture_output=True, text=True, check=False)
        seconds, runs = time.perf_counter() - began, Path(folder, "results/job/runs.csv")
        if ran.returncode:
            sys.exit(f"{' '.join(words)} has failed:\n{ran.stderr[-3000:]}")
        settings = next(csv.DictReader(runs.read_text().splitlines()))["settings"] if runs.exists() else ""
    return Result(seconds, ran.stdout.split()[-1], settings)


def compare(name: str, args: argparse.Namespace) -> bool:
    case, program = CASES[name], str(Path(__file__).with_name("trainings.py").resolve())
    own = [sys.executable, program, name, "--steps", str(args.steps or case.steps), "--device", args.device]
    others = {"tuned": ["leanburn", "run", "--job", "job", "--", *own]}
    others |= {f"{one} by hand": [*own, "--by-hand", one] for one in case.switches if not args.tuned_only}
    ratios, before = {}, run(own, None) if args.device == "cuda" else None
    for label, words in others.items():
        if before is not None:
            written, other = before, run(words, None)
        else:
            with ThreadPoolExecutor() as pool:
                written, other = pool.map(run, [own, words], sorted(os.sched_getaffinity(0)))
        ratios[label] = other.seconds / written.seconds
        print(
            f"{name}, {label}: {ratios[label]:.2f} of {written.seconds:.0f} s, with a last loss of {other.loss} for "
            f"{written.loss}. {other.settings}",
            flush=True,
        )
    return args.device == "cuda" or ratios["tuned"] <= case.most_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--steps", type=int)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="a GPU has no targets")
    parser.add_argument("--tuned-only", action="store_true")
    args = parser.parse_args()
    missed = [name for name in args.cases if not compare(name, args)]
    if missed:
        sys.exit(f"the tuner missed its target for {', '.join(missed)}")


if __name__ == "__main__":
    main()
