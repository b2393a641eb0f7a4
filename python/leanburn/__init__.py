"""Tunes a training's GPU power limit and batch size, and measures its energy.

    with leanburn.tune("my-job") as run:
        for batch in run.batches(loader):
            ...

The `leanburn` command decides everything. This package only tells it where the loop is.
"""

from ._link import Error
from ._run import Batches, Epoch, Run, Usage
from ._start import connect, train, tune

__all__ = ["Batches", "Epoch", "Error", "Run", "Usage", "connect", "train", "tune"]
