"""The callbacks with a micro-batch size, against the same trainers without them."""

import lightning
import torch
import transformers
from leanburn import lightning as for_lightning
from leanburn import transformers as for_transformers

FLAGS = {"gpu": "sim", "power_control": "off", "micro_batch_size": 2}
# An epoch ends with a short step, whose last batch is short too.
SAMPLES = 16 * 40 + 7


def largest_batch(module):
    sizes = [0]
    module.register_forward_hook(lambda module, inputs, _: sizes.append(len(inputs[0]) * module.training))
    return lambda: max(sizes)


def hugging_face(case, is_tuned):
    transformers.set_seed(0)
    texts = [torch.randint(1, 30, (int(torch.randint(3, 9, ())),)) for _ in range(SAMPLES)]
    if case == "per_token":
        config = transformers.GPT2Config(vocab_size=30, n_embd=8, n_layer=1, n_head=1)
        config.resid_pdrop = config.embd_pdrop = config.attn_pdrop = 0
        model = transformers.GPT2LMHeadModel(config)
    else:
        config = transformers.BertConfig(vocab_size=30, hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
        config.intermediate_size, config.hidden_dropout_prob, config.attention_probs_dropout_prob = 8, 0, 0
        model = transformers.BertForSequenceClassification(config)

    def collate(texts):
        ids = torch.nn.utils.rnn.pad_sequence(texts, batch_first=True)
        labels = ids.where(ids > 0, -100) if case == "per_token" else ids[:, 0] % 2
        return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": labels}

    settings = transformers.TrainingArguments(
        "out", num_train_epochs=2, per_device_train_batch_size=2, gradient_accumulation_steps=8, optim="sgd",
        learning_rate=0.01, save_strategy="no", logging_steps=10, disable_tqdm=True,
    )
    callbacks = [for_transformers.LeanburnCallback(case, **FLAGS)] * is_tuned
    trainer = transformers.Trainer(model, settings, collate, texts, callbacks=callbacks)
    largest = largest_batch(model.get_input_embeddings())
    loss = trainer.train().training_loss
    assert "compute_loss" not in vars(trainer)
    return torch.cat([torch.nn.utils.parameters_to_vector(model.parameters()), torch.tensor([loss])]), largest()


class Regression(lightning.LightningModule):
    def __init__(self, case):
        super().__init__()
        self.case, self.layer = case, torch.nn.Linear(3, 1)

    def training_step(self, batch, batch_idx):
        loss = (self.layer(batch[0]) - batch[1]).square().mean()
        self.log("loss", loss)
        return {"loss": loss, "extra": 1} if self.case == "extras" else loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def with_lightning(case, is_tuned):
    torch.manual_seed(0)
    devices = 2 if case == "two_ranks" else 1
    data = torch.utils.data.TensorDataset(torch.randn(SAMPLES * devices, 3), torch.randn(SAMPLES * devices, 1))
    model, largest = Regression(case), torch.zeros(()).share_memory_()

    def note(module, inputs, _):
        largest.clamp_(min=len(inputs[0]) * module.training)

    model.layer.register_forward_hook(note)
    trainer = lightning.Trainer(
        max_epochs=2, accumulate_grad_batches=8, devices=devices, strategy="ddp_fork" if devices > 1 else "auto",
        gradient_clip_val=0.5 if case == "clipped" else None,
        callbacks=[for_lightning.LeanburnCallback(case, **FLAGS)] * is_tuned,
        logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False,
    )
    trainer.fit(model, torch.utils.data.DataLoader(data, 2))
    return torch.nn.utils.parameters_to_vector(model.parameters()), int(largest)


# Forking comes before any backward pass.
CASES = [(with_lightning, case) for case in ["two_ranks", "mean", "clipped", "extras"]]
for train, case in CASES + [(hugging_face, "per_token"), (hugging_face, "per_sample")]:
    (tuned, largest), (untuned, _) = train(case, True), train(case, False)
    torch.testing.assert_close(tuned, untuned)
    assert (largest > 2) == (case != "extras"), (case, largest)
    print("\npassed", case)
