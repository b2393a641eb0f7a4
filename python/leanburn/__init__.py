"""Tunes a training's GPU power limit and batch size, and measures its energy.

    with leanburn.tune("my-job") as run:
        for batch in run.batches(loader):
            ...

The `leanburn` command makes the choices. This package tells it where the loop is, and keeps the
training going if the command fails.
"""

from ._client.errors import Error
from ._client.loop import Usage
from ._client.own_setting import Setting
from ._run import Batches, Epoch, Run
from ._start import connect, train, tune

__all__ = ["Batches", "Epoch", "Error", "Run", "Setting", "Usage", "connect", "train", "tune"]
