"""Loops that `layout`, `attention` and `compile` could harm. Each has to train as it does alone."""

import copy
import gc
import io
import os
import signal
import sys
import threading
import warnings
import weakref
from unittest import mock

import leanburn
import pytest
from helpers import (
    DEVICE,
    FLAGS,
    KERNELS,
    PYTHON,
    choices,
    forced,
    launched,
    on_two_ranks,
    same,
    script,
    torch,
    weights,
)
from leanburn._networks import compile as compiling
from leanburn._networks import internals, layout
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

STEPS = 9


@pytest.fixture(autouse=True)
def compiler(monkeypatch):
    """Both passes are traced as for Inductor, and run by torch's own kernels. Gives the real `torch.compile`."""
    native = torch.compile
    torch.compiler.reset()
    compiling._compiled.cache_clear()
    monkeypatch.setattr(compiling.Block, "graphs", internals.compiled_graphs())
    monkeypatch.setattr(torch, "compile", lambda one, options, **others: native(one, backend="aot_eager", **others))
    return native


def features(*first):
    layers = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Conv2d(4, 3, 1)
    return nn.Sequential(*first, *layers, nn.BatchNorm2d(3))


class Viewing(nn.Module):
    def __init__(self, *first):
        super().__init__()
        self.features, self.head = features(*first), nn.Linear(3 * 6 * 6, 2)

    def forward(self, images):
        return self.head((self.features(images) + images).view(len(images), -1))


def encoder(dropout=0.0):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, dropout, batch_first=True), 2)


def plain_loss(model, inputs, _step):
    return model(inputs).square().mean()


def training(build=Viewing, loss=plain_loss, shape=lambda _: (4, 3, 6, 6), dtype=torch.float64):
    def train(is_tuned):
        torch.manual_seed(0)
        model = build().to(DEVICE, dtype)
        optimizer, before = torch.optim.SGD(model.parameters(), 0.05, weight_decay=0.01), weights(model)
        batches = list(enumerate(torch.randn(shape(step), dtype=dtype, device=DEVICE) for step in range(STEPS)))
        with leanburn.tune("job", **FLAGS) if is_tuned else mock.MagicMock() as run:
            for step, inputs in run.batches(batches) if is_tuned else batches:
                optimizer.zero_grad()
                loss(model, inputs, step).backward()
                optimizer.step()
        assert all(one.is_contiguous() for one in model.state_dict().values())
        return weights(model) - before, torch.rand(1)

    return train


def tuned(train, kernels=KERNELS):
    return same(train, rounding=1e-9, kernels=kernels)


def on_states(loss=plain_loss, dropout=0.0, shape=lambda _: (3, 5, 8), **options):
    return training(lambda: encoder(dropout), loss, shape, **options)


def test_a_forward_that_calls_view_trains_as_it_does_alone():
    seen = tuned(training())
    assert seen.kernels == {"layout": 5} and not seen.kept


def test_the_channels_are_last_inside():
    strides, native = set(), nn.functional.batch_norm

    def noting(inputs, *others):
        strides.add(inputs.stride(1))
        return native(inputs, *others)

    with mock.patch.object(nn.functional, "batch_norm", noting):
        tuned(training())
    assert strides == {1, 36}


def test_an_output_of_one_pixel_hands_no_layout_on():
    class Generator(nn.Module):
        def __init__(self):
            super().__init__()
            self.down, self.up = nn.Sequential(features(), nn.Conv2d(3, 4, 6)), nn.ConvTranspose2d(4, 3, 4)

        def forward(self, images):
            return self.up(self.down(images)).view(-1)

    assert tuned(training(Generator)).kernels["layout"]


def test_an_output_of_one_channel_hands_no_layout_on():
    class Masking(nn.Module):
        def __init__(self):
            super().__init__()
            self.mask, self.then = nn.Sequential(features(), nn.Conv2d(3, 1, 1)), nn.Conv2d(1, 3, 3)

        def forward(self, images):
            return self.then(self.mask(images)).view(-1)

    assert tuned(training(Masking)).kernels["layout"]


def test_an_output_that_torchvision_has_permuted_runs_as_written():
    permute = pytest.importorskip("torchvision").ops.Permute([0, 2, 1])
    train = training(
        lambda: nn.Sequential(*features(), nn.Flatten(2), permute),
        lambda model, inputs, _: model(inputs).transpose(1, 2).view(-1).sin().mean(),
    )
    assert not tuned(train).declared


def test_gradients_that_the_script_takes_itself_can_be_viewed():
    def loss(model, inputs, step):
        wanted = [inputs.requires_grad_(), *model.parameters()]
        gradients = torch.autograd.grad(plain_loss(model, inputs, step), wanted, create_graph=True)
        return torch.cat([one.view(-1) for one in gradients]).square().sum()

    assert tuned(training(features, loss)).kernels["layout"]


def test_a_part_that_changes_its_input_runs_as_written():
    assert not tuned(training(lambda: Viewing(nn.ReLU(inplace=True)))).declared


def test_a_layer_of_the_users_own_leaves_the_parts_beside_it():
    class Flat(nn.Module):
        def forward(self, images):
            return images.view(len(images), -1).view(images.shape)

    assert tuned(training(lambda: nn.Sequential(features(), Flat(), features()))).kernels == {"layout": 10}


def test_a_hook_that_comes_later_sees_the_users_own_layout():
    def loss(model, inputs, step):
        if step == 5:
            model.features[1].register_forward_hook(lambda _module, _inputs, output: output.view(-1).view(output.shape))
        return plain_loss(model, inputs, step)

    tuned(training(loss=loss)).expect_kept("layout", "has gained a hook")


def test_a_fault_in_the_middle_of_a_call_moves_the_statistics_once():
    calls, native = iter(range(99)), layout._as_given
    with mock.patch.object(layout, "_as_given", lambda one: native(one) if next(calls) < 2 else one.view(7)):
        seen = tuned(training(lambda: Viewing(nn.Dropout2d(0.3))))
    seen.expect_kept("layout", "another value failed")
    assert seen.kernels == {"layout": 1}


def test_another_output_is_never_trained_on():
    with mock.patch.object(layout, "_as_given", lambda one: 1.01 * one.contiguous()):
        seen = tuned(training())
    seen.expect_kept("layout", "differed by 1.00%")


def test_dropout_that_a_script_repeats_is_left_alone():
    def loss(model, inputs, _step):
        with torch.random.fork_rng(), torch.no_grad():
            first = model(inputs)
        return (first * model(inputs)).mean()

    assert not tuned(training(lambda: Viewing(nn.Dropout(0.5)), loss)).kernels


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_call_inside_a_checkpoint_runs_as_written(is_reentrant):
    def loss(model, inputs, step):
        inputs.requires_grad_()
        return (checkpoint(model, inputs, use_reentrant=is_reentrant) if step > 4 else model(inputs)).sin().mean()

    assert tuned(on_states(loss)).kernels == {"attention": 2, "compile": 2}


def test_a_second_thread_ends_the_tuning():
    def loss(model, inputs, step):
        thread = threading.Thread(target=model, args=[inputs])
        thread.start() or thread.join()
        return plain_loss(model, inputs, step)

    tuned(training(loss=loss)).expect_kept("layout", "another thread")


def test_a_model_that_a_signals_handler_saves_in_the_middle_of_a_call_is_the_users_own():
    saved = []

    def build():
        model = encoder()
        signal.signal(signal.SIGUSR1, lambda *_: saved.append(copy.deepcopy(model)) or torch.save(model, io.BytesIO()))
        return model

    def computing(self, forward, tensors, native=compiling._Pass.compute):
        return native(self, lambda *given: signal.raise_signal(signal.SIGUSR1) or forward(*given), tensors)

    with mock.patch.object(compiling._Pass, "compute", computing):
        assert tuned(training(build, shape=lambda _: (3, 5, 8))).kernels["compile"]
    assert saved and not any({"forward", "weight"} & vars(one).keys() for model in saved for one in model.modules())


def test_the_model_can_be_scripted_traced_exported_and_freed_within_the_steps():
    with forced(kernels=KERNELS) as seen, leanburn.tune("job", **FLAGS) as run, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model, images = features(), torch.randn(2, 3, 6, 6)
        for step in run.batches(range(7)):
            model(images).sum().backward()
            if step == 5:
                made = torch.jit.script(model), torch.jit.trace(model, images), torch.fx.symbolic_trace(model)
                assert all(
                    one(images).is_contiguous() for one in (*made, torch.export.export(model, (images,)).module())
                )
                del made
        model = weakref.ref(model)
        torch.compiler.reset()
        gc.collect()
        assert model() is None
    assert seen.kernels["layout"] and not seen.kept


def test_determinism_gets_none_of_them(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    assert not tuned(training()).declared and not tuned(on_states()).declared


def test_a_setting_of_the_users_own_keeps_its_name():
    with forced() as seen, leanburn.tune("job", **FLAGS) as run:
        model, own = features(), run.setting("layout", ["mine", "other"])
        for _ in run.batches(range(3)):
            assert own.value and model(torch.randn(2, 3, 6, 6)).is_contiguous()
    assert seen.declared["layout"]["values"] == ["mine", "other"]


def test_an_attention_that_the_user_has_chosen_stays():
    kernels = set()

    def loss(model, inputs, step):
        loss = plain_loss(model, inputs, step)
        kernels.add(any("Attention" in node.name() for node in internals.nodes(loss)))
        return loss

    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        assert not tuned(on_states(loss), ["attention"]).kernels and len(kernels) == 1
    assert tuned(on_states(loss), ["attention"]).kernels == {"attention": 5} and kernels == {True, False}


def test_compiled_blocks_draw_the_users_random_numbers_and_take_a_second_derivative():
    def loss(model, inputs, step):
        first = plain_loss(model.train(), inputs.requires_grad_(), step)
        if step == 5:
            first.backward(retain_graph=True)
        model.train(step != 5)
        if step < 6:
            return first
        return first + torch.autograd.grad(first, inputs, create_graph=True)[0].square().sum()

    seen = tuned(on_states(loss, dropout=0.2))
    assert not seen.kept and seen.kernels == {"compile": 5}


def test_a_call_as_written_survives_one_of_compiled_torchvision_blocks_in_its_step():
    torchvision = pytest.importorskip("torchvision")

    def build():
        return nn.Sequential(*(torchvision.models.resnet.BasicBlock(3, 3) for _ in range(2)))

    def loss(model, inputs, step):
        return (model(inputs[:2]).mean() if step == 5 else 0) + plain_loss(model, inputs, step)

    seen = tuned(training(build, loss))
    assert seen.kernels == {"layout": 6, "compile": 5} and not seen.kept


def test_a_schedule_of_the_dropout_rate_ends_compiling_and_says_so():
    def loss(model, inputs, step):
        model.layers[1].dropout.p = 0.1 * (step > 4)
        return plain_loss(model, inputs, step)

    tuned(on_states(loss), ["compile"]).expect_kept("compile", "such as its dropout rate")


def test_shapes_that_keep_changing_are_never_compiled():
    before = internals.compiled_graphs()
    tuned(on_states(shape=lambda step: (3, 12 - step, 8)), ["compile"]).expect_kept("compile", "shapes keep changing")
    assert internals.compiled_graphs() == before


@pytest.mark.parametrize(
    ("backend", "words"),
    [
        (lambda *_: 1 / 0, "another value failed"),
        (lambda graph, _: lambda *inputs: [1.01 * one for one in graph(*inputs)], "differed by"),
        (lambda graph, _: lambda *inputs: [2 * one - one.detach() for one in graph(*inputs)], "differed by"),
    ],
)
def test_a_compiler_that_fails_or_errs_in_either_pass_is_not_trained_on(compiler, monkeypatch, backend, words):
    monkeypatch.setattr(torch, "compile", lambda one, options, **others: compiler(one, backend=backend, **others))
    seen = tuned(on_states(), ["compile"])
    seen.expect_kept("compile", words)
    assert not seen.kernels


def test_with_no_compiler_it_is_not_offered(monkeypatch):
    monkeypatch.setenv("CXX", "none")
    monkeypatch.setenv("CC", "none")
    assert tuned(on_states()).declared.keys() == {"attention"}


def test_a_script_that_compiles_gets_one_graph_and_none_of_ours(compiler):
    def build():
        model = Viewing()
        model.forward = compiler(model.forward, backend="eager", fullgraph=True)
        return model

    before = internals.compiled_graphs()
    with forced(kernels=KERNELS) as seen:
        training(build)(True)
    assert not seen.declared and internals.compiled_graphs() == before + 1


def test_inductor_gives_the_users_update(compiler, monkeypatch):
    torch.distributions.Distribution.set_default_validate_args(True)
    monkeypatch.setattr(torch, "compile", compiler)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", os.getcwd())
    # The torch 2.6 of conda-forge finds its headers by this.
    monkeypatch.setenv("CONDA_PREFIX", sys.prefix)
    seen = same(
        on_states(lambda model, inputs, _: model(inputs).sin().mean(), 0.1, dtype=torch.float32), kernels=KERNELS
    )
    assert not seen.kept and seen.kernels == {"compile": 5} and not seen.errors.count("Warning")
    assert torch.distributions.Distribution._validate_args


def ranks_that_view(rank):
    torch.distributed.init_process_group("gloo")
    warnings.filterwarnings("error", "Grad strides")
    train = training(
        lambda: nn.parallel.DistributedDataParallel(Viewing().double()), shape=lambda _: (3 + rank, 3, 6, 6)
    )
    assert tuned(train).kernels == {"layout": 5}


def test_two_ranks_train_as_they_do_alone():
    on_two_ranks(ranks_that_view)


def test_an_unedited_loop_has_its_layout_declared():
    loop = """
import torch
from torch import nn
model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 3))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(40):
    model(torch.randn(8, 3, 32, 32)).view(-1).mean().backward()
    optimizer.step()
print(int(model[1].num_batches_tracked))
"""
    assert launched(PYTHON, script(loop)).stdout == "40\n"
    assert choices()["layout"]["own"] == "as given"
