"""The setting `micro_batch_size`: a network is computed ahead for several batches, and later calls get their shares."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .._client.errors import Contained
from . import internals, table
from .call import Call, tensors_of
from .network import Network
from .texts import Texts, read

_UNFORESEEN = (
    "the network is not given each batch as the trainer has fetched it, in one call with one backward pass, so it "
    "cannot be computed ahead."
)
WRITES_WEIGHTS = "the loss changes the weights or their gradients between the batches."


class Foresight:
    """The batches of a step, which a trainer has shown. With `is_users`, their loss is code that is not known."""

    def __init__(self, batches: list[Any], own_size: int, obstacle: str | None, *, is_users: bool) -> None:
        self.own_size, self.obstacle, self.is_users = own_size, obstacle, is_users
        self.index, self.is_in_loss = 0, False
        self.veto: str | None = None
        """What this step has shown against computing ahead."""
        self.are_weights_written: Callable[[], bool] = lambda: False
        """Whether they have changed since the step's first loss began. A write through `data` shows only here."""
        self._batches = [one if isinstance(one, Mapping) else {} for one in batches]
        # Each tensor with its version and a copy, since the loss may change it in place.
        self._inputs = [
            {
                name: (one, internals.version(one), one.clone())
                for name, one in batch.items()
                if name in table.TEXT and torch.is_tensor(one)
            }
            for batch in self._batches
        ]
        self._texts: dict[Network, dict[int, Texts]] = {}
        self._groups: dict[Network, Group] = {}
        self._calls: collections.Counter[Network] = collections.Counter()

    def share(self, network: Network, call: Call) -> Any:
        """Takes each call that has gradients. Returns its output, if that has been computed ahead."""
        self._calls[network] += 1
        group = self._groups.get(network)
        if group is None or self._calls[network] > 1:
            return None
        with Contained():
            if group.is_for(call) and self._is_foreseen(call) and not self.are_weights_written():
                return group.share(call)
        self._settle(network)
        return None

    def texts(self, network: Network, call: Call, *, is_wanted: bool) -> list[Texts]:
        """Those of this call and of the network's later ones, as far as they can be foreseen."""
        if self._calls[network] > 1 or not self._is_foreseen(call):
            self.veto = _UNFORESEEN if is_wanted else self.veto
            return []
        if is_wanted and self.are_weights_written():
            self.veto = WRITES_WEIGHTS
            return []
        known = self._texts.get(network, {})
        if self.index not in known or known[self.index].fields.keys() != call.fields.keys():
            batches = []
            for batch, inputs in zip(self._batches[self.index :], self._inputs[self.index :]):
                fields = {name: inputs[name][2].to(call.device) for name in call.fields if name in inputs}
                if len(fields) < len(call.fields) or len({one.shape for one in fields.values()}) > 1:
                    break
                batches.append((fields, batch.get("labels")))
            known = self._texts[network] = dict(enumerate(read(batches, network), self.index))
        return [texts for place, texts in known.items() if place >= self.index]

    def begin_group(self, network: Network, call: Call, outputs: list[list[Any]]) -> Any:
        """Takes the outputs for this call's batch and the next ones, and returns this call's."""
        self._groups[network] = Group(network, self, call, outputs)
        return self._groups[network].share(call)

    def end_batch(self) -> None:
        """An error in here is that of a backward pass, and so the script's to see."""
        for network in [network for network, group in self._groups.items() if not group.is_waiting()]:
            self._settle(network)
        self.index += 1
        self._calls.clear()

    def settle(self) -> None:
        for network in list(self._groups):
            self._settle(network)

    def _settle(self, network: Network) -> None:
        group = self._groups.pop(network)
        self.veto = self.veto or (None if group.is_released else _UNFORESEEN)
        group.settle()

    def _is_foreseen(self, call: Call) -> bool:
        inputs = self._inputs[self.index] if self.index < len(self._inputs) else {}

        def is_same(tensor: Any, given: Any, version: int, copy: Any) -> bool:
            # Comparing values waits for the device, and known code writes to no tensor behind torch's back.
            is_untouched = not self.is_users and tensor is given and internals.version(tensor) == version
            return is_untouched or (tensor.dtype == copy.dtype and torch.equal(tensor, copy.to(tensor.device)))

        return "input_ids" in call.fields and all(
            name in inputs and is_same(tensor, *inputs[name]) for name, tensor in call.fields.items()
        )


class Group:
    """The outputs for some batches. Their gradients wait here, and the last batch's backward pass takes all of them."""

    def __init__(self, network: Network, foresight: Foresight, call: Call, outputs: list[list[Any]]) -> None:
        self._network, self._foresight, self._first, self._outputs = network, foresight, foresight.index, outputs
        self._form, self._state = call.form, self._state_at(call)
        # A loss that takes a backward pass of its own finds the parameters behind its share.
        self._parameters = [one for one in network.parameters if one.requires_grad] if foresight.is_users else []
        self._waiting: dict[int, tuple[Any, ...]] = {}
        self._is_open, self.is_released = True, False

    def _state_at(self, call: Call) -> list[Any]:
        is_users = self._foresight.is_users
        return [set(call.fields), call.flags, call.autocast, call.site, is_users and self._network.state()]

    def is_for(self, call: Call) -> bool:
        return self._is_open and not call.obstacles and self._state == self._state_at(call)

    def share(self, call: Call) -> Any:
        place = self._foresight.index - self._first
        if place == len(self._outputs) - 1:
            return call.output_of(_Release.apply(self, *(one for batch in self._outputs for one in batch)), self._form)
        anchor = torch.empty(0, device=call.device, requires_grad=True)
        return call.output_of(_Share.apply(self, place, call, anchor, *self._parameters), self._form)

    def is_waiting(self) -> bool:
        """Whether this batch's gradient waits for a later batch."""
        return self._foresight.index - self._first in self._waiting

    def settle(self) -> None:
        """Takes the gradients that wait through the network now. No further share is given."""
        self._is_open, waiting, self._waiting = False, self._waiting, {}
        pairs = [pair for place, gradients in waiting.items() for pair in _used(self._outputs[place], gradients)]
        if not pairs:
            return
        frozen = [one for one in self._parameters if not one.requires_grad]
        try:
            # These were trained when the waiting batches were computed.
            for one in frozen:
                one.requires_grad_(True)
            with torch.autocast(pairs[0][0].device.type, enabled=False):
                torch.autograd.backward(*zip(*pairs), retain_graph=self._foresight.is_users)
        finally:
            for one in frozen:
                one.requires_grad_(False)

    def outputs_at(self, place: int) -> tuple[Any, ...]:
        return tuple(one.detach().clone() for one in self._outputs[place])

    def take(self, place: int, call: Call, gradients: tuple[Any, ...]) -> list[Any]:
        """Returns the parameters' gradients, which are none while this batch's can wait."""
        if self._is_open and not self._foresight.is_in_loss and place not in self._waiting:
            self._waiting[place] = gradients
            return [None] * len(self._parameters)
        if internals.is_whole_backward():
            self.settle()
        # A gradient's own gradient would pass through the group's graph, and free it.
        is_twice = torch.is_grad_enabled()
        outputs = tensors_of(call.again()) if is_twice else self._outputs[place]
        used, given = zip(*_used(outputs, gradients))
        return list(torch.autograd.grad(used, self._parameters, given, True, is_twice, allow_unused=True))

    def release(self, gradients: tuple[Any, ...]) -> list[Any]:
        """Returns the gradient of each output, given those of the last batch's."""
        waiting: dict[int, tuple[Any, ...]] = {}
        if not self._foresight.is_in_loss:
            # The graph then goes with the loss, as it would have.
            waiting, self._waiting, self._outputs, self.is_released = self._waiting, {}, [[]] * len(self._outputs), True
        elif internals.is_whole_backward():
            self.settle()
        nothing = (None,) * len(gradients)
        return [one for place in range(len(self._outputs) - 1) for one in waiting.get(place, nothing)] + list(gradients)


def _used(outputs: list[Any], gradients: tuple[Any, ...]) -> list[tuple[Any, Any]]:
    return [(one, gradient) for one, gradient in zip(outputs, gradients) if gradient is not None and one.requires_grad]


class _Share(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, group: Group, place: int, call: Call, *_: Any) -> tuple[Any, ...]:
        context.set_materialize_grads(False)
        context.given = group, place, call
        return group.outputs_at(place)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        group, place, call = context.given
        return None, None, None, None, *group.take(place, call, gradients)


class _Release(torch.autograd.Function):  # type: ignore[misc]
    """It is part of the last batch's own graph, so DDP reduces the gradients once, where it would have."""

    @staticmethod
    def forward(context: Any, group: Group, *_: Any) -> tuple[Any, ...]:
        context.set_materialize_grads(False)
        context.group = group
        return group.outputs_at(-1)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        return None, *context.group.release(gradients)
