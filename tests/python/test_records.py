"""What is recorded and advised for scripts that never mention leanburn."""

import json
import os

from helpers import PYTHON, alone, launched, needs, rows, script

HEAD = """
import os, sys, time, torch
from torch.utils.data import DataLoader
def new(width=2, kind=torch.optim.SGD):
    model = torch.nn.Linear(width, 1)
    return model, kind(model.parameters(), 0.1)
"""


def reports():
    return json.loads(alone("leanburn", "report", "--format", "json").stdout)


def fields(*names):
    return [tuple(run[name] for name in names) for run in rows()]


def test_a_plain_loop_has_its_loaders_batch_size_or_none():
    accumulating = """
model, optimizer = new()
for index, _ in enumerate(DataLoader(range(480), 4)):
    if index % 3 == 2: optimizer.step()
"""
    launched(PYTHON, script(HEAD + accumulating))
    launched(PYTHON, script(HEAD + "model, optimizer = new()\nfor _ in range(40): optimizer.step()\nos._exit(0)"))
    assert fields("batch_size", "steps", "outcome") == [("12", "40", "completed"), ("", "40", "completed")]
    assert rows()[1]["samples"] == ""
    assert json.loads(alone("leanburn", "report", "--dir", "results/job", "--format", "json").stdout)[0]["models"] == 2


def test_each_fold_is_a_run_and_only_its_pass_over_a_loader_is_evaluation():
    folds = """
for fold in range(3):
    time.sleep(1)
    model, optimizer = new()
    for _ in DataLoader(range(80), 2): time.sleep(0.01); optimizer.step()
    model.eval()
    for _ in DataLoader(range(5)): time.sleep(0.02)
"""
    launched(PYTHON, script(HEAD + folds))
    assert fields("batch_size", "steps", "recurrence") == [("2", "40", str(fold)) for fold in (1, 2, 3)]
    assert all(0.09 < float(run["evaluation_time_s"]) < 0.6 for run in rows()), rows()


def test_a_second_optimizer_that_takes_turns_starts_no_run():
    late = """
(_, first), (_, second) = new(), new()
for step in range(120):
    time.sleep(0.01); first.step()
    if step > 60: second.step()
"""
    launched(PYTHON, script(HEAD + late))
    assert fields("steps") == [("120",)]


def test_rollouts_are_not_evaluation_and_generation_is_a_part_of_its_own():
    needs("transformers")
    rollouts = """
import transformers
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1))
optimizer, slow = torch.optim.SGD(model.parameters(), 0.1), lambda _, scores: time.sleep(0.1) or scores
for round in range(6):
    model.train(round % 2 == 0)
    time.sleep(0.2 * (round % 2))
    model.generate(torch.ones(1, 1).long(), max_new_tokens=3, logits_processor=[slow], pad_token_id=0)
    model.train()
    for _ in range(20): time.sleep(0.005); optimizer.step()
"""
    ran = launched(PYTHON, script(HEAD + rollouts))
    (report,) = reports()
    seconds = {name: report["breakdown"][name]["time_s"] for name in ("generation", "evaluation", "other")}
    assert 1.5 < seconds["generation"] < 2.5 and seconds["evaluation"] < 0.2 and seconds["other"] > 0.6, seconds
    assert "generation" in ran.stderr and "evaluation" not in [piece["kind"] for piece in report["advice"]]


def test_two_networks_under_one_name_are_two_tasks_and_no_argument_is_stored():
    sized = "model, optimizer = new(int(sys.argv[1]))\nfor _ in range(300): optimizer.step()"
    for width in ("99", "1999", "99"):
        launched(PYTHON, script(HEAD + sized), width, "--token=hf_secret", flags="--gpu sim --batch-size 64")
    assert [(one["task"], one["models"]) for one in reports()] == [
        ("SGD, 100 parameters", 2),
        ("SGD, 2k parameters", 1),
    ]
    with open("results/history.db", "rb") as history:
        assert b"hf_secret" not in history.read()


PREEMPTED = """
import transformers
config = transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1)
class Preempt(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step == 33 and not is_resumed:
            os.kill(os.getpid(), 15)
is_resumed, data = os.path.exists("out/checkpoint-30"), [dict.fromkeys(["input_ids", "labels"], [1, 2])] * 800
args = transformers.TrainingArguments("out", max_steps=50, save_steps=30, use_cpu=True, report_to=[])
trainer = transformers.Trainer(transformers.GPT2LMHeadModel(config), args, train_dataset=data, callbacks=[Preempt()])
trainer.train(resume_from_checkpoint=is_resumed)
"""


def test_a_preempted_and_resumed_trainer_is_one_model():
    needs("transformers")
    launched(PYTHON, script(HEAD + PREEMPTED), code=-15)
    launched(PYTHON, "train.py")
    assert fields("recurrence", "steps", "outcome") == [("1", "33", "abandoned"), ("1", "20", "completed")]
    assert [(one["models"], one["runs"]) for one in reports()] == [(1, 2)]


RESUMABLE = """
model, optimizer = new(kind=KIND)
if is_resumed := os.path.exists("state.pt"): optimizer.load_state_dict(torch.load("state.pt"))
for _ in range(30): model(torch.ones(2)).backward(); optimizer.step()
torch.save(optimizer.state_dict(), "state.pt")
if not is_resumed: os.kill(os.getpid(), 15)
"""


def test_a_plain_loop_that_loads_its_optimizer_goes_on_with_the_interrupted_model():
    for code in (-15, 0, 0):
        launched(PYTHON, script(HEAD + RESUMABLE.replace("KIND", "torch.optim.Adam")), code=code)
    os.remove("state.pt")
    launched(PYTHON, "train.py", code=-15)
    assert fields("recurrence", "steps") == [("1", "30")] * 3 + [("2", "30")]


def test_sgd_shows_a_checkpoint_by_its_momentum():
    script(HEAD + RESUMABLE.replace("KIND", "lambda *given: torch.optim.SGD(*given, momentum=0.9)"))
    launched(PYTHON, "train.py", code=-15)
    os.remove("state.pt")
    for code in (-15, 0):
        launched(PYTHON, "train.py", code=code)
    assert fields("recurrence", "outcome") == [("1", "abandoned"), ("2", "abandoned"), ("2", "completed")]


def test_brief_folds_share_a_run_only_as_whole_ones():
    folds = """
for fold in range(6):
    model, optimizer = new(kind=torch.optim.Adam)
    for _ in range(50): time.sleep(0.008); model(torch.ones(2)).backward(); optimizer.step()
"""
    launched(PYTHON, script(HEAD + folds))
    assert len(rows()) > 1 and sum(int(run["steps"]) for run in rows()) == 300, rows()
    assert all(int(run["steps"]) % 50 == 0 and "resumed" not in run["warnings"] for run in rows()), rows()
