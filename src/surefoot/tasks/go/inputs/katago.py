"""KataGo's inputs, version 7, for area scoring with positional superko and no suicide.

Its 22 planes come first. Each of its 19 global numbers then fills a plane. Those that describe other rules stay 0.
"""

from typing import NamedTuple

import numpy as np

from surefoot.envs.game import Positions
from surefoot.envs.kernels.launcher import inline, kernel
from surefoot.tasks.go import rules
from surefoot.tasks.go.inputs import ladders, life
from surefoot.tasks.go.rules import EMPTY, NOWHERE, RECENT_MOVES, STONES, Board

ON_BOARD, OURS, THEIRS, LIBERTIES, REPEATS, PLAYED, LADDERED, LADDER_MOVES, OUR_AREA = 0, 1, 2, 3, 6, 9, 14, 17, 18
PASSED, KOMI, SUPERKO, POSITIONAL, PASS_ENDS, KOMI_PARITY, PLANES = (22 + n for n in (0, 5, 6, 7, 14, 18, 19))
LADDER_BOARDS = 3


class Room(NamedTuple):
    reader: ladders.Reader
    regions: life.Regions
    area: np.ndarray
    """[P]"""


def new_room(board: Board) -> Room:
    return Room(ladders.new_reader(board), life.new_regions(board), np.zeros(board.size**2, np.int64))


@inline
def _is_suicide(board: Board, state: np.ndarray, point: int) -> bool:
    colour, breathes = rules.colour_to_move(state), False
    for side in range(4):
        other = board.neighbours[point, side]
        found, liberties = state[STONES + other], board.liberties[board.region[other]]
        breathes |= other != point if found == EMPTY else (liberties > 1) == (found == colour)
    return not breathes


@inline
def _fill_stones(board: Board, state: np.ndarray, legal: np.ndarray, planes: np.ndarray) -> None:
    colour = rules.colour_to_move(state)
    for point in range(len(board.region)):
        stone, liberties = state[STONES + point], board.liberties[board.region[point]]
        if stone == EMPTY:
            planes[REPEATS, point] = not legal[point] and not _is_suicide(board, state, point)
            continue
        planes[OURS if stone == colour else THEIRS, point] = 1
        if 1 <= liberties <= 3:
            planes[LIBERTIES + liberties - 1, point] = 1


@inline
def _fill_moves(board: Board, state: np.ndarray, planes: np.ndarray) -> int:
    """As far back as the colours alternate. Returns how many moves that is."""
    colour = rules.colour_to_move(state)
    for age in range(RECENT_MOVES):
        colour = -colour
        action = state[rules.history_start(board) + age] * colour - 1
        if action < 0:
            return age
        if action == len(board.region):
            planes[PASSED + age] = 1
        else:
            planes[PLAYED + age, action] = 1
    return RECENT_MOVES


@inline
def _set_earlier_board(board: Board, reader: ladders.Reader, state: np.ndarray, age: int) -> None:
    """Make level 0 the board of so many moves ago. Its ko shows when the move that led to it is played again."""
    move, ko = state[rules.history_start(board) + age], NOWHERE
    if 0 < abs(move) <= len(board.region):
        for point in range(len(board.region)):
            reader.stones[0, point] = rules.stone_before(board, state, point, age + 1)
        ladders.play(reader, np.int64(0), abs(move) - 1, 1 if move > 0 else -1)
        ko = reader.ko[1]
    for point in range(len(board.region)):
        reader.stones[0, point] = rules.stone_before(board, state, point, age)
    reader.ko[0] = ko


@inline
def _fill_ladders(board: Board, reader: ladders.Reader, state: np.ndarray, known: int, planes: np.ndarray) -> None:
    """Where fewer moves are `known` than there are planes, the oldest board stands in."""
    for age in range(LADDER_BOARDS):
        _set_earlier_board(board, reader, state, min(age, known))
        if known == 0:
            reader.ko[0] = NOWHERE
        attacker = rules.colour_to_move(state) if age == 0 else EMPTY
        ladders.mark_ladders(reader, attacker, planes[LADDERED + age], planes[LADDER_MOVES])


@inline
def _fill_area(board: Board, room: Room, state: np.ndarray, planes: np.ndarray) -> None:
    colour = rules.colour_to_move(state)
    for point in range(len(room.area)):
        room.area[point] = board.owner[board.region[point]]
    for player in (colour, -colour):
        life.claim_safe_territory(board, room.regions, state, player, room.area)
    for point in range(len(room.area)):
        planes[OUR_AREA, point], planes[OUR_AREA + 1, point] = room.area[point] == colour, room.area[point] == -colour


@inline
def _fill_rules(board: Board, state: np.ndarray, planes: np.ndarray) -> None:
    points = len(board.region)
    komi = min(max(-rules.colour_to_move(state) * state[rules.HALF_KOMI] / 2, -points - 20.0), points + 20.0)
    planes[KOMI], planes[SUPERKO], planes[POSITIONAL] = komi / 20, 1, 0.5
    planes[PASS_ENDS] = state[rules.PASSES] > 0
    # A triangle wave that rises through 0 at each komi with which a game can be drawn.
    above_a_draw = (komi - points + 0.5) % 2
    planes[KOMI_PARITY] = 0.5 - abs(above_a_draw - 1)


@kernel
def advance(board: Board, room: Room, positions: Positions, actions: np.ndarray) -> None:
    """`Game.advance`, for states with a history and planes of [B, PLANES, P]."""
    for row in range(len(actions)):
        rules.step(board, positions, row, actions[row])
        state, planes = positions.states[row], positions.planes[row]
        planes[:] = 0
        planes[ON_BOARD] = 1
        _fill_stones(board, state, positions.legal[row], planes)
        _fill_ladders(board, room.reader, state, _fill_moves(board, state, planes), planes)
        _fill_area(board, room, state, planes)
        _fill_rules(board, state, planes)
