"""Proves each network whose kernels are tuned, in f64: the same outputs, strides, gradients and statistics."""

import copy
import importlib
from unittest import mock

import leanburn
import pytest
from helpers import DEVICE, FLAGS, KERNELS, ROOT, forced, needs, torch
from leanburn._networks import internals, table
from leanburn._networks.compile import Block
from leanburn._networks.kernel_passes import KernelPasses

nn = torch.nn
# The libraries compute norms, softmax and RoPE in f32 whatever the weights are.
ROUNDING = 1e-5
LAYOUT, ATTENTION, COMPILE = KERNELS
UNET = {"block_out_channels": (8, 8), "norm_num_groups": 2, "layers_per_block": 2, "attention_head_dim": 4}


def images(channels=3, size=32):
    return lambda: [torch.randn(3, channels, size, size, dtype=torch.float64)]


def states(count):
    return lambda: [torch.randn(3, 5, 8, dtype=torch.float64) for _ in range(count)]


def tokens():
    return [torch.randint(2, 30, (3, 6))]


def own_layers():
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.ReflectionPad2d(1)),
        *(nn.Conv2d(8, 8, 3, groups=8), nn.GroupNorm(2, 8), nn.PReLU(8), nn.ChannelShuffle(2), nn.PixelShuffle(2)),
        *(nn.ConvTranspose2d(2, 4, 2), nn.InstanceNorm2d(4, track_running_stats=True), nn.Upsample(scale_factor=2)),
        *(nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.LayerNorm(36), nn.Linear(36, 8), nn.Unflatten(1, (2, 2, 2))),
    )


def stack(kind):
    layer = getattr(nn, f"{kind}Layer")(8, 2, 16, dropout=0.0, batch_first=True)
    return getattr(nn, kind)(layer, 2)


def torchvision(name, **options):
    return lambda: importlib.import_module("torchvision").models.get_model(name, num_classes=4, **options)


def timm(name, **options):
    return lambda: importlib.import_module("timm").create_model(name, num_classes=4, **options)


def own(module, name, **options):
    return lambda: getattr(importlib.import_module(module), name)(**options)


def small_convnext():
    from torchvision.models.convnext import CNBlockConfig, ConvNeXt

    return ConvNeXt([CNBlockConfig(8, 16, 2), CNBlockConfig(16, None, 2)], layer_scale=0.5)


def small_vgg():
    from torchvision.models.vgg import VGG, make_layers

    network = VGG(make_layers([8, "M", 8], batch_norm=True), init_weights=False)
    network.classifier = nn.Linear(8 * 49, 4)
    return network


def hugging_face(name, **options):
    return lambda: importlib.import_module("tiny").model(name, **options).train()


def sized(name, **options):
    def build():
        kind = getattr(importlib.import_module("transformers"), name)
        return kind(kind.config_class(**options))

    return build


VIT = {"image_size": 32, "patch_size": 8, "num_layers": 2, "num_heads": 2, "hidden_dim": 8, "mlp_dim": 8}
CONVOLUTIONS, TRANSFORMER = {LAYOUT, COMPILE}, {ATTENTION, COMPILE}
STAGES = {"hidden_sizes": [8, 16], "depths": [2, 2]}
# For each row: how to build it, its inputs, and the settings that it has.
ROWS = {
    "torch.Sequential": (own_layers, images(1, 12), {LAYOUT}),
    "torch.TransformerEncoder": (lambda: stack("TransformerEncoder"), states(1), TRANSFORMER),
    "torch.TransformerDecoder": (lambda: stack("TransformerDecoder"), states(2), TRANSFORMER),
    "torchvision.ResNet": (torchvision("resnet18"), images(size=40), CONVOLUTIONS),
    "torchvision.MobileNetV2": (torchvision("mobilenet_v2", width_mult=0.25), images(size=40), CONVOLUTIONS),
    "torchvision.MobileNetV3": (torchvision("mobilenet_v3_small", width_mult=0.25), images(size=40), CONVOLUTIONS),
    "torchvision.EfficientNet": (torchvision("efficientnet_b0"), images(size=40), CONVOLUTIONS),
    "torchvision.ConvNeXt": (small_convnext, images(), CONVOLUTIONS),
    "torchvision.RegNet": (torchvision("regnet_y_400mf"), images(size=40), CONVOLUTIONS),
    "torchvision.DenseNet": (
        own("torchvision.models", "DenseNet", growth_rate=4, block_config=(2, 2), num_init_features=8),
        images(),
        CONVOLUTIONS,
    ),
    "torchvision.VGG": (small_vgg, images(), {LAYOUT}),
    "torchvision.ShuffleNetV2": (torchvision("shufflenet_v2_x0_5"), images(size=40), CONVOLUTIONS),
    "torchvision.VisionTransformer": (own("torchvision.models", "VisionTransformer", **VIT), images(), TRANSFORMER),
    "timm.ResNet": (
        timm("seresnext26d_32x4d", channels=(8,) * 4, cardinality=2, base_width=32),
        images(),
        CONVOLUTIONS,
    ),
    "timm.EfficientNet": (timm("tf_efficientnet_lite0", drop_path_rate=0.2), images(size=40), CONVOLUTIONS),
    "timm.MobileNetV3": (timm("mobilenetv3_small_050"), images(size=40), CONVOLUTIONS),
    "timm.ConvNeXt": (timm("convnextv2_atto", dims=(8,) * 4, depths=(2,) * 4), images(size=64), CONVOLUTIONS),
    "timm.RegNet": (timm("regnety_002"), images(size=40), {LAYOUT}),
    "timm.VisionTransformer": (timm("vit_tiny_patch16_224", img_size=32, depth=2, embed_dim=12), images(), TRANSFORMER),
    "diffusers.UNet2DModel": (
        own(
            "diffusers",
            "UNet2DModel",
            **UNET,
            down_block_types=("DownBlock2D", "AttnDownBlock2D"),
            up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        ),
        lambda: [*images(size=8)(), torch.randint(9, (3,))],
        set(KERNELS),
    ),
    "diffusers.UNet2DConditionModel": (
        own(
            "diffusers",
            "UNet2DConditionModel",
            **UNET,
            cross_attention_dim=8,
            down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        ),
        lambda: [*images(4, 8)(), torch.randint(9, (3,)), *states(1)()],
        set(KERNELS),
    ),
    "transformers.EfficientNetEncoder": (
        sized(
            "EfficientNetModel",
            width_coefficient=0.25,
            depth_coefficient=0.5,
            hidden_dim=320,
            initializer_range=0.5,
            drop_connect_rate=0.0,
        ),
        images(size=64),
        CONVOLUTIONS,
    ),
    "transformers.ResNetEncoder": (sized("ResNetModel", embedding_size=8, **STAGES), images(), CONVOLUTIONS),
    "transformers.ConvNextModel": (sized("ConvNextModel", num_stages=2, **STAGES), images(), {COMPILE}),
    "transformers.MobileNetV2Model": (sized("MobileNetV2Model", depth_multiplier=0.25), images(size=40), {COMPILE}),
    **{
        f"transformers.{name}": (hugging_face(name), images(size=8), TRANSFORMER)
        for name in ("ViTModel", "Dinov2Model")
    },
    **{f"transformers.{name}": (hugging_face(name), tokens, TRANSFORMER) for name in ("BertModel", "RobertaModel")},
    **{
        f"transformers.{name}": (hugging_face(name, use_cache=False), tokens, TRANSFORMER)
        for name in ("GPT2Model", "LlamaModel", "Qwen2Model", "Qwen3Model")
    },
}


def step(network, inputs):
    """All that the script could see of a step."""
    torch.manual_seed(1)
    inputs = [one.to(DEVICE, copy=True).requires_grad_(one.is_floating_point()) for one in inputs]
    outputs = internals.tensors_in(network(*inputs))
    loss = sum((one * torch.randn_like(one)).sum() for one in outputs)
    wanted = [one for one in (*inputs, *outputs, *network.parameters()) if one.requires_grad]
    gradients = torch.autograd.grad(loss, wanted, allow_unused=True)
    return outputs, [one for one in gradients if one is not None], list(network.state_dict().values())


def test_each_row_is_proved_and_in_the_manual():
    assert {f"{module.partition('.')[0]}.{name}" for module, name in table.KERNEL_NETWORKS} == ROWS.keys()
    manual = (ROOT / "docs/kernels.md").read_text()
    assert [
        row for row in ROWS if row.partition(".")[2].removesuffix("Model").removesuffix("Encoder") not in manual
    ] == []


@pytest.mark.parametrize("row", ROWS)
def test_a_step_is_the_users_own(row, monkeypatch):
    """The comparisons at run time are off. A block is traced as for the compiler, and its graph run by torch's kernels."""
    needs(row.partition(".")[0])
    build, make_inputs, settings = ROWS[row]
    torch.manual_seed(0)
    alone = build().to(DEVICE, torch.float64)
    for one in alone.parameters():
        # Some heads and scales start at zero, which would hide the gradients behind them.
        one.data += 0.1 * torch.randn_like(one) * (not one.any())
    tuned, native = copy.deepcopy(alone), torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda function, options, **others: native(function, backend="eager", **others)
    )
    monkeypatch.setattr(KernelPasses, "_agrees", lambda *_: True)
    monkeypatch.setattr("leanburn._networks.compile.gap", lambda *_: 0.0)
    with forced(kernels=KERNELS) as seen, leanburn.tune("job", **FLAGS) as run, fresh_compiler():
        for inputs in run.batches([make_inputs() for _ in range(3)]):
            ours = step(tuned, inputs)
            with run.set_aside():
                theirs = step(alone, inputs)
            for tensors, expected in zip(ours, theirs, strict=True):
                flat = [torch.cat([one.detach().flatten().double() for one in some]) for some in (tensors, expected)]
                assert (flat[0] - flat[1]).norm() <= ROUNDING * flat[1].norm()
                assert all(a.is_contiguous() for a, b in zip(tensors, expected) if b.is_contiguous())
    assert not seen.kept and seen.kernels == dict.fromkeys(settings, 1), (seen.kept, seen.kernels)
    assert not any(isinstance(vars(one).get("forward"), Block) or "weight" in vars(one) for one in tuned.modules())


def fresh_compiler():
    """Forgets the graphs of earlier tests."""
    from leanburn._networks import compile as setting

    torch.compiler.reset()
    setting._compiled.cache_clear()
    return mock.patch.object(Block, "graphs", internals.compiled_graphs())
