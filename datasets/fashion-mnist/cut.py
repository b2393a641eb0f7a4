"""Cut the quickstart's subset from Debian's dataset-fashion-mnist package.

Usage: cut.py [/usr/share/datasets/fashion-mnist]

Keeps the first images of each split, in the original gzipped IDX format.
"""

import gzip
import struct
import sys
from pathlib import Path

KEPT: dict[str, int] = {"train": 6000, "t10k": 1000}
# The length of the header and of one item, in bytes.
LAYOUTS: dict[str, tuple[int, int]] = {"images-idx3": (16, 28 * 28), "labels-idx1": (8, 1)}


def cut(source: Path, destination: Path) -> None:
    for split, count in KEPT.items():
        for kind, (header, item) in LAYOUTS.items():
            name = f"{split}-{kind}-ubyte.gz"
            data = gzip.decompress((source / name).read_bytes())
            kept = data[:4] + struct.pack(">I", count) + data[8 : header + count * item]
            (destination / name).write_bytes(gzip.compress(kept, mtime=0))


if __name__ == "__main__":
    folder = sys.argv[1] if len(sys.argv) > 1 else "/usr/share/datasets/fashion-mnist"
    cut(Path(folder), Path(__file__).parent)
