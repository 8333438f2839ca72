"""3x3 convolutions for search on a CPU, by Winograd's minimal filtering (Lavin and Gray 2016).

The board is cut into tiles of 3x3 or 4x4 outputs. Each tile's inputs are transformed so that the convolution becomes
one matrix product for each point of the transformed tile. That takes a third or a quarter of the multiplications.
Matrices have a row for each point, and a column for each channel.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from surefoot.envs.kernels.launcher import inline
from surefoot.fused.compiling import entry, kernel, lesser, share_out
from surefoot.fused.lanes import store, zero
from surefoot.fused.matrices import BLOCK_ROWS, LINEAR, NARROW, load, padded, product

TILES_AT_A_TIME = 4 * BLOCK_ROWS
_FILTER_TRANSFORMS = {
    3: np.array([[3, 0, 0], [-3, -3, -3], [-1, 1, -1], [1, 2, 4], [0, 0, 6]]) / 6,
    4: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
}
"""By the side of a tile."""


class Shape(NamedTuple):
    height: int
    width: int
    tile: int
    inputs: int
    outputs: int


class Room(NamedTuple):
    """What one thread works in. S is the number of points in a transformed tile."""

    patch: np.ndarray
    """[S, channels] one tile"""
    before: np.ndarray
    """[S, tiles, inputs]"""
    after: np.ndarray
    """[S, tiles, outputs]"""


@kernel
def _spread(shape: Shape, source: np.ndarray, first: int, step: int, target: np.ndarray, to: int, stride: int) -> None:
    """The input transform along one line of a tile."""
    for c in range(0, shape.inputs, NARROW):
        d0, d1, d2 = load(source, first, c), load(source, first + step, c), load(source, first + 2 * step, c)
        d3, d4 = load(source, first + 3 * step, c), load(source, first + 4 * step, c)
        odd = d3 - d1
        if shape.tile == 3:
            t0, t1, t2 = (d0 - d2) * 2 + odd, odd - d1 - d2, (d1 - d2) * 3 + odd
            t3, t4 = odd, d4 - d2 - odd * 2
        else:
            even, far_even, far_odd = d4 - d2, d4 - d2 * 4, d3 - d1 * 4
            t0, t1, t2 = (d0 - d2) * 4 + even, far_even + far_odd, far_even - far_odd
            t3, t4 = even + odd * 2, even - odd * 2
            store(target, to + 5 * stride, c, load(source, first + 5 * step, c) - d3 - odd * 4)
        store(target, to, c, t0)
        store(target, to + stride, c, t1)
        store(target, to + 2 * stride, c, t2)
        store(target, to + 3 * stride, c, t3)
        store(target, to + 4 * stride, c, t4)


@kernel
def _gather(shape: Shape, source: np.ndarray, first: int, step: int, target: np.ndarray, to: int, stride: int) -> None:
    """The output transform along one line of a tile."""
    for c in range(0, shape.outputs, NARROW):
        m0, m1, m2 = load(source, first, c), load(source, first + step, c), load(source, first + 2 * step, c)
        m3, m4 = load(source, first + 3 * step, c), load(source, first + 4 * step, c)
        even, odd = m1 + m2, m1 - m2
        if shape.tile == 3:
            y0, y1, y2 = m0 + even + m3, odd + m3 * 2, even + m3 * 4 + m4
        else:
            far_even, far_odd = m3 + m4, m3 - m4
            y0, y1, y2 = m0 + even + far_even, odd + far_odd * 2, even + far_even * 4
            store(target, to + 3 * stride, c, odd + far_odd * 8 + load(source, first + 5 * step, c))
        store(target, to, c, y0)
        store(target, to + stride, c, y1)
        store(target, to + 2 * stride, c, y2)


@inline
def _tiles_along(length: int, tile: int) -> int:
    return (length + tile - 1) // tile


@inline
def _corner(shape: Shape, number: int) -> tuple[int, int, int]:
    """The board that a tile belongs to, and the row and the column of its first output."""
    down, across = _tiles_along(shape.height, shape.tile), _tiles_along(shape.width, shape.tile)
    return number // (down * across), number // across % down * shape.tile, number % across * shape.tile


@inline
def _read_tile(shape: Shape, x: np.ndarray, number: int, patch: np.ndarray) -> None:
    (board, top, left), side = _corner(shape, number), shape.tile + 2
    zeros = zero(load(patch, 0, 0))
    for i in range(side):
        for j in range(side):
            row, column = top + i - 1, left + j - 1
            inside = 0 <= row < shape.height and 0 <= column < shape.width
            point = (board * shape.height + row) * shape.width + column
            for c in range(0, shape.inputs, NARROW):
                store(patch, i * side + j, c, load(x, point, c) if inside else zeros)


@inline
def _write_tile(shape: Shape, patch: np.ndarray, bias: np.ndarray, number: int, y: np.ndarray) -> None:
    (board, top, left), side = _corner(shape, number), shape.tile + 2
    for i in range(lesser(shape.tile, shape.height - top)):
        for j in range(lesser(shape.tile, shape.width - left)):
            point = (board * shape.height + top + i) * shape.width + left + j
            for c in range(0, shape.outputs, NARROW):
                store(y, point, c, load(patch, i * side + j, c) + load(bias, 0, c))


@entry
def _convolve(
    shape: Shape, x: np.ndarray, filters: np.ndarray, bias: np.ndarray, y: np.ndarray, room: Room, start: int, stop: int
) -> None:
    """Fill the tiles of `y` from `start` up to `stop`."""
    side, patch = shape.tile + 2, room.patch
    for first in range(start, stop, TILES_AT_A_TIME):
        count = lesser(TILES_AT_A_TIME, stop - first)
        for tile in range(count):
            _read_tile(shape, x, first + tile, patch)
            for line in range(side):
                _spread(shape, patch, line, side, patch, line, side)
            for line in range(side):
                _spread(shape, patch, line * side, 1, room.before[:, tile], line * side, 1)
        for point in range(side * side):
            after = room.after[point]
            product(after, room.before[point], filters[point], count, shape.inputs, shape.outputs, LINEAR, after, False)
        for tile in range(count):
            for line in range(side):
                _gather(shape, room.after[:, tile], line, side, patch, line, side)
            for line in range(shape.tile):
                _gather(shape, patch, line * side, 1, patch, line * side, 1)
            _write_tile(shape, patch, bias, first + tile, y)


def _tiles(height: int, width: int, tile: int) -> int:
    return math.ceil(height / tile) * math.ceil(width / tile)


class Workspace:
    """The layers of one network run in turn, so they share their rooms, which then stay in the cache."""

    def __init__(self, channels: int) -> None:
        self._channels = channels
        self.room = functools.cache(self._new_room)

    def _new_room(self, thread: int) -> Room:
        points = (max(_FILTER_TRANSFORMS) + 2) ** 2
        before, after = (padded(points, TILES_AT_A_TIME + 1, self._channels) for _ in range(2))
        return Room(padded(points, self._channels), before, after)


class WinogradConvolution(nn.Module):
    """Stands in for an `nn.Conv2d` on boards of one size, without gradients. It has the same `state_dict`."""

    def __init__(self, layer: nn.Conv2d, height: int, width: int, workspace: Workspace) -> None:
        super().__init__()
        self.weight, self.bias, self._workspace = layer.weight, layer.bias, workspace
        tile = min(_FILTER_TRANSFORMS, key=lambda side: _tiles(height, width, side) * (side + 2) ** 2)
        self._shape = Shape(height, width, tile, layer.in_channels, layer.out_channels)
        self._filters = padded((tile + 2) ** 2, layer.in_channels, layer.out_channels)
        self._bias = padded(1, layer.out_channels)
        self._is_stale = True
        self.register_load_state_dict_post_hook(WinogradConvolution._mark_stale)

    def _mark_stale(self, *_: object) -> None:
        self._is_stale = True

    def _transform_filters(self) -> None:
        self._is_stale = False
        shape, line = self._shape, _FILTER_TRANSFORMS[self._shape.tile]
        taps = self.weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
        transformed = torch.from_numpy(np.kron(line, line)).float() @ taps
        self._filters[:, : shape.inputs, : shape.outputs] = transformed.view(-1, shape.inputs, shape.outputs)
        if self.bias is not None:
            self._bias[0, : shape.outputs] = self.bias.detach()

    def forward(self, x: Tensor) -> Tensor:
        if self._is_stale:
            self._transform_filters()
        shape = self._shape
        y = torch.empty(len(x), shape.height, shape.width, shape.outputs)
        inputs = x.permute(0, 2, 3, 1).contiguous().numpy().reshape(-1, shape.inputs)
        outputs = y.numpy().reshape(-1, shape.outputs)

        def work(thread: int, start: int, stop: int) -> None:
            _convolve(shape, inputs, self._filters, self._bias, outputs, self._workspace.room(thread), start, stop)

        cost = len(self._filters) * shape.inputs * shape.outputs
        share_out(work, len(x) * _tiles(shape.height, shape.width, shape.tile), cost, torch.get_num_threads())
        return y.permute(0, 3, 1, 2)


def _suits(layer: nn.Conv2d) -> bool:
    return layer.kernel_size == (3, 3) and layer.in_channels % NARROW == layer.out_channels % NARROW == 0


def use_winograd(network: nn.Module, height: int, width: int) -> None:
    """Replace the 3x3 convolutions of a frozen float32 network, where their channels are multiples of 16."""
    layers = {name: each for name, each in network.named_modules() if isinstance(each, nn.Conv2d) and _suits(each)}
    workspace = Workspace(max((max(layer.weight.shape) for layer in layers.values()), default=0))
    for name, layer in layers.items():
        network.set_submodule(name, WinogradConvolution(layer, height, width, workspace))
