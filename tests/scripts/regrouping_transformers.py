"""Hugging Face's and TRL's trainers with the callback, against the same without it."""

import os

import datasets
import peft
import tokenizers
import torch
import transformers
import trl
from leanburn.transformers import LeanburnCallback
from regrouping import FLAGS, Cut, case, choices, forced, main, same, weights

# An epoch ends with a short step, whose last batch is short too.
WORDS, SAMPLES = 30, 8 * 14 + 3
SMALL = {
    "vocab_size": WORDS,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "pad_token_id": 0,
}
NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
datasets.disable_progress_bars()


def tokenizer(side="right"):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(WORDS)}, "w1"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="w0", eos_token="w1", padding_side=side)


def text(shortest=3, longest=12):
    return torch.randint(2, WORDS, (int(torch.randint(shortest, longest, ())),)).tolist()


def llama(kind=transformers.LlamaForCausalLM, **others):
    return kind(transformers.LlamaConfig(**SMALL | others))


def gpt2(kind=transformers.GPT2LMHeadModel, dropout=0.0):
    rates = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    return kind(transformers.GPT2Config(vocab_size=WORDS, n_positions=32, n_embd=8, n_layer=2, n_head=2, pad_token_id=0, **rates))


def causal(samples=SAMPLES):
    return [{"input_ids": (ids := text()), "labels": ids} for _ in range(samples)]


def settings(kind=transformers.TrainingArguments, **others):
    usual = {
        "num_train_epochs": 1,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 4,
        "optim": "sgd",
        "learning_rate": 0.2,
        "save_strategy": "no",
        "logging_steps": 3,
        "disable_tqdm": True,
        "use_cpu": True,
        "bf16": False,
        "report_to": "none",
        "gradient_checkpointing": True,
        "gradient_checkpointing_kwargs": {"use_reentrant": False},
    }
    # Before transformers 5, one training's precision is left here for the next.
    os.environ.pop("ACCELERATE_MIXED_PRECISION", None)
    return kind("out", **usual | others)


def plain(model, samples, collate=None, kind=transformers.Trainer, loss=None, **others):
    collate = collate or transformers.DataCollatorForSeq2Seq(tokenizer())
    return kind(model, settings(**others), collate, samples, compute_loss_func=loss)


def training(build, **flags):
    """Gives the function that `same` takes. Its figures are all that the trainer has logged of the training."""

    def train(is_tuned):
        transformers.set_seed(0)
        trainer = build()
        if is_tuned:
            trainer.add_callback(LeanburnCallback("job", **FLAGS, **flags))
        before = weights(trainer.model)
        trainer.train()
        assert "compute_loss" not in vars(trainer)
        is_timing = ("leanburn", "train_runtime", "train_samples", "train_steps")
        logs = [
            {name: float(value) for name, value in row.items() if not name.startswith(is_timing)}
            for row in trainer.state.log_history
        ]
        return weights(trainer.model) - before, logs

    return train


def sft(samples=None, model=llama, **others):
    rows = datasets.Dataset.from_list(samples or [{"input_ids": text()} for _ in range(SAMPLES)])
    lora = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM", init_lora_weights=False)
    return trl.SFTTrainer(
        model(), settings(trl.SFTConfig, **others), train_dataset=rows, processing_class=tokenizer(), peft_config=lora
    )


def words(ids):
    return " ".join(f"w{i}" for i in ids)


def pairs(kind, config, model, **others):
    splitting = tokenizer()
    splitting.backend_tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    rows = [{"prompt": words(text(2, 5)), "chosen": " " + words(text()), "rejected": " " + words(text())} for _ in range(SAMPLES)]
    lora = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"]) if kind is trl.DPOTrainer else None
    return kind(
        model,
        args=settings(config, **others),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=splitting,
        peft_config=lora,
    )


@case
def a_causal_model_is_packed_with_no_argument():
    seen = same(training(lambda: plain(llama(), causal())))
    seen.expect_all_tuned()
    assert seen.has_taken(cut=Cut.PACKED, fewer=True) and seen.has_taken(size=1)
    assert list(choices("job")) == ["checkpointing", "padding", "micro_batch_size"]


@case
def a_batch_with_no_accumulation_is_split():
    same(
        training(lambda: plain(gpt2(), causal(), per_device_train_batch_size=8, gradient_accumulation_steps=1))
    ).expect_all_tuned()


@case
def reentrant_checkpointing_is_tuned():
    same(training(lambda: plain(llama(), causal(), gradient_checkpointing_kwargs={"use_reentrant": True}))).expect_all_tuned()


@case
def t5_and_a_tagger_keep_each_batchs_mean_over_tokens():
    def t5():
        config = transformers.T5Config(
            vocab_size=WORDS, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2, dropout_rate=0, decoder_start_token_id=0
        )
        model, samples = (
            transformers.T5ForConditionalGeneration(config),
            [{"input_ids": text(), "labels": text(1, 6)} for _ in range(SAMPLES)],
        )
        arguments = settings(transformers.Seq2SeqTrainingArguments)
        return transformers.Seq2SeqTrainer(model, arguments, transformers.DataCollatorForSeq2Seq(tokenizer(), model), samples)

    def tagger():
        model = transformers.BertForTokenClassification(transformers.BertConfig(**SMALL, **NO_DROPOUT, num_labels=3))
        samples = [{"input_ids": (ids := text()), "labels": [-100] + [word % 3 for word in ids[1:]]} for _ in range(SAMPLES)]
        return plain(model, samples, transformers.DataCollatorForTokenClassification(tokenizer()))

    for build in (t5, tagger):
        same(training(build)).expect_all_tuned()


@case
def a_classifier_keeps_its_mean_over_samples():
    def build():
        model = transformers.BertForSequenceClassification(transformers.BertConfig(**SMALL, **NO_DROPOUT))
        samples = [{"input_ids": (ids := text()), "label": ids[0] % 2} for _ in range(SAMPLES)]
        return plain(model, samples, transformers.DataCollatorWithPadding(tokenizer()))

    same(training(build)).expect_all_tuned()


@case
def a_mean_is_not_taken_for_a_sum_where_the_checked_parts_are_even():
    def build(labels):
        model = transformers.BertForSequenceClassification(transformers.BertConfig(**SMALL, **NO_DROPOUT, num_labels=labels))
        samples = [{"input_ids": (ids := text()), "label": ids[0] % 2 if labels > 1 else ids[0] / 9} for _ in range(40)]
        return plain(model, samples, transformers.DataCollatorWithPadding(tokenizer()), seed=seed)

    for seed in range(8):
        assert same(training(lambda: build(1 + seed % 2)), configurations=[(2, Cut.SORTED, 1)]).taken  # noqa: B023


@case
def sft_logs_the_same_figures():
    def completions():
        return [{"input_ids": (ids := text()), "completion_mask": [0, 0] + [1] * (len(ids) - 2)} for _ in range(SAMPLES)]

    seen = same(training(lambda: sft(completions(), completion_only_loss=True)))
    seen.expect_all_tuned()
    assert seen.has_taken(cut=Cut.PACKED)


@case
def sft_joins_rows_that_are_packed_already():
    for others in ({"padding_free": True, "max_length": None}, {"packing": True, "max_length": 12}):
        assert same(training(lambda: sft(**others))).has_taken(size=8)  # noqa: B023


@case
def dpo_and_a_reward_model_keep_their_pairs():
    dpo = same(training(lambda: pairs(trl.DPOTrainer, trl.DPOConfig, llama())), 1e-3)
    model = transformers.LlamaForSequenceClassification
    same(training(lambda: pairs(trl.RewardTrainer, trl.RewardConfig, llama(model, num_labels=1)))).expect_all_tuned()
    # Before TRL 1, a DPO batch has no `input_ids`.
    assert dpo.has_taken(fewer=True) and (not dpo.kept or trl.__version__.startswith("0."))


@case
def a_dpo_loss_with_a_mean_over_tokens_is_kept():
    seen = same(training(lambda: pairs(trl.DPOTrainer, trl.DPOConfig, llama(), loss_type=["sigmoid", "sft"])), 1e-3)
    assert "micro_batch_size" in seen.kept and "checkpointing" not in seen.kept


@case
def bf16_and_dropout_are_tuned():
    same(training(lambda: sft(bf16=True)), 0.05).expect_all_tuned()
    with forced() as seen:
        training(lambda: plain(gpt2(dropout=0.1), causal()))(True)
    seen.expect_all_tuned()


@case
def determinism_leaves_only_what_repeats_bit_for_bit():
    torch.use_deterministic_algorithms(True)
    try:
        seen = same(training(lambda: plain(gpt2(dropout=0.1), causal(), gradient_accumulation_steps=3)), 0)
    finally:
        torch.use_deterministic_algorithms(False)
    assert seen.has_taken(fewer=True) and seen.kept.keys() == {"micro_batch_size", "padding"}


@case
def neftune_and_experts_keep_their_batches_and_recompute_less():
    def experts():
        config = transformers.MixtralConfig(**SMALL, num_key_value_heads=2, num_local_experts=4, output_router_logits=True)
        return plain(transformers.MixtralForCausalLM(config), causal())

    for build, cause in ((lambda: plain(llama(), causal(), neftune_noise_alpha=5), "random"), (experts, "experts")):
        seen = same(training(build))
        seen.expect_kept("micro_batch_size", cause)
        assert seen.has_taken(fewer=True)


@case
def padding_that_comes_late_or_on_the_left_is_checked():
    def late():
        samples = [
            {"input_ids": (ids := text(6, 7 if number < 60 else 12)), "start_positions": 1, "end_positions": ids[0] % 5}
            for number in range(SAMPLES)
        ]
        model = transformers.BertForQuestionAnswering(transformers.BertConfig(**SMALL, **NO_DROPOUT))
        trainer = plain(model, samples, transformers.DataCollatorWithPadding(tokenizer()))
        trainer._get_train_sampler = lambda *_: torch.utils.data.SequentialSampler(samples)
        return trainer

    seen = same(training(late))
    assert seen.has_taken(size=8) and "padding beside it" in seen.kept["micro_batch_size"]
    same(training(lambda: plain(gpt2(), causal(), transformers.DataCollatorForSeq2Seq(tokenizer("left")))))


@case
def a_model_that_mixes_a_packed_row_is_not_packed():
    def build():
        model = llama()
        # It leaks too little for a comparison in bf16 to show.
        model.model.norm.register_forward_hook(lambda _, __, output: output + 1e-3 * output.cumsum(1))
        return plain(model, causal(), bf16=True)

    seen = same(training(build), 0.05)
    assert seen.has_taken(cut=Cut.SORTED) and not seen.has_taken(cut=Cut.PACKED) and not seen.kept


@case
def a_loss_of_the_users_needs_the_argument():
    def loss(outputs, labels, num_items_in_batch):
        logits = outputs.logits[:, :-1].flatten(0, 1)
        return torch.nn.functional.cross_entropy(logits, labels[:, 1:].flatten(), reduction="sum") / num_items_in_batch

    seen = same(training(lambda: plain(llama(), causal(), loss=loss)))
    assert not seen.taken and "`micro_batch_size=`" in seen.errors
    same(training(lambda: plain(llama(), causal(), loss=loss), micro_batch_size=2)).expect_all_tuned()
    seen = same(training(lambda: plain(llama(), causal()), keep=["padding", "checkpointing"]))
    assert {(one.cut, one.recomputed) for one in seen.taken} == {(Cut.AS_GIVEN, 2)}


@case
def a_long_part_recomputes_again_and_memory_that_runs_out_costs_no_run():
    def build():
        model, samples = llama(), causal()
        samples[::17] = [{"input_ids": (ids := text(60, 61)), "labels": ids} for _ in samples[::17]]

        def run_out(_):
            raise torch.OutOfMemoryError("CUDA out of memory")

        def watch(layer, inputs, output):
            tokens = inputs[0][..., 0].numel()
            flags.append((tokens, model.model.layers[1].gradient_checkpointing))
            # By then the later layers have their gradients.
            if tokens > 50 and not flags[-1][1] and output.requires_grad:
                output.register_hook(run_out)

        model.model.layers[0].input_layernorm.register_forward_hook(watch)
        return plain(model, samples)

    flags = []
    seen = same(training(build), configurations=[(1, Cut.SORTED, 0)])
    late = flags[-len(flags) // 8 :]
    assert len(seen.taken) > 10 and any(tokens > 50 for tokens, _ in late) and not all(recomputes for _, recomputes in late)


@case
def a_compiled_model_gains_one_graph_and_tf32_is_no_fault():
    def graphs(is_tuned):
        torch.compiler.reset()
        made.append([])
        return training(build)(is_tuned)

    def build():
        trainer = plain(llama(num_hidden_layers=1), causal(64), gradient_checkpointing=False)
        trainer.model.compile(backend=lambda graph, _: made[-1].append(graph) or graph)
        return trainer

    made = []
    torch.backends.fp32_precision = "tf32"
    seen = same(graphs, 1e-2)
    torch.backends.fp32_precision = "none"
    assert not seen.kept and seen.taken and 0 < len(made[0]) <= len(made[1]) <= len(made[0]) + 1, (
        seen.kept,
        list(map(len, made)),
    )


def in_rank(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")

    def failing():
        def run_out(_, inputs):
            if rank == 1 and len(inputs[0]) > 2:
                raise ValueError("in one rank")

        trainer = sft([{"input_ids": text()} for _ in range(2 * SAMPLES)])
        trainer.model.get_input_embeddings().register_forward_pre_hook(run_out)
        return trainer

    same(training(lambda: plain(llama(), causal(2 * SAMPLES)))).expect_all_tuned()
    same(training(lambda: plain(gpt2(), causal(2 * SAMPLES), gradient_checkpointing=False))).expect_all_tuned()
    same(training(failing))
    assert rank == 1 or "in one rank" in str(choices("job")["micro_batch_size"]["why"])


@case
def two_ranks_keep_their_weights_and_figures_if_one_falls_back():
    torch.multiprocessing.start_processes(in_rank, nprocs=2, start_method="spawn")


if __name__ == "__main__":
    main()
