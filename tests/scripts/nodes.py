"""One rank on each pretend machine. It prints its GPU's true energy at the start and the end."""

import ctypes
import os
import signal
import time
from pathlib import Path

import leanburn
import torch
from torch import distributed

rank = int(os.environ.get("SLURM_PROCID") or os.environ["RANK"])
distributed.init_process_group("gloo", rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
energy = ctypes.CDLL("libnvidia-ml.so.1").stand_in_energy
energy.argtypes, energy.restype = [ctypes.c_int, ctypes.c_double], ctypes.c_double
with open(f"{os.environ['STAND_IN_DIR']}/processes-0", "a") as processes:
    print(os.getpid(), file=processes)


def tell():
    now = time.monotonic()
    with open(f"{os.environ['STAND_IN_DIR']}/truth", "a") as truth:
        print(now, energy(0, now), file=truth)


with leanburn.tune("job", gpu=0, eta=1, batch_size=8, max_epochs=2) as run:
    tell()
    # As Slurm warns every process of a step.
    for child in Path(f"/proc/self/task/{os.getpid()}/children").read_text().split():
        os.kill(int(child), signal.SIGUSR1)
    time.sleep(2)
    for epoch in run.epochs():
        for step in epoch.batches(range(300)):
            model(torch.ones(4, 4)).sum().backward()
            time.sleep(0.02)
            if rank == 1 and step == 40 and os.path.exists("crowded"):
                raise torch.OutOfMemoryError("CUDA out of memory")
            if rank == 0 and step == 150:
                with run.set_aside():
                    time.sleep(0.2)
        if rank == 0:
            epoch.report(epoch.number)
    tell()
assert run.outcome == "completed"
