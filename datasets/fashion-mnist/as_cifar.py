"""Writes a few Fashion-MNIST images in CIFAR-10's binary layout, into the folder that is named."""

import gzip
import sys
from pathlib import Path

SOURCE = Path(__file__).parent
SIDE, PADDED_SIDE, IMAGES_IN_A_FILE = 28, 32, 64


def records(split: str, first: int) -> bytes:
    images = gzip.decompress((SOURCE / f"{split}-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((SOURCE / f"{split}-labels-idx1-ubyte.gz").read_bytes())[8:]
    written = b""
    for index in range(first, first + IMAGES_IN_A_FILE):
        rows = (images[(index * SIDE + row) * SIDE :][:SIDE] for row in range(SIDE))
        plane = b"".join(row.ljust(PADDED_SIDE, b"\0") for row in rows).ljust(PADDED_SIDE**2, b"\0")
        written += labels[index : index + 1] + 3 * plane
    return written


folder = Path(sys.argv[1])
folder.mkdir()
(folder / "test_batch.bin").write_bytes(records("t10k", 0))
for number in range(5):
    (folder / f"data_batch_{number + 1}.bin").write_bytes(records("train", number * IMAGES_IN_A_FILE))
