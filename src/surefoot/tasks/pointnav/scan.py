"""The depth scan. Each ray jumps through the free square ahead of it, again and again, until it is in a wall.

The rays jump together, in loops so plain that they compile to vector instructions, and their waits for memory overlap.
That is twice as fast as leaving out the rays that have ended. Lengths are in cells.
"""

import math

import numpy as np

from surefoot.tasks.pointnav.agent import DEPTH, HEADING, LOG_SPAN, MAP, X, Y
from surefoot.tasks.pointnav.rules import CELL_COLUMNS, FIRST_CELL, Arrays, Constants

RUN, RUN_PER_X, RUN_PER_Y, BEHIND_X, BEHIND_Y, FLIGHT_ROWS = range(2, 8)
"""The rows of `flight` after a ray's direction: how far it has run, its run across a cell, and how far behind the
agent, in that direction, its present cell begins."""
QUADRANTS = 4
BAND_BITS = 3
BAND = 1 << BAND_BITS
"""`squares` lies in bands of this many rows, each column by column, so that a cache line holds a patch of the map."""
PAST_THE_EDGE = 1e-6


def in_bands(squares: np.ndarray) -> np.ndarray:
    """[quadrants, cells] as the scan reads it, from [rows, columns, quadrants]."""
    padded = np.pad(squares, [(0, -len(squares) % BAND), (0, 0), (0, 0)])
    return padded.reshape(-1, BAND, *squares.shape[1:]).transpose(3, 0, 2, 1).reshape(QUADRANTS, -1)


def aim(s: Arrays, e: int) -> None:
    cos, sin = math.cos(s.pose[e, HEADING]), math.sin(s.pose[e, HEADING])
    for ray in range(s.rays.shape[0]):
        dx, dy = cos * s.rays[ray, X] - sin * s.rays[ray, Y], sin * s.rays[ray, X] + cos * s.rays[ray, Y]
        s.flight[e, X, ray], s.flight[e, Y, ray], s.flight[e, RUN, ray] = dx, dy, 0.0
        # Along an axis this would be inf, and 0 * inf is NaN.
        s.flight[e, RUN_PER_X, ray], s.flight[e, RUN_PER_Y, ray] = 1 / max(abs(dx), 1e-12), 1 / max(abs(dy), 1e-12)


def find_squares(s: Arrays, e: int, m: int, x: float, y: float) -> None:
    """Look up the free square ahead of each ray from (x, y) on map `m`. Its side is 0 in a wall."""
    first, columns, plane = s.layout[m, FIRST_CELL], s.layout[m, CELL_COLUMNS], s.squares.shape[0] // QUADRANTS
    for ray in range(s.rays.shape[0]):
        dx, dy, run = s.flight[e, X, ray], s.flight[e, Y, ray], s.flight[e, RUN, ray]
        column, row = int(x + run * dx), int(y + run * dy)
        quadrant = (plane if dx < 0 else 0) + (2 * plane if dy < 0 else 0)
        s.square_at[e, ray] = quadrant + first + ((row >> BAND_BITS) * columns + column) * BAND + (row & BAND - 1)
        s.flight[e, BEHIND_X, ray] = column + 1 - x if dx < 0 else x - column
        s.flight[e, BEHIND_Y, ray] = row + 1 - y if dy < 0 else y - row
    for ray in range(s.rays.shape[0]):
        s.side[e, ray] = s.squares[max(s.square_at[e, ray], 0)]  # Quicker than Numba's rule for a negative index.


def jump(s: Arrays, e: int, limit: float) -> int:
    """Move the rays to the far edges of their squares, and return how many had not ended."""
    moved = 0
    for ray in range(s.rays.shape[0]):
        run, side = s.flight[e, RUN, ray], s.side[e, ray]
        to_x = (side - s.flight[e, BEHIND_X, ray]) * s.flight[e, RUN_PER_X, ray]
        to_y = (side - s.flight[e, BEHIND_Y, ray]) * s.flight[e, RUN_PER_Y, ray]
        flying = (side > 0) & (run < limit)
        s.flight[e, RUN, ray] = max(run, min(to_x, to_y)) + PAST_THE_EDGE if flying else run
        moved += flying
    return moved


def scan(s: Arrays, o: Constants, e: int) -> None:
    m, rays = s.setting[s.episode[e], MAP], s.rays.shape[0]
    x, y, limit = s.pose[e, X] / s.cell_size[m], s.pose[e, Y] / s.cell_size[m], o.max_depth / s.cell_size[m]
    aim(s, e)
    moved = rays
    while moved:
        find_squares(s, e, m, x, y)
        moved = jump(s, e, limit)
    for ray in range(rays):
        depth = min(s.flight[e, RUN, ray] / limit, 1.0)
        s.observation[e, 0, DEPTH + ray] = 1 + LOG_SPAN * depth if o.log_depth else depth
    if o.log_depth:  # Read back as float32, whose logarithm is quicker.
        for i in range(DEPTH, DEPTH + rays):
            s.observation[e, 0, i] = min(math.log(s.observation[e, 0, i]) * (1 / math.log(1 + LOG_SPAN)), 1.0)
