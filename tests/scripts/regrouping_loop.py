"""`run.accumulate` against the same loop with its own backward passes."""

import contextlib
import itertools
import os

import accelerate
import leanburn
import torch
from regrouping import FLAGS, case, choices, main, same, weights
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_post_hook

STEPS, SAMPLES, LATE = 20, 11, 12


def batches(steps=STEPS):
    random = torch.Generator().manual_seed(int(os.environ.get("RANK", "0")))
    for _ in range(steps):
        labels = torch.randint(-2, 3, (SAMPLES, 4), generator=random)
        labels[:, 0].clamp_(min=0)
        yield {"inputs": torch.randn(SAMPLES, 5, generator=random), "labels": labels.where(labels >= 0, -100)}


def training(change=lambda logits, step: logits, prepare=lambda model: None, *, is_weighed=True, has_scaler=False, steps=STEPS):
    """Its figures are the losses, and the samples that the loss function has counted."""

    def train(is_tuned):
        torch.manual_seed(0)
        ranks = int(os.environ.get("WORLD_SIZE", "1"))
        model = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 12))
        prepare(model)
        model = DistributedDataParallel(model) if ranks > 1 else model
        before, optimizer, losses, counted = weights(model), torch.optim.SGD(model.parameters(), 0.1), [], 0
        scaler = torch.amp.GradScaler("cpu", enabled=has_scaler)

        def loss_of(part):
            nonlocal counted
            counted += len(part["labels"])
            return nn.functional.cross_entropy(
                change(model(part.pop("inputs").mul_(0.5)), len(losses)).view(-1, 3, 4), part["labels"]
            )

        def in_twos(batch, tokens):
            total = 0
            for start in range(0, SAMPLES, 2):
                part = {name: field[start : start + 2].clone() for name, field in batch.items()}
                total = total + loss_of(part) * tokens[start : start + 2].sum() / tokens.sum()
            scaler.scale(total).backward()
            return total.detach()

        tuning = (
            leanburn.tune("job", batch_size=SAMPLES * ranks, micro_batch_size=2, **FLAGS)
            if is_tuned
            else contextlib.nullcontext()
        )
        with tuning as run, model.join() if steps != STEPS else contextlib.nullcontext():
            for batch in run.batches(batches(steps)) if run else batches(steps):
                optimizer.zero_grad()
                tokens = (batch["labels"] >= 0).sum(1) if is_weighed else torch.ones(SAMPLES)
                if run:
                    losses.append(run.accumulate(model, batch, loss_of, weights=tokens if is_weighed else None, scaler=scaler))
                elif steps != STEPS:
                    losses.append(loss_of(batch))
                    losses[-1].backward()
                else:
                    losses.append(in_twos(batch, tokens))
                scaler.step(optimizer)
                scaler.update()
        return weights(model) - before, [losses, counted]

    return train


def hooked(model):
    model[0].weight.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))


def failing(error, rank="0"):
    def prepare(model):
        def fail(_):
            raise error

        def watch(_, inputs, output):
            # By then the last layer has its gradient.
            if len(output) > 4 and os.environ.get("RANK", "0") == rank:
                output.register_hook(fail)

        model[0].register_forward_hook(watch)

    return prepare


@case
def every_split_gives_the_same_weights_and_counts_each_sample_once():
    for others in ({}, {"has_scaler": True}, {"prepare": hooked}, {"is_weighed": False}):
        same(training(**others)).expect_all_tuned()


@case
def a_term_that_grows_from_nothing_is_caught_in_its_first_step():
    seen = same(training(lambda logits, step: logits - 0.1 * max(0, step - LATE) * logits.mean(0)))
    assert len(seen.taken) > 5 and "depends on its batch" in seen.kept["micro_batch_size"]


@case
def a_term_that_starts_late_inside_the_model_is_caught_too():
    class Centring(nn.Module):
        is_on = False

        def forward(self, inputs):
            return inputs - inputs.mean(0) if self.is_on else inputs

    def prepare(model):
        def note_step(*_):
            Centring.is_on = next(steps) >= LATE

        steps, Centring.is_on = itertools.count(), False
        model.insert(1, Centring())
        hooks.append(register_optimizer_step_post_hook(note_step))

    hooks = []
    seen = same(training(prepare=prepare))
    for hook in hooks:
        hook.remove()
    assert len(seen.taken) > 5 and "micro_batch_size" in seen.kept


@case
def a_parameter_outside_the_model_gets_its_own_gradient():
    def train(is_tuned):
        scale = nn.Parameter(torch.ones(()))
        return training(lambda logits, _: logits * scale)(is_tuned)[0], scale.grad

    same(train).expect_kept("micro_batch_size", "no parameter of the model")


@case
def arrays_and_a_normalised_weight_are_tuned():
    def train(is_tuned):
        torch.manual_seed(0)
        model = nn.utils.weight_norm(nn.Linear(3, 1))
        before, optimizer = weights(model), torch.optim.SGD(model.parameters(), 0.1)
        with leanburn.tune(
            "job", batch_size=8, micro_batch_size=1, keep=None if is_tuned else "micro_batch_size", **FLAGS
        ) as run:
            for batch in run.batches((torch.randn(8, 3).numpy(), torch.randn(8, 1).numpy()) for _ in range(STEPS)):
                optimizer.zero_grad()
                run.accumulate(model, batch, lambda part: (model(torch.tensor(part[0])) - torch.tensor(part[1])).square().mean())
                optimizer.step()
        return weights(model) - before, []

    same(train).expect_all_tuned()


@case
def a_part_that_fails_is_taken_again():
    assert not same(training(prepare=failing(torch.OutOfMemoryError("CUDA out of memory")))).kept
    same(training(prepare=failing(ValueError("too many rows")))).expect_kept("micro_batch_size", "ValueError: too many rows")


@case
def an_error_of_ours_is_not_blamed_on_the_model():
    from leanburn._regrouping.checks import Checks

    with leanburn.tune("job", batch_size=8, micro_batch_size=1, gpu="sim", power_control="off") as run:
        model, has_tf32, Checks._has_tf32 = nn.Linear(2, 1), Checks._has_tf32, None
        for _ in run.batches(range(100)):
            run.accumulate(model, torch.ones(8, 2), lambda part: model(part).mean())
        Checks._has_tf32 = has_tf32
    assert "no fault of your model" in str(choices("job")["micro_batch_size"]["why"])


def in_rank(rank):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2")
    torch.distributed.init_process_group("gloo")
    same(training(has_scaler=True)).expect_all_tuned()
    same(training(prepare=failing(ValueError("in one rank"), "1")))
    same(training(steps=(9, 15)[rank]))
    same(training(lambda logits, step: (step > LATE and torch.distributed.barrier(), logits)[1])).expect_kept(
        "micro_batch_size", "other ranks"
    )


@case
def ranks_may_fail_alone_end_early_or_wait_for_each_other():
    torch.multiprocessing.start_processes(in_rank, nprocs=2, start_method="spawn")


@case
def accelerates_own_accumulation_gives_its_own_weights():
    def train(is_tuned):
        torch.manual_seed(0)
        accelerator, model = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=4), nn.Linear(3, 1)
        loader = torch.utils.data.DataLoader(torch.randn(80, 3), 2)
        model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1), loader)
        before = weights(model)
        with leanburn.tune("job", batch_size=8, micro_batch_size=2, **FLAGS) if is_tuned else contextlib.nullcontext() as run:
            for batch in run.batches(loader) if is_tuned else loader:
                with accelerator.accumulate(model):
                    if is_tuned:
                        run.accumulate(model, batch, lambda part: model(part).square().mean())
                    else:
                        accelerator.backward(model(batch).square().mean())
                    optimizer.step()
                    optimizer.zero_grad()
        return weights(model) - before, []

    same(train).expect_kept("micro_batch_size", "batches of 2, and the job has 8")


if __name__ == "__main__":
    main()
