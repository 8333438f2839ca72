"""A tree of boxes over a scene's triangles, by which the camera passes over those that it cannot see."""

import functools
from typing import NamedTuple

import numpy as np

from surefoot.envs.kernels.launcher import kernel

LEAF_TRIANGLES = 12
BITS = 16
"""Of each coordinate in a triangle's code."""
LARGE = 1.8
"""Metres. Longer triangles are mostly walls. Their own branch is drawn first, and hides most of the rest."""
MAX_DEPTH = 3 * BITS + 32
"""A split uses up a bit of the code, or halves the triangles that have the same code."""
FIRST, COUNT = range(2)
"""The columns of `branches`: a leaf's triangles; or the first of two children, and a count of 0."""

_compiled = functools.partial(kernel, allocates=True)


class Tree(NamedTuple):
    triangles: np.ndarray
    """[T, 3, 3] float32, in the order of the leaves."""
    boxes: np.ndarray
    """[B, 2, 3] float32: the lowest and the highest corner. The root is the first."""
    branches: np.ndarray
    """[B, 2] int32"""


def build(triangles: np.ndarray) -> Tree:
    """Sorts `triangles` [T, 3, 3] along a Morton curve, and splits them by its bits (Lauterbach et al. 2009)."""
    codes = _codes(triangles)
    order = np.argsort(codes, kind="stable")
    triangles = triangles[order]
    branches = _split(codes[order])
    return Tree(triangles, _enclose(triangles, branches), branches)


@_compiled
def _codes(triangles: np.ndarray) -> np.ndarray:
    """[T] the bits of each centre's coordinates, interleaved, under one bit that is set for a small triangle."""
    step = max(np.abs(triangles).max(), 1.0) * 2.0 ** (1 - BITS) * 1.001
    codes = np.zeros(len(triangles), np.int64)
    for t in range(len(triangles)):
        size = 0.0
        for axis in range(3):
            a, b, c = triangles[t, 0, axis], triangles[t, 1, axis], triangles[t, 2, axis]
            low, high = min(a, b, c), max(a, b, c)
            size = max(size, high - low)
            place = int((low + high) / 2 / step + 2 ** (BITS - 1))
            for bit in range(BITS):
                codes[t] |= (place >> bit & 1) << (3 * bit + 2 - axis)
        if size < LARGE:
            codes[t] |= 1 << 3 * BITS
    return codes


@_compiled
def _split(codes: np.ndarray) -> np.ndarray:
    branches = np.empty((2 * len(codes), 2), np.int32)
    branches[0, FIRST], branches[0, COUNT] = 0, len(codes)
    branch, made = 0, 1
    while branch < made:
        first, count = branches[branch, FIRST], branches[branch, COUNT]
        if count > LEAF_TRIANGLES:
            differing, before = codes[first] ^ codes[first + count - 1], count // 2
            if differing:
                before = 1
                while _is_below_top_bit(codes[first] ^ codes[first + before], differing):
                    before += 1
            branches[made, FIRST], branches[made, COUNT] = first, before
            branches[made + 1, FIRST], branches[made + 1, COUNT] = first + before, count - before
            branches[branch, FIRST], branches[branch, COUNT] = made, 0
            made += 2
        branch += 1
    return branches[:made].copy()


@_compiled
def _is_below_top_bit(bits: int, other: int) -> bool:
    """Whether the highest of `bits` is lower than the highest of `other`."""
    return bits < other and bits < bits ^ other


@_compiled
def _enclose(triangles: np.ndarray, branches: np.ndarray) -> np.ndarray:
    boxes = np.empty((len(branches), 2, 3), np.float32)
    for branch in range(len(branches) - 1, -1, -1):  # Children come after their parent.
        first, count = branches[branch, FIRST], branches[branch, COUNT]
        inside = triangles[first : first + count] if count else boxes[first : first + 2]
        for axis in range(3):
            low = high = inside[0, 0, axis]
            for item in range(inside.shape[0]):
                for corner in range(inside.shape[1]):
                    low, high = min(low, inside[item, corner, axis]), max(high, inside[item, corner, axis])
            boxes[branch, 0, axis], boxes[branch, 1, axis] = low, high
    return boxes
