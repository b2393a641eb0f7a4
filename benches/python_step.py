"""What the Python module adds to a step, with the edges of the windows and the epoch counted in.

leanburn run --gpu none --dir "$(mktemp -d)" --max-epochs 15 -- python3 benches/python_step.py
"""

import statistics
import sys
import time
from collections.abc import Iterable

import leanburn

STEPS = 2_000_000
TARGET_NS = 200


def nanoseconds_a_step(batches: Iterable[int]) -> float:
    start = time.perf_counter_ns()
    for _ in batches:
        pass
    return (time.perf_counter_ns() - start) / STEPS


def main() -> None:
    pairs = [
        (nanoseconds_a_step(range(STEPS)), nanoseconds_a_step(epoch.batches(range(STEPS))))
        for epoch in leanburn.connect().epochs()
    ]
    bare, tuned = (statistics.median(times) for times in zip(*pairs))
    print(f"bare {bare:.0f} ns, under the tuner {tuned:.0f} ns")
    if tuned - bare >= TARGET_NS:
        sys.exit("a step missed its target")


if __name__ == "__main__":
    main()
