"""The trainings of side_by_side.py. None mentions leanburn, and each prints its last loss."""

from __future__ import annotations

import argparse
import contextlib
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import DataLoader, TensorDataset

CLASSES = 10


def images(args: argparse.Namespace) -> Any:
    """The same four batches again and again, so that the loader takes no time."""
    count, side = (128, 224) if args.device == "cuda" else (16, 128)
    data = TensorDataset(torch.randn(4 * count, 3, side, side), torch.randint(CLASSES, (4 * count,)))
    sampler = [index % len(data) for index in range(args.steps * count)]
    return DataLoader(data, count, sampler=sampler, pin_memory=args.device == "cuda")


def by_hand(model: Any, blocks: list[Any], args: argparse.Namespace) -> None:
    if "layout" in args.by_hand:
        model.to(memory_format=torch.channels_last)
    for block in blocks if "compile" in args.by_hand else ():
        block.compile()


def autocast(args: argparse.Namespace) -> Any:
    return torch.autocast(args.device, torch.bfloat16, enabled=args.device == "cuda")


def torchvision_loop(args: argparse.Namespace) -> Any:
    import torchvision

    model = torchvision.models.get_model(args.program, num_classes=CLASSES).to(args.device)
    by_hand(model, [one for one in model.modules() if type(one).__name__ in ("InvertedResidual", "Bottleneck")], args)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.002, momentum=0.9)
    for inputs, labels in images(args):
        optimizer.zero_grad()
        with autocast(args):
            outputs = model(inputs.to(args.device, non_blocking=True))
            loss = nn.functional.cross_entropy(outputs, labels.to(args.device, non_blocking=True))
        loss.backward()
        optimizer.step()
    return loss


def timm_under_lightning(args: argparse.Namespace) -> Any:
    import lightning
    import timm

    class Classifier(lightning.LightningModule):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = timm.create_model("efficientnet_b0", num_classes=CLASSES)

        def training_step(self, batch: Any) -> Any:
            loss = nn.functional.cross_entropy(self.model(batch[0]), batch[1])
            self.log("loss", loss)
            return loss

        def configure_optimizers(self) -> Any:
            return torch.optim.AdamW(self.parameters(), lr=3e-4)

    module = Classifier()
    by_hand(module, [block for stage in module.model.blocks for block in stage], args)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    precision = "bf16-mixed" if args.device == "cuda" else "32"
    trainer = lightning.Trainer(accelerator=args.device, devices=1, max_epochs=1, precision=precision, **quiet)
    trainer.fit(module, images(args))
    return trainer.callback_metrics["loss"]


def transformer(args: argparse.Namespace) -> Any:
    """A small Llama on batches with no padding."""
    import transformers

    width, rows, length = (1024, 16, 1024) if args.device == "cuda" else (256, 8, 128)
    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "num_attention_heads": width // 64}
    config = transformers.LlamaConfig(vocab_size=1000, num_hidden_layers=4, use_cache=False, **sizes)
    model, tokens = transformers.LlamaForCausalLM(config).to(args.device), torch.randint(1000, (4, rows, length))
    by_hand(model, model.model.layers, args)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    other = SDPBackend.CUDNN_ATTENTION if args.device == "cuda" else SDPBackend.MATH
    with sdpa_kernel(other) if "attention" in args.by_hand else contextlib.nullcontext():
        for step in range(args.steps):
            optimizer.zero_grad()
            with autocast(args):
                batch = tokens[step % 4].to(args.device)
                loss = model(batch, labels=batch).loss
            loss.backward()
            optimizer.step()
    return loss


def main() -> None:
    programs = {"timm": timm_under_lightning, "transformer": transformer}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="timm, transformer, or the name of one of torchvision's models")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--by-hand", nargs="*", default=[], choices=["layout", "attention", "compile"])
    args = parser.parse_args()
    torch.manual_seed(0)
    print(f"{float(programs.get(args.program, torchvision_loop)(args).detach()):.4f}")


if __name__ == "__main__":
    main()
