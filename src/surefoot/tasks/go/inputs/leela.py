"""Leela Zero's and ELF OpenGo's planes: our stones on the last eight boards, then theirs, then whose turn it is."""

import numpy as np

from surefoot.envs.game import Positions
from surefoot.envs.kernels.launcher import kernel
from surefoot.tasks.go import rules

BOARDS = 1 + rules.EARLIER_BOARDS
OURS, THEIRS, TO_MOVE, PLANES = 0, BOARDS, 2 * BOARDS, 2 * BOARDS + 2
KOMI = 7.5
"""The only one that these networks know."""


@kernel
def advance(board: rules.Board, positions: Positions, actions: np.ndarray) -> None:
    """`Game.advance`, for states with a history and planes of [B, PLANES, P]."""
    for row in range(len(actions)):
        rules.step(board, positions, row, actions[row])
        state, planes = positions.states[row], positions.planes[row]
        colour = rules.colour_to_move(state)
        for age in range(BOARDS):
            for point in range(len(board.region)):
                stone = rules.stone_before(board, state, point, age)
                planes[OURS + age, point], planes[THEIRS + age, point] = stone == colour, stone == -colour
        planes[TO_MOVE], planes[TO_MOVE + 1] = colour == rules.BLACK, colour == rules.WHITE
