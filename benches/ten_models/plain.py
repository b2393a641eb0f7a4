"""A small network on Fashion-MNIST that takes its batch size and its rate as arguments. It never mentions leanburn."""

import gzip
import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

DATA = Path(__file__).parents[2] / "datasets/fashion-mnist"
EPOCHS = 8


def read(name: str, header: int) -> torch.Tensor:
    content = gzip.decompress((DATA / f"{name}-ubyte.gz").read_bytes())
    return torch.frombuffer(bytearray(content[header:]), dtype=torch.uint8)


def split(name: str) -> tuple[torch.Tensor, torch.Tensor]:
    return read(f"{name}-images-idx3", 16).view(-1, 784) / 255, read(f"{name}-labels-idx1", 8).long()


def main(batch_size: int, rate: float) -> None:
    loader, (images, labels) = DataLoader(TensorDataset(*split("train")), batch_size, shuffle=True), split("t10k")
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    optimizer = torch.optim.Adam(model.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * len(loader))
    for epoch in range(1, EPOCHS + 1):
        for inputs, targets in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), targets).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            print(f"epoch {epoch}: accuracy {(model(images).argmax(1) == labels).float().mean():.4f}")


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
