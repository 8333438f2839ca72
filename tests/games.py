"""Small games with known answers, and settings under which a Game trains in a moment."""

import functools
import shutil
from pathlib import Path

import numpy as np
import pytest

import surefoot
from surefoot.tasks.go.game import Go, GoOptions
from surefoot.tasks.go.table import Table

GNU_GO = shutil.which("gnugo") or shutil.which("gnugo", path="/usr/games")
needs_gnu_go = pytest.mark.skipif(GNU_GO is None, reason="GNU Go is not installed: apt-get install gnugo")
CONNECT_FOUR = f"{Path(__file__).parents[1] / 'examples' / 'connect_four.py'}:ConnectFour"
SMALL = {
    "num_envs": 16,
    "rollout_steps": 16,
    "schedule_steps": 4096,
    "network.blocks": 2,
    "network.channels": 8,
    "search.simulations": 4,
    "search.play_simulations": 4,
    "selfplay.batch_size": 64,
    "selfplay.reuse": 1,
    "selfplay.replay_start": 64,
    "selfplay.replay_size": 500,
    "quiet": True,
}
"""An update takes 256 steps."""


def go(size=5, **options):
    return Go(GoOptions(size=size, **options))


def diagram_table(diagram, komi=7.5):
    """From rows of X for Black, O for White and dots, with the top one first."""
    marks = np.array([row.split() for row in diagram.strip().splitlines()])[::-1]
    table = Table(go(len(marks)).board, komi)
    table.set_up(np.flatnonzero(marks == "X"), np.flatnonzero(marks == "O"))
    return table


def indifferent(game):
    return lambda planes: (np.zeros((len(planes), game.actions), np.float32), np.zeros(len(planes), np.float32))


def played(game, moves):
    state = game.start()
    for move in moves:
        game.play(state, move)
    return state


class TicTacToe(surefoot.Game):
    actions = max_moves = 9
    actions_are_points = True
    LINES = np.array([[0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 3, 6], [1, 4, 7], [2, 5, 8], [0, 4, 8], [2, 4, 6]])

    def start(self):
        return np.zeros(9, np.int8)

    def player(self, state):
        return np.count_nonzero(state) % 2

    def legal(self, state):
        return state == 0

    def play(self, state, action):
        state[action] = 1 - 2 * self.player(state)

    def result(self, state):
        return self._judge(state.tobytes())

    @staticmethod
    @functools.cache
    def _judge(board):
        sums = np.frombuffer(board, np.int8)[TicTacToe.LINES].sum(1)
        return 1 if 3 in sums else -1 if -3 in sums else None if 0 in board else 0

    def observe(self, state):
        return (state * (1 - 2 * self.player(state))).reshape(1, 3, 3)

    def symmetries(self, board, policy):
        return [(board.T, policy.reshape(3, 3).T.ravel()), (board[::-1], policy.reshape(3, 3)[::-1].ravel())]


class Heap(surefoot.Game):
    """Take one or two counters; whoever takes two moves again, and whoever takes the last loses."""

    actions, max_moves = 2, 9

    def start(self):
        return np.array([9, 0])

    def player(self, state):
        return state[1]

    def legal(self, state):
        return [True, state[0] > 1]

    def play(self, state, action):
        state[0] -= action + 1
        state[1] ^= action == 0 or state[0] == 0

    def result(self, state):
        return None if state[0] else 1 - 2 * state[1]

    def observe(self, state):
        return np.full((1, 1, 1), state[0] / 9)


def minimax(game):
    """A function that gives a state's value for player 0, under perfect play."""
    known = {}

    def value(state):
        key = state.tobytes()
        if key not in known:
            known[key] = game.result(state)
        if known[key] is None:
            options = [value(after(game, state, action)) for action in np.flatnonzero(game.legal(state))]
            known[key] = min(options) if game.player(state) else max(options)
        return known[key]

    return value


def after(game, state, action):
    state = state.copy()
    game.play(state, action)
    return state
