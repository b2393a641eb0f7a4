"""PyTorch's side of benches/resnet18.py: the example `cifar` with `--model resnet18`, as most people write it.

Usage: torch_resnet18.py FOLDER BATCH_SIZE EPOCHS
"""

import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

MEAN, DEVIATION = (
    torch.tensor([0.4914, 0.4822, 0.4465]).view(3, 1, 1),
    torch.tensor([0.247, 0.2435, 0.2616]).view(3, 1, 1),
)
SIDE, PADDING, VALIDATION_BATCH = 32, 4, 64


class Cifar(Dataset):  # type: ignore[misc]
    def __init__(self, files: list[Path], *, augments: bool) -> None:
        data = bytearray(b"".join(file.read_bytes() for file in files))
        self.records, self.augments = torch.frombuffer(data, dtype=torch.uint8).view(-1, 1 + 3 * SIDE**2), augments

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = self.records[index, 1:].view(3, SIDE, SIDE)
        if self.augments:
            top, left, flips = torch.randint(2 * PADDING + 1, (3,)).tolist()
            image = nn.functional.pad(image, [PADDING] * 4)[:, top : top + SIDE, left : left + SIDE]
            image = image.flip(2) if flips % 2 else image
        return (image / 255 - MEAN) / DEVIATION, int(self.records[index, 0])


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.change = nn.Sequential(conv_norm(inputs, outputs, 3, stride), nn.ReLU(), conv_norm(outputs, outputs, 3, 1))
        self.shortcut = conv_norm(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return (self.change(features) + self.shortcut(features)).relu()


def main(folder: Path, batch_size: int, epochs: int) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 10)]
    model = nn.Sequential(conv_norm(3, 64, 3, 1), nn.ReLU(), *map(Block, widths, widths[1:]), *head).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, weight_decay=5e-4, nesterov=True)
    options = {
        "num_workers": min(8, torch.get_num_threads()),
        "persistent_workers": True,
        "pin_memory": device == "cuda",
    }
    training = DataLoader(
        Cifar(sorted(folder.glob("data_batch_*")), augments=True), batch_size, shuffle=True, **options
    )
    validation = DataLoader(Cifar([folder / "test_batch.bin"], augments=False), VALIDATION_BATCH, **options)
    for epoch in range(1, epochs + 1):
        model.train()
        for images, labels in training:
            optimizer.zero_grad()
            logits = model(images.to(device, non_blocking=True))
            nn.functional.cross_entropy(logits, labels.to(device, non_blocking=True)).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            right = sum(
                int((model(images.to(device)).argmax(1).cpu() == labels).sum()) for images, labels in validation
            )
        torch.save([model.state_dict(), optimizer.state_dict()], folder / "checkpoint.pt")
        print(f"epoch {epoch}: {right} right", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
