"""Reads ladders as KataGo does: the attacker only gives atari, and the defender only extends or captures.

The search is depth first. Each level has a board of its own, so no move is ever taken back. P is the number of points.
"""

from typing import NamedTuple

import numba
import numpy as np

from surefoot.envs.kernels.launcher import inline
from surefoot.tasks.go.rules import EMPTY, NOWHERE, Board

ESCAPES, CAUGHT, OPEN = range(3)
MOST_MOVES = 25_000
"""A ladder that takes longer to read counts as failed."""

subroutine = numba.njit(_nrt=False, error_model="numpy", no_cfunc_wrapper=True, no_cpython_wrapper=True)
"""For a function that is called from too many places to repeat it in each."""


class Reader(NamedTuple):
    """Room to work in. D is the greatest depth, and level 0 is the position that is asked about."""

    neighbours: np.ndarray
    """[P, 4] as in a `Board`"""
    stones: np.ndarray
    """[D, P]"""
    ko: np.ndarray
    """[D] the point where a ko may not be retaken, or NOWHERE"""
    moves: np.ndarray
    """[D, P] those that are left to try"""
    left: np.ndarray
    """[D] how many they are"""
    chain: np.ndarray
    """[P] the stones that `trace` has found"""
    liberties: np.ndarray
    """[P] and their liberties"""
    target: np.ndarray
    """[P] a chain that outlasts later calls of `trace`"""
    seen: np.ndarray
    """[P + 1] the last call of `trace` that met each point, and then the number of calls"""


def new_reader(board: Board) -> Reader:
    points = board.size**2
    depth = 3 * points // 2 + 3
    return Reader(
        board.neighbours,
        stones=np.zeros((depth, points), np.int8),
        ko=np.zeros(depth, np.int64),
        moves=np.zeros((depth, points), np.int16),
        left=np.zeros(depth, np.int64),
        seen=np.zeros(points + 1, np.int64),
        **{name: np.zeros(points, np.int64) for name in ("chain", "liberties", "target")},
    )


@subroutine
def trace(r: Reader, level: int, first: int, enough: int) -> tuple[int, int]:
    """The numbers of stones and of liberties in the chain of `first`. It stops early once it has `enough` liberties."""
    stones, call = r.stones[level], r.seen[-1] + 1
    r.seen[-1] = r.seen[first] = call
    r.chain[0] = first
    taken, count, liberties = 0, 1, 0
    while taken < count and liberties < enough:
        point = r.chain[taken]
        taken += 1
        for side in range(4):
            other = r.neighbours[point, side]
            if r.seen[other] == call:
                continue
            r.seen[other] = call
            if stones[other] == EMPTY:
                r.liberties[liberties] = other
                liberties += 1
            elif stones[other] == stones[first]:
                r.chain[count] = other
                count += 1
    return count, liberties


@subroutine
def play(r: Reader, level: int, point: int, colour: int) -> bool:
    """Make the next level's board by that move, and say whether it is legal."""
    after = level + 1
    stones, captured, last_captured = r.stones[after], 0, np.int64(NOWHERE)
    for each in range(len(stones)):
        stones[each] = r.stones[level, each]
    stones[point] = colour
    for side in range(4):
        other = np.int64(r.neighbours[point, side])
        if stones[other] != -colour:
            continue
        count, liberties = trace(r, after, other, np.int64(1))
        if liberties == 0:
            captured, last_captured = captured + count, other
            for index in range(count):
                stones[r.chain[index]] = EMPTY
    count, liberties = trace(r, after, point, np.int64(2))
    r.ko[after] = last_captured if captured == 1 and count == 1 and liberties == 1 else NOWHERE
    return liberties > 0 and point != r.ko[level]


@inline
def _offer(r: Reader, level: int, move: int) -> None:
    for index in range(r.left[level]):
        if r.moves[level, index] == move:
            return
    r.moves[level, r.left[level]] = move
    r.left[level] += 1


@subroutine
def _offer_captures(r: Reader, level: int, prey: int) -> None:
    """The moves that capture a neighbour of the chain of `prey`."""
    count, _ = trace(r, level, prey, len(r.chain))
    for index in range(count):
        r.target[index] = r.chain[index]
    for index in range(count):
        for side in range(4):
            other = np.int64(r.neighbours[r.target[index], side])
            if r.stones[level, other] == -r.stones[level, prey] and trace(r, level, other, np.int64(2))[1] == 1:
                _offer(r, level, r.liberties[0])


@subroutine
def _is_useless_ko(r: Reader, level: int, point: int, prey: int) -> bool:
    """Whether the attacker would take a ko there, and the defender gains no liberty by connecting it."""
    defender = np.int64(r.stones[level, prey])
    for side in range(4):
        other = r.neighbours[point, side]
        if other != point and r.stones[level, other] != defender:
            return False
    play(r, level, point, -defender)
    if r.ko[level + 1] == NOWHERE:
        return False
    play(r, level, point, defender)
    return trace(r, level + 1, point, np.int64(3))[1] <= 2


@inline
def _enter_defence(r: Reader, level: int, prey: int) -> int:
    """A ladder that rests on a ko counts as failed."""
    if trace(r, level, prey, np.int64(2))[1] >= 2 or r.ko[level] != NOWHERE:
        return ESCAPES
    extension = r.liberties[0]
    _offer(r, level, extension)
    _offer_captures(r, level, prey)
    return OPEN


@inline
def _enter_attack(r: Reader, level: int, prey: int) -> int:
    _, liberties = trace(r, level, prey, np.int64(3))
    if liberties != 2:
        return CAUGHT if liberties < 2 else ESCAPES
    first, second = r.liberties[0], r.liberties[1]
    if _is_useless_ko(r, level, first, prey) and _is_useless_ko(r, level, second, prey):
        _offer_captures(r, level, prey)
        if r.left[level] == 0:  # It dies in a double ko.
            return CAUGHT
        r.left[level] = 0
    _offer(r, level, first)
    _offer(r, level, second)
    return OPEN


@subroutine
def is_caught(r: Reader, top: int, prey: int) -> bool:
    """Whether the chain of `prey`, on the board of level `top`, is lost though its owner moves first."""
    defender, level, outcome, has_entered = np.int64(r.stones[top, prey]), top, OPEN, True
    ko, r.ko[top] = r.ko[top], NOWHERE  # The defender is taken to win a ko that is already there.
    moves = 0
    while level >= top and moves < MOST_MOVES:
        defends = (level - top) % 2 == 0
        wanted, feared = (ESCAPES, CAUGHT) if defends else (CAUGHT, ESCAPES)
        if has_entered:
            r.left[level], has_entered = 0, False
            if level + 2 >= len(r.ko):
                outcome = CAUGHT
            else:
                outcome = _enter_defence(r, level, prey) if defends else _enter_attack(r, level, prey)
            if outcome != OPEN:
                level -= 1
        elif outcome == wanted:
            level -= 1
        elif r.left[level] == 0:
            outcome, level = feared, level - 1
        else:
            r.left[level] -= 1
            if play(r, level, np.int64(r.moves[level, r.left[level]]), defender if defends else -defender):
                level, moves, has_entered = level + 1, moves + 1, True
    r.ko[top] = ko
    return level < top and outcome == CAUGHT


@subroutine
def mark_ladders(r: Reader, attacker: int, caught: np.ndarray, working: np.ndarray) -> None:
    """On the board of level 0, set `caught` [P] on the stones that a ladder takes, whichever their colour.

    Set `working` [P] where `attacker` can start such a ladder. Both must be 0 to begin with.
    """
    top, escaped = np.int64(0), -1.0
    for point in range(len(caught)):
        colour = np.int64(r.stones[top, point])
        if colour == EMPTY or caught[point] != 0:
            continue
        _, liberties = trace(r, top, point, np.int64(3))
        is_lost = liberties == 1 and is_caught(r, top, point)
        if liberties == 2:
            for move in (r.liberties[0], r.liberties[1]):
                if play(r, top, move, -colour) and is_caught(r, top + 1, point):
                    is_lost = True
                    if attacker == -colour:
                        working[move] = 1
        count, _ = trace(r, top, point, len(caught))
        for index in range(count):
            caught[r.chain[index]] = 1.0 if is_lost else escaped
    for point in range(len(caught)):
        caught[point] = caught[point] > 0
