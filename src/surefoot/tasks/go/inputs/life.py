"""The territory that a player keeps even by passing for ever (Benson 1976), under rules without suicide.

A region is a connected set of points without the player's stones. It is vital to a chain that touches all its empty
points. Chains with fewer than two vital regions are struck out, with the regions that they touch, until none is left.
Regions and chains go by their first points. P is the number of points.
"""

from typing import NamedTuple

import numpy as np

from surefoot.envs.kernels.launcher import inline
from surefoot.tasks.go.rules import EMPTY, NOWHERE, STONES, Board


class Regions(NamedTuple):
    """Room to work in."""

    region: np.ndarray
    """[P] that of each point, or NOWHERE on the player's stones"""
    vital_to: np.ndarray
    """[P, 4] by region: chains, or NOWHERE"""
    inner_points: np.ndarray
    """[P] by region: how many of its points touch none of the player's stones"""
    is_struck: np.ndarray
    """[P] by region"""
    eyes: np.ndarray
    """[P] by chain: its vital regions"""
    queue: np.ndarray


def new_regions(board: Board) -> Regions:
    points = board.size**2
    rows = {name: np.zeros(points, np.int64) for name in Regions._fields if name != "vital_to"}
    return Regions(vital_to=np.zeros((points, 4), np.int64), **rows)


@inline
def _touches(board: Board, point: int, chain: int) -> bool:
    found = False
    for side in range(4):
        found |= board.region[board.neighbours[point, side]] == chain
    return found


@inline
def _flood(board: Board, r: Regions, state: np.ndarray, colour: int, first: int) -> None:
    """Survey the region of the empty point `first`."""
    for side in range(4):
        other = board.neighbours[first, side]
        is_new = state[STONES + other] == colour
        for earlier in range(side):
            is_new &= r.vital_to[first, earlier] != board.region[other]
        r.vital_to[first, side] = np.int64(board.region[other]) if is_new else NOWHERE
    r.queue[0], r.region[first], r.inner_points[first] = first, first, 0
    taken, count = 0, 1
    while taken < count:
        point, is_inner = r.queue[taken], True
        taken += 1
        for side in range(4):
            other, chain = board.neighbours[point, side], r.vital_to[first, side]
            if chain != NOWHERE and state[STONES + point] == EMPTY and not _touches(board, point, chain):
                r.vital_to[first, side] = NOWHERE
            if state[STONES + other] == colour:
                is_inner = False
            elif r.region[other] == NOWHERE:
                r.queue[count], r.region[other] = other, first
                count += 1
        r.inner_points[first] += is_inner


@inline
def _strike_out(board: Board, r: Regions, state: np.ndarray, colour: int) -> bool:
    """One round. Returns whether it struck out a region."""
    r.eyes[:] = 0
    for point in range(len(r.region)):
        if r.region[point] == point and not r.is_struck[point]:
            for side in range(4):
                if r.vital_to[point, side] != NOWHERE:
                    r.eyes[r.vital_to[point, side]] += 1
    changed = False
    for point in range(len(r.region)):
        if state[STONES + point] == colour and r.eyes[board.region[point]] < 2:
            for side in range(4):
                region = r.region[board.neighbours[point, side]]
                if region != NOWHERE and not r.is_struck[region]:
                    r.is_struck[region], changed = True, True
    return changed


@inline
def claim_safe_territory(board: Board, r: Regions, state: np.ndarray, colour: int, area: np.ndarray) -> None:
    """Give `colour` the points of `area` [P] where the other player cannot live. The board must be surveyed."""
    r.region[:] = NOWHERE
    r.is_struck[:] = False
    for point in range(len(area)):
        if state[STONES + point] == EMPTY and r.region[point] == NOWHERE:
            _flood(board, r, state, colour, point)
    while _strike_out(board, r, state, colour):
        pass
    for point in range(len(area)):
        region = r.region[point]
        if region != NOWHERE and not r.is_struck[region] and r.inner_points[region] <= 1:
            area[point] = colour
