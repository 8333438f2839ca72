"""Matrix products and activations. They work on whole blocks, so every matrix needs the room that `padded` gives."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.core.codegen import get_host_cpu_features

from surefoot.fused.compiling import inlined, kernel
from surefoot.fused.lanes import (
    Lanes,
    as_exponent,
    at_least,
    exponent,
    if_less,
    loader,
    multiply_add,
    store,
    total,
    zero,
)

NARROW = 16
WIDE = 64 if "+avx512f" in get_host_cpu_features() else NARROW
BLOCK_ROWS = 6
"""A block of BLOCK_ROWS x WIDE sums and one row of its right factor just fit in the registers."""
LINEAR, TANH, RELU, ELU, SILU, BACK_THROUGH_TANH, BACK_THROUGH_RELU, TIMES_GATE = range(8)
"""The activations, and then the ways back through them. All but ELU and SILU can `finish` a product."""

SMALLEST_EXPONENT, LARGEST_EXPONENT = -87.0, 88.0
LOG2_E, LN_2, SQRT_2 = math.log2(math.e), math.log(2), math.sqrt(2)
BIAS = 127
ROUNDER = 2.0**23 + BIAS
"""Added to a number, it leaves the nearest whole one in the lowest bits, with the bias of a float's exponent."""
TANH_FLAT = 7.9
_C = 0.0179420525
_P0, _P1, _P2, _P3 = 1142089.02, 146662.804, 3615.6849, 18.4683302
_Q0, _Q1, _Q2, _Q3 = 1162954.82, 544076.192, 30460.3925, 398.155225

load, number = loader(Lanes(NARROW)), loader(types.float32)


def aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """float32, starting at a cache line, so that no load spans two."""
    room = np.zeros(math.prod(shape) + NARROW, np.float32)
    return room[-room.ctypes.data // room.itemsize % NARROW :][: math.prod(shape)].reshape(shape)


def padded(*shape: int) -> np.ndarray:
    """Zeros [..., rows, columns] with room for whole blocks, either way round."""
    *outer, rows, columns = shape
    lines = math.ceil((columns + BLOCK_ROWS) / NARROW) | 1  # With an even number, rows would evict each other.
    return aligned_zeros((*outer, rows + BLOCK_ROWS, lines * NARROW))


def finisher(width: int) -> Any:
    load = loader(Lanes(width))

    @inlined
    def finish(c: np.ndarray, m: int, n: int, x: Any, then: int, gate: np.ndarray, add: bool) -> None:
        """Store or `add` a product's lanes, while they are in registers, after what is done to them `then`.

        On the way back, `gate` holds the activation's outputs; for TIMES_GATE, its slopes.
        """
        if then == TANH:
            x = tanh(x)
        elif then == RELU:
            x = at_least(x, 0)
        elif then == BACK_THROUGH_TANH:
            x = multiply_add(x * load(gate, m, n), 0 - load(gate, m, n), x)
        elif then == BACK_THROUGH_RELU:
            x = if_less(0, load(gate, m, n), x, 0)
        elif then == TIMES_GATE:
            x = x * load(gate, m, n)
        store(c, m, n, x + load(c, m, n) if add else x)

    return finish


@inlined
def keeps_slopes(activation: int) -> bool:
    """Whether it takes a pass of `activate` after the product."""
    return activation >= ELU


@inlined
def way_back(activation: int) -> int:
    if keeps_slopes(activation):
        return TIMES_GATE
    return BACK_THROUGH_TANH if activation == TANH else BACK_THROUGH_RELU if activation == RELU else LINEAR


def _strip(width: int) -> Any:
    load, finish = loader(Lanes(width)), finisher(width)

    @kernel
    def strip(
        c: np.ndarray,
        a: np.ndarray,
        b: np.ndarray,
        rows: int,
        inner: int,
        n: int,
        then: int,
        gate: np.ndarray,
        add: bool,
    ) -> None:
        """`width` columns of a product, from column `n` on."""
        for m in range(0, rows, BLOCK_ROWS):
            c0 = c1 = c2 = c3 = c4 = c5 = zero(load(b, 0, n))
            for k in range(inner):
                row = load(b, k, n)
                c0 = multiply_add(number(a, m, k), row, c0)
                c1 = multiply_add(number(a, m + 1, k), row, c1)
                c2 = multiply_add(number(a, m + 2, k), row, c2)
                c3 = multiply_add(number(a, m + 3, k), row, c3)
                c4 = multiply_add(number(a, m + 4, k), row, c4)
                c5 = multiply_add(number(a, m + 5, k), row, c5)
            finish(c, m, n, c0, then, gate, add)
            finish(c, m + 1, n, c1, then, gate, add)
            finish(c, m + 2, n, c2, then, gate, add)
            finish(c, m + 3, n, c3, then, gate, add)
            finish(c, m + 4, n, c4, then, gate, add)
            finish(c, m + 5, n, c5, then, gate, add)

    return strip


finish = finisher(NARROW)
_narrow_strip = _strip(NARROW)
_wide_strip = _strip(WIDE) if WIDE > NARROW else _narrow_strip


@inlined
def product(
    c: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    rows: int,
    inner: int,
    columns: int,
    then: int,
    gate: np.ndarray,
    add: bool,
) -> None:
    """`finish` c[:rows, :columns] with a[:rows, :inner] @ b[:inner, :columns]. Only `a` may be transposed."""
    n = 0
    while columns - n > WIDE - NARROW:
        _wide_strip(c, a, b, rows, inner, n, then, gate, add)
        n += WIDE
    while n < columns:
        _narrow_strip(c, a, b, rows, inner, n, then, gate, add)
        n += NARROW


@inlined
def dot(x: np.ndarray, row: int, y: np.ndarray, other: int, start: int, stop: int) -> Any:
    """x[row, start:stop] @ y[other, start:stop], with `stop` rounded up to whole vectors."""
    summed = load(x, row, start) * load(y, other, start)
    for k in range(start + NARROW, stop, NARROW):
        summed = multiply_add(load(x, row, k), load(y, other, k), summed)
    return total(summed)


@inlined
def exp(x: Any) -> Any:
    """2**n exp(r), with exp(r) from its series since |r| < 0.35. Exactly 0 below SMALLEST_EXPONENT."""
    bounded = if_less(LARGEST_EXPONENT, x, LARGEST_EXPONENT, x)
    rounded = multiply_add(bounded, LOG2_E, ROUNDER)
    r = multiply_add(rounded - ROUNDER, -LN_2, bounded)
    series = multiply_add(multiply_add(multiply_add(r, 1 / 720, 1 / 120), r, 1 / 24), r, 1 / 6)
    series = multiply_add(multiply_add(multiply_add(series, r, 1 / 2), r, 1), r, 1)
    return if_less(x, SMALLEST_EXPONENT, 0, series * as_exponent(rounded))


@inlined
def tanh(x: Any) -> Any:
    """x (C + P(x^2) / Q(x^2)), fitted for the least largest error. It is within 4e-7, and half the work of an exp."""
    x = at_least(x, -TANH_FLAT)
    x = if_less(TANH_FLAT, x, TANH_FLAT, x)  # In this form, each bound is one instruction.
    square = x * x
    above = multiply_add(multiply_add(multiply_add(square, _P3, _P2), square, _P1), square, _P0)
    below = multiply_add(multiply_add(multiply_add(square + _Q3, square, _Q2), square, _Q1), square, _Q0)
    return x * (above / below + _C)


@inlined
def sigmoid(x: Any) -> Any:
    return multiply_add(tanh(x * 0.5), 0.5, 0.5)


@inlined
def log(x: Any) -> Any:
    """n log 2 + log m, for x from 1 up, with log m = 2 atanh(s) from its series since |s| < 0.18."""
    n = exponent(x * SQRT_2) - BIAS
    m = x * as_exponent(ROUNDER - n)
    s = (m - 1) / (m + 1)
    square = s * s
    series = multiply_add(multiply_add(multiply_add(square, 2 / 7, 2 / 5), square, 2 / 3), square, 2)
    return multiply_add(n, LN_2, s * series)


@kernel
def activate(kind: int, values: np.ndarray, slopes: np.ndarray, rows: int, columns: int) -> None:
    """Write ELU or SILU of `slopes` to `values`, and leave its derivative in `slopes`.

    In place, LLVM would use masked stores, which take AMD's processors several times as long.
    """
    for row in range(rows):
        for column in range(0, columns, NARROW):
            x = load(slopes, row, column)
            if kind == ELU:
                slope = if_less(0, x, 1, exp(x))
                y = if_less(0, x, x, slope - 1)
            else:
                gate = 1 / (1 + exp(0 - x))
                y = x * gate
                slope = multiply_add(y, 1 - gate, gate)
            store(values, row, column, y)
            store(slopes, row, column, slope)
