"""Fine-tunes a language model on a text file with the Trainer. The line marked `# tuner` is all it takes.

python3 examples/pytorch/hugging_face.py LICENSE-APACHE --accumulate 8
"""

import argparse
from pathlib import Path

from leanburn.transformers import LeanburnCallback
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)

CONTEXT = 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the hub, or a folder")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--accumulate", type=int, default=2, help="batches of 1 in a step, which the tuner may join")
    parser.add_argument("--keep", help="the settings to leave as they are, such as micro_batch_size")
    parser.add_argument("--untuned", action="store_true", help="leave the callback out, to compare")
    args = parser.parse_args()

    set_seed(0)
    tokens = AutoTokenizer.from_pretrained(args.model)(args.text.read_text(encoding="utf-8"))["input_ids"]
    spans = [tokens[start : start + CONTEXT] for start in range(0, len(tokens) - CONTEXT, CONTEXT)]
    samples = [{"input_ids": span, "labels": span} for span in spans]
    settings = TrainingArguments(
        "checkpoints",
        max_steps=args.steps,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=args.accumulate,
        eval_strategy="steps",
        eval_steps=0.5,
        logging_steps=0.25,
        save_strategy="no",
        disable_tqdm=True,
    )
    model = AutoModelForCausalLM.from_pretrained(args.model)
    trainer = Trainer(model, settings, train_dataset=samples[4:], eval_dataset=samples[:4])
    if not args.untuned:
        trainer.add_callback(LeanburnCallback("fine-tune", keep=args.keep))  # tuner
    trainer.train()


if __name__ == "__main__":
    main()
