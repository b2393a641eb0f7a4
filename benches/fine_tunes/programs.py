"""The programs of compare.py that are no tool's own command. None mentions leanburn."""

from __future__ import annotations

import argparse
import runpy
from pathlib import Path
from typing import Any

import transformers
from datasets import Dataset
from safetensors.torch import save_file

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/pytorch/sft.py"))
QUIET = {"save_strategy": "no", "disable_tqdm": True, "bf16": False, "report_to": "none"}


def sft(args: argparse.Namespace) -> Any:
    one_batch = {"per_device_train_batch_size": 16, "gradient_accumulation_steps": 1}
    by_hand = {**one_batch, "gradient_checkpointing": False, "padding_free": True, "max_length": None}
    return EXAMPLE["trainer_of"](args.model, args.steps, **(by_hand if args.by_hand else {}))


def grpo(args: argparse.Namespace) -> Any:
    """Each step samples two completions for each of four prompts, and rewards their variety."""
    import peft
    import trl

    def variety(completions: list[str], **_: Any) -> list[float]:
        return [len(set(one)) / 30 for one in completions]

    sizes = {"per_device_train_batch_size": 8, "num_generations": 2, "max_completion_length": 8}
    settings = trl.GRPOConfig("out", max_steps=args.steps, gradient_checkpointing=not args.by_hand, **sizes, **QUIET)
    prompts = Dataset.from_dict({"prompt": EXAMPLE["short_texts"](4 * args.steps)})
    return trl.GRPOTrainer(args.model, variety, settings, prompts, peft_config=peft.LoraConfig(task_type="CAUSAL_LM"))


def minilm(args: argparse.Namespace) -> Any:
    """In-batch negatives between texts and their second halves. Dropout is off, so that the weights can be compared."""
    import sentence_transformers as library

    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    model = library.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", config_kwargs=no_dropout)
    texts = EXAMPLE["short_texts"](64 * args.steps)
    pairs = Dataset.from_dict({"anchor": texts, "positive": [text[len(text) // 2 :] for text in texts]})
    settings = library.SentenceTransformerTrainingArguments(
        "out", max_steps=args.steps, per_device_train_batch_size=64, learning_rate=2e-5, **QUIET
    )
    loss = library.sentence_transformer.losses.MultipleNegativesRankingLoss(model)
    return library.SentenceTransformerTrainer(model, settings, pairs, loss=loss)


def main() -> None:
    programs = {one.__name__: one for one in (sft, grpo, minilm)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", choices=programs)
    parser.add_argument("--model")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--by-hand", action="store_true")
    args = parser.parse_args()

    transformers.set_seed(0)
    trainer = programs[args.program](args)
    trained = {name: one for name, one in trainer.model.named_parameters() if one.requires_grad}
    before = {name: one.detach().clone() for name, one in trained.items()}
    trainer.train()
    save_file({name: one.detach() - before[name] for name, one in trained.items()}, "update.safetensors")


if __name__ == "__main__":
    main()
