"""Takes each step in the configuration of the moment, or leaves it to the user's own code."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from .. import _frameworks, _torch_internals
from .._errors import is_out_of_memory
from .._loop import Loop
from .._settings import CHECKPOINTING, DETERMINISM, MICRO_BATCH_SIZE, PADDING
from ..settings.checkpointing import Checkpointing
from ..settings.padding import Cut, Padding
from . import obstacles, trees, weighing
from .arrangement import Plan, Step
from .checks import Checks
from .fingerprint import Fingerprint
from .memory import Room
from .obstacles import EVERY_SETTING, REGROUPING, OddStepError, UnsafeError
from .parallel import Parallel
from .passes import Front, Passes, Piece
from .planner import Choice, NoRoomError, Planner
from .rehearsal import Handover, Rehearsal
from .replay import Record
from .samples import Format, computed_tokens
from .snapshots import RandomState, signals_deferred

# A step is tried this many times while memory runs out. This many odd steps in a row end the tuning.
_MOST_TRIES, _MOST_ODD_STEPS = 8, 4
# These first steps are the user's own, to see if they change the model. The very first may set it up.
_WATCHED_STEPS = 2


class _OtherLossError(Exception):
    """The losses of the user's own batches do not add up to that of the parts."""


class Regrouper:
    """`own_size` is the number of samples in each of the user's batches, if that is known."""

    def __init__(self, loop: Loop, front: Front, own_size: int | None) -> None:
        self._loop, self._settings, self._front, self._own_size = loop, loop.settings, front, own_size
        self.parallel = Parallel(front.model)
        self._checkpointing = Checkpointing(loop.settings, front.model)
        self.passes = Passes(front, self.parallel, self._checkpointing)
        self._layers = self._checkpointing.own
        self._checks = Checks(front, self.passes, self._layers, loop.plan.seed)
        self._room = Room(self.passes.devices, self._layers)
        self._configs = [module.config for _, module in self.passes.modules if hasattr(vars(module).get("config"), "to_dict")]
        self._format = Format(
            self._configured("pad_token_id") or 0, bool(self._configured("is_encoder_decoder")), front.rows_per_sample
        )
        longest = min(filter(None, map(self._configured, ("max_position_embeddings", "attention_chunk_size"))), default=None)
        self._padding = Padding(loop.settings, longest, is_compiled=self._checks.is_compiled)
        self._planner = Planner(loop.settings, self._padding, self._checkpointing, self._room, own_size)
        self._fingerprint: Fingerprint | None = None
        self._watched_steps = self._odd_steps = 0
        self._choice = Choice(None, Cut.AS_GIVEN, self._layers)
        self._handover: Handover | None = None

    def declare(self, batches: list[Any], *, accumulates: bool, obstacle: UnsafeError | None = None) -> None:
        """Declares the settings that the first step leaves room in, and keeps those that cannot be tuned."""
        self._checkpointing.declare()
        is_padded = False
        with contextlib.suppress(UnsafeError):
            can_pack = self._front.embeddings is not None and not self._checks.is_compiled
            is_padded = self._padding.declare(self.step(batches).samples, can_pack=can_pack)
        if self._own_size and (accumulates or is_padded):
            self._loop.adopt_micro_batch_size(self._own_size)
        for found in (obstacle, self.parallel.obstacle, *self._obstacles()):
            if found is not None:
                self.keep(found)

    def step(self, batches: list[Any], factors: list[float] | None = None, counts: list[float] | None = None) -> Step:
        return Step(batches, self._format, factors or [1.0] * len(batches), counts)

    def is_tuned(self) -> bool:
        return any(map(self._settings.is_tuned, EVERY_SETTING))

    def rehearse(self, step_of: Callable[[], Step]) -> Rehearsal | None:
        """Computes the step's gradients in parts. With None, the user's own code is to compute them."""
        self._settings.hear_ranks()
        if _frameworks.is_deterministic():
            self.keep(UnsafeError(DETERMINISM, REGROUPING))
        self._choice = self._choose()
        if self._watched_steps < _WATCHED_STEPS and self.is_tuned():
            self._watched_steps += 1
            self._fingerprint = Fingerprint(self._front.model) if self._watched_steps > 1 else None
            return None
        if self._is_own():
            return None
        with signals_deferred():
            return self._try(step_of)

    def _is_own(self) -> bool:
        return self._choice == Choice(None, Cut.AS_GIVEN, self._layers)

    def _try(self, step_of: Callable[[], Step]) -> Rehearsal | None:
        step = None
        for _ in range(_MOST_TRIES):
            if self._is_own():
                break
            try:
                step = step or step_of()
                return self._rehearse(step)
            except Exception as error:  # noqa: BLE001 (one that leanburn has not caused comes again in the user's own step)
                may_retry = self._note_failure(error)
            _frameworks.free_memory()
            if not may_retry:
                break
            self._choice = self._choose()
        return None

    def end_step(self) -> None:
        """Called after the loss of a step's last batch. A model that has changed by then cannot be regrouped."""
        before, self._fingerprint = self._fingerprint, None
        if before is not None and (changed := before.change()) is not None:
            self.keep(obstacles.stateful(changed))

    def begin_trainers_step(self, batches_of: Callable[[], list[Any]]) -> None:
        """Computes a trainer's step in parts, before the loss of a step's first batch."""

        def step_of() -> Step:
            batches = batches_of()
            if len(batches) > 1 and _torch_internals.has_gradient_hooks(self.passes.trained()):
                raise UnsafeError(obstacles.GRADIENT_HOOKS, EVERY_SETTING)
            return self.step(batches)

        self._handover = None
        if (rehearsal := self.rehearse(step_of)) is not None:
            self._handover = Handover(rehearsal, self._front, self.passes, self.parallel, self._layers)

    def trainers_loss(self, batch: Any, call: Callable[[Any], Any], *, is_last: bool) -> Any:
        """The loss that the trainer is to take the backward pass of. `call` is the user's."""
        handover = self._handover
        loss = call(batch) if handover is None else handover.loss(batch, call, is_last=is_last)
        if is_last:
            self._handover = None
            self.end_step()
            if handover is not None and handover.changed:
                self.keep(obstacles.stateful(handover.changed))
            elif handover is not None and handover.has_failed:
                self._note_failure(_OtherLossError())
        return loss

    def keep(self, obstacle: UnsafeError) -> None:
        choice = self._choice
        if not obstacle.settings and choice.cut is Cut.PACKED:
            self._settings.rule_out_value(PADDING, Cut.PACKED.value)
            return
        boldest = PADDING if choice.cut is not Cut.AS_GIVEN else MICRO_BATCH_SIZE if choice.size else CHECKPOINTING
        for name in obstacle.settings or (boldest,):
            self._settings.keep(name, cause=obstacle.cause)

    def _choose(self) -> Choice:
        size = self._loop.micro_batch_size
        now = size.now() if size.is_tuned() else None
        return Choice(None if now is None or now == size.own() else now, self._padding.now(), self._checkpointing.now())

    def _rehearse(self, step: Step) -> Rehearsal:
        self.passes.unfinished = None
        if not self._room.footprints:
            with self._loop.set_aside(is_overhead=True):
                self._measure(step)
        plan = self._planner.plan(step, self._choice, is_sum=self._checks.reduction is weighing.Reduction.SUM)
        is_regrouped = self._choice.is_regrouped()
        if is_regrouped and not self._checks.suits(self._checks.reduction, step.samples):
            self._checks.forget()
        if due := self._checks.due(step, plan):
            with self._loop.set_aside(is_overhead=True):
                self._checks.run(step, plan, due)
        pieces = self._pieces(step, plan)
        blocks = self._checks.blocks.get(is_regrouped)
        rounding = self._checks.rounding if self._front.is_users else None
        record = None if blocks is None else Record(blocks, step.samples if is_regrouped else None, rounding)
        snapshot, random = self.passes.snapshot(), RandomState(self.passes.devices)
        try:
            with self.passes.silent():
                gradients = self.passes.gradients(pieces, record.observing if record else None)
            for name, module in snapshot.changes():
                if self._checks.is_inner(module, is_regrouped=is_regrouped):
                    raise obstacles.stateful(name)
            rehearsal = Rehearsal(pieces, gradients, record, self._checks.rounding)
            if not rehearsal.loss.isfinite():
                raise OddStepError
            after = self.passes.snapshot() if self._front.keeps_effects else snapshot
            snapshot.restore()
            if late := self._checks.due_after(step, pieces, has_checked=bool(due)):
                with self._loop.set_aside(is_overhead=True):
                    self._checks.run(step, plan, late)
            if record and (due or late or self._front.keeps_effects):
                self._replay_silently(step, rehearsal, record)
        except BaseException:
            snapshot.restore()
            random.restore()
            self._checks.forget_graphs()
            raise
        if after is not snapshot:
            after.restore()
        for piece in pieces:
            self._room.note_fit(piece.tokens, piece.width, piece.recomputed)
        if own_tokens := sum(map(computed_tokens, step.batches)):
            self._loop.work.add_padding(sum(computed_tokens(piece.batch) for piece in pieces) - own_tokens)
        self._odd_steps = 0
        return rehearsal

    def _replay_silently(self, step: Step, rehearsal: Rehearsal, record: Record) -> None:
        losses = []
        with self.passes.traceless():
            for index, batch in enumerate(step.batches):
                loss = record.replay(index, functools.partial(self._front.loss, trees.copied(batch), index))
                losses.append(None if loss is None else loss.detach())
        if any(loss is None or not loss.isfinite() for loss in losses):
            raise OddStepError
        if not rehearsal.agrees_with(losses, step.factors):
            raise _OtherLossError

    def _measure(self, step: Step) -> None:
        """Measures a part's memory, by forward passes of the smallest batch, or of one of its samples."""
        smallest = step.of_batches([step.smallest_batch()])
        if not self._front.is_users:
            with contextlib.suppress(UnsafeError):
                smallest = smallest.of_samples([0])
        (piece,) = smallest.own_pieces(0)

        def forward(recomputed: int) -> None:
            piece.recomputed = recomputed
            self.passes.loss(piece)

        with self.passes.traceless(), self._checks.uncompiled():
            self._room.measure(forward, piece.tokens, piece.width, list(self._front.model.parameters()))

    def _pieces(self, step: Step, plan: Plan) -> list[Piece]:
        if plan[0][0] is None:
            pieces = step.own_pieces(0)
            for piece, (_, count) in zip(pieces, plan):
                piece.recomputed = count
            return pieces
        pieces = step.pieces(plan, self._checks.reduction)
        for piece in pieces:
            piece.is_dynamic = self._checks.is_compiled
        return pieces

    def _note_failure(self, error: Exception) -> bool:
        """Returns whether the step is worth another try."""
        piece, self.passes.unfinished = self.passes.unfinished, None
        if isinstance(error, OddStepError):
            self._odd_steps += 1
            if self._odd_steps >= _MOST_ODD_STEPS:
                self._odd_steps = 0
                self.keep(UnsafeError(obstacles.UNEVEN_STEPS))
            return False
        if isinstance(error, _OtherLossError):
            if not (self._choice.is_regrouped() and self._checks.reject_reduction()):
                self.keep(UnsafeError(obstacles.TOGETHER))
        elif not isinstance(error, NoRoomError) and not is_out_of_memory(error):
            self.keep(obstacles.of_error(error))
        elif piece is not None and self._room.footprints and self._room.fits(piece.tokens, piece.width, piece.recomputed):
            self._room.note_failure(piece.tokens, piece.recomputed)
        else:
            self._settings.rule_out_for_memory(EVERY_SETTING)
        return True

    def _obstacles(self) -> list[UnsafeError]:
        """The obstacles that the model shows before any step."""
        found = []
        if any(_torch_internals.is_kind(module, "_BatchNorm") and module.training for _, module in self.passes.modules):
            found.append(UnsafeError(obstacles.BATCH_NORM, EVERY_SETTING))
        if self._configured("output_router_logits") or self._configured("aux_loss_alpha"):
            found.append(UnsafeError(obstacles.BALANCED, REGROUPING))
        if self._checks.is_compiled:
            found.append(UnsafeError(obstacles.COMPILED, (CHECKPOINTING,)))
        if not hasattr(torch.compiler, "set_stance"):
            found.append(obstacles.unsupported("a torch that is older than 2.6"))
        return found

    def _configured(self, name: str) -> Any:
        """An option of the Hugging Face model within, if there is one."""
        return next((value for config in self._configs if (value := getattr(config, name, None)) is not None), None)
