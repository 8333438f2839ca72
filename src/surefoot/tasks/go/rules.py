"""The rules of Go, compiled: no suicide, positional superko, and Tromp-Taylor area scoring.

A state is a row of int64: the fields below, then the stones row by row, then a ring of the hashes of earlier boards.
A longer state also keeps a history, which published networks look at: the last moves, and then for each point what
stood there on the earlier boards.
"""

from typing import NamedTuple

import numpy as np

from surefoot.envs.game import STAY, Positions
from surefoot.envs.kernels.launcher import inline, kernel

TURN, MOVES, PASSES, LAST_MOVE, HALF_KOMI, HASH, REMEMBERED, STONES = range(8)
"""TURN is 0 for Black. HALF_KOMI counts half points. REMEMBERED counts the hashes that were put into the ring."""
BLACK, EMPTY, WHITE = 1, 0, -1
NOWHERE = -1
UNSURVEYED = 0xFFFF
SIEVE = 2048
MIN_SIZE, MAX_SIZE, MAX_KOMI = 5, 19, 400
RECENT_MOVES, EARLIER_BOARDS = 5, 7
"""In a history, a move is `colour * (action + 1)`, or 0 for none. A point has two bits a board, newest lowest."""

OURS, THEIRS, ON_BOARD, FORBIDDEN, JUST_PLAYED, AREA, AFTER_PASS, KOMI, LEAD, CLOCK = range(10)
OUR_LIBERTIES, THEIR_LIBERTIES, PLANES = 10, 13, 16
"""Three planes each: stones whose chain has 1, 2 or 3 liberties."""


class Board(NamedTuple):
    """What is the same in every position of one size, and room to work in. P is the number of points."""

    size: int
    max_moves: int
    score_weight: float
    neighbours: np.ndarray
    """[P, 4] points. Past an edge, a point is its own neighbour."""
    keys: np.ndarray
    """[P, 2] Zobrist keys of a black and a white stone"""
    region: np.ndarray
    """[P] the first point of the chain, or of the empty region, that each point lies in. It indexes the next four."""
    extent: np.ndarray
    liberties: np.ndarray
    chain_hash: np.ndarray
    owner: np.ndarray
    """[P] BLACK, WHITE, or EMPTY for a region that touches both or neither"""
    counted_for: np.ndarray
    """[P] the last chain that counted this point as a liberty"""
    queue: np.ndarray
    """[P + 1]"""
    sieve: np.ndarray
    """[SIEVE] true at the low bits of each earlier board's hash, so most moves need no search for a repetition"""


def new_board(size: int, score_weight: float) -> Board:
    points = size * size
    framed = np.pad(np.arange(points, dtype=np.uint16).reshape(size, size), 1, mode="edge")
    sides = [framed[:-2, 1:-1], framed[2:, 1:-1], framed[1:-1, :-2], framed[1:-1, 2:]]
    keys = np.random.SeedSequence(size).generate_state(2 * points, np.uint64).view(np.int64).reshape(points, 2)
    neighbours = np.stack(sides, -1).reshape(points, 4)
    # Points are unsigned, which spares each lookup a test for a negative index.
    unsigned = {name: np.zeros(points + (name == "queue"), np.uint16) for name in ("region", "counted_for", "queue")}
    signed = {name: np.zeros(points, np.int64) for name in ("extent", "liberties", "chain_hash", "owner")}
    return Board(size, 2 * points, score_weight, neighbours, keys, sieve=np.zeros(SIEVE, bool), **unsigned, **signed)


def new_state(board: Board, komi: float, with_history: bool = False) -> np.ndarray:
    points = board.size**2
    state = np.zeros(STONES + points + board.max_moves + with_history * (RECENT_MOVES + points), np.int64)
    state[LAST_MOVE], state[HALF_KOMI], state[REMEMBERED] = NOWHERE, round(2 * komi), 1  # The empty board hashes to 0.
    return state


@inline
def colour_to_move(state: np.ndarray) -> int:
    return WHITE if state[TURN] else BLACK


@inline
def _key(board: Board, point: int, colour: int) -> int:
    return board.keys[point, 0 if colour == BLACK else 1]


@inline
def _flood(board: Board, state: np.ndarray, first: int) -> int:
    """Survey the chain or the empty region of `first`. Its points are left in the queue; returns how many."""
    colour, taken, count = state[STONES + first], 0, 1
    liberties, chain_hash, near_black, near_white = 0, 0, False, False
    board.queue[0], board.region[first] = first, first
    while taken < count:
        point = board.queue[taken]
        taken += 1
        chain_hash ^= _key(board, point, colour)
        for side in range(4):  # Without branches, which a board's stones would defeat.
            other = board.neighbours[point, side]
            found, region = state[STONES + other], board.region[other]
            joins = (found == colour) & (region == UNSURVEYED)
            board.queue[count], board.region[other] = other, first if joins else region
            count += joins
            liberties += (found == EMPTY) & (board.counted_for[other] != first)
            board.counted_for[other] = first
            near_black, near_white = near_black | (found == BLACK), near_white | (found == WHITE)
    board.extent[first], board.liberties[first], board.chain_hash[first] = count, liberties, chain_hash
    board.owner[first] = colour if colour != EMPTY else int(near_black) - int(near_white)
    return count


@inline
def _forget_survey(board: Board) -> None:
    for point in range(len(board.region)):
        board.region[point] = board.counted_for[point] = UNSURVEYED


@inline
def survey(board: Board, state: np.ndarray) -> int:
    """Survey the whole board. Returns Black's area less White's."""
    _forget_survey(board)
    lead = 0
    for point in range(len(board.region)):
        if board.region[point] == UNSURVEYED:
            lead += _flood(board, state, point) * board.owner[point]
    return lead


@inline
def _place(board: Board, state: np.ndarray, point: int) -> None:
    colour = colour_to_move(state)
    state[STONES + point] = colour
    state[HASH] ^= _key(board, point, colour)
    _forget_survey(board)
    for side in range(4):
        other = board.neighbours[point, side]
        if state[STONES + other] == -colour and board.region[other] == UNSURVEYED:
            count = _flood(board, state, other)
            if board.liberties[other] == 0:
                state[HASH] ^= board.chain_hash[other]
                for index in range(count):
                    state[STONES + board.queue[index]] = EMPTY
    state[STONES + len(board.region) + state[REMEMBERED] % board.max_moves] = state[HASH]
    state[REMEMBERED] += 1


@inline
def history_start(board: Board) -> int:
    return STONES + len(board.region) + board.max_moves


@inline
def stone_before(board: Board, state: np.ndarray, point: int, moves: int) -> int:
    """What stood on a point so many moves ago, from 0 up to EARLIER_BOARDS."""
    if moves == 0:
        return state[STONES + point]
    bits = state[history_start(board) + RECENT_MOVES + point] >> 2 * (moves - 1) & 3
    return WHITE if bits == 3 else bits


@inline
def _add_to_history(board: Board, state: np.ndarray, action: int) -> None:
    past = state[history_start(board) :]
    if len(past) == 0:
        return
    for age in range(RECENT_MOVES - 1, 0, -1):
        past[age] = past[age - 1]
    past[0] = colour_to_move(state) * (action + 1)
    for point in range(len(board.region)):
        bits = past[RECENT_MOVES + point] << 2 | state[STONES + point] & 3
        past[RECENT_MOVES + point] = bits & (1 << 2 * EARLIER_BOARDS) - 1


@inline
def play(board: Board, state: np.ndarray, action: int) -> None:
    _add_to_history(board, state, action)
    if action == len(board.region):
        state[PASSES], state[LAST_MOVE] = state[PASSES] + 1, NOWHERE
    else:
        _place(board, state, action)
        state[PASSES], state[LAST_MOVE] = 0, action
    state[TURN], state[MOVES] = 1 - state[TURN], state[MOVES] + 1


@inline
def mark_sieve(board: Board, state: np.ndarray, mark: bool) -> None:
    ring = state[STONES + len(board.region) :]
    for index in range(min(state[REMEMBERED], board.max_moves)):
        board.sieve[ring[index] & SIEVE - 1] = mark


@inline
def _has_occurred(board: Board, state: np.ndarray, board_hash: int) -> bool:
    if not board.sieve[board_hash & SIEVE - 1]:
        return False
    ring = state[STONES + len(board.region) :]
    matches = 0
    for index in range(min(state[REMEMBERED], board.max_moves)):  # With no early exit, this is vectorised.
        matches += ring[index] == board_hash
    return matches > 0


@inline
def is_legal(board: Board, state: np.ndarray, point: int) -> bool:
    """For an empty point of a surveyed board. Ko is the shortest case of superko."""
    colour, breathes = colour_to_move(state), False
    after = state[HASH] ^ _key(board, point, colour)
    for side in range(4):
        other = board.neighbours[point, side]
        found, chain = state[STONES + other], board.region[other]
        breathes |= ((found == EMPTY) & (other != point)) | ((found == colour) & (board.liberties[chain] > 1))
        if (found == -colour) & (board.liberties[chain] == 1):
            breathes, first_contact = True, True
            for earlier in range(side):
                first_contact &= board.region[board.neighbours[point, earlier]] != chain
            if first_contact:
                after ^= board.chain_hash[chain]
    return breathes and not _has_occurred(board, state, after)


@kernel
def result(board: Board, margin: float) -> float:
    """Mostly who won, and partly by how much, so that a side that cannot win still has something to learn."""
    won = 1.0 if margin > 0 else -1.0 if margin < 0 else 0.0
    by = np.tanh(2 * margin / len(board.region))
    return (1 - board.score_weight) * won + board.score_weight * by


@inline
def _observe(board: Board, state: np.ndarray, margin: float, legal: np.ndarray, planes: np.ndarray) -> None:
    """Fill `planes` [PLANES, P] from a surveyed board."""
    colour, points = colour_to_move(state), len(board.region)
    planes[:] = 0
    planes[ON_BOARD] = 1
    planes[AFTER_PASS] = state[PASSES] > 0
    planes[KOMI] = -colour * state[HALF_KOMI] / 20
    planes[LEAD] = np.tanh(colour * margin / board.size)
    planes[CLOCK] = state[MOVES] / board.max_moves
    if state[LAST_MOVE] != NOWHERE:
        planes[JUST_PLAYED, state[LAST_MOVE]] = 1
    for point in range(points):
        stone, region = state[STONES + point], board.region[point]
        planes[AREA, point] = colour * board.owner[region]
        if stone == EMPTY:
            planes[FORBIDDEN, point] = not legal[point]
            continue
        planes[OURS if stone == colour else THEIRS, point] = 1
        if 1 <= board.liberties[region] <= 3:
            planes[(OUR_LIBERTIES if stone == colour else THEIR_LIBERTIES) + board.liberties[region] - 1, point] = 1


@inline
def step(board: Board, positions: Positions, row: int, action: int) -> float:
    """Play one row's action, and fill in all but its planes. Gives Black's lead, and leaves the board surveyed."""
    state, legal, points = positions.states[row], positions.legal[row], len(board.region)
    if action != STAY:
        play(board, state, action)
    margin = survey(board, state) - state[HALF_KOMI] / 2
    ended = state[PASSES] >= 2 or state[MOVES] >= board.max_moves
    positions.player[row], positions.ended[row] = state[TURN], ended
    positions.result[row] = result(board, margin) if ended else 0.0
    mark_sieve(board, state, True)
    for point in range(points):
        legal[point] = state[STONES + point] == EMPTY and is_legal(board, state, point)
    mark_sieve(board, state, False)
    legal[points] = True
    return margin


@kernel
def advance(board: Board, positions: Positions, actions: np.ndarray) -> None:
    """`Game.advance`, with planes of [B, PLANES, P]."""
    for row in range(len(actions)):
        margin = step(board, positions, row, actions[row])
        _observe(board, positions.states[row], margin, positions.legal[row], positions.planes[row])


def blank_position(board: Board, state: np.ndarray, planes: int) -> Positions:
    """A batch of one, around that very state."""
    points = board.size**2
    return Positions(
        states=state[None],
        planes=np.empty((1, planes, points), np.float32),
        legal=np.empty((1, points + 1), bool),
        player=np.empty(1, np.int8),
        ended=np.empty(1, bool),
        result=np.empty(1, np.float32),
    )


def look(board: Board, state: np.ndarray, action: int = STAY) -> Positions:
    """`advance` for one state, as a batch of one. It plays an `action` even if that repeats a position."""
    position = blank_position(board, state, PLANES)
    advance(board, position, np.array([action]))
    return position


def stones(board: Board, state: np.ndarray) -> np.ndarray:
    """[H, W] a view: BLACK, WHITE or EMPTY."""
    return state[STONES : STONES + board.size**2].reshape(board.size, board.size)


def set_stones(board: Board, state: np.ndarray, new: np.ndarray) -> bool:
    """Put `new` [H, W] on the board, and forget all earlier boards. Returns whether every chain has a liberty."""
    points, flat = board.size**2, new.ravel()
    state[STONES : STONES + points], state[STONES + points :] = flat, 0
    state[HASH] = np.bitwise_xor.reduce(np.concatenate([board.keys[flat == BLACK, 0], board.keys[flat == WHITE, 1]]))
    state[STONES + points], state[REMEMBERED], state[PASSES], state[LAST_MOVE] = state[HASH], 1, 0, NOWHERE
    look(board, state)
    return bool(board.liberties[board.region[flat != EMPTY]].all())


def ownership(board: Board, state: np.ndarray) -> np.ndarray:
    """[H, W] whose area each point is: BLACK, WHITE or EMPTY."""
    for_the_mover = look(board, state).planes[0, AREA].reshape(board.size, board.size)
    return for_the_mover * (WHITE if state[TURN] else BLACK)


def black_lead(board: Board, state: np.ndarray) -> float:
    """By area, less the komi."""
    return float(ownership(board, state).sum() - state[HALF_KOMI] / 2)
