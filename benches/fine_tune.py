"""The example `sft.py` with its callback and without, side by side.

The two take turns of one step, so that both meet the same drift of the machine.

    python3 benches/fine_tune.py    # with leanburn, trl and peft installed
"""

import argparse
import csv
import runpy
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from leanburn.transformers import LeanburnCallback

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/pytorch/sft.py"))
MOST_TIME, ROUNDING = 0.7, 1e-3


class TakeTurns(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, own: Any, other: Any, tuner: LeanburnCallback) -> None:
        self.own, self.other, self.tuner, self.waited = own, other, tuner, 0.0

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step < state.max_steps:
            if self.tuner._follower is not None:
                self.tuner._follower.pause.begin()
            start = time.perf_counter()
            self.other.release()
            self.own.acquire()
            self.waited += time.perf_counter() - start


def trained_weights(model: Any) -> Any:
    return torch.cat([parameter.detach().flatten().cpu() for parameter in model.parameters() if parameter.requires_grad])


def train(is_tuned: int, args: argparse.Namespace, turns: list[Any], ready: Any, folder: str) -> None:
    trainer, tuner = EXAMPLE["trainer_of"](args.model, args.steps, folder), LeanburnCallback("bench", dir=folder)
    turn = TakeTurns(turns[is_tuned], turns[not is_tuned], tuner)
    for callback in [tuner] * is_tuned + [turn]:
        trainer.add_callback(callback)
    before = trained_weights(trainer.model)
    ready.wait()
    turn.own.acquire()
    start = time.perf_counter()
    trainer.train()
    seconds = time.perf_counter() - start - turn.waited
    turn.other.release()
    torch.save((seconds, trained_weights(trainer.model) - before, trainer.state.log_history[:-1]), f"{folder}/{is_tuned}.pt")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=EXAMPLE["MODEL"])
    parser.add_argument("--steps", type=int, default=60)
    args, processes = parser.parse_args(), torch.multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        shared = args, [processes.Semaphore(1), processes.Semaphore(0)], processes.Barrier(2), folder
        torch.multiprocessing.start_processes(train, shared, 2, start_method="spawn")
        times, updates, logs = zip(*(torch.load(f"{folder}/{is_tuned}.pt") for is_tuned in range(2)))
        (run,) = csv.DictReader(Path(folder, "bench/runs.csv").read_text(encoding="utf-8").splitlines())
    claim, margin = float(run["untuned_time_s"]) - float(run["time_s"]), 1.96 * float(run["untuned_time_sd_s"])
    saved, gap = times[0] - times[1], float((updates[1] - updates[0]).norm() / updates[0].norm())
    figures_gap = max(
        abs(tuned[name] - value) / (abs(value) or 1) for plain, tuned in zip(*logs) for name, value in plain.items()
    )
    print(f"{times[0]:.0f} s as written and {times[1]:.0f} s tuned, which is {times[1] / times[0]:.2f} of the time")
    print(f"chosen: micro-batches of {run['micro_batch_size']}, and {run['settings']}")
    print(f"saved: {saved:.0f} s, claimed as {claim - margin:.0f} to {claim + margin:.0f} s")
    print(f"the weights differ by {gap:.0e} of the update, and a logged figure by at most {figures_gap:.0e} of itself")
    if not (times[1] <= MOST_TIME * times[0] and abs(saved - claim) <= margin and max(gap, figures_gap) < ROUNDING):
        sys.exit("the tuner missed a target")


if __name__ == "__main__":
    main()
