"""Lightning with the callback, against the same without it."""

import dataclasses
import random
import signal

import lightning
import torch
import torchmetrics
import transformers
from leanburn.lightning import LeanburnCallback
from regrouping import FLAGS, Cut, case, forced, main, same, weights
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

# An epoch ends with a short step, whose last batch is short too.
SAMPLES, LATE = 8 * 7 + 5, 9


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 6), nn.Linear(6, 3)
        self.accuracy, self.calls, self.figures = torchmetrics.Accuracy("multiclass", num_classes=3), 0, []

    def training_step(self, batch, batch_idx):
        logits = self.last(self.first(batch[0]).tanh())
        loss = self.loss(logits, batch[1], batch_idx)
        self.calls += 1
        self.accuracy.update(logits, batch[1])
        self.log("worst", logits.max(), on_epoch=True)
        return loss if loss is None else {"loss": loss, "logits": logits.detach()}

    def loss(self, logits, labels, index):
        return functional.cross_entropy(logits, labels)

    def on_train_batch_end(self, outputs, batch, batch_idx):
        self.figures.append([outputs or {}, batch[0].clone(), self.trainer.callback_metrics["worst"].clone(), self.calls])

    def on_train_epoch_end(self):
        self.figures.append([self.accuracy.compute(), self.accuracy.update_count, self.trainer.callback_metrics["worst_epoch"]])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def points(samples=SAMPLES):
    return DataLoader(TensorDataset(torch.randn(samples, 4), torch.randint(2, (samples,))), 2)


def training(module, loader=points, **others):
    def train(is_tuned):
        lightning.seed_everything(0)
        model, batches = module(), loader()
        trainer = lightning.Trainer(
            **{
                "max_epochs": 2,
                "accumulate_grad_batches": 4,
                "logger": False,
                "enable_checkpointing": False,
                "accelerator": "cpu",
                "enable_progress_bar": False,
                "enable_model_summary": False,
                "callbacks": [LeanburnCallback("job", micro_batch_size=2, **FLAGS)] * is_tuned,
                **others,
            }
        )
        before = weights(model)
        trainer.fit(model, batches)
        return weights(model) - before, getattr(model, "figures", [])

    return train


def with_loss(loss):
    return type("Module", (Classifier,), {"loss": loss})


@case
def two_ranks_keep_their_weights():
    # Forking comes before any backward pass.
    rows = torch.zeros(()).share_memory_()

    class Module(Classifier):
        def __init__(self):
            super().__init__()
            self.unused = nn.Linear(1, 1)
            self.first.register_forward_hook(lambda _, inputs, __: rows.clamp_(min=len(inputs[0])) is None or None)

        def loss(self, logits, labels, index):
            self.log("mean", logits.mean(), sync_dist=True)
            return super().loss(logits, labels, index)

    same(training(Module, lambda: points(2 * SAMPLES), devices=2, strategy="ddp_fork_find_unused_parameters_true"))
    assert rows == 8


@case
def hooks_logs_metrics_and_attributes_are_those_of_the_users_batches():
    same(training(Classifier, gradient_clip_val=0.5)).expect_all_tuned()
    same(training(Classifier, precision="bf16-mixed"), 0.05).expect_all_tuned()
    same(training(Classifier, limit_train_batches=23)).expect_all_tuned()


@case
def a_loss_that_comes_to_depend_on_its_batch_is_caught_in_that_step():
    def ramp(self, logits, labels, _):
        return (
            functional.cross_entropy(logits, labels) + 0.01 * max(0, self.global_step - LATE) * logits.var(0, correction=0).sum()
        )

    def new_label(self, logits, labels, index):
        labels = labels.where((labels == 0) | (self.global_step < LATE), 2)
        return functional.cross_entropy(logits, labels, weight=torch.tensor([1, 1, 3.0]))

    def by_index(self, logits, labels, index):
        return functional.cross_entropy(logits, labels) * (1 + (self.global_step > LATE) * (index % 4))

    for loss in (ramp, new_label, by_index):
        seen = same(training(with_loss(loss)))
        assert len(seen.taken) > 4 and "depends on its batch" in seen.kept["micro_batch_size"]


@case
def a_missing_or_infinite_loss_stays_that_of_its_batch():
    def skipping(skipped):
        return lambda _, logits, labels, index: None if index == skipped else functional.cross_entropy(logits, labels)

    for skipped in (12, 13, 15):
        same(training(with_loss(skipping(skipped))))

    def guarded(_, logits, labels, index):
        loss = functional.cross_entropy(logits, labels) / float(logits[:, 0].min() > -0.35)
        return loss if loss.isfinite() else None

    same(training(with_loss(guarded)))


@case
def hooks_that_change_the_step_are_followed():
    class Scheduled(Classifier):
        def on_train_batch_start(self, batch, batch_idx):
            self.scale = 1 + batch_idx % 4 * (self.global_step > LATE)

        def loss(self, logits, labels, index):
            return self.scale * functional.cross_entropy(logits, labels)

    class Transferring(Classifier):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return [batch[0] * 2, batch[1]]

    class Reading(Classifier):
        def on_train_batch_end(self, outputs, batch, batch_idx):
            self.figures.append(self.last.weight.grad.clone())

    class Decaying(Classifier):
        def on_train_batch_start(self, batch, batch_idx):
            self.last.weight.data.mul_(0.99)

    for module in (Scheduled, Transferring, Reading, Decaying):
        assert "micro_batch_size" in same(training(module)).kept, module


@case
def a_change_within_a_step_that_only_the_backward_pass_shows_is_caught():
    class Reversal(torch.autograd.Function):
        @staticmethod
        def forward(context, inputs, strength):
            context.strength = strength
            return inputs.view_as(inputs)

        @staticmethod
        def backward(context, gradient):
            return context.strength * gradient, None

    class Freezing(Classifier):
        def on_train_batch_start(self, batch, batch_idx):
            self.first.requires_grad_(self.global_step < LATE or batch_idx % 2 == 0)

    class Averaging(Classifier):
        def on_train_batch_end(self, outputs, batch, batch_idx):
            self.first.weight.data.mul_(1 - 0.01 * (self.global_step > 0))

    def detaching(self, logits, labels, index):
        term = logits.square().mean()
        return functional.cross_entropy(logits, labels) + (term.detach() if self.current_epoch and index > 13 else term)

    def reversing(self, logits, labels, index):
        return functional.cross_entropy(Reversal.apply(logits, 1 + 0.1 * index * self.current_epoch), labels)

    for module in (Freezing, Averaging, with_loss(detaching), with_loss(reversing)):
        same(training(module))


@case
def a_batch_may_be_a_dataclass_from_a_batch_sampler():
    @dataclasses.dataclass
    class Batch:
        inputs: torch.Tensor
        labels: torch.Tensor

        def __getitem__(self, place):
            return (self.inputs, self.labels)[place]

    def loader():
        sampler = torch.utils.data.BatchSampler(range(SAMPLES), 2, drop_last=False)
        return DataLoader(points().dataset, batch_sampler=sampler, collate_fn=lambda rows: Batch(*map(torch.stack, zip(*rows))))

    same(training(Classifier, loader)).expect_all_tuned()


@case
def a_flag_that_a_signal_sets_in_the_middle_of_a_part_is_not_undone():
    class Module(Classifier):
        def __init__(self):
            super().__init__()
            self.is_pre_empted = False
            signal.signal(signal.SIGUSR1, lambda *_: setattr(self, "is_pre_empted", True))
            self.first.register_forward_hook(
                lambda _, inputs, __: signal.raise_signal(signal.SIGUSR1) if len(inputs[0]) > 2 else None
            )
            modules.append(self)

    modules = []
    same(training(Module)).expect_all_tuned()
    assert [module.is_pre_empted for module in modules] == [False, True]


@case
def state_in_a_layer_keeps_the_size_from_whenever_it_changes():
    class Averaging(nn.Linear):
        def __init__(self, start):
            super().__init__(4, 6)
            self.register_buffer("mean", torch.zeros(4))
            self.is_on = start == 0

        def forward(self, inputs):
            self.mean.data.lerp_(inputs.mean(0), 0.1 * self.is_on)
            return super().forward(inputs - self.mean)

    class Module(Classifier):
        def on_train_epoch_start(self):
            self.first.is_on |= self.current_epoch > 0

    def module(layer):
        model = Module()
        model.first = layer
        layer.is_on = getattr(layer, "is_on", False)
        return model

    for layer, cause in ((lambda: Averaging(0), "first.mean"), (lambda: Averaging(1), "first.mean")):
        same(training(lambda: module(layer()))).expect_kept("micro_batch_size", cause)  # noqa: B023
    normed = training(lambda: module(nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6))), lambda: points(SAMPLES - 1))
    same(normed).expect_kept("micro_batch_size", "batch normalisation")


@case
def mixup_beside_dropout_is_kept_bit_for_bit():
    class Module(Classifier):
        def __init__(self):
            super().__init__()
            self.first = nn.Sequential(self.first, nn.Dropout(0.2))

        def training_step(self, batch, batch_idx):
            share = random.random() if self.training else 1
            return super().training_step([share * batch[0] + (1 - share) * batch[0].flip(0), batch[1]], batch_idx)

    same(training(Module), 0).expect_kept("micro_batch_size", "random")


@case
def a_loader_may_write_each_batch_over_the_last():
    class Stream(IterableDataset):
        def __len__(self):
            return SAMPLES - 1

        def __iter__(self):
            return iter(range(len(self)))

    def loader():
        data, batch = points().dataset.tensors, [torch.zeros(2, 4), torch.zeros(2).long()]
        return DataLoader(Stream(), 2, collate_fn=lambda rows: [room.copy_(whole[rows]) for room, whole in zip(batch, data)])

    same(training(Classifier, loader)).expect_all_tuned()


@case
def a_language_model_within_gets_every_setting():
    class Module(lightning.LightningModule):
        def __init__(self, dropout=0.0):
            super().__init__()
            sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
            self.model, self.figures = (
                transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=30, attention_dropout=dropout, **sizes)),
                [],
            )
            self.model.gradient_checkpointing_enable()

        def training_step(self, batch):
            self.figures.append((loss := self.model(**batch).loss).detach())
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def collate(texts):
        ids = nn.utils.rnn.pad_sequence(texts, batch_first=True)
        return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": ids.where(ids > 0, -100)}

    def loader():
        return DataLoader([torch.randint(1, 30, (random.randint(3, 12),)) for _ in range(SAMPLES)], 2, collate_fn=collate)

    seen = same(training(Module, loader))
    seen.expect_all_tuned()
    assert seen.has_taken(cut=Cut.SORTED, fewer=True)
    with forced() as seen:
        training(lambda: Module(0.1), loader)(True)
    seen.expect_all_tuned()


if __name__ == "__main__":
    main()
