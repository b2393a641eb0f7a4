"""Where the texts of a batch lie, and whether the loss reads the padding beside them."""

from __future__ import annotations

import collections
from typing import Any

import torch

from .._client.errors import Contained
from .call import Fields
from .network import Network

# This many steps must show no gradient at a kind of padding, before such padding is left out.
_CLEAN_STEPS = 2


class Texts:
    """The rows of one batch. `facts` has its mask, its positions and where it has labels, on the host."""

    def __init__(self, fields: Fields, facts: Any, network: Network) -> None:
        (mask, positions, labelled), is_causal = facts, network.row.packs
        self.fields, self.is_real, (self.rows, self.width) = fields, mask != 0, mask.shape
        real = self.is_real.int()
        first, ends = real.argmax(1), self.width - real.flip(1).argmax(1)
        starts = first * is_causal
        self.starts: list[int] = starts.tolist()
        self.lengths: list[int] = (ends - starts).tolist()
        # A label trains its own position, or in a causal network the one before it.
        is_labelled = (labelled + is_causal * labelled.roll(-1, 1) * (torch.arange(self.width) < self.width - 1)) > 0
        has_gaps = bool((real.sum(1) < ends - first).any())
        self.padding = (
            None if self.is_real.all() else (bool(first.any()), has_gaps, bool(is_labelled[~self.is_real].any()))
        )
        """The kind of its padding: whether some is on the left, inside a text, or under a label."""
        restarts = bool(((positions.diff() != 1) & self.is_real[:, 1:] & self.is_real[:, :-1]).any())
        is_plain = bool((mask == real).all() and real.any(1).all())
        begins_at_zero = not positions.gather(1, starts[:, None]).any()
        self.can_sort = is_plain and not restarts
        # Positions that start again part a row's documents only with no mask, and under FlashAttention in a lone row.
        is_packable = self.can_sort or ("attention_mask" not in fields and (self.rows == 1 or not network.has_flash))
        self.can_pack = is_causal and is_packable and begins_at_zero and not has_gaps


def read(batches: list[tuple[Fields, Any]], network: Network) -> list[Texts]:
    """Takes each batch's inputs with its labels, if any. It waits for the device once."""
    facts = []
    for fields, labels in batches:
        main = fields.get("input_ids", fields.get("inputs_embeds"))
        ones = torch.ones(main.shape[:2], device=main.device)
        labelled = (
            (labels != -100).to(main.device) if torch.is_tensor(labels) and labels.shape == ones.shape else ones * 0
        )
        positions = fields["position_ids"] if "position_ids" in fields else ones.cumsum(1) - 1
        facts.append(torch.stack([one.float() for one in (fields.get("attention_mask", ones), positions, labelled)]))
    on_host = torch.cat([one.detach().flatten() for one in facts]).cpu().split([one.numel() for one in facts])
    with torch.device("cpu"):
        return [Texts(batch[0], flat.view(one.shape), network) for batch, flat, one in zip(batches, on_host, facts)]


class PaddingWatch:
    """Sees in the gradients whether the loss reads a network's output at padded positions."""

    def __init__(self) -> None:
        self._clean_steps: collections.Counter[Any] = collections.Counter()
        self._calls: list[tuple[set[Any], list[Any]]] = []
        self.blind_steps = 0
        """The steps in a row that have shown nothing, while no padding is known to be unread."""

    def is_unread(self, texts: Texts) -> bool:
        return texts.padding is None or self._clean_steps[texts.padding] >= _CLEAN_STEPS

    def watch(self, batches: list[Texts], outputs: list[Any]) -> None:
        """Each output has these batches' positions, in their order."""
        kinds, found = {texts.padding for texts in batches} - {None}, []
        if not kinds:
            return
        is_real = torch.cat([texts.is_real.flatten() for texts in batches]).to(outputs[0].device, non_blocking=True)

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
        """Returns whether the step's loss has read any. A call whose output got no gradient shows nothing."""
        calls, self._calls = self._calls, []
        seen = [torch.stack(found).any(0) for _, found in calls if found]
        is_read, is_used = torch.stack(seen).any(0).tolist() if seen else (False, False)
        self.blind_steps = (self.blind_steps + 1) * (len(seen) < len(calls) and not self._clean_steps)
        if is_used and not is_read and len(seen) == len(calls):
            self._clean_steps.update(set().union(*(kinds for kinds, _ in calls)))
        return bool(is_read)
