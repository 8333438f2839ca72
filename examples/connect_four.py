"""Connect Four, as a Game of your own:

surefoot train examples/connect_four.py:ConnectFour steps=30000
surefoot eval runs/ConnectFour
"""

import numpy as np

import surefoot

ROWS, COLUMNS = 6, 7
CELLS = np.arange(ROWS * COLUMNS).reshape(ROWS, COLUMNS)
LINES = np.array(
    [
        [CELLS[row + step * up, column + step * right] for step in range(4)]
        for row, column in np.ndindex(ROWS, COLUMNS)
        for up, right in [(0, 1), (1, 0), (1, 1), (-1, 1)]
        if 0 <= row + 3 * up < ROWS and column + 3 * right < COLUMNS
    ]
)


class ConnectFour(surefoot.Game):
    """A state is the board, bottom row first: 1 for the first player's discs and -1 for the second's."""

    actions = COLUMNS
    max_moves = ROWS * COLUMNS

    def start(self):
        return np.zeros((ROWS, COLUMNS), np.int8)

    def player(self, state):
        return np.count_nonzero(state) % 2

    def legal(self, state):
        return state[-1] == 0

    def play(self, state, action):
        state[np.count_nonzero(state[:, action]), action] = -1 if self.player(state) else 1

    def result(self, state):
        mover = 1 if self.player(state) else -1  # Only whoever has just moved can have won.
        if 4 * mover in state.take(LINES).sum(1).tolist():
            return mover
        return None if np.count_nonzero(state) < state.size else 0

    def observe(self, state):
        ours = -1 if self.player(state) else 1
        return np.array([state == ours, state == -ours, state == 0])

    def symmetries(self, board, policy):
        return [(board[:, ::-1], policy[::-1])]
