"""What the tests share. Under `forced`, each step takes the next of some configurations, whatever the tuner chooses."""

import collections
import contextlib
import csv
import importlib.util
import io
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

torch = pytest.importorskip("torch")

ROOT, PYTHON = Path(__file__).parents[2], sys.executable
DEVICE = os.environ.get("TESTS_DEVICE", "cpu")
FLAGS = {"gpu": "none", "power_control": "off"}
# The growth of the micro-batch size, the padding, and the share of the layers that recompute.
CONFIGURATIONS = [
    (4, "as given", 1),
    (2, "sorted in 2", 0.5),
    (4, "packed", 0),
    (1, "as given", 0),
    (1, "sorted in 4", 1),
]


KERNELS = ("layout", "attention", "compile")

# gloo's threads outlive their group, and one that frees a tensor while Python shuts down aborts the process.
END_OF_A_RANK = """
import atexit, os, sys
atexit._run_exitfuncs()
sys.stdout.flush()
os._exit(0)
"""


class Seen:
    """What became of a tuned training."""

    def __init__(self):
        self.passes, self.kept, self.errors = [], {}, ""
        self.declared, self.kernels = {}, collections.Counter()

    def has(self, **wanted):
        """Whether a pass had these `batches`, `parts`, `is_packed` and `spares`."""
        return any(wanted.items() <= one.items() for one in self.passes)

    def regrouped(self):
        return sum(one["parts"] > 0 for one in self.passes)

    def expect_all_tuned(self, *, joins=True):
        assert not self.kept and self.regrouped() >= 5 and self.has(spares=True), (self.kept, self.passes)
        assert self.has(batches=4) == joins, self.passes

    def expect_kept(self, name, words):
        assert words in self.kept.get(name, ""), self.kept


@contextlib.contextmanager
def forced(configurations=CONFIGURATIONS, kernels=()):
    """The settings in `kernels` have their last value in three steps of four."""
    from leanburn._client.settings import Settings

    seen, failed_steps = Seen(), []
    declared = seen.declared
    keep, declare_by, read = Settings.keep, Settings.declare_by, Settings.read

    def place(settings):
        return configurations[settings._steps_done() % len(configurations)]

    def label(self, name):
        if name not in declared or not self.is_tuned(name) or self._steps_done() in (0, 1, *failed_steps):
            return None
        if name in KERNELS:
            return declared[name]["values"][-1] if name in kernels and self._steps_done() % 4 != 3 else None
        (growth, padding, share), fields = place(self), declared[name]
        if name == "micro_batch_size":
            size = min(fields["batch"], fields["own"] * growth)
            return str(size) if size > fields["own"] else None
        return padding if name == "padding" else f"{round(share * int(fields['values'][0].split()[0]))} layers"

    def noting_declare(self, request, setting, /, **fields):
        declared[setting] = fields
        declare_by(self, request, setting, **fields)

    def noting_keep(self, name, obstacle="unsupported", cause=None):
        seen.kept |= {name: cause or obstacle} if self.is_tuned(name) else {}
        keep(self, name, obstacle, cause)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(Settings, keep=noting_keep, declare_by=noting_declare))
        changed, retreat = (
            lambda self: [name for name in declared if label(self, name)],
            lambda self, _: failed_steps.append(self._steps_done()),
        )
        stack.enter_context(mock.patch.multiple(Settings, changed=changed, rule_out_for_memory=retreat))
        stack.enter_context(mock.patch.object(Settings, "label", lambda *given: (read(*given), label(*given))[1]))
        stack.enter_context(noting_kernels(seen))
        if "transformers.modeling_utils" in sys.modules:
            stack.enter_context(noting_passes(seen))
            # On a GPU, texts as short as these would all be rounded to one width.
            stack.enter_context(mock.patch.multiple("leanburn._networks.padding", _PART_ON_GPU=0, _LEAST_ON_GPU=1))
        errors = stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        stack.callback(lambda: setattr(seen, "errors", errors.getvalue()))
        yield seen
    assert "leanburn's own code" not in seen.errors + str(seen.kept), (seen.errors, seen.kept)


def noting_kernels(seen):
    from leanburn._networks.kernel_passes import KernelPasses

    native = KernelPasses._tuned

    def noting(self, chosen, *arguments):
        output = native(self, chosen, *arguments)
        seen.kernels.update(list(chosen))
        return output

    return mock.patch.object(KernelPasses, "_tuned", noting)


def noting_passes(seen):
    from leanburn._networks.passes import Passes

    native = Passes._pass

    def noting(self, call, texts, layout, spared, foresight):
        # torch asks for this once in each checkpoint.
        ask = torch.utils.checkpoint._get_autocast_kwargs
        with mock.patch.object(torch.utils.checkpoint, "_get_autocast_kwargs", side_effect=ask) as checkpoints:
            output = native(self, call, texts, layout, spared, foresight)
        if output is not None:
            shapes = layout.shapes if layout else []
            facts = {"batches": len(layout.batches) if layout else 1, "is_packed": bool(layout and layout.is_packed)}
            own = sum(one.gradient_checkpointing and one.training for one in self.network.layers) * (len(shapes) or 1)
            seen.passes.append(
                {**facts, "parts": len(shapes), "spares": checkpoints.call_count < own, "shapes": shapes}
            )
        return output

    return mock.patch.object(Passes, "_pass", noting)


def weights(model):
    values = (getattr(one, "to_local", lambda one=one: one)() for one in model.state_dict().values())
    return torch.cat([one.detach().flatten().double().cpu() for one in values if type(one) is torch.Tensor])


def same(train, rounding=1e-4, configurations=CONFIGURATIONS, kernels=()):
    """`train` is told whether to tune. It returns the change of the weights, and figures that must agree too."""
    with contextlib.redirect_stdout(io.StringIO()):
        plain, figures = train(False)
        with forced(configurations, kernels) as seen:
            tuned, tuned_figures = train(True)
    gap = float((tuned - plain).norm() / plain.norm())
    assert gap <= rounding, (gap, seen.kept)
    torch.testing.assert_close(tuned_figures, figures, rtol=10 * rounding, atol=rounding, equal_nan=True)
    return seen


def needs(*libraries):
    for name in libraries:
        if importlib.util.find_spec(name) is None:
            pytest.skip(f"{name} is not installed")


def on_two_ranks(function):
    torch.multiprocessing.start_processes(_in_rank, (function,), nprocs=2, start_method="spawn")


def _in_rank(rank, function):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    function(rank)
    exec(END_OF_A_RANK)  # noqa: S102 (scripts end with the same lines)


def rows(name="runs", job="job"):
    return list(csv.DictReader(Path(f"results/{job}/{name}.csv").read_text().splitlines()))


def choices():
    return {one["name"]: one for one in json.loads(rows()[-1]["choices"])["settings"]}


def alone(*command, code=0, **variables):
    """Runs a command as a user would, who has not installed the package unless `PYTHONPATH` is given."""
    variables = {**os.environ, "PYTHONPATH": "", **variables}
    ran = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=600, check=False)
    assert ran.returncode == code, ran
    return ran


def launched(*command, flags="--gpu none", **options):
    return alone("leanburn", "run", "--job", "job", *flags.split(), "--", *command, **options)


def script(text, name="train.py"):
    Path(name).write_text(text)
    return name
