"""Whole-grid computations, done once at load. Distances are in cells unless they say metres."""

import functools
import math

import numpy as np

from surefoot.envs.kernels.launcher import kernel

DIAGONAL = math.sqrt(2)
BUCKET = 0.7
"""Less than the least that a step can add, 1/sqrt(2), so the cells of one bucket cannot improve one another."""
BUCKETS = 4
MAX_SQUARE = 255

_compiled = functools.partial(kernel, allocates=True)


def distances(passable: np.ndarray, sources: np.ndarray, start: np.ndarray, *, any_angle: bool) -> np.ndarray:
    """The length [rows, columns] of the shortest path from each cell to a source, or inf where there is none.

    The border of `passable` must be false. `sources` [K] are flat indices, at distances `start` [K] below 2.
    MovingAI's paths join 8 neighbours and cut no corners, and are up to 8% longer than a straight line. With
    `any_angle` a path may cross any triangle of three passable cells (Tsitsiklis 1995), which is within about 1%.
    """
    found = np.where(passable, np.inf, -np.inf).ravel()
    found[sources] = start
    _spread(found, passable.shape[1], sources, any_angle, np.empty((BUCKETS, np.count_nonzero(passable)), np.int32))
    return np.abs(found, out=found).reshape(passable.shape)


@_compiled
def _spread(found: np.ndarray, columns: int, sources: np.ndarray, any_angle: bool, queue: np.ndarray) -> None:
    """Dijkstra's algorithm with a ring of buckets in place of a heap. Walls hold -inf, so nothing improves them."""
    waiting = np.zeros(BUCKETS, np.int64)

    def offer(cell: int, distance: float, known: float) -> None:
        if distance < known:
            found[cell] = distance
            bucket = int(distance * (1 / BUCKET))
            if known * (1 / BUCKET) >= bucket + 1:
                queue[bucket % BUCKETS, waiting[bucket % BUCKETS]] = cell
                waiting[bucket % BUCKETS] += 1

    for cell in sources:
        offer(cell, found[cell], np.inf)
    bucket = 0
    while waiting[0] + waiting[1] + waiting[2] + waiting[3]:
        for index in range(waiting[bucket % BUCKETS]):
            cell = queue[bucket % BUCKETS, index]
            here = found[cell]
            if here * (1 / BUCKET) < bucket:
                continue  # It has moved to an earlier bucket since.
            for ahead, aside in ((1, columns), (columns, -1), (-1, -columns), (-columns, 1)):
                known = found[cell + ahead]
                open_ahead, open_aside = known >= 0, found[cell + aside] >= 0
                if (open_ahead or open_aside) if any_angle else (open_ahead and open_aside):
                    offer(cell + ahead + aside, here + DIAGONAL, found[cell + ahead + aside])
                if known > here:
                    slope = 0.0
                    for side in (aside, -aside):
                        if any_angle and found[cell + side] >= 0:
                            slope = max(slope, here - found[cell + side])
                    offer(cell + ahead, here + math.sqrt(1 - min(slope * slope, 0.5)), known)
        waiting[bucket % BUCKETS] = 0
        bucket += 1


@_compiled
def free_squares(free: np.ndarray) -> np.ndarray:
    """[rows, columns, 4] the side of the largest free square that reaches from each cell into each quadrant.

    Quadrant 0 is up and right; add 1 for left and 2 for down. A ray crosses such a square in one jump.
    """
    rows, columns = free.shape
    squares = np.zeros((rows, columns, 4), np.uint8)
    for quadrant in range(4):
        right, up = 1 - 2 * (quadrant % 2), 1 - 2 * (quadrant // 2)
        for i in range(1, rows - 1):
            row = rows - 1 - i if up > 0 else i
            for j in range(1, columns - 1):
                column = columns - 1 - j if right > 0 else j
                if free[row, column]:
                    beside = min(squares[row, column + right, quadrant], squares[row + up, column, quadrant])
                    beyond = min(beside, squares[row + up, column + right, quadrant])
                    squares[row, column, quadrant] = min(beyond + 1, MAX_SQUARE)
    return squares


@_compiled
def measure_clearance(squares: np.ndarray, spacing: float, limit: float, clearance: np.ndarray) -> None:
    """Write the exact distance to the nearest wall, up to `limit`, at the points (i + 0.5) * `spacing`."""
    rows, columns = squares.shape[:2]
    reach = int(limit) + 1
    for i in range(clearance.shape[0]):
        for j in range(clearance.shape[1]):
            x, y = (j + 0.5) * spacing, (i + 0.5) * spacing
            row, column = min(int(y), rows - 1), min(int(x), columns - 1)
            sides = squares[row, column]
            nearest = limit * limit if sides[0] else 0.0
            if 0 < min(sides[0], sides[1], sides[2], sides[3]) <= reach:
                for r in range(max(row - reach, 0), min(row + reach + 1, rows)):
                    for c in range(max(column - reach, 0), min(column + reach + 1, columns)):
                        if not squares[r, c, 0]:
                            nearest = min(nearest, max(c - x, x - c - 1, 0.0) ** 2 + max(r - y, y - r - 1, 0.0) ** 2)
            clearance[i, j] = math.sqrt(nearest)


@_compiled
def survey(free: np.ndarray, poses: np.ndarray, angles: np.ndarray, reach: float) -> np.ndarray:
    """The cells [rows, columns] that a laser sees from `poses` [P, 2] along `angles` [P, R]. The border is wall."""
    seen = np.zeros(free.shape, np.bool_)
    for pose in range(len(poses)):
        for angle in angles[pose]:
            x, y, dx, dy = poses[pose, 0], poses[pose, 1], 0.7 * math.cos(angle), 0.7 * math.sin(angle)
            for _ in range(int(reach / 0.7)):
                if not free[int(y), int(x)]:
                    break
                seen[int(y), int(x)] = True
                x, y = x + dx, y + dy
    return seen
