"""PyTorch's side of the CIFAR benchmarks: the example `cifar` with one of its older networks, as most people write it.

Usage: torch_cifar.py FOLDER MODEL BATCH_SIZE LEARNING_RATE EPOCHS
"""

import math
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

MEAN, DEVIATION = (
    torch.tensor([0.4914, 0.4822, 0.4465]).view(3, 1, 1),
    torch.tensor([0.247, 0.2435, 0.2616]).view(3, 1, 1),
)
SIDE, PADDING, VALIDATION_BATCH = 32, 4, 64
# The first width, the blocks of each stage, and the factor by which a block widens its output.
RESNETS = {"resnet8": (16, [1, 1, 1], 1), "resnet18": (64, [2, 2, 2, 2], 1), "resnet50": (64, [3, 4, 6, 3], 4)}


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


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out")
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def rectified(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(conv_norm(inputs, outputs, kernel, stride), nn.ReLU())


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int, outputs: int, stride: int) -> None:
        super().__init__()
        if width == outputs:
            self.change = nn.Sequential(rectified(inputs, width, 3, stride), conv_norm(width, outputs, 3, 1))
        else:
            narrow = rectified(inputs, width, 1), rectified(width, width, 3, stride)
            self.change = nn.Sequential(*narrow, conv_norm(width, outputs, 1, 1))
        self.shortcut = conv_norm(inputs, outputs, 1, stride) if inputs != outputs else nn.Identity()

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return (self.change(features) + self.shortcut(features)).relu()


class ShuffleUnit(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, half: int, stride: int) -> None:
        super().__init__()
        depthwise = conv_norm(half, half, 3, stride, half)
        self.main = nn.Sequential(rectified(inputs, half, 1), depthwise, rectified(half, half, 1))
        self.side = None
        if stride > 1:
            self.side = nn.Sequential(conv_norm(inputs, inputs, 3, stride, inputs), rectified(inputs, half, 1))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        kept, rest = features.chunk(2, 1) if self.side is None else (self.side(features), features)
        return torch.stack([kept, self.main(rest)], 2).flatten(1, 2)


def network(name: str) -> nn.Module:
    if name == "shufflenetv2":
        layers = [rectified(3, 24, 3)]
        for inputs, half, count in [(24, 58, 4), (116, 116, 8), (232, 232, 4)]:
            layers += [ShuffleUnit(inputs, half, 2), *(ShuffleUnit(half, half, 1) for _ in range(count - 1))]
        layers.append(rectified(464, channels := 1024, 1))
    else:
        width, counts, growth = RESNETS[name]
        layers = [rectified(3, channels := width, 3)]
        for stage, count in enumerate(counts):
            for index in range(count):
                inputs, channels = channels, growth * width << stage
                layers.append(Block(inputs, width << stage, channels, 2 if stage and not index else 1))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10))


def main(folder: Path, name: str, batch_size: int, rate: float, epochs: int) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    model = network(name).to(device)
    optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.9, weight_decay=5e-4, nesterov=True)
    options = {
        "num_workers": min(8, torch.get_num_threads()),
        "persistent_workers": True,
        "pin_memory": device == "cuda",
    }
    training = DataLoader(
        Cifar(sorted(folder.glob("data_batch_*")), augments=True), batch_size, shuffle=True, **options
    )
    validation = DataLoader(Cifar([folder / "test_batch.bin"], augments=False), VALIDATION_BATCH, **options)
    steps = epochs * len(training)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, 20 * (step + 0.5) / steps) * (1 + math.cos(math.pi * (step + 0.5) / steps)) / 2
    )
    for epoch in range(1, epochs + 1):
        model.train()
        for images, labels in training:
            optimizer.zero_grad()
            logits = model(images.to(device, non_blocking=True))
            nn.functional.cross_entropy(logits, labels.to(device, non_blocking=True)).backward()
            optimizer.step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            right = sum(
                int((model(images.to(device)).argmax(1).cpu() == labels).sum()) for images, labels in validation
            )
        with tempfile.TemporaryFile() as checkpoint:
            torch.save([model.state_dict(), optimizer.state_dict()], checkpoint)
        print(f"epoch {epoch}: top-1 {right / len(validation.dataset):.1%}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), float(sys.argv[4]), int(sys.argv[5]))
