"""Runs each block of a JSON list, with the names that the manual leaves to its reader."""

import json
import sys
from pathlib import Path

import leanburn  # noqa: F401
import torch
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments  # noqa: F401

model = GPT2LMHeadModel(GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1))
dataset = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(16, (160, 8))]
loader = DataLoader(dataset, 8)
optimizer = torch.optim.Adam(model.parameters())


def train_step(batch):
    model(**batch).loss.backward()


def validate():
    return model(**next(iter(loader))).loss.item()


for block in json.loads(Path(sys.argv[1]).read_text()):
    exec(block, dict(globals()))  # noqa: S102
