"""The examples, and the scripts that put the callbacks and the ranks through faults."""

import os
import re

import pytest
from helpers import PYTHON, ROOT, alone, launched, needs, rows

EXAMPLES, SCRIPTS = ROOT / "examples/pytorch", ROOT / "tests/scripts"
INSTALLED = {"PYTHONPATH": str(ROOT / "python")}


def column(name, table="runs", job="job"):
    return [row[name] for row in rows(table, job)]


def test_the_pytorch_example_trains_in_one_process_and_in_two():
    torchrun = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {os.environ['MASTER_PORT']}"
    )
    for start in ("", torchrun):
        launched(
            PYTHON,
            *start.split(),
            EXAMPLES / "train.py",
            flags="--gpu sim --target 0.75 --batch-size 64 --policy fixed",
        )
    assert column("outcome") == ["reached"] * 2 and set(column("steps", "epochs")) == {"94"}


def test_torchs_own_error_leads_to_a_smaller_batch():
    source = """
import leanburn, torch
run = leanburn.connect()
for epoch in run.epochs():
    for _ in epoch.batches(range(9)):
        if run.batch_size > 64: raise torch.OutOfMemoryError("no room")
    epoch.report(torch.tensor(1.0))"""
    launched(PYTHON, "-c", source, flags="--gpu sim --target 1 --batch-size 128 --batch-sizes 64,128")
    assert column("outcome") == ["out_of_memory", "reached"]


def test_the_hugging_face_callback_changes_no_loss_and_reaches_the_trainers_log():
    needs("transformers")
    alone(PYTHON, SCRIPTS / "tiny_model.py")
    command = [PYTHON, EXAMPLES / "hugging_face.py", ROOT / "README.md", "--model=tiny"]
    tuned, untuned = (alone(*command, flag, **INSTALLED).stdout for flag in ("--keep=micro_batch_size", "--untuned"))
    losses = [re.findall(r"loss': [^,]*", output) for output in (tuned, untuned)]
    assert len(losses[0]) >= 6 and losses[0] == losses[1] and "leanburn_time_s" in tuned
    assert column("steps", "epochs", "fine-tune") == ["20", "20"]
    assert [(run["batch_size"], run["outcome"]) for run in rows(job="fine-tune")] == [("2", "completed")]


def test_the_lightning_callback_changes_the_loss_only_by_rounding_on_two_ranks_with_or_without_the_launcher():
    needs("lightning")
    command = [PYTHON, EXAMPLES / "lightning_module.py", "--devices=2"]
    runs = [
        alone(*command, "--untuned", **INSTALLED),
        alone(*command, **INSTALLED),
        launched(*command, flags="--gpu sim"),
    ]
    own, *others = (float(re.findall("validation loss (.*)", ran.stdout)[-1]) for ran in runs)
    assert others == pytest.approx([own, own], rel=2e-3)
    assert [(run["batch_size"], run["outcome"]) for run in rows(job="fashion")] == [("64", "completed")]
    assert column("steps", "epochs") == ["94", "94"]


@pytest.mark.parametrize("flags", [None, "--gpu sim --batch-size 8 --micro-batch-size 4 --max-epochs 2"])
def test_the_callbacks_outlive_what_the_trainers_do(flags):
    needs("transformers", "lightning")
    command = [PYTHON, SCRIPTS / "harmless_trainers.py"]
    ran = launched(*command, flags=flags) if flags else alone(*command, **INSTALLED)
    assert ran.stdout.count("\npassed ") == 6


def test_all_ranks_agree_on_going_on_without_the_command():
    assert alone(PYTHON, SCRIPTS / "harmless_ranks.py", **INSTALLED).stdout.count("passed ") == 6
