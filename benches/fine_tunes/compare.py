"""Whole fine-tuning commands: as written, under `leanburn run`, and with the library's best flags set by hand.

    python3 benches/fine_tunes/compare.py sft minilm grpo    # with leanburn, trl, peft and sentence-transformers
    python3 benches/fine_tunes/compare.py llama-factory swift    # with leanburn and those two tools

The command as written has one core, and beside it the other two have another, so that all meet the same machine.
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from safetensors.torch import load_file

HERE = Path(__file__).parent
ROUNDING = 1e-3
MOST_TIME = {"sft": 0.6, "minilm": 0.7}


class Case(NamedTuple):
    command: str
    by_hand: str
    """The flags that give the same update sooner. Empty if the library has none."""


SMALL_BATCHES = "--per_device_train_batch_size 2 --gradient_accumulation_steps 8"
ONE_BATCH = "--per_device_train_batch_size 16 --gradient_accumulation_steps 1"
RECIPE = (
    f"{SMALL_BATCHES} --max_steps {{steps}} --learning_rate 1e-4 --output_dir out --lora_dropout 0 --report_to none"
)
CASES = {
    "sft": Case("{python} {here}/programs.py sft --model {model} --steps {steps}", "--by-hand"),
    "grpo": Case("{python} {here}/programs.py grpo --model {model} --steps {steps}", "--by-hand"),
    "minilm": Case("{python} {here}/programs.py minilm --steps {steps}", ""),
    "llama-factory": Case(
        "{tools}/llamafactory-cli train --do_train --stage sft --finetuning_type lora --model_name_or_path {model} "
        f"--template default --dataset texts --dataset_dir {{data}} --use_cpu {RECIPE}",
        f"{ONE_BATCH} --disable_gradient_checkpointing",
    ),
    "swift": Case(
        "{tools}/swift sft --model {model} --model_type llama --template default --use_hf true --check_model false "
        "--dataset {data}/texts.json --torch_dtype float32 --bf16 false --fp16 false --use_cpu true "
        f"--add_version false --dataloader_num_workers 0 {RECIPE}",
        f"{ONE_BATCH} --gradient_checkpointing false",
    ),
}


def run(words: list[str], folder: Path, core: int) -> tuple[float, dict[str, Any]]:
    """The command's seconds, and the weights that it has saved."""
    folder.mkdir()
    pinned, began = ["taskset", "--cpu-list", str(core), *words], time.perf_counter()
    variables = {**os.environ, "OMP_NUM_THREADS": "1", "LEANBURN_DIR": "results", "LEANBURN_STORE": ""}
    ran = subprocess.run(pinned, cwd=folder, env=variables, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - began
    if ran.returncode:
        sys.exit(f"{' '.join(words)} has failed:\n{ran.stderr[-3000:]}")
    print(*(line for line in ran.stderr.splitlines() if line.startswith("leanburn: warning: the")), sep="\n", end="")
    return seconds, load_file(min(folder.rglob("*.safetensors"), key=lambda path: len(path.parts)))


def gap(own: dict[str, Any], other: dict[str, Any]) -> float:
    """As a share of the update. LoRA's B starts at zero, and `programs.py` saves other weights as their change."""
    names = [name for name in own if "lora_B" in name] or list(own)
    own_weights, others = (torch.cat([one[name].flatten() for name in names]) for one in (own, other))
    return float((others - own_weights).norm() / own_weights.norm())


def compare(name: str, args: argparse.Namespace, folder: Path) -> bool:
    texts = runpy.run_path(str(HERE.parents[1] / "examples/pytorch/sft.py"))["short_texts"](16 * args.steps)
    samples = [{"instruction": " ".join(text.split()[:3]), "input": "", "output": text} for text in texts]
    (folder / "texts.json").write_text(json.dumps(samples))
    (folder / "dataset_info.json").write_text(json.dumps({"texts": {"file_name": "texts.json"}}))
    places = {"python": sys.executable, "tools": Path(sys.executable).parent, "here": HERE.resolve(), "data": folder}
    words = [word.format(**places, **vars(args)) for word in CASES[name].command.split()]
    first, second, *_ = sorted(os.sched_getaffinity(0))
    with ThreadPoolExecutor() as pool:
        as_written = pool.submit(run, words, folder / "own", first)
        tuned_s, tuned = run(["leanburn", "run", "--job", "job", "--", *words], folder / "tuned", second)
        by_hand = CASES[name].by_hand and run(words + CASES[name].by_hand.split(), folder / "by-hand", second)
        own_s, own = as_written.result()
    *_, row = csv.DictReader((folder / "tuned/results/job/runs.csv").read_text().splitlines())
    claim, margin = float(row["untuned_time_s"]) - float(row["time_s"]), 1.96 * float(row["untuned_time_sd_s"])
    print(f"{name}: {own_s:.0f} s as written.")
    print(f"  Tuned: {tuned_s / own_s:.2f} of the time, with weights {gap(own, tuned):.0e} apart.")
    print(f"  It chose {row['micro_batch_size'] or 'no size'} and {row['settings']}.")
    print(f"  It saved {own_s - tuned_s:.0f} s, and claimed {claim - margin:.0f} to {claim + margin:.0f} s.")
    if by_hand:
        print(f"  By hand: {by_hand[0] / own_s:.2f} of the time, with weights {gap(own, by_hand[1]):.0e} apart.")
    return tuned_s <= MOST_TIME.get(name, 1.02) * own_s and gap(own, tuned) < ROUNDING


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a name on the hub, or an absolute path")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--layers", type=int, help="keep only the model's first layers, for a quicker run")
    args, holds = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as copy:
        # LLaMA-Factory computes in the type of the saved weights, and bf16 is many times slower on most CPUs.
        layers = {"num_hidden_layers": args.layers} if args.layers else {}
        transformers.AutoModelForCausalLM.from_pretrained(args.model, **layers).float().save_pretrained(copy)
        transformers.AutoTokenizer.from_pretrained(args.model).save_pretrained(copy)
        args.model = copy
        for name in args.cases:
            with tempfile.TemporaryDirectory() as folder:
                holds.append(compare(name, args, Path(folder)))
    if not all(holds):
        sys.exit("the tuner missed a target")


if __name__ == "__main__":
    main()
