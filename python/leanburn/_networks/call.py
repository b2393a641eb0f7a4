"""One call of a network: its inputs, and its output in the form that the caller expects."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

import torch
from transformers import Cache, DynamicCache

from .._client.errors import warn
from . import internals, table
from .memory import Shape
from .network import EVERY_SETTING, REGROUPING, Network

Fields = dict[str, Any]
# Heads pass these on, and no network reads them.
_UNREAD = ("num_items_in_batch", "labels", "shift_labels", "modality", "return_loss")
# A packed row may come with these, which say no more than its positions do.
_OF_POSITIONS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "seq_idx")
_FLAGS = ("use_cache", "return_dict", "output_hidden_states", "output_attentions", "output_router_logits")
_PASSING = (torch.nn.__path__[0], os.path.dirname(__file__))
_CACHE_FIELDS = set(vars(DynamicCache()))
_REMARKS = {
    "output_router_logits": " The loss then balances the experts over a batch.",
    "output_hidden_states": " A gradient may be taken with respect to those.",
    **dict.fromkeys(("past_key_values", "cache"), " That is a cache, as in prefix tuning."),
}
_STALE_CACHE = (
    "a cache was first read after the weights had changed, and is of the new ones. Later calls run as written."
)


class Call:
    def __init__(
        self, network: Network, forward: Any, module: Any, arguments: tuple[Any, ...], options: Fields
    ) -> None:
        self.module, self._forward, self._has_cache = module, forward, "use_cache" in network.argument_names
        self.network, self.site = network, (module.training, *_stack())
        """The place in the script that calls, and in which mode. Another place may do other things with the output."""
        self.as_written = functools.partial(forward, module, *arguments, **options)
        named = (*zip(network.argument_names, arguments), *options.items())
        inputs = {name: value for name, value in named if value is not None and name not in _UNREAD}
        self.flags = {name: inputs.pop(name, getattr(module.config, name, False)) for name in _FLAGS}
        texts = inputs.get("input_ids", inputs.get("inputs_embeds"))
        main: Any = next(one for one in (texts, *inputs.values()) if torch.is_tensor(one))
        rows, width = (main.numel(), 1) if texts is None else main.shape[:2]
        context = inputs.get("encoder_hidden_states")
        self.shape = Shape(rows * width, width, 0 if context is None else context.shape[:2].numel())
        self.is_text, self.device = texts is not None, main.device
        self.mask: Any = inputs.get("attention_mask")
        self.autocast = torch.is_autocast_enabled(main.device.type), torch.get_autocast_dtype(main.device.type)
        is_checkpointed = module.training and getattr(module, "gradient_checkpointing", False)
        self.makes_cache = bool(
            self.flags["use_cache"] and not is_checkpointed and (network.row.packs or network.has_cached)
        )

        if "position_ids" in inputs and inputs["position_ids"].shape == (1, width):
            inputs["position_ids"] = inputs["position_ids"].expand(rows, width)
        if "position_ids" in inputs and self.mask is None:
            inputs = {name: value for name, value in inputs.items() if name not in _OF_POSITIONS}
        self.fields = {
            name: value
            for name, value in inputs.items()
            if name in (network.row.inputs or table.TEXT) and torch.is_tensor(value) and value.device == main.device
            if value.shape[: 2 if name == "inputs_embeds" else None] == (rows, width)
        }
        others = [name for name in inputs if name not in self.fields]
        others += [name for name, flag in self.flags.items() if flag and (flag is not True or name in _FLAGS[2:])]
        self.takes_cache = any("past_key" in name or name.endswith(("cache", "cache_params")) for name in others)
        self.obstacles: dict[str, str] = {}
        for name in others:
            cause = f"{network.name} is given `{name}`, with which it is only known as written.{_REMARKS.get(name, '')}"
            self.obstacles |= dict.fromkeys(EVERY_SETTING if self.takes_cache else REGROUPING, cause)
        if internals.is_replayed():
            cause = f"{network.name} is called inside a checkpoint, a backward pass, a graph or a hook that offloads."
            self.obstacles = dict.fromkeys(EVERY_SETTING, f"{cause} Such a call has to take the same course each time.")

    def forward(self, fields: Fields) -> list[Any]:
        """The tensors that the network gives for other inputs."""
        flags = {"output_hidden_states": False, "return_dict": True}
        output = self._forward(self.module, **fields, **flags, **({"use_cache": False} if self._has_cache else {}))
        self.form = type(output), list(output)
        return tensors_of(output)

    def output_of(self, tensors: Any, form: tuple[Any, list[str]]) -> Any:
        """What the caller expects, from tensors as `forward` gives them."""
        fields = dict(zip(form[1], tensors))
        if "pooler_output" in fields and self.network.row is table.ENCODER:
            # A gradient with respect to the states has to hold what comes through the pooler.
            pooler, states = self.module.pooler, fields["last_hidden_state"]
            activation = getattr(self.module, "pooler_activation", None)
            fields["pooler_output"] = activation(pooler(states[:, 0])) if activation else pooler(states)
        if self.makes_cache:
            fields["cache" if "cache" in form[0].__dataclass_fields__ else "past_key_values"] = _LateCache(self)
        output = form[0](**fields)
        return output if self.flags["return_dict"] else output.to_tuple()

    def again(self) -> Any:
        """Computes it as written after it has returned, for the rare caller that turns out to need that."""
        with torch.enable_grad(), torch.autocast(self.device.type, self.autocast[1], self.autocast[0]):
            return self.as_written()


def _stack() -> list[tuple[str, int]]:
    """The lines that have led here. Torch's own differ with the hooks that are in place, and ours with the settings."""
    frame: Any = sys._getframe(2)
    lines = []
    while frame is not None:
        if not frame.f_code.co_filename.startswith(_PASSING):
            lines.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return lines


def _values(output: Any) -> Any:
    return output.values() if isinstance(output, dict) else output


def tensors_of(output: Any) -> list[Any]:
    values = _values(output)
    return [one for value in values for one in (value if isinstance(value, tuple) else [value]) if torch.is_tensor(one)]


def cache_of(output: Any) -> Any:
    return next((one for one in _values(output) if isinstance(one, Cache)), None)


class _LateCache(DynamicCache):  # type: ignore[misc]
    """A network returns a cache by default, and few trainings read it. This one is computed if one does."""

    def __init__(self, call: Call) -> None:
        self.call, self.versions = call, call.network.versions()

    def __getattr__(self, name: str) -> Any:
        if name not in _CACHE_FIELDS or "call" not in vars(self):
            raise AttributeError(name)
        return getattr(self._computed(), name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._computed().__reduce_ex__(protocol)

    def _computed(self) -> Any:
        call = self.__dict__.pop("call")
        call.network.is_cache_read = True
        if self.versions != call.network.versions():
            warn(_STALE_CACHE)
        cache = cache_of(call.again())
        self.__class__, self.__dict__ = type(cache), cache.__dict__
        return self
