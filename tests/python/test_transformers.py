"""Hugging Face's and TRL's trainers with the callback, against the same without it."""

import contextlib
import copy
import importlib.metadata
import itertools
import os
import pickle

import pytest
from helpers import DEVICE, FLAGS, choices, forced, on_two_ranks, rows, same, torch, weights
from leanburn._networks import memory
from leanburn.transformers import LeanburnCallback
from tiny import model, spelt, text, tokenizer, transformers

# An epoch ends with a short step, whose last batch is short too.
SAMPLES, LATE = 8 * 14 + 3, 7
JOINED = [(4, "packed", 0)]


def causal(samples=SAMPLES):
    return [{"input_ids": (ids := text()), "labels": ids} for _ in range(samples)]


def classes():
    return [{"input_ids": (ids := text()), "label": int(ids[0] % 5 == 0)} for _ in range(SAMPLES)]


def settings(kind=transformers.TrainingArguments, **others):
    usual = {"num_train_epochs": 1, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 4, "optim": "sgd"}
    usual |= {"learning_rate": 0.2, "save_strategy": "no", "logging_steps": 3, "disable_tqdm": True, "bf16": False}
    usual |= {"use_cpu": DEVICE == "cpu", "report_to": "none", "gradient_checkpointing": True}
    # Before transformers 5, one training's precision is left here for the next.
    os.environ.pop("ACCELERATE_MIXED_PRECISION", None)
    return kind("out", **usual | {"gradient_checkpointing_kwargs": {"use_reentrant": False}} | others)


def plain(network, samples=None, collate=None, kind=transformers.Trainer, **others):
    collate = collate or transformers.DataCollatorForSeq2Seq(tokenizer())
    return kind(network, settings(**others), collate, samples or causal())


def training(build, **flags):
    """Gives the function that `same` takes. Its figures are all that the trainer has logged of the training."""

    def train(is_tuned):
        transformers.set_seed(0)
        trainer = build()
        if is_tuned:
            trainer.add_callback(LeanburnCallback("job", **FLAGS, **flags))
        before = weights(trainer.model)
        trainer.train()
        left_out = ("leanburn", "train_runtime", "train_samples", "train_steps", "step_time")
        # Before TRL 1, KTO logs a sum of the logits over the padding too.
        left_out += ("logits/",) * (transformers.__version__ < "5")
        logs = [
            {name: float(value) for name, value in row.items() if not name.startswith(left_out)}
            for row in trainer.state.log_history
        ]
        return weights(trainer.model) - before, logs

    return train


def with_loss(loss, network=model, **others):
    """A Trainer whose loss is this function of the trainer, the model and the batch."""

    class Own(transformers.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            return loss(self, model, inputs)

    return training(lambda: plain(network(), kind=Own, **others))


def of_trl(name, samples, network=None, has_lora=True, **others):
    trl, peft, datasets = map(pytest.importorskip, ("trl", "peft", "datasets"))
    datasets.disable_progress_bars()
    lora = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False) if has_lora else None
    extras = {"reward_funcs": others.pop("reward")} if "reward" in others else {}
    arguments, data = settings(getattr(trl, f"{name}Config"), **others), datasets.Dataset.from_list(samples)
    kind = getattr(trl, f"{name}Trainer")
    return kind(
        network or model(), args=arguments, train_dataset=data, processing_class=tokenizer(), peft_config=lora, **extras
    )


def sft(samples=SAMPLES, **others):
    marked = [{"input_ids": (ids := text()), "completion_mask": [0, 0] + [1] * (len(ids) - 2)} for _ in range(samples)]
    return of_trl("SFT", marked, completion_only_loss=True, **others)


def pairs():
    return [{"prompt": spelt(text(2, 5)), "chosen": spelt(text()), "rejected": spelt(text())} for _ in range(SAMPLES)]


def test_a_causal_model_is_packed_with_no_argument():
    seen = same(training(lambda: plain(model())))
    seen.expect_all_tuned()
    assert seen.has(is_packed=True, spares=True, batches=4)
    assert set(choices()) == {"checkpointing", "padding", "micro_batch_size"}
    assert 0 < float(rows()[-1]["padding_share"]) < 0.4


def test_a_batch_with_no_accumulation_is_split():
    sizes = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 1}
    same(training(lambda: plain(model("GPT2LMHeadModel"), **sizes))).expect_all_tuned(joins=False)
    assert "micro_batch_size" not in choices()


def test_reentrant_checkpointing_is_tuned():
    same(training(lambda: plain(model(), gradient_checkpointing_kwargs={"use_reentrant": True}))).expect_all_tuned()


def test_t5s_encoder_is_joined_and_its_decoder_recomputes_less():
    def build():
        network = model("T5ForConditionalGeneration", decoder_start_token_id=0)
        samples = [{"input_ids": text(), "labels": text(1, 6)} for _ in range(SAMPLES)]
        return plain(network, samples, transformers.DataCollatorForSeq2Seq(tokenizer(), network))

    same(training(build)).expect_all_tuned()


def test_a_tagger_and_a_classifier_keep_each_batchs_mean():
    def tagger():
        samples = [
            {"input_ids": (ids := text()), "labels": [-100] + [word % 2 for word in ids[1:]]} for _ in range(SAMPLES)
        ]
        return plain(
            model("BertForTokenClassification"), samples, transformers.DataCollatorForTokenClassification(tokenizer())
        )

    def classifier():
        return plain(
            model("BertForSequenceClassification"), classes(), transformers.DataCollatorWithPadding(tokenizer())
        )

    for build in (tagger, classifier):
        same(training(build)).expect_all_tuned()


def test_a_vision_language_model_recomputes_less():
    def build():
        parts = {"vision_config": model("CLIPVisionModel").config, "text_config": model().config}
        config = transformers.LlavaConfig(**parts, image_token_index=1, image_seq_length=16)
        samples = [{"input_ids": (ids := [1] * 16 + text()), "labels": [-100] * 16 + ids[16:]} for _ in range(SAMPLES)]
        collate = transformers.DataCollatorForSeq2Seq(tokenizer())
        network = transformers.LlavaForConditionalGeneration(config)
        return plain(
            network, samples, lambda batch: {**collate(batch), "pixel_values": torch.randn(len(batch), 3, 8, 8)}
        )

    seen = same(training(build))
    assert seen.has(spares=True, is_packed=True) and seen.has(spares=True, parts=0) and "checkpointing" not in seen.kept


def test_sft_logs_the_same_figures():
    same(training(sft)).expect_all_tuned()


@pytest.mark.parametrize("others", [{"padding_free": True, "max_length": None}, {"packing": True, "max_length": 12}])
def test_sft_joins_rows_that_are_packed_already(others):
    assert same(training(lambda: sft(**others))).has(batches=4, is_packed=True)


@pytest.mark.parametrize("name", ["DPO", "KTO", "Reward", "GRPO"])
def test_trls_other_trainers_are_tuned(name):
    def build():
        if name == "Reward":
            return of_trl(name, pairs(), model("LlamaForSequenceClassification", num_labels=1), has_lora=False)
        if name == "KTO":
            samples = [
                {"prompt": one["prompt"], "completion": one["chosen"], "label": at % 3 > 0}
                for at, one in enumerate(pairs())
            ]
            return of_trl(name, samples, per_device_train_batch_size=4, gradient_accumulation_steps=2)
        if name == "GRPO":
            prompts = [{"prompt": spelt(text())} for _ in range(30)]
            sizes = {"num_generations": 2, "max_completion_length": 6, "per_device_train_batch_size": 4}
            reward = lambda completions, **_: [one.count("w2") + len(one) / 9 for one in completions]
            return of_trl(name, prompts, reward=reward, gradient_accumulation_steps=1, **sizes)
        return of_trl(name, pairs(), loss_type=["sigmoid", "sft"])

    seen = same(training(build), 1e-3)
    assert seen.has(spares=True), seen.kept
    if name == "DPO" and importlib.metadata.version("trl").startswith("0."):
        seen.expect_kept("padding", "output_hidden_states")
    else:
        assert seen.regrouped() >= 4 and not seen.kept.keys() - {"micro_batch_size"}, seen.kept


def test_bf16_and_dropout_are_tuned():
    same(training(lambda: sft(bf16=True)), 0.05).expect_all_tuned()
    same(training(lambda: plain(model(), bf16=True)), 0.05).expect_all_tuned()
    with forced() as seen:
        training(lambda: plain(model("GPT2LMHeadModel", attn_pdrop=0.1, resid_pdrop=0.1)))(True)
    seen.expect_all_tuned()


def test_determinism_leaves_only_what_repeats_bit_for_bit(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    seen = same(training(lambda: plain(model("GPT2LMHeadModel", resid_pdrop=0.1), gradient_accumulation_steps=3)), 0)
    assert seen.has(spares=True) and seen.kept.keys() == {"micro_batch_size", "padding"}


def test_neftune_and_balanced_experts_keep_their_batches_and_recompute_less():
    noisy = training(lambda: plain(model(), neftune_noise_alpha=5), micro_batch_size=2)
    balanced = training(lambda: plain(model("MixtralForCausalLM", output_router_logits=True)))
    for train, cause in ((noisy, "neftune"), (balanced, "expert")):
        seen = same(train)
        seen.expect_kept("micro_batch_size", cause)
        assert seen.has(spares=True) and not seen.regrouped()


def test_a_loss_that_reads_the_padding_is_seen_whenever_padding_first_comes():
    def late():
        lengths = [(6, 7 if number < 60 else 12) for number in range(SAMPLES)]
        samples = [{"input_ids": text(*one), "start_positions": 1, "end_positions": 2} for one in lengths]
        return in_order(
            plain(model("BertForQuestionAnswering"), samples, transformers.DataCollatorWithPadding(tokenizer()))
        )

    seen = same(training(late))
    assert seen.has(batches=4) and "padded positions" in seen.kept["micro_batch_size"]
    left = transformers.DataCollatorForSeq2Seq(tokenizer("left"))
    same(training(lambda: plain(model("GPT2LMHeadModel"), collate=left))).expect_kept("padding", "padded positions")


def in_order(trainer):
    trainer._get_train_sampler = lambda *_: torch.utils.data.SequentialSampler(trainer.train_dataset)
    return trainer


def test_a_rare_label_beside_the_padding_is_seen_before_it_is_trained():
    def build():
        samples = [{"input_ids": (ids := text()), "labels": [-100, *ids[1:]]} for _ in range(SAMPLES)]
        samples[80] = {"input_ids": [5, 6], "labels": [5, 6]}
        return in_order(plain(model(), samples, transformers.DataCollatorForSeq2Seq(tokenizer("left"))))

    seen = same(training(build), configurations=JOINED)
    assert seen.has(batches=4) and "padded positions" in seen.kept["padding"]


def test_a_hook_keeps_the_settings_unless_it_is_vouched_for_and_is_then_compared():
    def build(leak):
        network = model()
        network.model.layers[0].mlp.register_forward_hook(lambda _, __, output: output + leak * output.mean(0))
        return plain(network)

    seen = same(training(lambda: build(0)))
    assert not seen.passes and "`micro_batch_size=`" in seen.kept["padding"]
    seen.expect_kept("checkpointing", "try turning gradient checkpointing off")
    seen = same(training(lambda: build(0), micro_batch_size=2))
    seen.expect_all_tuned()
    assert seen.has(batches=2), "they are joined while layers recompute"
    same(training(lambda: build(0.01), micro_batch_size=2)).expect_kept("padding", "differed by")


def test_a_network_with_no_row_needs_the_user_to_vouch():
    build = lambda: plain(model("StableLmForCausalLM"))
    same(training(build)).expect_kept("padding", "does not know StableLmModel")
    same(training(build, micro_batch_size=2)).expect_all_tuned()


def test_unsloths_networks_are_left_alone(monkeypatch):
    patch = {"__name__": "unsloth.models.llama", "native": transformers.LlamaModel.forward}
    monkeypatch.setattr(transformers.LlamaModel, "forward", eval("lambda *a, **k: native(*a, **k)", patch))
    seen = same(training(lambda: plain(model())))
    assert not seen.passes and "Unsloth" in seen.kept["padding"]


def test_settings_that_the_user_keeps_stay():
    seen = same(training(lambda: plain(model()), keep=["padding", "checkpointing"]))
    assert seen.has(batches=4) and not seen.has(is_packed=True) and not seen.has(spares=True)
    assert not same(training(lambda: plain(model()), keep=["micro_batch_size"])).has(batches=4)


def test_a_loss_of_the_users_runs_once_on_each_of_its_batches():
    def weighted(_, network, inputs):
        labels = inputs.pop("labels")
        batches.append(inputs["input_ids"].tolist())
        weight = torch.tensor([1.0, 20.0], device=DEVICE)
        return torch.nn.functional.cross_entropy(network(**inputs).logits, labels, weight=weight)

    torch.manual_seed(0)
    batches, collate = [], transformers.DataCollatorWithPadding(tokenizer())
    train = with_loss(weighted, lambda: model("LlamaForSequenceClassification"), samples=classes(), collate=collate)
    same(train).expect_all_tuned()
    assert batches[: len(batches) // 2] == batches[len(batches) // 2 :]


def skips_a_batch(_, network, inputs):
    loss = network(**inputs).loss
    return torch.zeros((), device=DEVICE, requires_grad=True) if inputs["input_ids"].sum() % 3 == 0 else loss


def masks_its_inputs(_, network, inputs):
    inputs["input_ids"].data[:, 0] = 2
    return network(**inputs).loss


def calls_twice(_, network, inputs):
    return network(**inputs).loss + network(**inputs | {"input_ids": inputs["input_ids"] // 2 + 1}).loss


def weighs_by_the_gradient(_, network, inputs):
    loss = network(**inputs).loss
    return loss / torch.autograd.grad(loss, network.model.norm.weight, retain_graph=True)[0].norm()


def penalises_the_gradient(_, network, inputs):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        loss = network(**inputs).loss
        return loss + torch.autograd.grad(loss, network.model.norm.weight, create_graph=True)[0].square().sum()


def trains_adversarially(_, network, inputs):
    table = network.model.norm.weight
    network(**inputs).loss.backward()
    table.data += 0.1 * table.grad / table.grad.norm()
    return network(**inputs).loss


def freezes_a_layer_for_some_batches(_, network, inputs):
    network.model.layers[1].requires_grad_(bool(inputs["input_ids"].sum() % 2))
    return network(**inputs).loss


def clamps_a_weight(_, network, inputs):
    with torch.no_grad():
        network.model.norm.weight.clamp_(max=1.0)
    return network(**inputs).loss


def adds_noise_late(trainer, network, inputs):
    if trainer.state.global_step >= LATE:
        network.model.norm.weight.data += 0.05 * torch.sin(inputs["input_ids"].sum() + network.model.norm.weight.data)
    return network(**inputs).loss


def varies_the_depth(_, network, inputs):
    network.config.num_hidden_layers = 1 + int(inputs["input_ids"].sum() % 2)
    return network(**inputs).loss


def clips_in_a_helper(_, network, inputs):
    for parameter in network.parameters():
        parameter.grad is None or parameter.grad.data.clamp_(-0.001, 0.001)
    return network(**inputs).loss


ODD_LOSSES = [skips_a_batch, masks_its_inputs, calls_twice, weighs_by_the_gradient, penalises_the_gradient]
ODD_LOSSES += [trains_adversarially, freezes_a_layer_for_some_batches, clamps_a_weight, varies_the_depth]


@pytest.mark.parametrize("loss", ODD_LOSSES)
def test_a_loss_that_turns_odd_while_batches_are_joined_gives_the_same_weights(loss):
    def late(trainer, network, inputs):
        is_late = (trainer.state.global_step, next(calls) % 4) >= (LATE, 1)
        return loss(trainer, network, inputs) if is_late else network(**inputs).loss

    def train(is_tuned):
        nonlocal calls
        calls = itertools.count()
        return with_loss(late, lambda: model(attn_implementation="eager"))(is_tuned)

    calls = None
    assert same(train, configurations=JOINED).has(batches=4)


def test_weights_that_a_loss_comes_to_write_are_seen_before_its_batches_are_joined():
    seen = same(with_loss(adds_noise_late), configurations=JOINED)
    assert seen.has(batches=4) and "changes the weights" in seen.kept["micro_batch_size"]


@pytest.mark.parametrize("loss", [clips_in_a_helper, masks_its_inputs, calls_twice])
def test_a_loss_that_is_odd_from_the_start_is_never_joined(loss):
    seen = same(with_loss(loss))
    assert "micro_batch_size" in seen.kept and not seen.has(batches=4) and seen.regrouped()


def test_code_between_the_batches_keeps_them_apart():
    class Clipping(transformers.TrainerCallback):
        def on_substep_end(self, args, state, control, model, **_):
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01)

    class Nudging(transformers.Trainer):
        def training_step(self, model, *others):
            model.model.norm.weight.data *= 1.001
            return super().training_step(model, *others)

    def with_callback():
        trainer = plain(model())
        trainer.add_callback(Clipping())
        return trainer

    def with_hook():
        network = model()
        network.model.norm.weight.register_hook(lambda gradient: gradient.clamp(-0.001, 0.001))
        return plain(network)

    for build, cause in (
        (with_callback, "on_substep_end"),
        (lambda: plain(model(), kind=Nudging), "training_step"),
        (with_hook, "hooks"),
    ):
        seen = same(training(build))
        seen.expect_kept("micro_batch_size", cause)
        assert seen.regrouped() and seen.has(spares=True)


def test_memory_that_runs_out_in_a_pass_costs_no_run():
    def build():
        def run_out(_, inputs):
            if inputs[0][..., 0].numel() > 48:
                raise torch.OutOfMemoryError("CUDA out of memory")

        network = model()
        network.model.layers[1].mlp.register_forward_pre_hook(run_out)
        return plain(network)

    seen = same(training(build, micro_batch_size=2), configurations=JOINED)
    assert seen.regrouped() > 10 and not seen.kept


def test_no_pass_is_tried_that_is_not_foreseen_to_fit(monkeypatch):
    monkeypatch.setattr(memory.Memory, "free", lambda self: self.needed(0, 1.0))
    seen = same(training(lambda: plain(model())), configurations=JOINED)
    assert not seen.has(spares=True) and not seen.has(batches=4)


def test_a_compiled_model_gains_no_graph():
    def build():
        torch.compiler.reset()
        made.append([])
        trainer = plain(model(num_hidden_layers=1), causal(64), gradient_checkpointing=False)
        trainer.model.compile(backend=lambda graph, _: made[-1].append(graph) or graph)
        return trainer

    made = []
    seen = same(training(build, micro_batch_size=2))
    assert 0 < len(made[0]) == len(made[1]) and not seen.passes and "compiled" in seen.kept["micro_batch_size"]


def test_nothing_of_ours_is_in_the_trainer_or_the_model_and_no_error_reaches_the_script(monkeypatch):
    class Look(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            looks.append((list(vars(trainer)), [list(vars(one)) for one in trainer.model.modules()]))
            assert b"leanburn" not in pickle.dumps([trainer.model.state_dict(), trainer.optimizer.state_dict()])
            assert vars(copy.deepcopy(callback)).keys() == {"_job", "_flags"}

    looks, callback, forward = [], LeanburnCallback("job", **FLAGS), transformers.LlamaModel.forward
    for callbacks in ([Look()], [Look(), callback]):
        trainer = plain(model(), eval_strategy="no", metric_for_best_model="score")
        trainer.args.eval_strategy, trainer.args.eval_steps, trainer.eval_dataset = "steps", 5, causal(2)
        trainer.compute_metrics = lambda _: {"score": torch.tensor(0.5).numpy()}
        [trainer.add_callback(one) for one in callbacks]
        with forced() if callback in callbacks else contextlib.nullcontext():
            trainer.train()
    assert looks[: len(looks) // 2] == looks[len(looks) // 2 :] and transformers.LlamaModel.forward is forward
    assert {row["metric"] for row in rows("epochs")} >= {"0.5"}


@pytest.mark.parametrize(
    "name", ["passes.Passes.compute", "texts.Texts.__init__", "call.Call.output_of", "tuner.Tuner.begin_step"]
)
def test_a_fault_of_ours_leaves_the_training_as_it_is(name, monkeypatch):
    monkeypatch.setattr(f"leanburn._networks.{name}", lambda *_, **__: 1 / 0)
    with pytest.raises(AssertionError, match="no fault of your script"):
        same(training(lambda: plain(model())))
    train = training(lambda: plain(model()))
    assert torch.equal(train(True)[0], train(False)[0])


def in_rank(rank):
    def failing():
        def run_out(_, inputs):
            if rank == 1 and inputs[0].numel() > 24:
                raise torch.OutOfMemoryError("CUDA out of memory")

        trainer = sft(2 * SAMPLES)
        trainer.model.get_input_embeddings().register_forward_pre_hook(run_out)
        return trainer

    reentrant = {"gradient_checkpointing_kwargs": {"use_reentrant": True}}
    same(training(lambda: plain(model(), causal(2 * SAMPLES), **reentrant))).expect_all_tuned()
    seen = same(training(lambda: plain(model("GPT2LMHeadModel"), causal(2 * SAMPLES), gradient_checkpointing=False)))
    assert seen.has(batches=4)
    same(training(failing, micro_batch_size=2))


def test_two_ranks_keep_their_weights_and_figures_if_one_falls_back():
    pytest.importorskip("trl")
    on_two_ranks(in_rank)
