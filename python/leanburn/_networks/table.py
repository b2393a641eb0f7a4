"""The networks that leanburn knows. The conformance tests prove every row, and all else runs as written."""

from __future__ import annotations

from collections.abc import Callable, Mapping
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


# The networks whose kernels are tuned: `layout`, `attention` and `compile` each apply where they find something to act
# on. Each name is a module of its library, and a class in it.
_KERNEL_NAMES = {
    "torch.nn.modules.{}": "container.Sequential transformer.TransformerEncoder transformer.TransformerDecoder",
    "torchvision.models.{}": """
        resnet.ResNet mobilenetv2.MobileNetV2 mobilenetv3.MobileNetV3 efficientnet.EfficientNet convnext.ConvNeXt
        regnet.RegNet densenet.DenseNet vgg.VGG shufflenetv2.ShuffleNetV2 vision_transformer.VisionTransformer""",
    "timm.models.{}": """
        resnet.ResNet efficientnet.EfficientNet mobilenetv3.MobileNetV3 convnext.ConvNeXt regnet.RegNet
        vision_transformer.VisionTransformer""",
    "diffusers.models.unets.{}": "unet_2d.UNet2DModel unet_2d_condition.UNet2DConditionModel",
    "transformers.models.{0}.modeling_{0}": """
        resnet.ResNetEncoder efficientnet.EfficientNetEncoder convnext.ConvNextModel mobilenet_v2.MobileNetV2Model
        vit.ViTModel dinov2.Dinov2Model bert.BertModel roberta.RobertaModel gpt2.GPT2Model llama.LlamaModel
        qwen2.Qwen2Model qwen3.Qwen3Model""",
}
KERNEL_NETWORKS = [
    (pattern.format(name.split(".")[0]), name.split(".")[1])
    for pattern, names in _KERNEL_NAMES.items()
    for name in names.split()
]
# Such a network may hold the classes of those modules, and the layers whose full names start with these.
_LAYER_NAMES = {
    "torch.nn.modules": """
        activation batchnorm channelshuffle conv dropout flatten instancenorm linear normalization padding pixelshuffle
        pooling sparse upsampling""",
    "torchvision.ops": "misc stochastic_depth",
    "timm": "layers models._efficientnet_blocks",
    "diffusers.models": """
        activations attention attention_processor downsampling embeddings normalization resnet upsampling
        unets.unet_2d_blocks transformers.transformer_2d""",
    "transformers": "activations pytorch_utils.Conv1D",
    "peft.tuners.lora.layer": "Linear",
}
_KERNEL_LAYERS = (
    *(f"{package}.{name}." for package, names in _LAYER_NAMES.items() for name in names.split()),
    *(f"{module}." for module, _ in KERNEL_NETWORKS),
)
KERNEL_LIBRARIES = (
    "torch",
    "torchvision",
    "timm",
    "diffusers",
    "transformers",
    "kernels",
    "peft",
    "accelerate",
    "leanburn",
)


def kernel_classes(imported: Mapping[str, Any]) -> list[type]:
    """Those of the networks that are in these modules."""
    return list(filter(None, (getattr(imported.get(module), name, None) for module, name in KERNEL_NETWORKS)))


def is_kernel_layer(kind: type) -> bool:
    """A layer that calls other ranks is not one, since a comparison would be a further call."""
    return f"{kind.__module__}.{kind.__name__}.".startswith(_KERNEL_LAYERS) and "Sync" not in kind.__name__
