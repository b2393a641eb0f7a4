"""Scripts that never mention leanburn, alone and under `leanburn run`."""

import json
import os
from pathlib import Path

import pytest
from helpers import END_OF_A_RANK, PYTHON, ROOT, alone, launched, needs, rows, script, torch

TOOLS = Path(PYTHON).parent


def report():
    return json.loads(alone("leanburn", "report", "--format", "json").stdout)[0]


RESNET = """
import torch, torch.distributed as dist
from torch import nn
dist.init_process_group("gloo")
torch.manual_seed(0)
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.change = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.1))
    def forward(self, x):
        return x + self.change(x)
layers = nn.Sequential(nn.Conv2d(3, 4, 3), Block(), Block(), nn.Flatten(), nn.Linear(144, 2))
model = nn.parallel.DistributedDataParallel(layers)
data = torch.utils.data.TensorDataset(torch.randn(400, 3, 8, 8), torch.randint(2, (400,)))
loader = torch.utils.data.DataLoader(data, 2, sampler=torch.utils.data.DistributedSampler(data), num_workers=1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for epoch in range(4):
    model.train()
    for images, labels in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    model.eval()
    if dist.get_rank() == 0:
        torch.save(model.state_dict(), "model.pt")
        print([float(one.double().sum()) for one in model.state_dict().values()])
dist.destroy_process_group()
"""


def test_a_resnet_on_two_ranks_gets_windows_and_the_same_weights():
    command = [str(TOOLS / "torchrun"), "--standalone", "--nproc-per-node", "2", script(RESNET + END_OF_A_RANK)]
    assert launched(*command, flags="--gpu sim:h100 --batch-size 256 --eta 1").stdout == alone(*command).stdout
    (run,) = rows("runs")
    assert (run["outcome"], run["ranks"], run["steps"], run["precision"]) == ("completed", "2", "400", "f32"), run
    assert len({window["power_limit_w"] for window in rows("windows")}) > 1
    (advice,) = (one for one in report()["advice"] if one["kind"] == "precision")
    assert advice["changes_model"] and advice["most_saved"] is None


SLOW = """
import json, sys, time, torch
spent = dict.fromkeys(["data_wait", "evaluation", "checkpoints"], 0.0)
def pause(kind, seconds):
    began = time.perf_counter()
    time.sleep(seconds)
    spent[kind] += time.perf_counter() - began
class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 40
    def __getitem__(self, index):
        pause("data_wait", 0.03 * (index % 3 == 0))
        return torch.ones(2)
first, second = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
optimizers = [torch.optim.SGD(one.parameters(), 0.01) for one in (first, second)]
began = time.perf_counter()
for epoch in range(5):
    first.train()
    for batch in torch.utils.data.DataLoader(Slow()):
        with torch.autocast("cpu"):
            second(first(batch)).sum().backward()
        time.sleep(0.02)
        for optimizer in optimizers:
            optimizer.step()
    first.eval()
    for _ in torch.utils.data.DataLoader(range(2)):
        pause("evaluation", 0.1)
    torch.save(first.state_dict(), "model.pt")
    pause("checkpoints", 0.6)
print(json.dumps([spent, time.perf_counter() - began]))
"""


def test_a_slow_loader_and_a_slow_checkpoint_are_named_with_their_shares():
    ran = launched(PYTHON, script(SLOW))
    found, (run,) = report(), rows("runs")
    spent, before = json.loads(ran.stdout)
    for kind, seconds in spent.items():
        part = found["breakdown"][kind]
        assert abs(part["share"] - seconds / found["spent"]["time_s"]) < 0.03, (kind, seconds, found["breakdown"])
    assert [one["kind"] for one in found["advice"]] == ["checkpoints", "loader", "evaluation"], found["advice"]
    assert "`num_workers`" in found["advice"][1]["text"]
    assert "Advice: Checkpoints" in ran.stderr and (run["steps"], run["precision"]) == ("200", "half"), run
    # With no slow sample and one checkpoint in five, it saves about what those two said.
    mended = SLOW.replace("0.03 *", "0 *").replace("0.6)", "0.6 * (epoch == 0))")
    after = json.loads(alone(PYTHON, script(mended)).stdout)[1]
    said = found["advice"][1]["most_saved"] + 0.8 * found["advice"][0]["most_saved"]
    assert abs((before - after) / found["spent"]["time_s"] - said) < 0.08, (before, after, said)


RECIPE = """
model_name_or_path: tiny
dataset_name: texts
output_dir: {}
max_steps: 100
per_device_train_batch_size: 2
gradient_accumulation_steps: 8
optim: sgd
learning_rate: 0.01
bf16: false
use_cpu: true
disable_tqdm: true
"""


def test_trl_sft_with_a_yaml_file_is_regrouped_and_gives_the_same_weights():
    transformers, _ = map(pytest.importorskip, ("transformers", "trl"))
    from safetensors.torch import load_file

    alone(PYTHON, str(ROOT / "tests/scripts/tiny_model.py"))
    config = transformers.LlamaConfig(
        vocab_size=256, hidden_size=32, intermediate_size=64, num_hidden_layers=4, num_attention_heads=2
    )
    transformers.LlamaForCausalLM(config).save_pretrained("tiny")
    Path("texts").mkdir()
    Path("texts/train.jsonl").write_text(
        "".join(json.dumps({"text": "ab c" * (1 + at * 7 % 11)}) + "\n" for at in range(1600))
    )
    command = [str(TOOLS / "trl"), "sft", "--config"]
    alone(*command, script(RECIPE.format("alone"), "alone.yaml"), HF_HOME="cache")
    ran = launched(*command, script(RECIPE.format("tuned"), "tuned.yaml"), HF_HOME="cache")
    start, own, tuned = (load_file(f"{folder}/model.safetensors") for folder in ("tiny", "alone", "tuned"))
    distance, update = (
        torch.cat([(own[name] - other[name]).flatten() for name in own]).norm() for other in (tuned, start)
    )
    (run,) = rows("runs")
    assert distance < 1e-4 * update and "leanburn" not in ran.stdout, (distance, update)
    assert (run["batch_size"], run["start_micro_batch_size"], run["steps"], run["trainer"]) == (
        "16",
        "2",
        "100",
        "trl_sft",
    ), run
    assert (
        json.loads(run["start_settings"]).keys() == {"padding", "checkpointing"}
        and 0 < float(run["padding_share"]) < 0.4
    ), run
    assert len({(window["micro_batch_size"], window["settings"]) for window in rows("windows")}) > 1


CLI = """
import lightning, torch
from lightning.pytorch.cli import LightningCLI
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, batch, index):
        return self.layer(batch).square().mean()
    def validation_step(self, batch, index):
        self.log("val_loss", self.layer(batch).square().mean())
    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.randn(800, 4), 8, shuffle=True)
    val_dataloader = train_dataloader
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
    def on_train_end(self):
        print(self.layer.weight.tolist(), sorted(self.trainer.logged_metrics))
LightningCLI(Model, seed_everything_default=0, trainer_defaults={"max_epochs": 3, "enable_progress_bar": False})
"""
WITH_CALLBACK = """
trainer:
  callbacks:
    - class_path: leanburn.lightning.LeanburnCallback
      init_args: {job: job, gpu: sim, max_slowdown: 1.05, keep: [padding, workers]}
"""


def test_lightnings_command_gets_the_callback_once_and_takes_it_from_a_file():
    needs("lightning", "jsonargparse")
    command = [PYTHON, script(CLI), "fit"]
    own = alone(*command).stdout
    assert launched(*command, flags="--gpu sim").stdout == own
    command += ["--config", script(WITH_CALLBACK, "callback.yaml")]
    launched(*command, flags="--gpu sim")
    alone(*command, PYTHONPATH=os.environ["PYTHONPATH"])
    runs = rows("runs")
    assert [(run["batch_size"], run["steps"], run["trainer"]) for run in runs] == [("8", "300", "lightning")] * 3, runs
    assert runs[2]["max_slowdown"] == "1.05" and float(runs[0]["in_steps_time_s"]) > 0


def test_lightnings_own_ranks_share_one_run():
    needs("lightning", "jsonargparse")
    command = [
        PYTHON,
        script(CLI.replace("print(", "self.print(")),
        "fit",
        "--trainer.devices=2",
        "--trainer.strategy=ddp",
    ]
    assert launched(*command, flags="--gpu sim").stdout == alone(*command).stdout
    (run,) = rows("runs")
    assert (run["outcome"], run["ranks"], run["batch_size"], run["steps"]) == ("completed", "2", "16", "150"), run


ACCELERATED = """
import accelerate, torch
accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
loader = torch.utils.data.DataLoader(torch.randn(800, 4), 4, shuffle=True)
model, optimizer, loader = accelerator.prepare(model, torch.optim.Adam(model.parameters()), loader)
for batch in loader:
    with accelerator.accumulate(model):
        accelerator.backward(model(batch).square().mean())
        optimizer.step()
        optimizer.zero_grad()
accelerator.print(accelerator.unwrap_model(model).weight.tolist())
"""


def test_accelerates_launcher_is_no_training_and_its_accumulated_batches_are_one_step():
    needs("accelerate")
    command = [str(TOOLS / "accelerate"), "launch", "--cpu", script(ACCELERATED)]
    assert launched(*command, flags="--gpu sim").stdout == alone(*command).stdout
    assert [(run["outcome"], run["steps"]) for run in rows("runs")] == [("completed", "100")]


STEPS = """
import sys, torch
weight = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.SGD([weight], 0.1)
def train(steps, update=optimizer.step):
    for _ in range(steps):
        weight.sum().backward()
        update()
"""


def test_the_scripts_modules_exit_code_and_own_sitecustomize_stay():
    Path("site").mkdir()
    script("print('the users')", "site/sitecustomize.py")
    look = "import sys; print(sorted(sys.modules), sys.modules['sitecustomize'].__file__, sys.argv)"
    command, path = [PYTHON, "-c", look, "--batch-size"], str(Path("site").resolve())
    assert launched(*command, PYTHONPATH=path).stdout == alone(*command, PYTHONPATH=path).stdout
    expected = "{'leanburn', 'sitecustomize', *sys.stdlib_module_names}"
    libraries = "print(sorted({name.split('.')[0] for name in sys.modules} - " + expected + "))"
    command = [PYTHON, script(f"{STEPS}train(7)\n{libraries}\nsys.exit(5)")]
    assert launched(*command, code=5).stdout == alone(*command, code=5).stdout
    launched(*command, flags="--gpu none --no-attach", code=5)
    assert [(run["outcome"], run["steps"]) for run in rows("runs")] == [
        ("completed", ""),
        ("failed", "7"),
        ("failed", ""),
    ]


def test_each_training_of_a_wrapper_is_a_run_and_children_are_left_alone():
    child = script(
        f"{STEPS}train(3)\nassert not sys.modules['leanburn._client.launcher'].__dict__['_give_way']", "child.py"
    )
    parent = script(
        f"{STEPS}train(5)\nimport subprocess\nsubprocess.run([sys.executable, {child!r}], check=True)\ntrain(4)"
    )
    late = script(f"{STEPS}train(2)\nimport leanburn\nlist(leanburn.connect().batches(range(6)))", "late.py")
    launched("sh", "-ec", f"{PYTHON} {parent}; {PYTHON} {late}")
    assert [(run["outcome"], run["steps"]) for run in rows("runs")] == [("completed", steps) for steps in "926"]


ALARMS = """
import signal
class Late(Exception):
    pass
def ring(*_):
    raise Late
signal.signal(signal.SIGALRM, ring)
train(2)
def ring_within_leanburn(frame, *_):
    if frame.f_globals["__name__"].startswith("leanburn._attach.pause"):
        sys.setprofile(None)
        signal.raise_signal(signal.SIGALRM)
for action in (lambda: train(1), torch.nn.Linear(1, 1).eval):
    try:
        sys.setprofile(ring_within_leanburn)
        action()
        sys.exit("an alarm was lost")
    except Late:
        train(5)
"""


def test_an_error_from_a_signal_handler_reaches_the_script_and_tuning_goes_on():
    launched(PYTHON, script(STEPS + ALARMS))
    assert rows("runs")[0]["steps"] == "12"


NO_PAUSES = """
import time, torch
model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for epoch in range(10):
    model.train()
    model[1].eval()
    for batch in torch.utils.data.DataLoader(torch.ones(6, 2), 2):
        model(batch).sum().backward()
        time.sleep(0.05)
        optimizer.step()
torch.save(model.state_dict(), "model.pt")
time.sleep(1)
"""


def test_a_frozen_layer_is_no_evaluation_and_what_follows_the_last_save_is_no_checkpoint():
    launched(PYTHON, script(NO_PAUSES))
    found = report()
    assert not found["advice"] and found["breakdown"]["other"]["time_s"] > 1, found


def test_the_functions_that_are_watched_can_still_be_pickled():
    watched = "[torch.nn.Module.train, torch.save, torch.utils.data.dataloader._BaseDataLoaderIter.__next__]"
    launched(
        PYTHON, script(f"{STEPS}train(5)\nimport pickle\nassert pickle.loads(pickle.dumps({watched})) == {watched}")
    )
    assert rows("runs")[0]["steps"] == "5"


def test_a_compiled_update_stays_one_graph():
    launched(
        PYTHON,
        script(f"{STEPS}train(4)\ntrain(4, torch.compile(lambda: optimizer.step(), backend='eager'))\nprint(weight)"),
    )
    assert rows("runs")[0]["outcome"] == "completed"


def test_the_batch_size_is_tuned_only_if_the_command_takes_it():
    flags = "--gpu sim --batch-size 8 --policy sweep --batch-sizes 8,16"
    launched(PYTHON, script(f"{STEPS}train(20)"), "{batch_size}", flags=flags)
    ran = launched(PYTHON, "train.py", flags=flags)
    assert sorted(run["batch_size"] for run in rows("runs")) == ["16", "8", "8"] and "Pass {batch_size}" in ran.stderr


def test_the_callback_takes_hydras_lists_and_either_name_of_lightning():
    needs("pytorch_lightning", "omegaconf")
    source = """
import sys
sys.modules["lightning"] = None
import importlib.util
importlib.util.find_spec = lambda name, found=importlib.util.find_spec: None if name == "lightning" else found(name)
from leanburn.lightning import LeanburnCallback
import leanburn, omegaconf, pytorch_lightning
assert isinstance(LeanburnCallback("job"), pytorch_lightning.Callback)
options = omegaconf.OmegaConf.create({"batch_sizes": [4, 8, 16], "keep": ["padding"]})
with leanburn.tune("job", gpu="none", **options) as run:
    assert run.batch_size == 8
"""
    Path("trial").mkdir()
    variables = {"PYTHONPATH": os.environ["PYTHONPATH"], "LEANBURN_DIR": str(Path("results").resolve())}
    alone("env", "-C", "trial", PYTHON, "-c", source, **variables)
    assert len(rows("runs")) == 1


NETWORK_LOOP = """
import os, time, torch, transformers
torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
config = transformers.BertConfig(
    vocab_size=30, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1,
    hidden_dropout_prob=0, attention_probs_dropout_prob=0,
)
model = torch.nn.parallel.DistributedDataParallel(transformers.BertForSequenceClassification(config))
optimizer, tokens, gelu = torch.optim.SGD(model.parameters(), 0.01), [], torch.nn.functional.gelu
def slow_gelu(states):
    tokens.append(states[..., 0].numel())
    time.sleep(2e-4 * tokens[-1])
    return gelu(states)
model.module.bert.encoder.layer[0].intermediate.intermediate_act_fn.act = slow_gelu
torch.manual_seed(int(os.environ["RANK"]))
for step in range(120):
    mask = (torch.arange(64) < torch.randint(2, 9, (16, 1))).long()
    model(torch.randint(1, 30, (16, 64)), mask, labels=torch.randint(2, (16,))).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
torch.save([sum(tokens), model.state_dict()], f"{os.environ['NAME']}{os.environ['RANK']}.pt")
torch.distributed.destroy_process_group()
"""


def test_both_ranks_of_a_plain_loop_leave_their_padding_out():
    needs("transformers")
    command = [str(TOOLS / "torchrun"), "--standalone", "--nproc-per-node", "2"]
    alone(*command, script(NETWORK_LOOP.replace("2e-4", "0") + END_OF_A_RANK), NAME="own")
    launched(*command, script(NETWORK_LOOP + END_OF_A_RANK), NAME="tuned")
    for rank in range(2):
        (own_tokens, own), (tokens, tuned) = (torch.load(f"{name}{rank}.pt") for name in ("own", "tuned"))
        assert tokens < 0.5 * own_tokens
        torch.testing.assert_close(tuned, own)
    assert [(run["outcome"], run["ranks"], run["steps"]) for run in rows()] == [("completed", "2", "120")]


PICKLED = """
import lightning, pickle, torch
class Data(lightning.LightningDataModule):
    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.ones(16, 2), 4)
class Model(lightning.LightningModule):
    def __init__(self, data):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(2, 1)
    def training_step(self, batch, _):
        print([type(one).__name__ for one in self.trainer.callbacks], sorted(vars(self.trainer)))
        return self.layer(batch).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
data = Data()
lightning.Trainer(max_epochs=2, logger=False, enable_progress_bar=False).fit(Model(data), datamodule=data)
"""


def test_a_lightning_trainer_holds_nothing_of_ours_and_can_be_pickled():
    needs("lightning")
    output = launched(PYTHON, script(PICKLED)).stdout
    (saved,) = Path("checkpoints").iterdir()
    assert b"Trainer" in saved.read_bytes() and b"leanburn." not in saved.read_bytes()
    assert output == alone(PYTHON, "train.py").stdout and rows()[0]["steps"] == "8"


HOOKED = """
import torch, transformers
transformers.set_seed(0)
sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
config = transformers.LlamaConfig(vocab_size=50, **sizes)
model, seen = transformers.LlamaForCausalLM(config), []
model.model.layers[0].mlp.register_forward_hook(lambda _, __, output: seen.append(output.norm().item()))
data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(50, (64, 8))]
arguments = transformers.TrainingArguments(
    "out", per_device_train_batch_size=1, gradient_accumulation_steps=8, max_steps=60, report_to=[], save_strategy="no",
    eval_strategy="steps", eval_steps=30, metric_for_best_model="score",
)
metrics = {"score": torch.ones(()).numpy()}
trainer = transformers.Trainer(model, arguments, None, data, data[:2], compute_metrics=lambda _: dict(metrics))
trainer.train()
print("\\n", seen, [type(one).__name__ for one in trainer.callback_handler.callbacks])
"""


def test_a_hook_in_a_trainers_network_sees_what_it_sees_alone():
    needs("transformers")
    ran = launched(PYTHON, script(HOOKED))
    assert ran.stdout.splitlines()[-1] == alone(PYTHON, "train.py").stdout.splitlines()[-1]
    assert "has the hook __main__.<lambda>" in ran.stderr and [row["metric"] for row in rows("epochs")] == ["1", "1"]
