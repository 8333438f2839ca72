"""A picture of the board: the last move, and at the end each side's area and the result."""

import functools
import itertools

import numpy as np

from surefoot.envs.canvas import BRIGHT, CORAL, DIM, GOLD, Canvas
from surefoot.tasks.go import rules
from surefoot.tasks.go.table import COLUMNS

WIDTH = 440
WOOD, GRID = (219, 180, 116), (96, 72, 38)
STONES = {rules.BLACK: (24, 26, 31), rules.WHITE: (247, 246, 241)}
NAMES = ("Black", "White")


@functools.cache
def _empty_board(size: int) -> Canvas:
    last, border = size - 1, 0.5 + size / 16
    low, high = (-border, -border), (last + border, last + border)
    canvas = Canvas(low, high, WIDTH)
    canvas.box(low, high, WOOD)
    for line in range(size):
        canvas.line([(line, 0), (line, last)], GRID)
        canvas.line([(0, line), (last, line)], GRID)
        canvas.label((line, -0.25 - border / 2), COLUMNS[line], GRID)
        canvas.label((-0.25 - border / 2, line), str(line + 1), GRID)
    inset = 3 if size >= 13 else 2
    for star in [*itertools.product((inset, last - inset), repeat=2), *[(last / 2, last / 2)] * (size % 2)]:
        canvas.disc(star, 3, GRID)
    return canvas


def draw(board: rules.Board, state: np.ndarray) -> np.ndarray:
    canvas = _empty_board(board.size).copy()
    stones = rules.stones(board, state)
    for row, column in np.argwhere(stones):
        canvas.disc((column + 0.03, row - 0.05), 0.47 * canvas.scale, GRID, 0.4)
        canvas.disc((column, row), 0.47 * canvas.scale, STONES[stones[row, column]])
    legend = [(f"move {state[rules.MOVES]}", DIM), (f"komi {state[rules.HALF_KOMI] / 2:g}", DIM)]
    if rules.look(board, state).ended[0]:
        owners = rules.ownership(board, state).astype(int)
        margin = rules.black_lead(board, state)
        for row, column in np.argwhere(owners != stones):
            canvas.box((column - 0.13, row - 0.13), (column + 0.13, row + 0.13), STONES[owners[row, column]])
        return canvas.finish(legend, f"{NAMES[margin < 0]} wins by {abs(margin):g}" if margin else "a draw", GOLD)
    if state[rules.PASSES]:
        return canvas.finish(legend, f"{NAMES[1 - state[rules.TURN]]} passes", BRIGHT)
    if state[rules.MOVES]:
        canvas.ring(divmod(state[rules.LAST_MOVE], board.size)[::-1], 0.22 * canvas.scale, CORAL, 2.5)
    return canvas.finish(legend, "")
