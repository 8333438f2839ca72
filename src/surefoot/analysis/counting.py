"""The end of a game as people play it: which stones are dead, and the count without them."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from surefoot.search.one_game import Limits, OneGameSearch
from surefoot.tasks.go import rules
from surefoot.tasks.go.playouts import likely_ownership
from surefoot.tasks.go.table import Table

VISITS, SECONDS = 64, 5.0
PLAYOUTS = 200
"""For a network that does not predict ownership."""
DEAD_BELOW = -0.2
"""Of a chain's mean ownership, for its own colour."""
SETTLED_ABOVE = 0.7


class Status(NamedTuple):
    """Each is a list of chains, and a chain is a list of points."""

    alive: list[list[int]]
    dead: list[list[int]]
    seki: list[list[int]]

    @property
    def dead_points(self) -> list[int]:
        return [point for chain in self.dead for point in chain]


def _chains(stones: np.ndarray) -> list[np.ndarray]:
    found = (ndimage.label(stones == colour) for colour in (rules.BLACK, rules.WHITE))
    return [np.flatnonzero(labels == label) for labels, count in found for label in range(1, count + 1)]


def expected_ownership(search: OneGameSearch, table: Table, seconds: float = SECONDS) -> np.ndarray:
    """[H x W] for Black, if play went on. The last passes are hidden, since one more would count all stones alive."""
    state = table.position(table.turn)
    rules.set_stones(table.board, state, table.stones)
    search.look_at(state)
    if not search.knows_ownership:
        return likely_ownership(table.board, state, PLAYOUTS).ravel()
    search.analyse(state, Limits(VISITS - search.visits, min(seconds, SECONDS)))
    return (1 - 2 * table.turn) * search.ownership()


def _is_self_atari(board: rules.Board, state: np.ndarray, player: int, point: int) -> bool:
    after = state.copy()
    after[rules.TURN] = player
    rules.look(board, after, point)
    return board.liberties[board.region[point]] <= 1


def _shared_liberties(table: Table, dead: list[int]) -> np.ndarray:
    """[H, W] the neutral points that neither side can fill."""
    state, stones = table.position(0), table.stones
    stones.flat[dead] = rules.EMPTY
    rules.set_stones(table.board, state, stones)
    shared = np.zeros(stones.shape, bool)
    for point in np.flatnonzero(rules.ownership(table.board, state) == rules.EMPTY).tolist():
        shared.flat[point] = all(_is_self_atari(table.board, state, player, point) for player in (0, 1))
    return shared


def status_of(table: Table, ownership: np.ndarray) -> Status:
    stones, found = table.stones, Status([], [], [])
    living: list[list[int]] = []
    for chain in _chains(stones):
        is_dead = ownership[chain].mean() * stones.flat[chain[0]] < DEAD_BELOW
        (found.dead if is_dead else living).append(chain.tolist())
    beside_shared = ndimage.binary_dilation(_shared_liberties(table, found.dead_points))
    for points in living:
        (found.seki if beside_shared.flat[points].any() else found.alive).append(points)
    return found


def is_finished(table: Table, ownership: np.ndarray, status: Status) -> bool:
    """Whether the count without the dead stones gives each point to the side that would get it by playing on."""
    state = table.position(0)
    rules.stones(table.board, state).flat[status.dead_points] = rules.EMPTY
    counted = rules.ownership(table.board, state).ravel()
    agrees = counted * ownership > SETTLED_ABOVE
    neutral = (counted == rules.EMPTY) & (
        _shared_liberties(table, status.dead_points).ravel() | table.rules.by_territory
    )
    # By territory, the points between the walls are worth nothing. A wider gap is still to be played.
    walled = ndimage.binary_dilation(counted.reshape(table.stones.shape) != rules.EMPTY).ravel()
    return bool((agrees | (neutral & walled)).all())


def final_lead(search: OneGameSearch, table: Table) -> float:
    """Black's. Before the players have passed, one gap in a wall would void a territory, so then it is an estimate."""
    ownership = expected_ownership(search, table)
    status = status_of(table, ownership)
    if table.passes >= 2 or not search.knows_margin or is_finished(table, ownership, status):
        return table.count(status.dead_points)
    return round(2 * (1 - 2 * table.turn) * search.analysis().best.margin) / 2
