"""Holds a network against its row of the table, again whenever a layer, a hook or its config has changed."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from transformers.modeling_layers import GradientCheckpointingLayer

from .._client.settings import CHECKPOINTING, MICRO_BATCH_SIZE, PADDING
from . import internals, table
from .structure import Structure

REGROUPING = (PADDING, MICRO_BATCH_SIZE)
EVERY_SETTING = (CHECKPOINTING, *REGROUPING)
LIBRARIES = ("torch", "transformers", "kernels", "peft", "accelerate", "bitsandbytes", "liger_kernel", "leanburn")
_SHARDING = ("torch.distributed.fsdp.", "torch.distributed.algorithms._checkpoint.")
_WEIGHTS = ("Parameter", "Params4bit", "FlatParameter", "DTensor")
_VOUCH = "give leanburn `micro_batch_size=`, or `--micro-batch-size`, to vouch for it."
COMPILED = "the network is compiled, and each other value would be another graph. Try them by hand."


class Network:
    """It keeps no reference to the network's own module, which stays the script's to free."""

    def __init__(self, kind: type, forward: Any, *, is_vouched: bool) -> None:
        self.name, self._kind, self._forward, self._is_vouched = kind.__name__, kind, forward, is_vouched
        self.row = table.row_of(kind) or table.VOUCHED
        self.argument_names = list(inspect.signature(forward).parameters)[1:]
        self.obstacles: dict[str, str] = {}
        """For each setting that it does not allow, the cause and the remedy."""
        self.has_cached = self.is_cache_read = False
        self._seen: list[Any] | None = None

    def refresh(self, module: Any) -> None:
        self._config = module.config
        if self._seen is None or self._seen != self._look():
            self._inspect(module)
        self.is_trained = any(one.requires_grad for one in self.parameters)
        self.has_gradient_hooks = bool(internals.gradient_hooks(self.parameters))

    def state(self) -> list[Any]:
        """All that a loss could change between two calls, such as the mode, the adapter and the weights."""
        fields = self._structure.fields
        scalings = [list(one["scaling"].items()) for one in fields if isinstance(one.get("scaling"), dict)]
        trained = [one.requires_grad for one in self.parameters]
        return [self._look(), [list(one.values()) for one in fields], scalings, trained, self.versions()]

    def versions(self) -> list[int]:
        return list(map(internals.version, self.parameters))

    def _look(self) -> list[Any]:
        return [*self._structure.look(), dict(vars(self._config))]

    def _inspect(self, module: Any) -> None:
        self._structure = Structure(module)
        inner, self.parameters = self._structure.inner, list(module.parameters())
        self.layers = [one for one in self._structure.called if isinstance(one, GradientCheckpointingLayer)]
        self._seen, self.obstacles = self._look(), {}
        shards = {one for one in inner.values() if type(one).__module__.startswith(_SHARDING)}
        self.is_sharded, self.has_flash = bool(shards), "flash" in table.attention(module)
        in_layers = {one for layer in self.layers for one in layer.modules()}

        self._deny(EVERY_SETTING, self._own_obstacle(module))
        self._deny(EVERY_SETTING, self._hook_obstacle("every module", None))
        for name, one in inner.items():
            cause = self._code_obstacle(f"`{name}`", one) or self._hook_obstacle(f"`{name}`", one)
            self._deny(EVERY_SETTING if one in in_layers else REGROUPING, cause)
            kind = _class_of(one)
            full_name, package = f"{kind.__module__}.{kind.__name__}", self._kind.__module__.rpartition(".")[0]
            if not full_name.startswith((*table.LAYERS, *_SHARDING, f"{package}.")) or _counts_its_tokens(one):
                # Recomputing is exact for the other layers of these libraries too.
                may_recompute = one not in in_layers or full_name.startswith(
                    ("transformers.models.", "peft.", "bitsandbytes.nn.")
                )
                cause = f"`{name}` is a {full_name}, which is not among the layers that leanburn knows."
                self._deny(REGROUPING if may_recompute else EVERY_SETTING, cause)
        if (words := self.row.unmet_condition(module)) is not None:
            self._deny(REGROUPING, f"{self.name} {words}.")
        for kind in {type(one) for one in self.parameters if type(one).__name__ not in _WEIGHTS}:
            self._deny(
                REGROUPING, f"{self.name} has weights of the type {kind.__name__}. Plain and 4-bit ones are tuned."
            )
        if shards & in_layers - set(self.layers):
            self._deny(
                [CHECKPOINTING], "FSDP shards parts of a layer, which recomputing gathers again. Wrap whole layers."
            )
        if shards:
            self._deny([MICRO_BATCH_SIZE], "under FSDP each batch makes calls to the other ranks.")

    def _deny(self, settings: Any, cause: str | None) -> None:
        self.obstacles = {**dict.fromkeys(settings, cause), **self.obstacles} if cause else self.obstacles

    def _own_obstacle(self, module: Any) -> str | None:
        stranger = internals.stranger(self._forward, LIBRARIES)
        if stranger is not None and stranger.startswith("unsloth"):
            return (
                "Unsloth has replaced the network's code, and packs and recomputes by itself. Nothing needs changing."
            )
        if stranger is not None or _class_of(module) is not self._kind:
            return (
                f"{stranger or type(module).__module__} has changed {self.name}, and only transformers' own is known."
            )
        if self.row is table.DENIED:
            return f"what {self.name} computes for a text depends on its batch. Keep its batches as they are."
        if self.row is table.VOUCHED and not self._is_vouched:
            return f"leanburn does not know {self.name}. If it computes each text by itself, {_VOUCH}"
        devices = {one.device for one in self.parameters}
        if len(devices) > 1 or not all(device.type in ("cpu", "cuda") for device in devices):
            return f"{self.name} is not on one GPU or on the CPU, so its memory cannot be foreseen."
        return None

    def _code_obstacle(self, name: str, module: Any) -> str | None:
        if internals.is_compiled(module):
            return COMPILED
        stranger = internals.stranger(module.forward, (*LIBRARIES, *table.FORWARDS))
        return stranger and f"{name} runs code from {stranger}, which is not among the layers that leanburn knows."

    def _hook_obstacle(self, name: str, module: Any) -> str | None:
        for hook in (hook for hooks in internals.hook_tables(module) for hook in hooks.values()):
            origin = internals.origins(hook)[-1]
            own_name = getattr(hook, "__name__", type(hook).__name__)
            words = f"{name} has the hook {origin}.{own_name}, which would see other calls."
            if origin.startswith((*table.HOOKS, *_SHARDING, "leanburn.")):
                continue
            if origin.partition(".")[0] in (*LIBRARIES, "trl", "deepspeed"):
                return f"{words} It belongs to a feature of that library, and this setting is tuned only without it."
            if not self._is_vouched:
                return f"{words} If that does no harm, {_VOUCH}"
        return None


def _class_of(module: Any) -> type:
    """FSDP gives a module a subclass of its own, which changes nothing that it computes."""
    bases = type(module).__bases__
    return bases[1] if len(bases) == 2 and bases[0].__module__.startswith(_SHARDING) else type(module)


def _counts_its_tokens(module: Any) -> bool:
    return isinstance(module, torch.nn.Embedding) and bool(module.scale_grad_by_freq or module.max_norm)
