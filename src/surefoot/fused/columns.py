"""One MLP on a minibatch, with a column for each sample. It reads and writes the optimiser's flat vectors themselves.

With samples along the lanes, a weight is only ever read as a single number. So no layer needs a copy of its weights in
another layout, which would cost as much as the products of a small minibatch.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from surefoot.fused import compiling
from surefoot.fused.compiling import entry, inlined, kernel, lesser, share_out
from surefoot.fused.lanes import Lanes, loader, multiply_add, total, zero
from surefoot.fused.matrices import (
    BLOCK_ROWS,
    LINEAR,
    NARROW,
    WIDE,
    activate,
    finisher,
    keeps_slopes,
    number,
    padded,
    way_back,
)
from surefoot.fused.mlp import parameters_of

REGISTER = 16 if WIDE > NARROW else 8
CACHED_ROWS = 24
"""So many rows of a layer's inputs stay in the fastest cache while all its deltas pass by."""
INPUTS, OUTPUTS, ACTIVATION, OFFSET = range(4)
"""The columns of `layers`. At `OFFSET` in the flat weights are [outputs, inputs], and then the bias."""

_wide, _register, _finish = loader(Lanes(WIDE)), loader(Lanes(REGISTER)), finisher(WIDE)


@inlined
def _weights(flat: np.ndarray, layer: np.ndarray) -> tuple[Any, Any]:
    return parameters_of(flat, layer[OFFSET], layer[INPUTS], layer[OUTPUTS])


@kernel
def _product(
    c: np.ndarray, a: np.ndarray, b: np.ndarray, bias: np.ndarray, n: int, then: int, gate: np.ndarray
) -> None:
    """c = a @ b + bias in the WIDE columns from `n` on. An empty `bias` counts as 0."""
    rows, inner = a.shape
    for m in range(0, rows, BLOCK_ROWS):
        # The spare rows of the last block repeat the last row, since `a` has no room after it.
        m1, m2, m3 = lesser(m + 1, rows - 1), lesser(m + 2, rows - 1), lesser(m + 3, rows - 1)
        m4, m5 = lesser(m + 4, rows - 1), lesser(m + 5, rows - 1)
        c0 = c1 = c2 = c3 = c4 = c5 = zero(_wide(b, 0, n))
        if len(bias):
            c0, c1, c2 = c0 + bias[m], c1 + bias[m1], c2 + bias[m2]
            c3, c4, c5 = c3 + bias[m3], c4 + bias[m4], c5 + bias[m5]
        for k in range(inner):
            row = _wide(b, k, n)
            c0 = multiply_add(number(a, m, k), row, c0)
            c1 = multiply_add(number(a, m1, k), row, c1)
            c2 = multiply_add(number(a, m2, k), row, c2)
            c3 = multiply_add(number(a, m3, k), row, c3)
            c4 = multiply_add(number(a, m4, k), row, c4)
            c5 = multiply_add(number(a, m5, k), row, c5)
        _finish(c, m, n, c0, then, gate, False)
        _finish(c, m1, n, c1, then, gate, False)
        _finish(c, m2, n, c2, then, gate, False)
        _finish(c, m3, n, c3, then, gate, False)
        _finish(c, m4, n, c4, then, gate, False)
        _finish(c, m5, n, c5, then, gate, False)


@inlined
def _dots(c: np.ndarray, a: np.ndarray, b: np.ndarray, m: int, n: int, length: int) -> None:
    """The 4 x 3 block of a @ b.T that starts at (m, n)."""
    m1, m2, m3 = lesser(m + 1, len(c) - 1), lesser(m + 2, len(c) - 1), lesser(m + 3, len(c) - 1)
    n1, n2 = lesser(n + 1, c.shape[1] - 1), lesser(n + 2, c.shape[1] - 1)
    c00 = c01 = c02 = c10 = c11 = c12 = c20 = c21 = c22 = c30 = c31 = c32 = zero(_register(a, m, 0))
    for k in range(0, length, REGISTER):
        b0, b1, b2 = _register(b, n, k), _register(b, n1, k), _register(b, n2, k)
        x = _register(a, m, k)
        c00, c01, c02 = multiply_add(x, b0, c00), multiply_add(x, b1, c01), multiply_add(x, b2, c02)
        x = _register(a, m1, k)
        c10, c11, c12 = multiply_add(x, b0, c10), multiply_add(x, b1, c11), multiply_add(x, b2, c12)
        x = _register(a, m2, k)
        c20, c21, c22 = multiply_add(x, b0, c20), multiply_add(x, b1, c21), multiply_add(x, b2, c22)
        x = _register(a, m3, k)
        c30, c31, c32 = multiply_add(x, b0, c30), multiply_add(x, b1, c31), multiply_add(x, b2, c32)
    c[m, n], c[m, n1], c[m, n2] = total(c00), total(c01), total(c02)
    c[m1, n], c[m1, n1], c[m1, n2] = total(c10), total(c11), total(c12)
    c[m2, n], c[m2, n1], c[m2, n2] = total(c20), total(c21), total(c22)
    c[m3, n], c[m3, n1], c[m3, n2] = total(c30), total(c31), total(c32)


@entry
def _forward(
    layers: np.ndarray, flat: np.ndarray, values: np.ndarray, slopes: np.ndarray, start: int, stop: int
) -> None:
    for n in range(start, stop, WIDE):
        for i in range(len(layers)):
            (matrix, bias), activation = _weights(flat, layers[i]), layers[i, ACTIVATION]
            sums = slopes[i + 1] if keeps_slopes(activation) else values[i + 1]
            _product(sums, matrix, values[i], bias, n, activation, sums)
            if keeps_slopes(activation):
                activate(activation, values[i + 1, :, n:], slopes[i + 1, :, n:], len(bias), WIDE)


@entry
def _backward(
    layers: np.ndarray,
    flat: np.ndarray,
    values: np.ndarray,
    slopes: np.ndarray,
    deltas: np.ndarray,
    wanted: int,
    start: int,
    stop: int,
) -> None:
    """Take the deltas of the outputs down to the first layer's, and then to the last `wanted` inputs."""
    for n in range(start, stop, WIDE):
        for i in range(len(layers) - 1, -1, -1):
            matrix, bias = _weights(flat, layers[i])
            first = 0 if i else matrix.shape[1] - wanted
            activation = layers[i - 1, ACTIVATION] if i else LINEAR
            gate = slopes[i] if keeps_slopes(activation) else values[i]
            _product(deltas[i, first:], matrix.T[first:], deltas[i + 1], bias[:0], n, way_back(activation), gate)


@entry
def _differentiate(
    layers: np.ndarray, flat: np.ndarray, values: np.ndarray, deltas: np.ndarray, length: int, begin: int, end: int
) -> None:
    """Write each layer's gradient into `flat`, for the outputs from `begin` / `length` to `end` / `length` of all."""
    for i in range(len(layers)):
        matrix, bias = _weights(flat, layers[i])
        start, stop = len(bias) * begin // length, len(bias) * end // length
        own, delta = matrix[start:stop], deltas[i + 1, start:]
        for first in range(0, own.shape[1], CACHED_ROWS):
            for m in range(0, len(own), 4):
                for n in range(first, lesser(first + CACHED_ROWS, own.shape[1]), 3):
                    _dots(own, delta, values[i], m, n, length)
        for m in range(len(own)):
            summed = _register(delta, m, 0)
            for k in range(REGISTER, length, REGISTER):
                summed = summed + _register(delta, m, k)
            bias[start + m] = total(summed)


class ColumnMlp:
    """Write `inputs` [n, B], call `forward`, write `output_deltas`, then call `backward` or `differentiate`."""

    def __init__(self, widths: Sequence[int], activation: int, offset: int, batch_size: int, threads: int) -> None:
        """`widths` run from the inputs to the outputs. The layers start at `offset` in the flat weights."""
        rows = []
        for index, (inputs, outputs) in enumerate(itertools.pairwise(widths), 2):
            rows.append((inputs, outputs, LINEAR if index == len(widths) else activation, offset))
            offset += (inputs + 1) * outputs
        self._layers = np.array(rows, np.int64)
        self._strips = math.ceil(batch_size / WIDE)
        self._strip_cost = WIDE * int(self._layers[:, INPUTS] @ self._layers[:, OUTPUTS])
        self._threads = threads if self._strips * self._strip_cost >= 2 * compiling.MIN_WORK_PER_THREAD else 1
        # The spare columns hold inputs and output deltas of 0, so they add nothing to a gradient.
        shape = (len(widths), max(widths), self._strips * WIDE)
        self._values, self._slopes, self._deltas = padded(*shape), padded(*shape), padded(*shape)
        self.inputs = self._values[0, : widths[0], :batch_size]
        self.outputs = self._values[-1, : widths[-1], :batch_size]
        self._input_deltas = self._deltas[0, : widths[0], :batch_size]
        self.output_deltas = self._deltas[-1, : widths[-1], :batch_size]
        nothing = np.zeros(offset, np.float32)
        self.forward(nothing)  # Compiles.
        self.differentiate(nothing, nothing)

    def _share_out(self, work: Any, *arguments: Any) -> None:
        if self._threads == 1:  # The calls below would take a tenth of a small network's time.
            return work(self._layers, *arguments, 0, self._strips * WIDE)

        def part(_: int, start: int, stop: int) -> None:
            work(self._layers, *arguments, start * WIDE, stop * WIDE)

        share_out(part, self._strips, self._strip_cost, self._threads)

    def forward(self, weights: np.ndarray) -> np.ndarray:
        """[outputs, B], until the next call."""
        self._share_out(_forward, weights, self._values, self._slopes)
        return self.outputs

    def backward(self, weights: np.ndarray, wanted: int) -> np.ndarray:
        """[wanted, B] the loss's derivative by the last so many inputs."""
        self._share_out(_backward, weights, self._values, self._slopes, self._deltas, wanted)
        return self._input_deltas[len(self.inputs) - wanted :]

    def differentiate(self, weights: np.ndarray, gradient: np.ndarray) -> None:
        """Write this network's part of the flat `gradient`."""
        self.backward(weights, 0)
        self._share_out(_differentiate, gradient, self._values, self._deltas, self._strips * WIDE)
