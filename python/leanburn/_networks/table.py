"""The networks that leanburn knows. tests/python/test_conformance.py proves every row, and all else runs as written."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# The inputs that have an entry for each position of each text.
TEXT = ("input_ids", "inputs_embeds", "attention_mask", "token_type_ids", "position_ids")
_ATTENTIONS = ("eager", "sdpa", "flash_attention_2", "flash_attention_3")

# The layers that compute each position by itself, by the start of their full names.
LAYERS = (
    *(f"torch.nn.modules.{kind}." for kind in ("activation", "container", "conv", "linear", "normalization", "sparse")),
    "torch.nn.modules.dropout.Dropout",
    *("transformers.activations.", "transformers.pytorch_utils.Conv1D", "kernels."),
    *("peft.tuners.lora.layer.Linear", "peft.tuners.lora.layer.Embedding", "peft.tuners.lora.dora."),
    *("peft.tuners.lora.bnb.Linear4bit", "bitsandbytes.nn.modules.Linear4bit", "peft.utils.other.ModulesToSave"),
    *(f"liger_kernel.transformers.{kind}." for kind in ("geglu", "layer_norm", "rms_norm", "swiglu")),
)
# Beside the libraries' own, a layer's `forward` may be from these modules. It only moves the input to its device.
FORWARDS = ("swift.tuners.peft",)
# The modules whose hooks only ask for gradients or collect outputs.
HOOKS = ("transformers.modeling_utils", "transformers.utils.output_capturing", "peft.peft_model", "peft.utils.other")


def _has_dynamic_rope(network: Any) -> bool:
    kinds = [str(module.rope_type) for module in network.modules() if hasattr(module, "rope_type")]
    return any("dynamic" in kind or "longrope" in kind for kind in kinds)


def _has_other_direction(network: Any) -> bool:
    is_both_ways = getattr(network.config, "use_bidirectional_attention", None) in (True, "all")
    return is_both_ways or getattr(network.config, "is_causal", True) is False


# What keeps the texts of a network from being regrouped, by the words for it.
_CONDITIONS: dict[str, Callable[[Any], bool]] = {
    "has dynamic RoPE or LongRoPE, so the longest text of a call sets the frequencies": _has_dynamic_rope,
    "has a module for each expert, which padding alone can give a gradient. transformers 5 has not": lambda network: (
        any(
            isinstance(getattr(module, "experts", None), type(network.layers))
            for module in network.modules()
            if hasattr(network, "layers")
        )
    ),
    f"has an attention that is none of {', '.join(_ATTENTIONS)}": lambda network: attention(network) not in _ATTENTIONS,
    "is set to attend in another direction than its family does": _has_other_direction,
}


@dataclass(frozen=True)
class Row:
    inputs: tuple[str, ...] = ()
    """Those that it may be given when its texts are sorted, trimmed and joined. With none, they never are."""
    packs: bool = False
    """Whether it is causal, and takes positions that start again as a new text."""
    checkpointing: bool = True

    def unmet_condition(self, network: Any) -> str | None:
        if not self.inputs or (not self.packs and getattr(network.config, "is_decoder", False)):
            return "is not known to compute each text by itself"
        return next((words for words, is_so in _CONDITIONS.items() if is_so(network)), None)


DECODER, ENCODER, CHECKPOINTING_ONLY = Row(TEXT, packs=True), Row(TEXT), Row()
# No user can vouch for these, since their results are known to depend on the batch.
DENIED = Row(checkpointing=False)
VOUCHED = Row(TEXT)

# Each is a folder of `transformers.models`, and a class in it.
_NAMES = {
    DECODER: """
        llama.LlamaModel mistral.MistralModel ministral.MinistralModel mixtral.MixtralModel smollm3.SmolLM3Model
        qwen2.Qwen2Model qwen2_moe.Qwen2MoeModel qwen3.Qwen3Model qwen3_moe.Qwen3MoeModel gemma.GemmaModel
        gemma2.Gemma2Model gemma3.Gemma3TextModel gemma4.Gemma4TextModel phi.PhiModel phi3.Phi3Model gpt2.GPT2Model
        gpt_neox.GPTNeoXModel olmo2.Olmo2Model granite.GraniteModel""",
    ENCODER: """
        bert.BertModel roberta.RobertaModel xlm_roberta.XLMRobertaModel camembert.CamembertModel albert.AlbertModel
        distilbert.DistilBertModel electra.ElectraModel modernbert.ModernBertModel deberta.DebertaModel
        deberta_v2.DebertaV2Model mpnet.MPNetModel t5.T5Stack mt5.MT5Stack""",
    CHECKPOINTING_ONLY: """
        phimoe.PhimoeModel gpt_oss.GptOssModel olmoe.OlmoeModel deepseek_v3.DeepseekV3Model glm4.Glm4Model opt.OPTModel
        cohere.CohereModel cohere2.Cohere2Model starcoder2.Starcoder2Model lfm2.Lfm2Model mamba.MambaModel
        qwen3_next.Qwen3NextModel qwen3_5.Qwen3_5TextModel qwen3_5_moe.Qwen3_5MoeTextModel
        qwen2_vl.Qwen2VLTextModel qwen2_vl.Qwen2VisionTransformerPretrainedModel qwen2_5_vl.Qwen2_5_VLTextModel
        qwen2_5_vl.Qwen2_5_VisionTransformerPretrainedModel qwen3_vl.Qwen3VLTextModel qwen3_vl.Qwen3VLVisionModel
        idefics3.Idefics3VisionTransformer smolvlm.SmolVLMVisionTransformer clip.CLIPVisionModel vit.ViTModel
        siglip.SiglipVisionModel dinov2.Dinov2Model bart.BartEncoder bart.BartDecoder whisper.WhisperEncoder
        whisper.WhisperDecoder""",
    DENIED: """
        big_bird.BigBirdModel mobilebert.MobileBertModel nllb_moe.NllbMoeEncoder nllb_moe.NllbMoeDecoder
        switch_transformers.SwitchTransformersStack""",
}
NETWORKS = {name: row for row, names in _NAMES.items() for name in names.split()}


def row_of(kind: type) -> Row | None:
    return NETWORKS.get(f"{kind.__module__.removeprefix('transformers.models.').partition('.')[0]}.{kind.__name__}")


def attention(network: Any) -> str:
    return str(vars(network.config).get("_attn_implementation_internal") or "eager")
