"""Lets leanburn find the cheaper memory layout for a small convolutional network. Both give the same model."""

import leanburn
import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
blocks = [layer for width in (3, 32, 32) for layer in (nn.Conv2d(width, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))]
model = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(32 * 4 * 4, 10)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
data = [(torch.randn(64, 3, 32, 32, device=device), torch.randint(10, (64,), device=device)) for _ in range(10)]

with leanburn.tune("own-setting") as run:
    layout = run.setting("layout", {"planar": torch.contiguous_format, "channels last": torch.channels_last})
    for images, labels in run.batches(data * 100):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images.contiguous(memory_format=layout.value)), labels).backward()
        optimizer.step()
