"""Two ranks whose command fails, or one of which does. Both must take the same steps."""

import contextlib
import os
import signal
from pathlib import Path

import leanburn
import torch
from torch import distributed


def signal_command(number):
    for child in Path(f"/proc/self/task/{os.getpid()}/children").read_text().split():
        os.kill(int(child), number)


def check(rank):
    distributed.init_process_group("gloo", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    for number in (signal.SIGKILL, signal.SIGSTOP):
        sizes = []
        with leanburn.tune("job", gpu="sim", batch_size=64, micro_batch_size=2, target=4, max_epochs=9) as run:
            for epoch in run.epochs():
                for _ in epoch.batches(range(60)):
                    sizes.append(run.micro_batch_size)
                    run.accumulate(model, torch.ones(32, 4), lambda part: model(part).mean())
                    if len(sizes) == 100 and rank == 0:
                        signal_command(number)
                epoch.report(epoch.number if rank == 0 else 100)
        theirs = [None, None]
        distributed.all_gather_object(theirs, (sizes, run.outcome))
        assert theirs[0] == theirs[1] and len(sizes) == 240 and run.outcome == "reached", theirs
        assert max(sizes) > 2 and sizes[-1] == 2, sizes
        print("passed", number) if rank == 0 else None

    with leanburn.tune("own", gpu="sim", power_control="off") as run:
        setting = run.setting("x", ["a", "b", "c"])
        values = [setting.value for _ in run.batches(range(3000))]
    distributed.all_gather_object(theirs, values)
    assert theirs[0] == theirs[1] and len(set(values)) == 3
    print("passed a setting of the user's own") if rank == 0 else None

    def fit(run):
        for _ in run.batches(range(5)):
            if rank == 1:
                raise ValueError("in one rank")
        return "model"

    # The rank that fails must get its own error, and must not wait for the other for ever.
    outcome = None
    with contextlib.suppress(ValueError):
        outcome = leanburn.train("other", fit, gpu="none")
    assert outcome == ("model" if rank == 0 else None)
    distributed.barrier()
    print("passed one rank's failure") if rank == 0 else None

    # Rank 0 cannot tell how long to wait for the other to call `tune`, unless it knows that they share a node.
    for variables in ({}, {"LOCAL_WORLD_SIZE": "2"}):
        os.environ.update(variables)
        with leanburn.tune("lone", gpu="none") if rank == 0 else contextlib.nullcontext() as run:
            for _ in run.batches(range(20)) if run else range(20):
                model(torch.ones(4, 4)).sum().backward()
        distributed.barrier()
    print("passed rank 0 alone") if rank == 0 else None

    os.environ.update(LOCAL_WORLD_SIZE="1", GROUP_RANK=str(rank))
    for lengths in ((300, 5), (5, 300)):
        steps = 0
        with leanburn.tune("uneven", gpu="sim", max_epochs=3, batch_size=8, micro_batch_size=1) as run:
            for epoch in run.epochs():
                with model.join():
                    for _ in epoch.batches(range(lengths[rank])):
                        model(torch.ones(run.micro_batch_size, 4)).sum().backward()
                        steps += 1
            distributed.barrier() if rank == 1 else None
        distributed.barrier() if rank == 0 else None
        assert steps == 3 * lengths[rank] and run.number > 0, steps
    print("passed nodes that are out of step") if rank == 0 else None


if __name__ == "__main__":
    torch.multiprocessing.start_processes(check, nprocs=2, start_method="spawn")
