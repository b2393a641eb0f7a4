"""A Hugging Face Trainer on the CPU, tuned from micro-batches of 1, against the same training at fixed sizes.

They take turns of a few steps, so that all meet the same drift of the machine.

    OMP_NUM_THREADS=1 python3 benches/micro_batch.py    # with leanburn, transformers and accelerate installed
"""

import csv
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from leanburn.transformers import LeanburnCallback

BATCH, STEPS, TURN, CONTEXT = 16, 1000, 10, 32
# The first is tuned.
SIZES = [1, 1, 8, 16]
TEXT = (Path(__file__).parents[1] / "LICENSE-APACHE").read_bytes()


class TakeTurns(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, own: Any, following: Any, tuner: LeanburnCallback) -> None:
        self.own, self.following, self.tuner, self.waited = own, following, tuner, 0.0

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step % TURN == 0 and state.global_step < STEPS:
            if self.tuner._follower is not None:
                self.tuner._follower.pause()
            start = time.perf_counter()
            self.following.release()
            self.own.acquire()
            self.waited += time.perf_counter() - start


def train(place: int, turns: list[Any], ready: Any, folder: str) -> None:
    """With SGD, since Adam magnifies rounding."""
    transformers.set_seed(0)
    config = transformers.GPT2Config(vocab_size=256, n_positions=CONTEXT, n_embd=48, n_layer=2, n_head=4)
    config.resid_pdrop = config.embd_pdrop = config.attn_pdrop = 0
    model = transformers.GPT2LMHeadModel(config)
    spans = torch.tensor(list(TEXT)).unfold(0, CONTEXT, 1)[: BATCH * 500]
    settings = transformers.TrainingArguments(
        folder,
        max_steps=STEPS,
        per_device_train_batch_size=SIZES[place],
        gradient_accumulation_steps=BATCH // SIZES[place],
        optim="sgd",
        learning_rate=0.02,
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
        use_cpu=True,
    )
    tuner = LeanburnCallback("bench", dir=folder, gpu="none", micro_batch_size=SIZES[place])
    turn = TakeTurns(turns[place], turns[(place + 1) % len(SIZES)], tuner)
    samples = [{"input_ids": span, "labels": span} for span in spans]
    trainer = transformers.Trainer(model, settings, train_dataset=samples, callbacks=[tuner] * (place == 0) + [turn])
    ready.wait()
    turn.own.acquire()
    start = time.perf_counter()
    trainer.train()
    seconds = time.perf_counter() - start - turn.waited
    turn.following.release()
    torch.save((seconds, torch.nn.utils.parameters_to_vector(model.parameters())), f"{folder}/{place}.pt")


def main() -> None:
    turns = [multiprocessing.Semaphore(place == 0) for place in range(len(SIZES))]
    with tempfile.TemporaryDirectory() as folder:
        shared = turns, multiprocessing.Barrier(len(SIZES)), folder
        torch.multiprocessing.start_processes(train, shared, len(SIZES), start_method="fork")
        times, weights = zip(*(torch.load(f"{folder}/{place}.pt") for place in range(len(SIZES))))
        (run,) = csv.DictReader(Path(folder, "bench/runs.csv").read_text().splitlines())
    claim, margin = float(run["untuned_time_s"]) - float(run["time_s"]), 1.96 * float(run["untuned_time_sd_s"])
    saved, difference = times[1] - times[0], float((weights[0] - weights[1]).detach().abs().max())
    share = saved / (times[1] - min(times[1:]))
    print(f"micro-batches of {SIZES[1:]}: {[round(one, 1) for one in times[1:]]} s")
    print(f"tuned: {times[0]:.1f} s, in micro-batches of {run['micro_batch_size']}")
    print(f"saved: {saved:.1f} s, claimed as {claim:.1f} +- {margin:.1f} s, and {share:.2f} of the best gain")
    print(f"largest difference of a weight: {difference:.1e}")
    if not (share >= 0.9 and abs(saved - claim) <= margin and difference < 1e-3):
        sys.exit("the tuner missed a target")


if __name__ == "__main__":
    main()
