"""Where handicap stones go."""

import numpy as np

from surefoot.analysis.gtp.protocol import Refused
from surefoot.search.one_game import OneGameSearch
from surefoot.tasks.go.table import Table


def _most_fixed(size: int) -> int:
    return 0 if size < 7 else 9 if size % 2 and size > 7 else 4


def star_points(size: int, stones: int) -> list[int]:
    """GTP's fixed handicap."""
    if not 2 <= stones <= _most_fixed(size):
        raise Refused("invalid number of stones")
    low, middle = 2 if size < 13 else 3, size // 2
    high = size - 1 - low
    points = [(low, low), (high, high), (high, low), (low, high), (middle, low), (middle, high), (low, middle)]
    points.append((high, middle))
    chosen = [*points[: stones - 1], (middle, middle)] if stones % 2 and stones > 4 else points[:stones]
    return [row * size + column for row, column in chosen]


def free_points(search: OneGameSearch, table: Table, stones: int) -> list[int]:
    """The star points, and then the network's choices off the edge. GTP allows fewer if there is no more room."""
    size = table.size
    if not 2 <= stones < size**2:
        raise Refused("invalid number of stones")
    points = star_points(size, min(stones, _most_fixed(size))) if _most_fixed(size) else []
    inside = np.append(np.pad(np.ones((size - 2, size - 2), bool), 1), False)
    while len(points) < min(stones, inside.sum()):
        trial = Table(table.board, table.komi)
        trial.set_up(points)
        search.look_at(trial.position(0), inside)
        points.append(search.analysis().best.action)
    return points
