"""The last sound weights and state of an optimiser, kept so that a bad step can be undone."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from surefoot.guard import values

_SMALL = 1 << 20  # numbers; for fewer, gathering them in one block beats an operator for each tensor


def peak(tensors: Sequence[Tensor]) -> float:
    """The largest magnitude in any of these, or NaN if one holds NaN. Waits once for each device and type."""
    groups: dict[Any, list[Tensor]] = {}
    for tensor in tensors:
        groups.setdefault((tensor.device, tensor.dtype), []).append(tensor)
    peaks = []
    for group in groups.values():
        if sum(map(Tensor.numel, group)) < _SMALL:
            low, high = values.tensor_range(torch._C._nn.flatten_dense_tensors(group))
        else:
            low, high = values.tensor_range(torch.stack([end for tensor in group for end in torch.aminmax(tensor)]))
        peaks.append(max(-low, high))
    return math.nan if any(map(math.isnan, peaks)) else max(peaks, default=0.0)


class Snapshot:
    """A copy of an optimiser's parameters and state. Call its methods under no_grad."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters = parameters
        self.size = 0  # in bytes
        self._states: list[dict[str, Any]] = []
        self._live: list[Tensor] = []
        self._addresses: list[int] = []
        self._copies: list[Tensor] = []
        # A small network on the CPU is copied through NumPy views, in one call: torch would take longer over this
        # than over the rest of the guard together.
        self._views: list[memoryview] = []
        self._block = b""
        self._weight_count = sum(map(Tensor.numel, parameters))

    def take_if_sound(self, optimizer: torch.optim.Optimizer, room: int) -> float:
        """Copy the present state, if the weights are finite and it fits in `room` bytes. Returns their peak."""
        states = [dict(optimizer.state.get(parameter, ())) for parameter in self.parameters]
        live = self.parameters + [part for part in chain(*map(dict.values, states)) if type(part) is Tensor]
        addresses = [0 if tensor.is_sparse else tensor.data_ptr() for tensor in live]
        if self._views and addresses == self._addresses:
            block = b"".join(self._views)
            weights = np.frombuffer(block, np.float32, self._weight_count)
            if math.isfinite(largest := float(np.maximum.reduce(np.abs(weights)))):
                self._block, self._states = block, states
            return largest
        if math.isfinite(largest := peak(self.parameters)):
            if addresses != self._addresses:
                self._lay_out(live, room)
            elif self._copies:
                torch._foreach_copy_(self._copies, live)
            self._states, self._live, self._addresses = states, live, addresses
        return largest

    def _lay_out(self, live: list[Tensor], room: int) -> None:
        self._copies, self._views, self._block = [], [], b""
        size = sum(tensor.numel() * tensor.element_size() for tensor in live)
        self.size = size if size <= room else 0
        plain = all(x.is_cpu and x.dtype is torch.float32 and not x.is_sparse and x.is_contiguous() for x in live)
        if self.size and plain and size < 4 * _SMALL:
            self._views = [memoryview(tensor.detach().view(-1).numpy()) for tensor in live]
            self._block = b"".join(self._views)
        elif self.size:
            self._copies = [tensor.detach().clone() for tensor in live]

    def restore(self, optimizer: torch.optim.Optimizer) -> bool:
        if not self.size:
            return False
        copies: Sequence[Tensor] = self._copies
        if self._views:
            block = torch.frombuffer(bytearray(self._block), dtype=torch.float32)
            copies = block.split([tensor.numel() for tensor in self._live])
        for tensor, copy in zip(self._live, copies, strict=True):
            tensor.copy_(copy.view(tensor.shape) if self._views else copy)
        for parameter, state in zip(self.parameters, self._states, strict=True):
            optimizer.state[parameter] = dict(state)
        return True
