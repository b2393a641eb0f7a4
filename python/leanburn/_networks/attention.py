"""The setting `attention`: which of torch's kernels computes `scaled_dot_product_attention`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from .._client.settings import ATTENTION
from . import internals
from .kernel import Kernel, Value

# The fused kernels, by the start of their names in a graph.
_FUSED = {
    "ScaledDotProductFlashAttention": "flash_attention",
    "ScaledDotProductEfficientAttention": "efficient_attention",
    "ScaledDotProductCudnnAttention": "cudnn_attention",
}
_ON_GPU = {
    "flash_attention": Value(0.97),
    "efficient_attention": Value(1.03),
    # cuDNN makes a plan for each new shape, in about a second.
    "cudnn_attention": Value(0.95, start_s=2.0, needs_usual_shape=True),
}
# The plain kernel keeps this many bytes for each score. It can only win on a CPU, with up to this many keys.
_BYTES_PER_SCORE, _MOST_KEYS, _PLAIN_TIME_RATIO = 12, 256, 1.03


class Attention(Kernel):
    """Only a fused kernel is replaced. A script that has the plain one may need its second derivative."""

    name = ATTENTION

    def __init__(self, _modules: list[Any], inputs: list[Any], outputs: list[Any], _aside: Any) -> None:
        nodes = [node for node in internals.nodes(*outputs, until=inputs) if node.name().startswith(tuple(_FUSED))]
        self.own, self.values = "", {}
        if not nodes or not self.allows(inputs):
            return
        self.own = next(label for start, label in _FUSED.items() if nodes[0].name().startswith(start))
        calls = list(map(internals.attention_arguments, nodes))
        query, key = calls[0]["query"], calls[0]["key"]
        if query.is_cuda:
            others = {label: value for label, value in _ON_GPU.items() if label != self.own}
            self.values = {label: value for label, value in others.items() if self._is_offered(label, calls[0])}
        elif key.shape[-2] <= _MOST_KEYS:
            scores = sum(one["query"].shape[:-1].numel() * one["key"].shape[-2] for one in calls)
            self.values["math"] = Value(_PLAIN_TIME_RATIO, added_bytes=_BYTES_PER_SCORE * scores)

    def allows(self, _inputs: list[Any]) -> bool:
        switches = torch.backends.cuda
        return all(getattr(switches, f"{kind}_sdp_enabled")() for kind in ("flash", "mem_efficient", "cudnn", "math"))

    def compute(self, value: str, forward: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        with self._preferring(value):
            return forward(*arguments, **options)

    def _preferring(self, value: str) -> Any:
        """An input that the kernel does not take goes to the user's own."""
        labels = [value] if value == "math" else [value, self.own, "math"]
        return sdpa_kernel([getattr(SDPBackend, label.upper()) for label in labels], set_priority=True)

    def _is_offered(self, value: str, arguments: dict[str, Any]) -> bool:
        with self._preferring(value):
            return bool(SDPBackend(internals.attention_kernel(arguments)).name == value.upper())
