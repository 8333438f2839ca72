"""A height field, as Recast builds it: triangles are cut into square columns, where they make solid spans.

Rays cast downward would miss thin walls. A column may hold many spans, and so there may be many storeys.
Triangles have no inside or outside, since many exporters turn them either way.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from surefoot.envs.kernels.launcher import inline, kernel

BOTTOM, TOP, LEVEL_TOP = range(3)
"""The columns of `spans`. The last is the highest point of a triangle that is level enough to stand on, or -inf."""
NONE = -1
SIDES = ((1, 0), (0, 1), (-1, 0), (0, -1))
"""The steps to a cell's four neighbours, anticlockwise."""
WALL_HEIGHT = 1.2
"""Metres. What is lower may be a parapet or furniture."""
SLACK = 1e-3
"""Metres, so that a step of just the greatest height can be climbed whatever its rounding."""

_compiled = functools.partial(kernel, allocates=True)


class Surface(NamedTuple):
    """The tops of spans that have headroom and are level enough. Each is a node."""

    cell: np.ndarray
    """[nodes, 2] int16: the column and the row."""
    height: np.ndarray
    """[nodes] float32"""
    links: np.ndarray
    """[nodes, 4] int32: the node on each of the SIDES that is within a step, or NONE."""
    walls: np.ndarray
    """[nodes] whether a wall rises beside it."""
    ledges: np.ndarray
    """[nodes] whether the ground falls away beside it."""


def surface(
    triangles: np.ndarray, size: np.ndarray, cell_size: float, height: float, climb: float, slope: float
) -> Surface:
    """Of `triangles` [T, 3, 3], from the origin to `size` [2], for an agent of that `height`. `slope` is in degrees."""
    columns, rows = (size // cell_size + 2).astype(int).tolist()  # A wall on the far edge needs a column too.
    first = np.full((rows, columns), NONE, np.int32)
    spans, above = _fill(triangles, first, cell_size, height, math.cos(math.radians(slope)) - 1e-6)
    return Surface(*_tops(first, spans, above, climb + SLACK, height))


@inline
def _cut(polygon: np.ndarray, corners: int, axis: int, at: float, before: np.ndarray, after: np.ndarray) -> tuple:
    """Divide a convex polygon where its coordinate on `axis` is `at`. Returns the corners of the two parts."""
    in_before = in_after = 0
    for i in range(corners):
        j = i - 1 if i else corners - 1
        past, was_past = polygon[i, axis] - at, polygon[j, axis] - at
        if (past < 0) != (was_past < 0):
            share = was_past / (was_past - past)
            for k in range(3):
                before[in_before, k] = after[in_after, k] = polygon[j, k] + share * (polygon[i, k] - polygon[j, k])
            in_before, in_after = in_before + 1, in_after + 1
        for k in range(3):
            before[in_before, k] = after[in_after, k] = polygon[i, k]
        in_before, in_after = in_before + (past < 0), in_after + (past >= 0)
    return in_before, in_after


@inline
def _extent(polygon: np.ndarray, corners: int, axis: int) -> tuple[float, float]:
    low, high = math.inf, -math.inf
    for i in range(corners):
        low, high = min(low, polygon[i, axis]), max(high, polygon[i, axis])
    return low, high


@inline
def _levelness(corner: np.ndarray) -> float:
    """The cosine of a triangle's slope, or 0 if it has no area."""
    ax, ay, az = corner[1, 0] - corner[0, 0], corner[1, 1] - corner[0, 1], corner[1, 2] - corner[0, 2]
    bx, by, bz = corner[2, 0] - corner[0, 0], corner[2, 1] - corner[0, 1], corner[2, 2] - corner[0, 2]
    x, y, z = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
    return abs(z) / max(math.sqrt(x * x + y * y + z * z), 1e-30)


@inline
def _insert(spans: np.ndarray, above: np.ndarray, lowest: int, new: int, headroom: float) -> tuple[int, bool]:
    """Put span `new` into the column that starts at `lowest`. It merges with those that leave no headroom between.

    Returns the column's lowest span, and whether `new` is still in use.
    """
    below, span = NONE, lowest
    while span != NONE and spans[span, TOP] + headroom <= spans[new, BOTTOM]:
        below, span = span, above[span]
    if span == NONE or spans[new, TOP] + headroom <= spans[span, BOTTOM]:
        above[new] = span
        if below == NONE:
            return new, True
        above[below] = new
        return lowest, True
    while True:
        spans[span, BOTTOM] = min(spans[span, BOTTOM], spans[new, BOTTOM])
        spans[span, TOP] = max(spans[span, TOP], spans[new, TOP])
        spans[span, LEVEL_TOP] = max(spans[span, LEVEL_TOP], spans[new, LEVEL_TOP])
        new = above[span]
        if new == NONE or spans[span, TOP] + headroom <= spans[new, BOTTOM]:
            return lowest, False
        above[span] = above[new]


@_compiled
def _fill(triangles: np.ndarray, first: np.ndarray, cell_size: float, headroom: float, level: float) -> tuple:
    """Returns `spans` [S, 3] and the span `above` each [S]. `first` [rows, columns] gets each column's lowest."""
    spans, above = np.empty((1024, 3), np.float32), np.empty(1024, np.int32)
    work, done, used = np.empty((5, 12, 3)), 0, 0
    while True:
        done, used = _fill_while_room(triangles, done, first, spans, above, used, work, cell_size, headroom, level)
        if done == len(triangles):
            return spans, above
        spans, above = np.concatenate((spans, spans)), np.concatenate((above, above))


@kernel
def _fill_while_room(
    triangles: np.ndarray,
    done: int,
    first: np.ndarray,
    spans: np.ndarray,
    above: np.ndarray,
    used: int,
    work: np.ndarray,
    cell_size: float,
    headroom: float,
    level: float,
) -> tuple[int, int]:
    """Returns the triangles done and the spans used. A triangle that is cut short does no harm when it is redone."""
    rest, strip, piece, spare, other = work[0], work[1], work[2], work[3], work[4]
    rows, columns = first.shape
    for t in range(done, len(triangles)):
        for i in range(3):
            for k in range(3):
                rest[i, k] = triangles[t, i, k]
        is_level, in_rest = _levelness(rest) >= level, 3
        low, high = _extent(rest, in_rest, 1)
        # Row -1 and column -1 take all that lies before the grid.
        for row in range(max(math.floor(low / cell_size), -1), min(math.floor(high / cell_size) + 1, rows)):
            in_strip, in_rest = _cut(rest, in_rest, 1, (row + 1) * cell_size, strip, spare)
            rest, spare = spare, rest
            if row < 0 or not in_strip:
                continue
            left, right = _extent(strip, in_strip, 0)
            for column in range(max(math.floor(left / cell_size), -1), min(math.floor(right / cell_size) + 1, columns)):
                in_piece, in_strip = _cut(strip, in_strip, 0, (column + 1) * cell_size, piece, other)
                strip, other = other, strip
                if column < 0 or not in_piece:
                    continue
                if used == len(spans):
                    return t, used
                spans[used, BOTTOM], spans[used, TOP] = _extent(piece, in_piece, 2)
                spans[used, LEVEL_TOP] = spans[used, TOP] if is_level else -math.inf
                first[row, column], is_used = _insert(spans, above, first[row, column], used, headroom)
                used += is_used
    return len(triangles), used


@_compiled
def _tops(first: np.ndarray, spans: np.ndarray, above: np.ndarray, climb: float, headroom: float) -> tuple:
    rows, columns = first.shape
    node_of, nodes = np.full(len(spans), NONE, np.int32), 0
    for span in first.ravel():
        while span != NONE:
            if spans[span, TOP] - spans[span, LEVEL_TOP] <= climb:  # A sill or a cable on the floor is stepped over.
                node_of[span], nodes = nodes, nodes + 1
            span = above[span]
    cell, height = np.empty((nodes, 2), np.int16), np.empty(nodes, np.float32)
    links, walls, ledges = np.full((nodes, 4), NONE, np.int32), np.zeros(nodes, np.bool_), np.zeros(nodes, np.bool_)
    for row in range(rows):
        for column in range(columns):
            span = first[row, column]
            while span != NONE:
                node, floor = node_of[span], spans[span, TOP]
                for side in range(4 if node != NONE else 0):
                    cell[node, 0], cell[node, 1], height[node] = column, row, floor
                    x, y = column + SIDES[side][0], row + SIDES[side][1]
                    beside = first[y, x] if 0 <= x < columns and 0 <= y < rows else NONE
                    while beside != NONE and floor - spans[beside, TOP] > climb:
                        beside = above[beside]
                    if beside == NONE or spans[beside, BOTTOM] > floor + headroom:
                        ledges[node] = True
                    elif spans[beside, TOP] - floor > climb:
                        walls[node] |= spans[beside, TOP] - floor >= WALL_HEIGHT
                    else:
                        links[node, side] = node_of[beside]
                span = above[span]
    return cell, height, links, walls, ledges
