"""Random games, in which every position is compared with sgfmill's or with GNU Go's."""

import numpy as np
from sgfmill import boards

from surefoot.tasks.go import rules
from surefoot.tasks.go.table import COLOURS, Table

_STONES = {"b": 1, "w": -1, None: 0}


def _random_move(game, state, random):
    """Passes are rare, so that boards fill up and fights repeat."""
    points = np.flatnonzero(game.legal(state)[:-1])
    return int(random.choice(points)) if len(points) and random.random() > 0.04 else game.pass_action


def _grid(board):
    return tuple(tuple(_STONES[stone] for stone in row) for row in board.board)


def compare_with_sgfmill(game, random):
    """sgfmill captures and counts; suicide and superko are told from its boards. Returns the repetitions refused."""
    state, board, repetitions = game.start(), boards.Board(game.size), 0
    seen = {_grid(board)}
    while game.result(state) is None:
        colour, outcomes = COLOURS[game.player(state)], {}
        for point in (point for point in board.board_points if board.get(*point) is None):
            tried = board.copy()
            tried.play(*point, colour)
            repetitions += bool(tried.get(*point)) and _grid(tried) in seen
            if tried.get(*point) and _grid(tried) not in seen:
                outcomes[point[0] * game.size + point[1]] = tried
        assert np.flatnonzero(game.legal(state)).tolist() == [*sorted(outcomes), game.pass_action]
        game.play(state, action := _random_move(game, state, random))
        board = outcomes.get(action, board)
        seen.add(_grid(board))
        assert (rules.stones(game.board, state) == _grid(board)).all()
    assert game.margin(state) == board.area_score() - game.options.komi
    return repetitions


def compare_with_gnu_go(game, random, engine):
    """`engine` runs with --positional-superko. Returns the number of moves."""
    state, table = game.start(), Table(game.board, game.options.komi)

    def points(command):
        return sorted(map(table.action, engine.ask(command).split()))

    engine.ask(f"boardsize {game.size}")
    engine.ask("clear_board")
    while game.result(state) is None:
        player = game.player(state)
        assert np.flatnonzero(game.legal(state)[:-1]).tolist() == points(f"all_legal {COLOURS[player]}")
        game.play(state, action := _random_move(game, state, random))
        table.play(player, action)
        engine.ask(f"play {COLOURS[player]} {table.vertex(action)}")
        for colour in COLOURS:
            assert np.flatnonzero(rules.stones(game.board, state) == _STONES[colour]).tolist() == points(
                f"list_stones {colour}"
            )
    return len(table.moves)
