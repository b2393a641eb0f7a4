"""Proves each row of the table in f64, on batches built to break it. The comparison at run time is off."""

import contextlib
import copy
import functools
import importlib
import inspect
import re
from unittest import mock

import leanburn
import pytest
from helpers import DEVICE, FLAGS, ROOT, forced, torch
from leanburn._networks import checkpointing, padding, table, texts
from leanburn._networks.micro_batch_size import Foresight
from leanburn._networks.tuner import Tuner
from tiny import WORDS, config_of, padded, text, transformers

# The libraries compute norms, softmax and RoPE in f32 whatever the weights are.
ROUNDING = 1e-4
LAYOUTS = [(3, "as given", 1), (1, "trimmed", 0), (3, "sorted in 4", 0.5), (1, "packed", 1), (3, "packed", 0)]
# The table alone has to be right, so nothing is compared, watched or kept while it is proved.
UNGUARDED = {
    "passes.Passes._agrees": lambda *_: True,
    "texts.PaddingWatch.is_unread": lambda *_: True,
    "texts.PaddingWatch.end_step": lambda _: False,
    "reasons.Reasons.end_step": lambda *_: None,
}
SLIDING = {"layer_types": ["sliding_attention", "full_attention"]}
LINEAR = {"layer_types": ["linear_attention", "full_attention"]}
M_ROPE = {"rope_scaling": {"rope_type": "default", "mrope_section": [2, 1, 1], "rope_theta": 1e4}}
NO_CACHE = {"use_cache": False}
RELATIVE = {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_biased_input": False}
# What a config needs to be small, or to have the parts that could go wrong.
CONFIGS = {
    "Qwen2Model": SLIDING | {"use_sliding_window": True},
    "Gemma3TextModel": SLIDING,
    **dict.fromkeys(["T5Stack", "MT5Stack"], NO_CACHE),
    "Gemma4TextModel": {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "layer_types": SLIDING["layer_types"] * 2},
    "DebertaModel": RELATIVE,
    "DebertaV2Model": RELATIVE | {"position_buckets": 4, "conv_kernel_size": 3},
    "Lfm2Model": {"layer_types": ["conv", "full_attention"], "block_multiple_of": 4},
    **dict.fromkeys(["Qwen3NextModel", "Qwen3_5TextModel", "Qwen3_5MoeTextModel"], LINEAR),
    **dict.fromkeys(["Qwen2VLTextModel", "Qwen2_5_VLTextModel", "Qwen3VLTextModel"], M_ROPE),
    "Qwen2_5_VisionTransformerPretrainedModel": {"window_size": 8, "fullatt_block_indexes": [1]},
    "Qwen3VLVisionModel": {"num_position_embeddings": 16, "deepstack_visual_indexes": [0]},
    "BigBirdModel": {"block_size": 2, "num_random_blocks": 1},
    "NllbMoeEncoder": {"encoder_sparse_step": 1, "expert_capacity": 24},
}


@pytest.fixture(autouse=True)
def masks_that_fit_in_f32(monkeypatch):
    """Eager attention takes its softmax in f32, where f64's lowest number would make a padded row NaN."""
    finfo = torch.finfo
    monkeypatch.setattr(torch, "finfo", lambda dtype: finfo(torch.float32 if dtype == torch.float64 else dtype))


FOLDERS = {name.partition(".")[2]: name.partition(".")[0] for name in table.NETWORKS}


def network_of(name, attention="eager", dtype=torch.float64, **others):
    module = f"transformers.models.{FOLDERS[name]}.modeling_{FOLDERS[name]}"
    kind = getattr(pytest.importorskip(module, reason=f"this version of transformers has no {name}"), name)
    if not issubclass(kind, transformers.PreTrainedModel):
        pytest.skip(f"in this version of transformers, {name} is no model")
    torch.manual_seed(0)
    config = config_of(kind, **copy.deepcopy(CONFIGS.get(name, {})) | others)
    config._attn_implementation = attention if kind._supports_sdpa else "eager"
    config._experts_implementation = "eager"
    network = kind(config)
    if getattr(network, "embed_tokens", 0) is None:
        network.embed_tokens = torch.nn.Embedding(WORDS, 16)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, 1.0 if parameter.ndim == 1 else 0.0, 0.3)
    return network.to(DEVICE, dtype).train()


def hostile_texts(network):
    """Steps of three batches, by their names."""

    def step(change=lambda batch: batch, side="right", lengths=((1, 9, 4, 23), (12, 2, 2, 7), (3, 5, 1, 1)), width=0):
        return [change(padded([text(length, length + 1) for length in batch], side, width)) for batch in lengths]

    def with_field(name, make):
        return lambda batch: batch | {name: make(batch["input_ids"], batch["attention_mask"])}

    def counted(_, mask):
        return (mask.cumsum(1) - 1).clamp(min=0)

    def restarting(ids, _):
        return torch.arange(ids.shape[1], device=DEVICE).expand(ids.shape) % 4

    def packed_already(batch):
        positions = with_field("position_ids", restarting)(batch)["position_ids"]
        return {"input_ids": batch["input_ids"], "position_ids": positions, "use_cache": False}

    def embedded(batch):
        return {"inputs_embeds": network.get_input_embeddings()(batch.pop("input_ids")).detach(), **batch}

    steps = {
        "uneven": step(),
        "padded to one width": step(width=40),
        "on the left": step(side="left"),
        "padding that looks like text": step(with_field("input_ids", lambda ids, mask: ids + 7 * (1 - mask))),
        "text that looks like padding": step(with_field("input_ids", lambda ids, _: ids * (ids % 5 > 0))),
        "gaps": step(with_field("attention_mask", lambda _, mask: mask * (mask.cumsum(1) % 3 > 0))),
        "no mask": step(lambda batch: {"input_ids": batch["input_ids"]}, lengths=((5,), (17,), (2,))),
        "every layer's output": step(lambda batch: batch | {"output_hidden_states": True}),
        "as a tuple": step(lambda batch: batch | {"return_dict": False}),
        "embedded": step(embedded),
    }
    takes = inspect.signature(network.forward).parameters
    if "position_ids" in takes:
        steps["counted positions"] = step(with_field("position_ids", counted), side="left")
        restarts = step(with_field("position_ids", restarting))
        steps["positions that restart under a mask"] = [
            batch | NO_CACHE if "use_cache" in takes else batch for batch in restarts
        ]
    if hasattr(network.config, "type_vocab_size"):
        steps["two kinds of token"] = step(with_field("token_type_ids", lambda ids, _: ids % 2))
    if table.row_of(type(network)).packs:
        steps["packed already"] = step(packed_already, lengths=((9,), (14,), (3,)))
        steps["packed, with a cache"] = [batch | {"use_cache": True} for batch in steps["packed already"]]
    return steps


def usual_inputs(network):
    name, floats = type(network).__name__, functools.partial(torch.randn, dtype=torch.float64, device=DEVICE)
    if name.startswith("Qwen") and "Vision" in name:
        return {"hidden_states": floats(16, 12), "grid_thw": torch.tensor([[1, 4, 4]], device=DEVICE)}
    if name == "WhisperEncoder":
        return {"input_features": floats(2, 4, 8)}
    if "Vision" in name or network.main_input_name == "pixel_values":
        return {"pixel_values": floats(2, 3, 8, 8)}
    is_decoder = name.endswith("Decoder") or getattr(network.config, "is_decoder", False)
    context = {"encoder_hidden_states": floats(2, 3, 16).requires_grad_()} if is_decoder else {}
    return padded([text(), text()]) | context


def outcome(network, batches, tuner=None):
    """The outputs that a loss may read, and the gradients of a loss that reads them all."""
    from leanburn._networks.call import tensors_of

    network.zero_grad()
    foresight, read = Foresight(batches, 4, None, is_users=False), []
    tuner and tuner.foresee(foresight)
    for batch in batches:
        outputs = tensors_of(network(**batch))
        is_real = batch.get("attention_mask", torch.ones(())) > 0
        read += (outputs := [one[is_real] if one.ndim == 3 and is_real.ndim else one for one in outputs])
        waves = [torch.arange(one.numel(), device=DEVICE).sin().view(one.shape) for one in outputs]
        sum((one * wave).sum() for one, wave in zip(outputs, waves)).backward()
        foresight.end_batch()
    gradients = {name: one.grad for name, one in network.named_parameters()}
    return [one.detach() for one in read], gradients, [type(one) for one in network.modules()]


def assert_same(ours, own, where, rounding):
    assert ours[2] == own[2] and [one.shape for one in ours[0]] == [one.shape for one in own[0]], where
    assert [one is None for one in ours[1].values()] == [one is None for one in own[1].values()], where
    largest = max(float(one.norm()) for one in own[1].values() if one is not None)
    for place, (first, second) in enumerate(zip(ours[0], own[0])):
        assert (first - second).norm() <= rounding * second.norm(), (where, place)
    for name, second in own[1].items():
        gap = 0 if second is None else float((ours[1][name] - second).norm() / max(second.norm(), 0.05 * largest))
        assert gap <= rounding, (where, name)


def prove(network, steps, layouts=LAYOUTS, rounding=ROUNDING):
    """Takes each step as written and in each configuration. Returns the passes of each, and what was kept."""
    first, passes, configuration = next(iter(steps.values())), {}, [(1, "as given", 1)]
    expected = {name: outcome(network, batches) for name, batches in steps.items()}
    with contextlib.ExitStack() as stack:
        for name, value in UNGUARDED.items():
            stack.enter_context(mock.patch(f"leanburn._networks.{name}", value))
        seen = stack.enter_context(forced(configuration))
        run = stack.enter_context(leanburn.tune("job", batch_size=12, **FLAGS))
        batches = run.batches(range(999))
        for _ in zip(range(2), batches):
            Tuner.latest.loop.settings.applied_by_us.add("micro_batch_size")
            outcome(network, first, Tuner.latest)
        for name, step in steps.items():
            before = len(seen.passes)
            for configuration[0] in layouts:
                next(batches)
                assert_same(outcome(network, step, Tuner.latest), expected[name], (name, configuration), rounding)
            passes[name] = seen.passes[before:]
    return passes, seen.kept


def prove_texts(network, rounding=ROUNDING):
    passes, kept = prove(network, hostile_texts(network), rounding=rounding)
    packs = table.row_of(type(network)).packs
    assert not kept
    assert {one["batches"] for one in passes["uneven"]} == {1, 3} and max(one["parts"] for one in passes["uneven"]) > 2
    assert any(one["is_packed"] for one in passes["uneven"]) == packs
    left_alone = {name for name, taken in passes.items() if not any(one["parts"] for one in taken)}
    assert left_alone <= {"positions that restart under a mask", "packed, with a cache", "every layer's output"}


def rows_of(*rows):
    return [name.partition(".")[2] for name, row in table.NETWORKS.items() if row in rows]


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("name", rows_of(table.DECODER, table.ENCODER))
def test_texts_may_be_regrouped(name, attention):
    # Rotary networks have been published with a padding token outside their table.
    others = {"pad_token_id": -1} if name == "LlamaModel" else {}
    network = network_of(name, attention, **others)
    if "expert" in str(table.row_of(type(network)).unmet_condition(network)):
        pytest.skip("this version has a module for each expert")
    if network.supports_gradient_checkpointing and attention == "sdpa":
        network.gradient_checkpointing_enable({"use_reentrant": False})
    prove_texts(network)


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize(
    "name", [*rows_of(table.DECODER, table.ENCODER, table.CHECKPOINTING_ONLY), "T5Stack as a decoder"]
)
def test_fewer_layers_may_recompute(name, is_reentrant):
    network = network_of(name.split()[0], "sdpa", **({"is_decoder": True} if "as a decoder" in name else {}))
    if not network.supports_gradient_checkpointing:
        pytest.skip(f"this version of {name} does not recompute")
    network.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    if transformers.__version__ < "5" and name == "DeepseekV3Model":
        pytest.skip(f"this version of {name} does not train in f64")
    inputs = usual_inputs(network)
    passes, _ = prove(network, {"usual": [inputs]}, [(1, "as given", 0.5), (1, "as given", 0)])
    is_denied = is_reentrant and ("encoder_hidden_states" in inputs or name == "Gemma4TextModel")
    assert [one["spares"] for one in passes["usual"]] == [True, True] * (not is_denied)


def with_lora(network, **options):
    peft = pytest.importorskip("peft")
    targets = ["q_proj", "down_proj"] + ["embed_tokens"] * (not options)
    peft.inject_adapter_in_model(peft.LoraConfig(r=2, target_modules=targets, **options), network)
    for name, parameter in network.named_parameters():
        "lora_" in name and torch.nn.init.normal_(parameter, 0.0, 0.3)
    network.gradient_checkpointing_enable({"use_reentrant": False})
    return network.train()


@pytest.mark.parametrize("options", [{}, {"use_dora": True}, {"modules_to_save": ["post_attention_layernorm"]}])
def test_lora_may_be_regrouped(options):
    prove_texts(with_lora(network_of("LlamaModel"), **options))


def quantised(**options):
    pytest.importorskip("bitsandbytes")
    network_of("LlamaModel", dtype=torch.float32, hidden_size=64, intermediate_size=64).save_pretrained("saved")
    config = transformers.BitsAndBytesConfig(**options)
    network = transformers.LlamaModel.from_pretrained("saved", quantization_config=config, device_map={"": DEVICE})
    return with_lora(network, lora_alpha=2)


def test_4_bit_weights_may_be_regrouped():
    prove_texts(quantised(load_in_4bit=True, bnb_4bit_quant_type="nf4"), 1e-3)


def test_8_bit_weights_only_recompute_less():
    network = quantised(load_in_8bit=True)
    passes, _ = prove(network, {"uneven": hostile_texts(network)["uneven"]})
    assert passes["uneven"] and not any(one["parts"] for one in passes["uneven"])


def test_torchaos_weights_only_recompute_less():
    torchao = pytest.importorskip("torchao.quantization")
    network = network_of("LlamaModel", dtype=torch.float32)
    torchao.quantize_(network, torchao.Int8WeightOnlyConfig(), lambda _, name: name.endswith("up_proj"))
    passes, _ = prove(with_lora(network), {"uneven": hostile_texts(network)["uneven"]})
    assert passes["uneven"] and not any(one["parts"] for one in passes["uneven"])


@pytest.mark.skipif(DEVICE != "cuda", reason="this version of Liger's kernels needs a GPU")
def test_ligers_modules_may_be_regrouped():
    liger = pytest.importorskip("liger_kernel.transformers")
    network = network_of("LlamaModel", dtype=torch.float32)
    liger.apply_liger_kernel_to_llama(rope=False, fused_linear_cross_entropy=False, model=network)
    prove_texts(network, 1e-3)


def long_rope():
    return {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "factor": 4.0}


def rope(name, parameters, **others):
    parameters = parameters | {"rope_theta": 1e4} if transformers.__version__ >= "5" else parameters
    return network_of(name, rope_scaling=parameters, **others)


def with_neftune(network):
    hook = (getattr(transformers.trainer_utils, "neftune_post_forward_hook", None)
        or importlib.import_module("transformers.integrations.neftune").neftune_post_forward_hook)  # fmt: skip
    network.embed_tokens.neftune_noise_alpha = 5
    network.embed_tokens.register_forward_hook(hook)
    return network


def with_experts_apart():
    network = network_of("MixtralModel", num_local_experts=WORDS * 4, num_experts_per_tok=1)
    if table.DECODER.unmet_condition(network) is None:
        pytest.skip("this version has one module for all experts")
    return network


def shut(name, value):
    """Has every batch's fact of this name take a value."""
    native = texts.Texts.__init__
    return mock.patch.object(
        texts.Texts, "__init__", lambda self, *a, **k: native(self, *a, **k) or setattr(self, name, value)
    )


def as_row(name, row):
    return mock.patch.dict(table.NETWORKS, {f"{FOLDERS[name]}.{name}": row})


def no_conditions():
    return mock.patch.dict(table._CONDITIONS, clear=True)


def no_positions():
    return mock.patch.object(
        padding.Layout, "_completed", lambda _, one: {"attention_mask": one.fields["attention_mask"]} | one.fields
    )


def no_hooks():
    return mock.patch.object(table, "HOOKS", ("transformers",))


# Each has a network, the step that shows its trap, and a way to take out what guards against that.
TRAPS = {
    "dynamic RoPE": (
        lambda: rope("LlamaModel", {"rope_type": "dynamic", "factor": 4.0}, max_position_embeddings=16),
        "uneven",
        no_conditions,
    ),
    "LongRoPE": (
        lambda: rope(
            "LlamaModel", long_rope() | {"original_max_position_embeddings": 16}, original_max_position_embeddings=16
        ),
        "uneven",
        no_conditions,
    ),
    "experts that only padding reaches": (with_experts_apart, "padded to one width", no_conditions),
    "experts with a capacity": (
        lambda: network_of("NllbMoeEncoder"),
        "uneven",
        lambda: as_row("NllbMoeEncoder", table.ENCODER),
    ),
    "BigBird": (
        lambda: network_of("BigBirdModel"),
        "padded to one width",
        lambda: as_row("BigBirdModel", table.ENCODER),
    ),
    "MobileBERT": (lambda: network_of("MobileBertModel"), "uneven", lambda: as_row("MobileBertModel", table.ENCODER)),
    "convolutions": (lambda: network_of("Lfm2Model"), "uneven", lambda: as_row("Lfm2Model", table.DECODER)),
    "linear attention": (
        lambda: network_of("Qwen3NextModel"),
        "uneven",
        lambda: as_row("Qwen3NextModel", table.DECODER),
    ),
    "restarts under a mask": (
        lambda: network_of("LlamaModel"),
        "positions that restart under a mask",
        lambda: shut("can_pack", True),
    ),
    "learned positions on the left": (lambda: network_of("GPT2Model"), "on the left", no_positions),
    "NEFTune": (lambda: with_neftune(network_of("LlamaModel")), "uneven", no_hooks),
}


@pytest.mark.parametrize("trap", TRAPS)
def test_the_proof_fails_for_a_trap_that_is_not_guarded(trap):
    build, step, without_guard = TRAPS[trap]

    def attempt():
        network = build()
        steps = hostile_texts(network)
        # NEFTune's noise is then at its largest, which depends on the width.
        with mock.patch.object(torch.Tensor, "uniform_", lambda self, _, most: self.fill_(most)):
            prove(network, {step: steps[step]})

    attempt()
    # BigBird swaps its attention, and on some versions then crashes.
    failure = (
        pytest.raises((AssertionError, TypeError)) if trap == "BigBird" else pytest.raises(AssertionError, match=step)
    )
    with without_guard(), failure:
        attempt()


@pytest.mark.parametrize("name", ["ViTModel", "Gemma4TextModel"])
def test_the_proof_fails_for_reentrant_checkpoints_that_are_not_guarded(name):
    network = network_of(name)
    network.gradient_checkpointing_enable({"use_reentrant": True})
    if name == "ViTModel":
        network.embeddings.requires_grad_(False)
        getattr(network, "_require_grads_hook", None) and network.disable_input_require_grads()
    attempt = functools.partial(prove, network, {"usual": [usual_inputs(network)]}, [(1, "as given", 0)])
    attempt()
    with (
        mock.patch.object(checkpointing, "is_reentrant", lambda _: False),
        pytest.raises(AssertionError, match="usual"),
    ):
        attempt()


def test_the_manual_lists_each_network_in_its_row():
    lines = (ROOT / "docs/micro-batches.md").read_text().splitlines()
    for start, row in (
        ("| decoders", table.DECODER),
        ("| encoders", table.ENCODER),
        ("| others", table.CHECKPOINTING_ONLY),
    ):
        (line,) = (line for line in lines if line.startswith(start))
        assert set(re.findall("`(.*?)`", line.split("|")[2])) == {FOLDERS[name] for name in rows_of(row)}
