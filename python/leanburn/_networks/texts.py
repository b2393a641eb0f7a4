"""Where the texts of a batch lie, and whether the loss reads the padding beside them."""

from __future__ import annotations

import collections
from typing import Any

import numpy as np
import torch

from .._client.errors import Contained
from .call import Fields
from .network import Network

# This many steps must show no gradient at a kind of padding, before such padding is left out.
_CLEAN_STEPS = 2


class Texts:
    """The rows of one batch. `facts` has its mask, positions and labels, as arrays on the host."""

    def __init__(self, fields: Fields, facts: dict[str, Any], network: Network) -> None:
        self.fields, (self.rows, self.width), is_causal = fields, _shape(fields), network.row.packs
        mask = facts.get("attention_mask", np.ones((self.rows, self.width)))
        positions = facts.get("position_ids", np.arange(self.width)[None].repeat(self.rows, 0))
        self.is_real = real = mask != 0
        first, ends = real.argmax(1), self.width - real[:, ::-1].argmax(1)
        starts, has_gaps = first * is_causal, bool((real.sum(1) < ends - first).any())
        self.starts, self.lengths, self.tokens = starts.tolist(), (ends - starts).tolist(), int(real.sum())
        # A label trains its own position, or in a causal network the one before it.
        labelled = facts.get("labels", np.full(real.shape, -100)) != -100
        is_trained = (labelled & ~real).any() or (is_causal and (labelled[:, 1:] & ~real[:, :-1]).any())
        self.padding = None if real.all() else (bool(first.any()), has_gaps, bool(is_trained))
        """The kind of its padding: whether some is on the left, inside a text, or under a label."""
        restarts = ((np.diff(positions) != 1) & real[:, 1:] & real[:, :-1]).any()
        self.can_sort = bool((mask == real).all() and real.any(1).all() and not restarts)
        # Positions that start again part a row's documents only with no mask, and under FlashAttention in a lone row.
        is_packable = self.can_sort or ("attention_mask" not in fields and (self.rows == 1 or not network.has_flash))
        self.can_pack = is_causal and is_packable and not has_gaps and not positions[range(self.rows), starts].any()


def _shape(fields: Fields) -> Any:
    return next(iter(fields.values())).shape[:2]


def read(batches: list[tuple[Fields, Any]], network: Network) -> list[Texts]:
    """Takes each batch's inputs with its labels, if any. It waits for the device once."""
    facts: list[Fields] = []
    for fields, labels in batches:
        facts.append({name: fields[name] for name in ("attention_mask", "position_ids") if name in fields})
        if torch.is_tensor(labels) and labels.shape == _shape(fields):
            facts[-1]["labels"] = labels.to(next(iter(fields.values())).device)
    tensors = [one.detach().flatten().float() for known in facts for one in known.values()]
    flat = torch.cat(tensors).cpu().numpy() if tensors else np.empty(0)
    arrays = iter(np.split(flat, np.cumsum([len(one) for one in tensors], dtype=int)))
    on_host = ({name: next(arrays).reshape(one.shape) for name, one in known.items()} for known in facts)
    return [Texts(fields, known, network) for (fields, _), known in zip(batches, on_host)]


def on_device(array: Any, device: Any) -> Any:
    return torch.from_numpy(array).to(device, non_blocking=True)


class PaddingWatch:
    """Sees in the gradients whether a network's output is read at padded positions, for each place that calls it."""

    def __init__(self) -> None:
        self._clean_steps: collections.Counter[Any] = collections.Counter()
        self._calls: list[tuple[set[Any], list[Any]]] = []
        self.blind_steps = 0
        """The steps in a row that have shown nothing, while no padding is known to be unread."""

    def is_unread(self, site: Any, texts: Texts) -> bool:
        return texts.padding is None or self._clean_steps[site, texts.padding] >= _CLEAN_STEPS

    def watch(self, site: Any, batches: list[Texts], outputs: list[Any]) -> None:
        """Each output has these batches' positions, in their order."""
        kinds, found = {(site, texts.padding) for texts in batches if texts.padding}, []
        if not kinds or not outputs:
            return
        is_real = on_device(np.concatenate([texts.is_real.ravel() for texts in batches]), outputs[0].device)

        def note(gradient: Any) -> None:
            with Contained():
                # A gradient that has overflowed shows nothing.
                is_used = gradient.detach().abs().amax(-1).flatten().nan_to_num(0.0, 0.0) > 0
                found.append(torch.stack([(is_used & ~is_real).any(), is_used.any()]))

        self._calls.append((kinds, found))
        for output in outputs:
            if output.requires_grad:
                output.register_hook(note)

    def end_step(self) -> bool:
        """Returns whether the step's loss has read any. A call that got no gradient may have read all."""
        calls, self._calls = self._calls, []
        seen = [torch.stack(found).any(0) for _, found in calls if found]
        is_read, is_used = torch.stack(seen).any(0).tolist() if seen else (False, False)
        if is_used and not is_read:
            self._clean_steps.update({kind for kinds, found in calls if found for kind in kinds})
        for kind in {kind for kinds, found in calls if not found for kind in kinds}:
            del self._clean_steps[kind]
        self.blind_steps = (self.blind_steps + 1) * (len(seen) < len(calls) and not self._clean_steps)
        return bool(is_read)
