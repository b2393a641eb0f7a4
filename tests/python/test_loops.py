"""Loops of the user's own, and Lightning's, around a known network. Each is held against the same with no leanburn."""

import contextlib
import functools
import io

import leanburn
import pytest
from helpers import DEVICE, FLAGS, forced, on_two_ranks, same, torch, weights
from tiny import model, padded, text, transformers
from torch.nn import functional

STEPS, LATE = 16, 9


def looped(loss, build=lambda: model("BertModel"), prepare=lambda network: network, width=0):
    """Gives the function that `same` takes. `loss` has the network, a batch and the step's number."""

    def train(is_tuned):
        torch.manual_seed(0)
        network = prepare(build().train())
        torch.manual_seed(torch.distributed.get_rank() if torch.distributed.is_initialized() else 0)
        data = [padded([text(2, 20) for _ in range(12)], width=width) for _ in range(STEPS)]
        before, optimizer, losses = weights(network), torch.optim.SGD(network.parameters(), 0.05), []
        with leanburn.tune("job", **FLAGS) if is_tuned else contextlib.nullcontext() as run:
            for step, batch in enumerate(run.batches(data) if run else data):
                losses.append(loss(network, batch, step))
                losses[-1].requires_grad and losses[-1].backward()
                optimizer.step()
                optimizer.zero_grad()
        return weights(network) - before, [one.detach() for one in losses]

    return train


def recomputing(name="LlamaModel", **others):
    network = model(name, **others)
    network.gradient_checkpointing_enable({"use_reentrant": False})
    return network


def pooled(states, batch):
    # It divides by each position's norm before it masks any.
    return ((states / states.norm(dim=-1, keepdim=True)) * batch["attention_mask"][..., None]).sum(1)


def negatives(embedded):
    queries, passages = functional.normalize(embedded).chunk(2)
    return functional.cross_entropy(5 * queries @ passages.T, torch.arange(len(queries), device=DEVICE))


def in_batch_negatives(network, batch, _):
    return negatives(pooled(network(**batch)[0], batch))


@pytest.mark.parametrize("name", ["BertModel", "LlamaModel"])
def test_in_batch_negatives_are_tuned(name):
    same(looped(in_batch_negatives, lambda: recomputing(name))).expect_all_tuned(joins=False)


def test_an_output_may_be_changed_in_place():
    def loss(network, batch, _):
        states = network(batch["input_ids"], batch["attention_mask"], return_dict=False)[0]
        states[batch["attention_mask"] == 0] = 0
        return negatives(states.sum(1))

    assert same(
        looped(
            loss,
            lambda: model("BertModel", attn_implementation="eager"),
            lambda one: setattr(one, "pooler", None) or one,
        )
    ).regrouped()


def test_a_mean_over_the_padding_keeps_it():
    seen = same(looped(lambda network, batch, _: negatives(network(**batch)[0].mean(1)), recomputing))
    assert "padded positions" in seen.kept["padding"] and seen.has(spares=True) and not seen.regrouped()


def test_a_head_that_starts_at_zero_shows_nothing_of_the_padding():
    loss = lambda network, batch, step: negatives(network(**batch)[0].mean(1)) * (step > 4)
    assert not same(looped(loss)).regrouped()


@pytest.mark.parametrize("first", [0, LATE])
def test_a_call_that_gets_no_gradient_keeps_its_padding(first):
    def loss(network, batch, step):
        target = 0 if step < first else network(**batch)[0].detach().mean(1)
        return (pooled(network(**batch)[0], batch) - target).square().mean()

    assert 0 < same(looped(loss), configurations=[(1, "sorted in 2", 1)]).regrouped() <= STEPS - 2


def test_an_evaluation_that_leaves_gradients_on_keeps_its_padding():
    def loss(network, batch, step):
        states = network.train(step != LATE)(**batch)[0]
        return states.detach().mean() if step == LATE else negatives(pooled(states, batch))

    assert same(looped(loss), configurations=[(1, "sorted in 2", 1)]).regrouped() > LATE


def test_a_gradient_may_be_taken_with_respect_to_any_output():
    def of_embeddings(network, batch, _):
        output = network(**batch, output_hidden_states=True)
        first = negatives(pooled(output[0], batch))
        return first * torch.autograd.grad(first, output.hidden_states[0], retain_graph=True)[0].norm()

    def of_states(network, batch, _):
        states, pooler_output = network(**batch, return_dict=False)
        first = negatives(pooler_output)
        return first * torch.autograd.grad(first, states, retain_graph=True)[0].norm()

    same(looped(of_embeddings)).expect_kept("padding", "output_hidden_states")
    for name in ("BertModel", "AlbertModel"):
        assert same(looped(of_states, functools.partial(model, name))).regrouped()


def test_an_output_can_be_saved_with_its_cache():
    def loss(network, batch, step):
        output, file = network(**batch), io.BytesIO()
        if step < LATE:
            return negatives(pooled(output[0], batch))
        torch.save(output, file)
        assert b"leanburn" not in file.getvalue()
        keys = torch.load(io.BytesIO(file.getvalue()), weights_only=False)[1].layers[0].keys
        return negatives(pooled(output[0], batch)) * keys.detach().abs().mean()

    seen = same(looped(loss, lambda: model("LlamaModel")), configurations=[(1, "packed", 1)])
    assert seen.regrouped() == LATE - 1 and "reads the cache" in seen.kept["padding"]


def test_a_change_of_the_config_is_seen_in_that_call():
    def loss(network, batch, step):
        network.config.is_causal = step < LATE
        return in_batch_negatives(network, batch, step)

    seen = same(looped(loss, lambda: model("LlamaModel")), configurations=[(1, "packed", 1)])
    assert seen.regrouped() == LATE - 2 and "direction" in seen.kept["padding"]


def test_a_loss_that_comes_to_read_the_padding_is_told_of_after_one_step():
    def loss(network, batch, step):
        states = network(**batch)[0]
        return negatives(states.mean(1) if step >= LATE else pooled(states, batch))

    with forced([(1, "sorted in 2", 1)]) as seen:
        looped(loss)(True)
    assert seen.regrouped() == LATE - 1 and "in one step" in seen.errors and "padding" in seen.kept


def test_a_cache_that_is_read_late_is_the_networks_own():
    def loss(network, batch, step):
        output = network(**batch)
        first = negatives(pooled(output[0], batch))
        if step < LATE:
            return first
        mask = functional.pad(batch["attention_mask"], (0, 1), value=1)
        return first + negatives(
            network(batch["input_ids"][:, :1], mask, past_key_values=output.past_key_values)[0][:, 0]
        )

    seen = same(looped(loss, lambda: model("LlamaModel")), configurations=[(1, "packed", 1)])
    assert seen.regrouped() and "cache" in seen.kept["padding"]


def test_cached_gradients_keep_their_dropout():
    def loss(network, batch, _):
        with torch.random.fork_rng(), torch.no_grad():
            embedded = pooled(network(**batch)[0], batch)
        value = negatives(embedded.requires_grad_())
        value.backward()
        pooled(network(**batch)[0], batch).backward(embedded.grad)
        return value.detach()

    same(looped(loss, lambda: model("BertModel", hidden_dropout_prob=0.2))).expect_kept(
        "padding", "same random numbers"
    )


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_network_inside_the_users_own_checkpoint_runs_as_written(is_reentrant):
    def loss(network, batch, _):
        scale = torch.ones((), device=DEVICE, requires_grad=True)
        embed = lambda scale: pooled(network(**batch)[0], batch) * scale
        return negatives(torch.utils.checkpoint.checkpoint(embed, scale, use_reentrant=is_reentrant))

    assert not same(looped(loss, lambda: model("BertModel", hidden_dropout_prob=0.2))).passes


def test_a_hook_or_a_layer_that_comes_late_is_seen_in_that_call():
    class Centred(torch.nn.Module):
        def forward(self, states):
            return states - states.mean(0)

    changes = [
        lambda network: network.encoder.layer[0].output.register_forward_hook(lambda _, __, one: one - one.mean(0)),
        lambda network: setattr(network.embeddings, "dropout", Centred()),
        lambda network: setattr(network.embeddings.dropout, "forward", Centred().forward),
    ]
    for change in changes:

        def loss(network, batch, step, change=change):
            step == LATE and change(network)
            return in_batch_negatives(network, batch, step)

        seen = same(looped(loss), configurations=[(1, "sorted in 2", 1)])
        assert seen.regrouped() == LATE - 2 and "padding" in seen.kept


@pytest.mark.parametrize("way", ["the model", "a function", "each layer"])
def test_what_is_compiled_gains_no_graph(way):
    def backend(graph, _):
        made[-1].append(graph)
        return graph

    def prepare(network):
        torch.compiler.reset()
        made.append([])
        for layer in network.model.layers if way == "each layer" else ():
            layer.compile(backend=backend)
        return torch.compile(network, backend=backend) if way == "the model" else network

    def loss(network, batch, _):
        return network(**batch, labels=batch["input_ids"].where(batch["input_ids"] > 0, -100), use_cache=False).loss

    made, compiled = [], torch.compile(loss, backend=backend) if way == "a function" else loss
    build = lambda: model("LlamaForCausalLM", num_hidden_layers=1)
    seen = same(looped(lambda network, batch, _: compiled(network, batch, 0), build, prepare, width=24))
    assert 0 < len(made[0]) == len(made[1]) and not seen.passes


def test_a_runs_parts_keep_to_the_users_alignment_and_to_few_shapes():
    def train(_):
        network = model("BertModel", max_position_embeddings=512)
        with leanburn.tune("job", **FLAGS) as run:
            for _ in run.batches(range(60)):
                texts = [text(2, 3 + int(200 * torch.rand(()) ** 2)) for _ in range(16)]
                batch = padded(texts, width=-(-max(map(len, texts)) // 16) * 16)
                in_batch_negatives(network, batch, 0).backward()

    torch.manual_seed(0)
    with forced([(1, "sorted in 4", 1)]) as seen:
        train(True)
    shapes = {shape for one in seen.passes for shape in one["shapes"]}
    assert seen.regrouped() > 50 and len(shapes) <= 32 and all(shape.width % 16 == 0 for shape in shapes), shapes


def test_lightning_gets_what_happens_inside_a_call():
    lightning = pytest.importorskip("lightning")
    from leanburn.lightning import LeanburnCallback

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network, self.losses = recomputing("BertModel"), []

        def training_step(self, batch, index):
            self.losses.append((loss := in_batch_negatives(self.network, batch, index)).detach())
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.05)

    def train(is_tuned):
        lightning.seed_everything(0)
        module, loader = Module(), torch.utils.data.DataLoader([text(2, 20) for _ in range(200)], 8, collate_fn=padded)
        callbacks = [LeanburnCallback("job", micro_batch_size=8, **FLAGS)] * is_tuned
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": DEVICE}
        before = weights(module)
        lightning.Trainer(max_epochs=1, accumulate_grad_batches=2, callbacks=callbacks, **quiet).fit(module, loader)
        return weights(module) - before, module.losses

    seen = same(train)
    assert seen.regrouped() > 8 and seen.has(spares=True) and seen.kept.keys() == {"micro_batch_size"}
    seen.expect_kept("micro_batch_size", "`run.accumulate`")


def test_sentence_transformers_is_tuned():
    if transformers.__version__ < "5":
        pytest.skip("this version of transformers is older than sentence-transformers takes")
    library, datasets = map(pytest.importorskip, ("sentence_transformers", "datasets"))
    from test_transformers import settings, training
    from tiny import spelt, tokenizer

    def build(loss):
        model("BertModel").save_pretrained("tiny")
        tokenizer().save_pretrained("tiny")
        network = library.SentenceTransformer("tiny", device=DEVICE)
        data = datasets.Dataset.from_dict(
            {name: [spelt(text(2, 20)) for _ in range(120)] for name in ("anchor", "positive")}
        )
        sizes = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 1}
        arguments = settings(library.SentenceTransformerTrainingArguments, **sizes)
        loss = getattr(library.sentence_transformer.losses, loss)(network)
        return library.SentenceTransformerTrainer(network, arguments, data, loss=loss)

    same(training(functools.partial(build, "MultipleNegativesRankingLoss"))).expect_all_tuned(joins=False)
    assert not same(training(functools.partial(build, "CachedMultipleNegativesRankingLoss"))).regrouped()


def counting_collectives(train):
    from leanburn._networks import internals

    def counted(is_tuned):
        before, (update, losses) = internals.collectives(), train(is_tuned)
        made = sum((internals.collectives() - before).values())
        assert made > 0
        return update, [losses, made]

    return counted


def in_rank(rank):
    from torch.distributed import fsdp

    def sharded(network):
        mesh = torch.distributed.init_device_mesh("cpu", (2,))
        for one in (*network.model.layers, network):
            fsdp.fully_shard(one, mesh=mesh)
        return network

    def sharded_the_older_way(network):
        policy = fsdp.wrap.ModuleWrapPolicy({type(network.model.layers[0])})
        return fsdp.FullyShardedDataParallel(network, auto_wrap_policy=policy, device_id=torch.device("cpu"))

    def loss(network, batch, step):
        # One rank leaves some calls as they are written, and the other does not wait for it.
        flags = {"output_attentions": True} if rank == 1 and step % 3 == 0 else {}
        return network(**batch, labels=batch["input_ids"].where(batch["input_ids"] > 0, -100), **flags).loss

    torch.distributed.init_process_group("gloo")
    build = lambda: recomputing("LlamaForCausalLM", attn_implementation="eager")

    def parallel(network):
        # No look at the layers can see this.
        function = network.model.layers[0].mlp.act_fn
        del network.model.layers[0].mlp.act_fn
        network.model.layers[0].mlp.act_fn = lambda states: (torch.distributed.barrier(), function(states))[1]
        return network

    same(counting_collectives(looped(loss, build, parallel))).expect_kept("checkpointing", "calls other ranks")
    # In torch 2.6, the newer FSDP does not run on a CPU.
    for prepare in [torch.nn.parallel.DistributedDataParallel, sharded_the_older_way] + [sharded] * (
        torch.__version__ >= "2.7"
    ):
        same(counting_collectives(looped(loss, build, prepare, width=40))).expect_all_tuned(joins=False)


def test_each_rank_makes_the_same_collective_calls_under_ddp_and_fsdp():
    on_two_ranks(in_rank)
