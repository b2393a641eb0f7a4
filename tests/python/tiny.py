"""Tiny networks of any family, with their texts."""

import pytest
from helpers import DEVICE, torch

transformers = pytest.importorskip("transformers")

WORDS = 30
# A config takes those that it has. Windows and tables are small, so that short texts reach their ends.
_SIZES = {
    **dict.fromkeys(
        ["hidden_size", "n_embd", "d_model", "dim", "embed_dim", "embedding_size", "word_embed_proj_dim"], 16
    ),
    **dict.fromkeys(["out_hidden_size", "pooler_hidden_size", "true_hidden_size", "intra_bottleneck_size"], 16),
    **dict.fromkeys(["intermediate_size", "d_ff", "hidden_dim", "ffn_dim", "encoder_ffn_dim", "decoder_ffn_dim"], 24),
    **dict.fromkeys(["moe_intermediate_size", "shared_expert_intermediate_size", "kv_lora_rank", "q_lora_rank"], 8),
    **dict.fromkeys(
        ["num_hidden_layers", "n_layer", "n_layers", "num_layers", "encoder_layers", "decoder_layers", "depth"], 2
    ),
    **dict.fromkeys(["num_attention_heads", "n_head", "n_heads", "num_heads", "num_key_value_heads"], 2),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads", "num_experts_per_tok"], 2),
    **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads", "top_k_experts"], 2),
    **dict.fromkeys(["head_dim", "d_kv", "global_head_dim", "linear_key_head_dim", "linear_value_head_dim"], 8),
    **dict.fromkeys(["qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim", "hidden_size_per_layer_input"], 8),
    **dict.fromkeys(["num_local_experts", "num_experts", "n_routed_experts", "sliding_window", "local_attention"], 4),
    **dict.fromkeys(["n_group", "topk_group", "first_k_dense_replace", "bos_token_id", "eos_token_id"], 1),
    **dict.fromkeys(["cls_token_id", "sep_token_id", "decoder_start_token_id", "temporal_patch_size"], 1),
    **dict.fromkeys(["max_position_embeddings", "n_positions", "original_max_position_embeddings"], 64),
    **dict.fromkeys(["vocab_size", "vocab_size_per_layer_input"], WORDS),
    "pad_token_id": 0,
    "type_vocab_size": 2,
    "initializer_range": 0.2,
    "image_size": 8,
    "patch_size": 2,
    "max_source_positions": 4,
    "num_mel_bins": 4,
    "reference_compile": False,
    "router_jitter_noise": 0.0,
}


def config_of(kind, **others):
    usual = kind.config_class().to_dict()
    sizes = {name: size for name, size in _SIZES.items() if name in usual}
    rates = {name: 0.0 for name, rate in usual.items() if "drop" in name and isinstance(rate, float)}
    return kind.config_class(**sizes | rates | others)


def model(name="LlamaForCausalLM", **others):
    kind = getattr(transformers, name)
    return kind(config_of(kind, **others)).to(DEVICE)


def text(shortest=3, longest=12):
    return torch.randint(2, WORDS, (int(torch.randint(shortest, longest, ())),)).tolist()


def padded(texts, side="right", width=0):
    width = width or max(map(len, texts))
    rows = [[0] * (width - len(one)) + one if side == "left" else one + [0] * (width - len(one)) for one in texts]
    ids = torch.tensor(rows, device=DEVICE)
    return {"input_ids": ids, "attention_mask": (ids > 0).long()}


def tokenizer(side="right"):
    import tokenizers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(WORDS)}, "w1"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words,
        pad_token="w0",
        eos_token="w1",
        padding_side=side,
        model_input_names=["input_ids", "attention_mask"],
    )


def spelt(ids):
    return "".join(f"w{i} " for i in ids)
