"""The last sound weights and state of an optimiser, kept so that a bad step can be undone."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from surefoot.guard import values

_FLATTEN_BELOW = 1 << 20  # numbers; for fewer, one copy and one reduction beat a reduction for each tensor


def peak(tensors: Sequence[Tensor]) -> float:
    """The largest magnitude in any of these, or NaN if one holds NaN. Waits once for each device."""
    groups: dict[Any, list[Tensor]] = {}
    for tensor in tensors:
        groups.setdefault((tensor.device, tensor.dtype), []).append(tensor)
    peaks = []
    for group in groups.values():
        if sum(map(Tensor.numel, group)) < _FLATTEN_BELOW:
            low, high = values.tensor_range(torch._C._nn.flatten_dense_tensors(group))
        else:
            low, high = values.tensor_range(torch.stack([end for tensor in group for end in torch.aminmax(tensor)]))
        peaks.append(max(-low, high))
    return math.nan if any(map(math.isnan, peaks)) else max(peaks, default=0.0)


class Snapshot:
    """A copy of an optimiser's parameters and state, in buffers that are reused from step to step."""

    def __init__(self) -> None:
        self.size = 0  # in bytes
        self._live: list[Tensor] = []
        self._copies: list[Tensor] = []
        self._parameters: list[Tensor] = []
        self._states: list[dict[str, Any]] = []

    def take(self, optimizer: torch.optim.Optimizer, parameters: list[Tensor], room: int) -> None:
        """Copy the present state, unless it needs more than `room` bytes. Call under no_grad."""
        states = [dict(optimizer.state.get(parameter, ())) for parameter in parameters]
        live = parameters + [part for state in states for part in state.values() if type(part) is Tensor]
        if list(map(id, live)) != list(map(id, self._live)):
            size = sum(tensor.numel() * tensor.element_size() for tensor in live)
            self._copies = [tensor.detach().clone() for tensor in live] if size <= room else []
            self._live, self.size = live, size if self._copies else 0
        elif self._copies:
            torch._foreach_copy_(self._copies, live)
        self._parameters, self._states = parameters, states

    def restore(self, optimizer: torch.optim.Optimizer) -> bool:
        if not self._copies:
            return False
        with torch.no_grad():
            torch._foreach_copy_(self._live, self._copies)
        for parameter, state in zip(self._parameters, self._states, strict=True):
            optimizer.state[parameter] = dict(state)
        return True
