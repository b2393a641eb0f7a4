"""`run.accumulate` against one backward pass over the whole batch."""

import csv
import os

import leanburn
import torch
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

STEPS, SAMPLES, LATE = 150, 23, 120


def batches(rank):
    random = torch.Generator().manual_seed(rank)
    for _ in range(STEPS):
        labels = torch.randint(-2, 3, (SAMPLES, 4), generator=random)
        labels[:, 0].clamp_(min=0)
        yield {"inputs": torch.randn(SAMPLES, 5, generator=random), "labels": labels.where(labels >= 0, -100)}


def train(case, rank, ranks, run=None):
    """Returns the weights, and each step's micro-batch size."""
    torch.manual_seed(0)
    middle = torch.nn.BatchNorm1d(8) if case == "batch_norm" else torch.nn.Tanh()
    model = torch.nn.Sequential(torch.nn.Linear(5, 8), middle, torch.nn.Linear(8, 12))
    model = DistributedDataParallel(model) if ranks > 1 else model
    head = torch.nn.Parameter(torch.ones(()))
    if case == "hooked":
        next(model.parameters()).register_hook(lambda gradient: gradient * 0.1)
    optimizer, sizes = torch.optim.SGD(model.parameters(), 0.1), []
    scaler = torch.amp.GradScaler("cpu") if case == "scaled" else None

    def loss_of(part):
        with torch.autocast("cpu", enabled=case == "unweighed_bf16"):
            # Twice over, since batch normalisation refuses a lone sample.
            logits = model(part.pop("inputs").mul_(0.5).repeat(2, 1))[: len(part["labels"])].float()
        if case == "outside":
            logits = logits * head
        if case == "waiting" and ranks > 1:
            torch.distributed.barrier()
        if case == "comparing" and model.training:
            logits = logits - logits.mean(0)
        if run and case == "late_memory" and rank == ranks - 1 and len(sizes) == LATE and len(logits) > 2:
            # By then the last layer has its gradient.
            model.get_submodule("module.0" if ranks > 1 else "0").weight.register_hook(run_out)
        return cross_entropy(logits.view(-1, 3, 4), part["labels"])

    def run_out(_, failures=[]):  # noqa: B006 (it fails once)
        if not failures:
            failures.append(1)
            raise torch.OutOfMemoryError("CUDA out of memory")

    for batch in run.batches(batches(rank)) if run else batches(rank):
        optimizer.zero_grad()
        if run:
            size = run.micro_batch_size
            tokens = None if case in ("unweighed_bf16", "waiting") else (batch["labels"] >= 0).sum(1)
            run.accumulate(model, batch, loss_of, weights=tokens, scaler=scaler)
            sizes.append(size)
        else:
            (scaler.scale(loss_of(batch)) if scaler else loss_of(batch)).backward()
        if scaler:
            scaler.step(optimizer)
            scaler.update()
        else:
            optimizer.step()
    return torch.nn.utils.parameters_to_vector(model.parameters()), sizes


def check(rank, ranks):
    if ranks > 1:
        torch.distributed.init_process_group("gloo", rank=rank, world_size=ranks)
    kept = ["batch_norm", "comparing", "unweighed_bf16", "outside", "waiting"][: 3 + ranks]
    for case in ["hooked", "scaled", "late_memory", *kept]:
        job = f"{case}-{ranks}"
        with leanburn.tune(job, gpu="sim", power_control="off", batch_size=SAMPLES * ranks, micro_batch_size=2) as run:
            weights, sizes = train(case, rank, ranks, run)
        if case in kept:
            assert sum(size != 2 for size in sizes) == (case != "batch_norm"), sizes
        else:
            torch.testing.assert_close(weights, train(case, rank, ranks)[0])
            assert max(sizes) > 8, sizes
        if case == "late_memory":
            assert max(sizes[LATE + 1 :]) < sizes[LATE], sizes
        if ranks > 1:
            theirs = [None] * ranks
            torch.distributed.all_gather_object(theirs, sizes)
            assert theirs[0] == theirs[1]
        if rank == 0:
            with open(f"results/{job}/runs.csv") as file:
                (row,) = csv.DictReader(file)
            assert ("micro_batch_kept" in row["warnings"]) == (case in kept), row
            os.write(1, f"passed {job}\n".encode())


if __name__ == "__main__":
    check(0, 1)
    torch.multiprocessing.start_processes(check, args=(2,), nprocs=2, start_method="spawn")
