"""What the scripts on regrouping share. Each step takes the next of some configurations, whatever the tuner has chosen."""

import contextlib
import csv
import io
import itertools
import json
import logging
import os
import sys
import warnings

import torch
from leanburn._regrouping import regrouper
from leanburn._settings import Settings
from leanburn.settings.padding import Cut

FLAGS = {"gpu": "none", "power_control": "off"}
# The growth of the micro-batch size, the cut, and the share of the layers that recompute.
CONFIGURATIONS = [(4, Cut.AS_GIVEN, 1), (2, Cut.SORTED, 0.5), (4, Cut.PACKED, 0), (1, Cut.AS_GIVEN, 0), (0.5, Cut.SORTED, 1)]
CASES = {}
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
warnings.simplefilter("ignore")
logging.disable(logging.WARNING)


def case(function):
    CASES[function.__name__] = function
    return function


class Seen:
    """What became of a tuned training."""

    def __init__(self):
        self.taken, self.kept, self.errors = [], {}, ""

    def has_taken(self, *, size=None, cut=None, fewer=False):
        return any(
            (size is None or one.size == size) and cut in (None, one.cut) and (not fewer or one.recomputed == 0)
            for one in self.taken
        )

    def expect_all_tuned(self):
        assert not self.kept and len(self.taken) >= 8, (self.kept, len(self.taken))

    def expect_kept(self, name, words):
        assert words in self.kept.get(name, ""), self.kept


@contextlib.contextmanager
def forced(configurations=CONFIGURATIONS):
    seen, steps, failed = Seen(), itertools.cycle(configurations), set()
    choose, rehearse, keep = regrouper.Regrouper._choose, regrouper.Regrouper.rehearse, Settings.keep
    rule_out_value = Settings.rule_out_value

    def next_choice(self):
        choose(self)
        (growth, cut, share), settings, own = next(steps), self._settings, self._loop.micro_batch_size
        size = min(own.batch(), max(1, int(own.own() * growth))) if own.is_tuned() else None
        cut = Cut.SORTED if cut is Cut.PACKED and (failed or self._front.embeddings is None or self._checks.is_compiled) else cut
        return regrouper.Choice(
            size if size and size != own.own() else None,
            cut if settings.is_tuned("padding") else Cut.AS_GIVEN,
            round(self._layers * share) if settings.is_tuned("checkpointing") else self._layers,
        )

    def noting_rehearse(self, step_of):
        rehearsal = rehearse(self, step_of)
        seen.taken += [self._choice] * (rehearsal is not None)
        return rehearsal

    def noting_keep(self, name, obstacle="unsupported", cause=None):
        seen.kept |= {name: cause or obstacle} if self.is_tuned(name) else {}
        keep(self, name, obstacle, cause)

    regrouper.Regrouper._choose, regrouper.Regrouper.rehearse, Settings.keep = next_choice, noting_rehearse, noting_keep
    Settings.rule_out_value = lambda self, *value: (failed.add(value), rule_out_value(self, *value))
    try:
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            yield seen
    finally:
        regrouper.Regrouper._choose, regrouper.Regrouper.rehearse, Settings.keep = choose, rehearse, keep
        Settings.rule_out_value, seen.errors = rule_out_value, errors.getvalue()


def weights(model):
    return torch.cat([tensor.detach().flatten().double() for tensor in model.state_dict().values()])


def same(train, rounding=1e-4, configurations=CONFIGURATIONS):
    """`train` is told whether to tune. It returns the change of the weights, and figures that must agree too."""
    with contextlib.redirect_stdout(io.StringIO()):
        plain, figures = train(False)
        with forced(configurations) as seen:
            tuned, tuned_figures = train(True)
    gap = float((tuned - plain).norm() / plain.norm())
    assert gap <= rounding, (gap, seen.kept)
    torch.testing.assert_close(tuned_figures, figures, rtol=10 * rounding, atol=rounding, equal_nan=True)
    assert "leanburn's own code" not in str(seen.kept), seen.kept
    return seen


def choices(job):
    with open(f"results/{job}/runs.csv") as file:
        return {one["name"]: one for one in json.loads(list(csv.DictReader(file))[-1]["choices"])["settings"]}


def main():
    for name in sys.argv[1:] or CASES:
        CASES[name]()
        os.write(1, f"passed {name}\n".encode())
