"""`run.accumulate` against the same loop with its own backward passes."""

import contextlib
import os
import random

import leanburn
import pytest
from helpers import DEVICE, FLAGS, choices, forced, on_two_ranks, same, torch, weights
from leanburn._client.plan import Plan
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STEPS, SAMPLES, LATE = 20, 11, 12
sizes = []


def batches(steps=STEPS):
    draw = torch.Generator().manual_seed(int(os.environ.get("RANK", "0")))
    for _ in range(steps):
        labels = torch.randint(-2, 3, (SAMPLES, 4), generator=draw)
        labels[:, 0].clamp_(min=0)
        yield {"inputs": torch.randn(SAMPLES, 5, generator=draw), "labels": labels.where(labels >= 0, -100)}


def training(
    change=lambda logits, step: logits, prepare=lambda model: None, *, is_weighed=True, has_scaler=False, steps=STEPS
):
    """Its figures are the losses."""

    def train(is_tuned):
        torch.manual_seed(0)
        ranks = int(os.environ.get("WORLD_SIZE", "1"))
        model = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 12))
        prepare(model)
        model = DistributedDataParallel(model) if ranks > 1 else model
        before, optimizer, losses = weights(model), torch.optim.SGD(model.parameters(), 0.1), []
        scaler = torch.amp.GradScaler("cpu", enabled=has_scaler)

        def loss_of(part):
            sizes.append(len(part["labels"]))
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
                    losses.append(
                        run.accumulate(model, batch, loss_of, weights=tokens if is_weighed else None, scaler=scaler)
                    )
                elif steps != STEPS:
                    losses.append(loss_of(batch))
                    losses[-1].backward()
                else:
                    losses.append(in_twos(batch, tokens))
                scaler.step(optimizer)
                scaler.update()
        return weights(model) - before, losses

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


def expect_tuned(train, rounding=1e-4):
    sizes.clear()
    seen = same(train, rounding)
    assert not seen.kept and sizes.count(8) >= 5, (seen.kept, sizes)


@pytest.mark.parametrize("others", [{}, {"has_scaler": True}, {"prepare": hooked}])
def test_every_split_gives_the_same_weights(others):
    expect_tuned(training(**others))


def test_a_mean_over_tokens_with_no_weights_keeps_the_size():
    same(training(is_weighed=False)).expect_kept("micro_batch_size", "`weights`")


def test_a_term_that_starts_late_is_caught_in_its_first_step():
    sizes.clear()
    seen = same(training(lambda logits, step: logits - 0.1 * logits.mean(0) if step >= LATE else logits))
    assert sizes.count(8) > 3 and "depends on its batch" in seen.kept["micro_batch_size"]


def test_a_term_that_grows_from_nothing_is_found_at_random(monkeypatch):
    of_answer = Plan.of_answer
    monkeypatch.setattr(Plan, "of_answer", lambda answer: of_answer({**answer, "rechecked_share": 1.0}))
    seen = same(training(lambda logits, step: logits - 0.1 * max(0, step - LATE) * logits.mean(0)))
    seen.expect_kept("micro_batch_size", "depends on its batch")


class Codebook(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(8))

    def forward(self, inputs):
        self.mean.data.lerp_(inputs.detach().mean(0), 0.1)
        return inputs - self.mean.clone()


class DropRatio(nn.Module):
    """It drops the same share of each batch, and draws no random number."""

    drop_ratio = 0.5

    def forward(self, inputs):
        return inputs * (inputs.abs() >= inputs.abs().quantile(self.drop_ratio))


@pytest.mark.parametrize(
    ("layer", "cause"),
    [(lambda: nn.LayerNorm(8), None), (Codebook, "`1.mean` changes"), (DropRatio, "depends on its batch")],
)
def test_a_layer_that_depends_on_its_batch_keeps_the_size(layer, cause):
    train = training(prepare=lambda model: model.insert(1, layer()))
    same(train).expect_kept("micro_batch_size", cause) if cause else expect_tuned(train)


def plain(build, loss, samples=8, own=2):
    """A training whose untuned side keeps the size."""

    def train(is_tuned):
        torch.manual_seed(0)
        random.seed(0)
        model, data = build(), torch.randn(STEPS, samples, 16)
        before, optimizer = weights(model), torch.optim.SGD(model.parameters(), 0.1)
        keep = None if is_tuned else "micro_batch_size"
        with leanburn.tune("job", batch_size=samples, micro_batch_size=own, keep=keep, **FLAGS) as run:
            for batch in run.batches(data):
                optimizer.zero_grad()
                run.accumulate(model, batch, lambda part: sizes.append(len(part)) or loss(model, part))
                optimizer.step()
        return weights(model) - before, []

    return train


def test_batch_normalisation_and_mixup_keep_the_size_and_dropout_does_not():
    square = lambda model, part: model(part).square().mean()
    same(plain(lambda: nn.Sequential(nn.Linear(16, 4), nn.BatchNorm1d(4)), square), 0).expect_kept(
        "micro_batch_size", "batch norm"
    )
    for draw in (lambda: torch.rand(()), random.random):
        with forced() as seen:
            plain(
                lambda: nn.Linear(16, 4), lambda model, part, draw=draw: square(model, part.lerp(part.flip(0), draw()))
            )(True)
        seen.expect_kept("micro_batch_size", "random numbers")
    sizes.clear()
    with forced() as seen:
        plain(lambda: nn.Sequential(nn.Linear(16, 4), nn.Dropout(0.3)), square)(True)
    assert not seen.kept and sizes.count(8) >= 5


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.router, self.experts = nn.Linear(16, 256), nn.Linear(256, 4), nn.Linear(256, 4 * 64)

    def loss(self, inputs, balancing):
        with torch.autocast("cpu", torch.bfloat16):
            states = self.first(inputs).tanh()
            shares = self.router(states).float().softmax(-1)
            outputs = (self.experts(states).view(-1, 4, 64) * shares[..., None]).sum(1)
        load = nn.functional.one_hot(shares.argmax(-1), 4).float().mean(0)
        return (outputs[:, :16] - inputs).square().mean() + balancing * 4 * (load * shares.mean(0)).sum()


def test_a_small_balancing_term_is_seen_in_bf16():
    expect_tuned(plain(Experts, lambda model, part: model.loss(part, 0.0)), 0.05)
    seen = same(plain(Experts, lambda model, part: model.loss(part, 0.003)), 0)
    seen.expect_kept("micro_batch_size", "balancing of experts")


@pytest.mark.parametrize("balances", [False, True])
def test_mixtrals_own_balancing_is_seen_in_pure_bf16(balances):
    from tiny import model, padded, text

    torch.manual_seed(0)
    network = model("MixtralForCausalLM", output_router_logits=balances, initializer_range=0.02).to(torch.bfloat16)
    with forced([(4, "as given", 1)]) as seen, leanburn.tune("job", batch_size=16, micro_batch_size=2, **FLAGS) as run:
        for _ in run.batches(range(6)):
            ids = padded([text(16, 17) for _ in range(16)])["input_ids"]
            run.accumulate(network, ids, lambda part: network(part, labels=part).loss)
    assert network.config.router_aux_loss_coef == 0.001 and ("micro_batch_size" in seen.kept) == balances


@pytest.mark.parametrize("is_half", [False, True])
def test_a_known_network_with_dropout_gets_every_setting(is_half):
    from tiny import model, padded, text

    network = model("BertForSequenceClassification", hidden_dropout_prob=0.1, attention_probs_dropout_prob=0.1).train()
    network.gradient_checkpointing_enable({"use_reentrant": False})

    def loss(part):
        with torch.autocast(DEVICE, torch.bfloat16, is_half):
            return network(**part, labels=part["input_ids"][:, 0] % 2).loss

    with forced() as seen, leanburn.tune("job", batch_size=16, micro_batch_size=4, **FLAGS) as run:
        for _ in run.batches(range(STEPS)):
            run.accumulate(network, padded([text(2, 30) for _ in range(16)]), loss)
    seen.expect_all_tuned(joins=False)


def test_the_size_goes_below_the_users_only_after_memory_has_run_out():
    def loss(model, part):
        if len(part) > most:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return model(part).square().mean()

    updates = []
    for most in (8, 2):
        sizes.clear()
        updates.append(plain(lambda: nn.Linear(16, 4), loss, own=4)(True)[0])
        assert min(sizes) == min(most, 4) and {one["value"] for one in choices()["micro_batch_size"]["values"]} <= {
            "4",
            "8",
        }
    torch.testing.assert_close(*updates, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("reduce", [torch.mean, torch.sum])
def test_plain_tensors_and_inputs_get_their_gradient_once_however_often_a_step_is_taken(reduce):
    model, scale = nn.Linear(4, 1).double(), torch.ones(1, dtype=torch.float64, requires_grad=True)

    def loss_of(part):
        sizes.append(len(part))
        # This leaf is new in each call, as the one that PEFT makes for checkpointing is.
        return reduce((model(part + torch.zeros_like(part, requires_grad=True)) * scale).square())

    sizes.clear()
    with forced() as seen, leanburn.tune("job", batch_size=8, micro_batch_size=2, **FLAGS) as run:
        for inputs in run.batches([torch.randn(8, 4, dtype=torch.float64, requires_grad=True) for _ in range(STEPS)]):
            parts = [reduce((model(part) * scale).square()) / 4 for part in inputs.split(2)]
            wanted, scale.grad = torch.autograd.grad(sum(parts), [scale, inputs]), None
            run.accumulate(model, inputs, loss_of)
            torch.testing.assert_close([scale.grad, inputs.grad], list(wanted), rtol=1e-5, atol=1e-8)
    assert 8 in sizes and ("micro_batch_size" in seen.kept) == (reduce is torch.sum)


def test_a_parameter_outside_the_model_gets_its_own_gradient():
    def train(is_tuned):
        scale = nn.Parameter(torch.ones(()))
        return training(lambda logits, _: logits * scale)(is_tuned)[0], scale.grad

    expect_tuned(train)


def test_arrays_and_a_normalised_weight_are_tuned():
    def train(is_tuned):
        torch.manual_seed(0)
        model = nn.utils.weight_norm(nn.Linear(3, 1))
        before, optimizer = weights(model), torch.optim.SGD(model.parameters(), 0.1)
        with leanburn.tune(
            "job", batch_size=8, micro_batch_size=1, keep=None if is_tuned else "micro_batch_size", **FLAGS
        ) as run:
            for batch in run.batches((torch.randn(8, 3).numpy(), torch.randn(8, 1).numpy()) for _ in range(STEPS)):
                optimizer.zero_grad()
                run.accumulate(
                    model, batch, lambda part: (model(torch.tensor(part[0])) - torch.tensor(part[1])).square().mean()
                )
                optimizer.step()
        return weights(model) - before, []

    assert not same(train).kept


def test_a_part_that_fails_is_taken_again():
    assert not same(training(prepare=failing(torch.OutOfMemoryError("CUDA out of memory")))).kept
    same(training(prepare=failing(ValueError("too many rows")))).expect_kept("micro_batch_size", "error")


def in_rank(rank):
    torch.distributed.init_process_group("gloo")
    expect_tuned(training(has_scaler=True))
    same(training(prepare=failing(ValueError("in one rank"), "1")))
    same(training(steps=(9, 15)[rank]))
    same(training(lambda logits, step: (step > LATE and torch.distributed.barrier(), logits)[1])).expect_kept(
        "micro_batch_size", "other ranks"
    )


def test_ranks_may_fail_alone_end_early_or_wait_for_each_other():
    on_two_ranks(in_rank)


def test_accelerates_own_accumulation_gives_its_own_weights():
    accelerate = pytest.importorskip("accelerate")

    def train(is_tuned):
        torch.manual_seed(0)
        accelerator, model = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=4), nn.Linear(3, 1)
        loader = torch.utils.data.DataLoader(torch.randn(80, 3), 2)
        model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1), loader)
        before = weights(model)
        with (
            leanburn.tune("job", batch_size=8, micro_batch_size=2, **FLAGS)
            if is_tuned
            else contextlib.nullcontext() as run
        ):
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
