"""A Hugging Face Trainer on the CPU, tuned from parts of 1, against the same training at each fixed split.

    python3 benches/micro_batch.py    # with leanburn, transformers and accelerate installed
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers
from leanburn.transformers import LeanburnCallback

BATCH, STEPS, CONTEXT = 16, 1000, 32
TEXT = (Path(__file__).parents[1] / "LICENSE-APACHE").read_bytes()


def train(folder: str, size: int, *, is_tuned: bool) -> tuple[float, torch.Tensor]:
    """Returns the seconds and the weights. It uses SGD, since Adam magnifies rounding."""
    transformers.set_seed(0)
    config = transformers.GPT2Config(vocab_size=256, n_positions=CONTEXT, n_embd=48, n_layer=2, n_head=4)
    config.resid_pdrop = config.embd_pdrop = config.attn_pdrop = 0
    model = transformers.GPT2LMHeadModel(config)
    spans = torch.tensor(list(TEXT)).unfold(0, CONTEXT, 1)[: BATCH * 500]
    settings = transformers.TrainingArguments(
        folder,
        max_steps=STEPS,
        per_device_train_batch_size=size,
        gradient_accumulation_steps=BATCH // size,
        optim="sgd",
        learning_rate=0.02,
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
        use_cpu=True,
    )
    callbacks = [LeanburnCallback("bench", dir=folder, gpu="none", micro_batch_size=size)] if is_tuned else []
    samples = [{"input_ids": span, "labels": span} for span in spans]
    trainer = transformers.Trainer(model, settings, train_dataset=samples, callbacks=callbacks)
    start = time.perf_counter()
    trainer.train()
    seconds = time.perf_counter() - start
    print(f"{'tuned from' if is_tuned else 'fixed at'} {size}: {seconds:.1f} s")
    return seconds, torch.nn.utils.parameters_to_vector(model.parameters()).detach()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        (untuned, expected), (tuned, weights) = train(folder, 1, is_tuned=False), train(folder, 1, is_tuned=True)
        best = min(train(folder, size, is_tuned=False)[0] for size in (16, 8, 4))
        (report,) = json.loads(subprocess.check_output(["leanburn", "report", "--dir", folder, "--format", "json"]))
    claim, change, share = report["net_time_change"], tuned / untuned - 1, (untuned - tuned) / (untuned - best)
    difference = float((weights - expected).abs().max())
    print(f"share of the best gain: {share:.3f}, in parts of {report['chosen']['micro_batch_size']}")
    print(f"change of time: {change:.3f}, claimed as {claim['low']:.3f} to {claim['high']:.3f}")
    print(f"largest difference of a weight: {difference:.1e}")
    if not (share >= 0.9 and claim["low"] <= change <= claim["high"] and difference < 1e-3):
        sys.exit("the tuner missed a target")


if __name__ == "__main__":
    main()
