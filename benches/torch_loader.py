"""PyTorch's side of benches/input_pipeline.rs.

Usage: torch_loader.py FOLDER WORKERS BATCH_SIZE

For each line on standard input, makes one pass over FOLDER and prints its images per second.
"""

import sys
import time

from torch.utils.data import DataLoader
from torchvision import datasets, transforms


def main(folder: str, workers: int, batch_size: int) -> None:
    steps = [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
    images = datasets.ImageFolder(folder, transforms.Compose(steps))
    loader = DataLoader(images, batch_size, shuffle=True, num_workers=workers, persistent_workers=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        count = sum(len(labels) for _, labels in loader)
        print(count / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
