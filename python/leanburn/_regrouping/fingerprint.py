"""A sample of a model's numbers, which shows a change that was made through `.data` too."""

from __future__ import annotations

from typing import Any

import torch

# It has about this many numbers of each parameter and buffer.
_SAMPLED = 256


class Fingerprint:
    def __init__(self, model: Any) -> None:
        self._model = model
        self.samples: dict[str, Any] = {}
        for name, tensor in (*model.named_buffers(), *model.named_parameters()):
            if not torch.nn.parameter.is_lazy(tensor) and not tensor.is_meta and tensor.layout == torch.strided:
                numbers = tensor.detach().reshape(-1)[:: tensor.numel() // _SAMPLED | 1]
                self.samples[name] = numbers.clone(memory_format=torch.contiguous_format).view(torch.uint8)

    def change(self) -> str | None:
        """The name of a tensor that has changed since. If none has, it waits for a device only once."""
        before, now = self.samples, Fingerprint(self._model).samples
        if before.keys() == now.keys() and torch.equal(_joined(before), _joined(now)):
            return None
        changed = (name for name in now if name not in before or not torch.equal(before[name].cpu(), now[name].cpu()))
        return next(changed, next(iter(before.keys() - now.keys()), "")).removeprefix("module.")


def _joined(samples: dict[str, Any]) -> Any:
    devices = dict.fromkeys(sample.device for sample in samples.values())
    return torch.cat([torch.cat([one for one in samples.values() if one.device == device]).cpu() for device in devices])
