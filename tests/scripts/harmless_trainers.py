"""Trainings that work without the callbacks, and so must work with them. It runs alone or under the launcher."""

import contextlib
import csv
import gc
import math
import os
import pickle
import weakref

import lightning
import torch
import transformers
from leanburn import lightning as for_lightning
from leanburn import transformers as for_transformers

FLAGS = {"gpu": "sim", "micro_batch_size": 4, "max_epochs": 2}
IS_LAUNCHED = "LEANBURN_SOCKET" in os.environ


def gpt2():
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=30, n_embd=8, n_layer=1, n_head=1))


def trainer_of(model=None, *, flags=FLAGS, steps=20, **settings):
    texts = [{"input_ids": ids, "labels": ids} for ids in torch.randint(1, 30, (400, 6))]
    extras = {name: settings.pop(name) for name in ("model_init", "compute_metrics") if name in settings}
    arguments = transformers.TrainingArguments(
        "out",
        max_steps=steps,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        save_strategy="no",
        disable_tqdm=True,
        **settings,
    )
    callbacks = [for_transformers.LeanburnCallback("job", **flags)]
    return transformers.Trainer(
        model, arguments, train_dataset=texts, eval_dataset=texts[:4], callbacks=callbacks, **extras
    )


def outcomes():
    with open("results/job/runs.csv") as file:
        return [row["outcome"] for row in csv.DictReader(file)]


def a_search_for_a_size_that_fits():
    def two_fit(_layer, inputs):
        if len(inputs[0]) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    model = gpt2()
    model.get_input_embeddings().register_forward_pre_hook(two_fit)
    assert trainer_of(model, auto_find_batch_size=True).train().global_step == 20
    assert outcomes()[:2] == ["out_of_memory"] * 2


def a_metric_that_is_no_number():
    trainer = trainer_of(
        gpt2(),
        steps=50,
        eval_strategy="steps",
        eval_steps=10,
        metric_for_best_model="score",
        compute_metrics=lambda _: {"score": math.nan},
    )
    assert trainer.train().global_step == 50


def a_search_of_hyperparameters():
    trainer = trainer_of(model_init=gpt2)
    # No backend is needed for a trial that is its own parameters.
    transformers.integrations.hp_params = dict
    for size in (8, 1, 4):
        # As a search does with each trial, and Ray with the trainer's callbacks.
        trainer.args.per_device_train_batch_size = size
        assert trainer.train(trial={}).global_step == 20
        pickle.dumps(trainer.callback_handler.callbacks[1])


def an_interrupt():
    class Interrupt(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 15:
                raise KeyboardInterrupt

    trainer = trainer_of(gpt2())
    trainer.add_callback(Interrupt())
    callback, model = trainer.callback_handler.callbacks[1], weakref.ref(trainer.model)
    with contextlib.suppress(KeyboardInterrupt):
        trainer.train()
    assert IS_LAUNCHED or outcomes()[-1] == "abandoned"
    trainer.accelerator.free_memory()
    del trainer
    gc.collect()
    assert model() is None and callback is not None


def a_gpu_that_is_not_there():
    assert trainer_of(gpt2(), flags={"gpu": "7"}).train().global_step == 20


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 1)

    def training_step(self, batch, batch_idx):
        return self.layer(batch).square().mean()

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", math.nan)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def lightning_with_no_number():
    loader = torch.utils.data.DataLoader(torch.randn(40, 3), 2)
    trainer = lightning.Trainer(
        max_epochs=5,
        callbacks=[for_lightning.LeanburnCallback("job", **FLAGS)],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Regression(), loader, loader)
    assert trainer.global_step == 100


for case in [
    a_search_for_a_size_that_fits,
    a_metric_that_is_no_number,
    a_search_of_hyperparameters,
    an_interrupt,
    a_gpu_that_is_not_there,
    lightning_with_no_number,
]:
    case()
    print("\npassed", case.__name__)
