"""Trains a small CNN on Fashion-MNIST under the tuner. The lines marked `# tuner` are all it takes.

    leanburn run --gpu sim --target 0.8 --batch-size 32 --recurrences 3 -- python3 examples/pytorch/train.py

For two processes, put `torchrun --standalone --nproc-per-node 2` in place of `python3`. On a real
GPU, leave out `--gpu sim`.
"""

import gzip
import os
from pathlib import Path

import leanburn  # tuner
import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

DATA = Path(__file__).resolve().parents[2] / "datasets" / "fashion-mnist"
LEARNING_RATE = 2e-3


def read(split: str) -> TensorDataset:
    def values(name: str, header: int) -> torch.Tensor:
        content = gzip.decompress((DATA / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content[header:]), dtype=torch.uint8)

    return TensorDataset(values("images-idx3", 16).view(-1, 1, 28, 28) / 255, values("labels-idx1", 8).long())


def small_cnn() -> nn.Module:
    first, second = nn.Conv2d(1, 16, 3, stride=2, padding=1), nn.Conv2d(16, 32, 3, stride=2, padding=1)
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Flatten(), nn.Linear(32 * 7 * 7, 10))


def main() -> None:
    rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    device = torch.device(f"cuda:{rank}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if ranks > 1:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")

    run = leanburn.connect()  # tuner
    torch.manual_seed(run.seed)
    training, (test_images, test_labels) = read("train"), read("t10k").tensors
    sampler = DistributedSampler(training, ranks, rank, seed=run.seed)
    loader = DataLoader(training, run.local_batch_size, sampler=sampler)  # tuner
    network = small_cnn().to(device)
    model = nn.parallel.DistributedDataParallel(network) if ranks > 1 else network
    optimizer = torch.optim.Adam(model.parameters(), run.learning_rate(LEARNING_RATE))  # tuner

    for epoch in run.epochs():  # tuner
        sampler.set_epoch(epoch.number)
        for images, labels in epoch.batches(loader):  # tuner
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images.to(device)), labels.to(device)).backward()
            optimizer.step()
        with torch.no_grad():
            accuracy = (network(test_images.to(device)).argmax(1).cpu() == test_labels).float().mean()
        epoch.report(accuracy)  # tuner
        if rank == 0:
            print(f"epoch {epoch.number}: accuracy {accuracy:.3f}", flush=True)

    if ranks > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
