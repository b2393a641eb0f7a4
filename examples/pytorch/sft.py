"""Fine-tunes SmolLM2 with LoRA under TRL's defaults. Nothing in it is leanburn's.

leanburn run -- python3 examples/pytorch/sft.py    # with trl and peft installed
"""

import argparse
import ast
import random
import sysconfig
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import set_seed
from trl import SFTConfig, SFTTrainer

MODEL, BATCH, ACCUMULATED = "HuggingFaceTB/SmolLM2-135M", 2, 8


def short_texts(count: int) -> list[str]:
    """The first paragraphs of docstrings in Python's own library, which every reader has at hand."""
    texts = set()
    for path in Path(sysconfig.get_path("stdlib")).glob("*.py"):
        functions = (node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.FunctionDef))
        texts |= {
            " ".join(text.split("\n\n")[0].split()) for function in functions if (text := ast.get_docstring(function))
        }
    return random.Random(0).choices(sorted(texts), k=count)


def trainer_of(model: str, steps: int, **changes: Any) -> Any:
    set_seed(0)
    recipe = {"per_device_train_batch_size": BATCH, "gradient_accumulation_steps": ACCUMULATED, **changes}
    settings = SFTConfig(
        "checkpoints",
        max_steps=steps,
        learning_rate=1e-4,
        bf16=torch.cuda.is_available(),
        save_strategy="no",
        disable_tqdm=True,
        **recipe,
    )
    texts = Dataset.from_dict({"text": short_texts(steps * BATCH * ACCUMULATED)})
    return SFTTrainer(model, settings, train_dataset=texts, peft_config=LoraConfig(task_type="CAUSAL_LM"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--steps", type=int, default=60)
    args = parser.parse_args()

    trainer_of(args.model, args.steps).train()


if __name__ == "__main__":
    main()
