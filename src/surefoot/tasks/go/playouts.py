"""Who is likely to hold each point, judged without a network: by random games in which nobody fills an eye."""

import numpy as np

from surefoot.envs.kernels.launcher import inline, kernel
from surefoot.tasks.go import rules
from surefoot.tasks.go.rules import EMPTY, STONES, Board

RESCUE_SIZE = 3
"""A chain of more stones than this never takes its own last liberty but one. That keeps most sekis alive."""


@inline
def _is_sensible(board: Board, state: np.ndarray, point: int) -> bool:
    """For an empty point of a surveyed board: it is no eye of the mover's, and no large self-atari."""
    colour = rules.colour_to_move(state)
    is_eye, liberties, stones = True, 0, 1
    for side in range(4):
        other = board.neighbours[point, side]
        found, chain = state[STONES + other], board.region[other]
        if other == point:
            continue
        if found == -colour and board.liberties[chain] == 1:
            return True
        is_eye &= found == colour and board.liberties[chain] > 1
        is_new = True
        for earlier in range(side):
            is_new &= board.region[board.neighbours[point, earlier]] != chain
        if found == EMPTY:
            liberties += 1
        elif found == colour and is_new:
            liberties, stones = liberties + board.liberties[chain] - 1, stones + board.extent[chain]
    return not is_eye and (liberties > 1 or stones <= RESCUE_SIZE)


@inline
def _choose(board: Board, state: np.ndarray, order: np.ndarray, first: int) -> int:
    points = len(order)
    choice = points
    rules.mark_sieve(board, state, True)
    for index in range(points):
        point = order[(first + index) % points]
        if state[STONES + point] == EMPTY and _is_sensible(board, state, point) and rules.is_legal(board, state, point):
            choice = point
            break
    rules.mark_sieve(board, state, False)
    return choice


@kernel
def _play_out(board: Board, states: np.ndarray, orders: np.ndarray, firsts: np.ndarray, owners: np.ndarray) -> None:
    """Each move is the first fit one in the game's `orders` [G, P], from its place in `firsts` [G, moves] on."""
    for game in range(len(states)):
        state = states[game]
        for first in firsts[game]:
            rules.survey(board, state)
            if state[rules.PASSES] >= 2:
                break
            rules.play(board, state, _choose(board, state, orders[game], first))
        rules.survey(board, state)
        for point in range(len(owners)):
            owners[point] += board.owner[board.region[point]] / len(states)


def likely_ownership(board: Board, state: np.ndarray, games: int) -> np.ndarray:
    """[H, W] from -1 for White to 1 for Black. The same state always gives the same answer."""
    random, points = np.random.default_rng(0), board.size**2
    states = np.tile(state, (games, 1))
    states[:, rules.PASSES] = 0
    orders, firsts = random.random((games, points)).argsort(1), random.integers(points, size=(games, 3 * points))
    owners = np.zeros(points)
    _play_out(board, states, orders, firsts, owners)
    return owners.clip(-1, 1).reshape(board.size, board.size)
