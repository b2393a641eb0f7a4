"""The batch size of scripts that never mention leanburn."""

import json
import os
import pty
import subprocess
from pathlib import Path

import pytest
from helpers import PYTHON, alone, launched, needs, rows, script

TRAINER = """
import json, sys, torch, transformers as tf
torch.manual_seed(0)
data = [{"input_ids": x, "labels": int(x[0] > 15)} for x in torch.randint(0, 32, (320, 4))]
config = tf.BertConfig(vocab_size=32, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=1)
model = tf.BertForSequenceClassification(config)
usual = dict(use_cpu=True, report_to="none", save_strategy="no", disable_tqdm=True, learning_rate=5e-3)
args = tf.TrainingArguments("out", **usual | eval(f"dict({sys.argv[1]})"))
trainer = tf.Trainer(model, args, train_dataset=data[:256], eval_dataset=data[256:])
trainer.train(resume_from_checkpoint=sys.argv[2:] and sys.argv[2] or None)
result = {"loss": trainer.evaluate()["eval_loss"], "steps": trainer.state.global_step, "rate": args.learning_rate}
print(json.dumps(result), file=open("published", "a"))
"""


def trained(arguments, flags, *checkpoint, **options):
    needs("transformers", "accelerate")
    return launched(PYTHON, script(TRAINER), arguments, *checkpoint, flags=f"--gpu sim {flags}", **options)


def published():
    return [json.loads(line) for line in Path("published").read_text().splitlines()]


def column(name):
    return [run[name] for run in rows()]


def test_a_trainers_loss_is_better_when_lower_and_a_worse_model_leaves_nothing():
    arguments = (
        "per_device_train_batch_size={batch_size}, num_train_epochs=4, eval_strategy='epoch', save_strategy='epoch'"
    )
    ran = trained(arguments, "--tolerance 0.03 --batch-size 16 --batch-sizes 16,32 --lr-scaling none --recurrences 2")
    assert column("batch_size") == ["16", "32", "16"] and set(column("metric_name")) == {"eval_loss"}
    assert set(column("target")) == {"fixed schedule (lower is better)"} and "Final eval_loss: " in ran.stderr
    assert [one["steps"] for one in published()] == [64, 64]
    assert sorted(os.listdir("out")) == [f"checkpoint-{step}" for step in (16, 32, 48, 64)]


def test_a_rejected_trial_leaves_the_checkpoint_of_another_job():
    needs("transformers", "accelerate")
    neighbour = """import os
class Neighbour(tf.TrainerCallback):
    def on_step_end(self, args, *_, **__):
        if args.train_batch_size == 32: os.makedirs("out/checkpoint-999", exist_ok=True)
trainer.add_callback(Neighbour())
trainer.train("""
    arguments = "per_device_train_batch_size=16, num_train_epochs=4, eval_strategy='epoch', save_strategy='epoch'"
    flags = "--gpu sim --tolerance 0.03 --batch-sizes 16,32 --lr-scaling none --recurrences 2"
    launched(PYTHON, script(TRAINER.replace("trainer.train(", neighbour)), arguments, flags=flags)
    assert column("batch_size") == ["16", "32", "16"]
    assert Path("out/checkpoint-999").exists() and not Path("out/checkpoint-8").exists()


def test_a_direction_in_doubt_is_refused_before_the_training():
    arguments = "eval_strategy='epoch', metric_for_best_model='wer', greater_is_better=True"
    assert "`eval_wer`" in trained(arguments, "--tolerance 0.1", code=1).stderr and not Path("published").exists()


def test_a_goal_is_enough_and_gives_the_model_that_the_scaled_arguments_would():
    arguments = "per_device_train_batch_size=2, gradient_accumulation_steps=2, max_steps=240, warmup_steps=40"
    for _ in range(2):
        trained(arguments, "--tolerance 5 --keep micro_batch_size,padding")
    (own, tuned), growth = published(), int(column("batch_size")[1]) // 4
    assert column("start_batch_size") == ["4", "4"] and growth > 1 and column("local_batch_size") == ["2", "2"]
    assert (tuned["steps"], tuned["rate"]) == (240 // growth, own["rate"]), "the script's arguments are put back"
    assert [float(metric) for metric in column("final_metric")] == pytest.approx([own["loss"], tuned["loss"]])
    by_hand = f"per_device_train_batch_size=2, gradient_accumulation_steps={2 * growth}, max_steps={240 // growth}"
    alone(PYTHON, "train.py", f"{by_hand}, warmup_steps={40 // growth}, learning_rate={5e-3 * growth**0.5}")
    assert published()[2]["loss"] == pytest.approx(tuned["loss"], rel=1e-5)


@pytest.mark.parametrize(("placeholder", "size"), [("{batch_size}", 8), ("{local_batch_size}", 32)])
def test_the_size_that_is_recorded_is_the_one_that_is_trained(placeholder, size):
    arguments = f"per_device_train_batch_size={placeholder}, gradient_accumulation_steps=4, num_train_epochs=8"
    for _ in range(2):
        trained(arguments, f"--tolerance 5 --batch-size {size} --batch-sizes {size},{2 * size}")
    assert column("batch_size") == ["32", "64"] and [one["steps"] for one in published()] == [64, 32]


def test_the_best_model_that_a_trainer_loads_has_met_the_target():
    steps = "eval_strategy='steps', save_strategy='steps', eval_steps=5, save_steps=20, max_steps=200"
    trained(f"{steps}, per_device_train_batch_size=16, load_best_model_at_end=True", "--target 0.03")
    (model,) = published()
    assert (
        model["steps"] % 20 and model["steps"] > 20 and model["loss"] == pytest.approx(float(column("final_metric")[0]))
    )


def test_a_trial_that_the_script_resumes_is_still_judged():
    arguments = "per_device_train_batch_size=16, num_train_epochs=4, eval_strategy='epoch', save_strategy='epoch'"
    flags = "--batch-sizes 16,32 --lr-scaling none --tolerance"
    for _ in range(2):
        trained(arguments, f"{flags} 5")
    ran = trained(arguments, f"{flags} 0.01", "out/checkpoint-8", code=1)
    assert column("batch_size") == ["16", "32", "32", "16"] and column("start_batch_size")[2] == "16"
    assert "its eval_loss ended at" in ran.stderr and len(published()) == 2
    assert not Path("out/checkpoint-8").exists() and Path("out/rejected-checkpoint-8").exists()


LIGHTNING = """
import sys, torch, lightning
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.size = torch.nn.Linear(8, 1), int(sys.argv[1])
    def training_step(self, batch): return self.layer(batch).square().mean()
    def validation_step(self, batch): self.log("val_loss", 1 / (1 + self.current_epoch) + (self.size > 16 and self.current_epoch == 2))
    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.01)
saving = lightning.pytorch.callbacks.ModelCheckpoint("out", "best", "val_loss", save_last=True)
trainer = lightning.Trainer(max_epochs=3, callbacks=saving, logger=False, enable_progress_bar=False, accelerator="cpu")
trainer.fit(Model(), *(torch.utils.data.DataLoader(torch.randn(count, 8), int(sys.argv[1])) for count in (1024, 8)))
"""


def test_a_rejected_trial_leaves_lightning_no_checkpoint():
    needs("lightning")
    flags = "--gpu sim --tolerance 0.01 --batch-size 16 --batch-sizes 16,32 --recurrences 2"
    launched(PYTHON, script(LIGHTNING), "{batch_size}", flags=flags)
    assert column("batch_size") == ["16", "32", "16"]
    assert sorted(os.listdir("out")) == ["best-v1.ckpt", "best.ckpt", "last-v1.ckpt", "last.ckpt"]


LOOP = """
import sys, torch
torch.manual_seed(0)
size, x = int(sys.argv[1]), torch.randn(4096, 8)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for epoch in range(1, 4):
    for batch in torch.utils.data.DataLoader(x, size):
        model(batch).square().mean().backward()
        optimizer.step()
    print(f"epoch {epoch}: train loss 9.9, val loss {1 / epoch + (epoch == 3 and size > 16):.3f}")
torch.save(model.state_dict(), f"model-{size}.pt")
"""


def test_a_plain_loops_printed_metric_chooses_its_size_and_a_worse_model_is_not_saved():
    command = ["leanburn", "run", "--job", "job", "--gpu", "sim", "--tolerance", "0.1", "--metric", "val loss"]
    ran = alone(
        *command,
        "--batch-size=8",
        "--batch-sizes=8,16,32",
        "--recurrences=4",
        "--",
        PYTHON,
        script(LOOP),
        "{batch_size}",
    )
    assert "32" in column("batch_size") and column("batch_size")[-1] == "16", column("batch_size")
    assert sorted(path.name for path in Path().glob("*.pt")) == ["model-16.pt", "model-8.pt"]
    assert rows()[-1]["final_metric"] == "0.333" and ran.stdout.count("val loss 0.333\n") == 4


@pytest.mark.parametrize("worse", ["1.0", "float('nan')"])
def test_a_plain_loop_is_ended_before_it_uploads_and_each_launch_gets_its_input(worse):
    loop = LOOP.replace("(epoch == 3 and size > 16)", f"({worse} if epoch == 3 and size > 16 else 0)")
    loop = loop.replace(
        'torch.save(model.state_dict(), f"model-{size}.pt")',
        "import time; time.sleep(1); print(size, file=open('uploaded', 'a'))",
    )
    flags = "--job job --gpu sim --tolerance 0.1 --metric loss --batch-size 16 --batch-sizes 16,32 --recurrences 2"
    alone("sh", "-c", f"leanburn run {flags} -- {PYTHON} - {{batch_size}} < {script(loop)}")
    assert column("batch_size") == ["16", "32", "16"] and Path("uploaded").read_text().split() == ["16", "16"]


def test_a_command_that_is_piped_its_input_keeps_its_batch_size():
    command = "leanburn run --gpu none --tolerance 1 --metric loss --batch-size 4 -- sh -c cat {batch_size}"
    ran = alone("sh", "-c", f"echo loss 1 | (sleep 1; {command})")
    assert ran.stdout == "loss 1\n" and "would not get what is piped" in ran.stderr


SHELL = """
for epoch in 1 2 3 4; do
    sleep 0.$((1 + 8 / $1))
    echo "{\\"epoch\\": $epoch, \\"acc\\": 0.$(($1 > 8 ? 1 : 2 * epoch))}" >&2
done
sleep 1
echo $1 >> published
"""


def test_any_commands_printed_metric_chooses_its_size():
    flags = "--gpu none --tolerance 0.05 --metric acc --batch-size 4 --batch-sizes 4,8,16 --recurrences 4"
    launched("sh", script(SHELL, "train.sh"), "{batch_size}", flags=flags)
    sizes = Path("published").read_text().split()
    assert len(sizes) == 4 and sizes[-1] == "8" and "16" in column("batch_size") and "16" not in sizes, rows()
    assert (rows()[-1]["epochs"], rows()[-1]["final_metric"]) == ("4", "0.8")


def test_the_output_stays_as_it_is_and_a_name_that_never_comes_gets_the_others():
    command = ["sh", "-c", r"printf 'val_acc=0.5\r\377 top5: 9\n'; printf 'no end' >&2"]
    ran = subprocess.run(
        ["leanburn", "run", "--gpu=none", "--metric=accuracy", "--", *command], capture_output=True, check=True
    )
    assert ran.stdout == b"val_acc=0.5\r\xff top5: 9\n" and ran.stderr.startswith(b"no end")
    assert b"names that did: top5, val_acc." in ran.stderr
    refused = alone("leanburn", "run", "--tolerance=1", "--metric=elo", "--", "true", code=2)
    assert "--higher-is-better" in refused.stderr


def test_a_terminal_stays_a_terminal():
    ours, theirs = pty.openpty()
    command = ["sh", "-c", "test -t 1 && test -t 2 && echo loss 2.5"]
    flags = ["--job=job", "--gpu=none", "--metric=loss"]
    subprocess.run(["leanburn", "run", *flags, "--", *command], stdout=theirs, stderr=theirs, check=True, timeout=60)
    assert os.read(ours, 10) == b"loss 2.5\r\n" and rows()[-1]["final_metric"] == "2.5"
