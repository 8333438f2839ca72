import contextlib

import numpy as np
import pytest

from surefoot.envs.game import permutations
from surefoot.tasks.go import rules
from surefoot.tasks.go.gtp_client import Opponent
from surefoot.tasks.go.table import Table
from tests.games import GNU_GO, go, needs_gnu_go, played
from tests.tasks.go.oracles import compare_with_gnu_go, compare_with_sgfmill


def position(game, vertices):
    return played(game, map(Table(game.board, game.options.komi).action, vertices.split()))


def allows(vertices, vertex):
    game = go()
    return game.legal(position(game, vertices))[Table(game.board, game.options.komi).action(vertex)]


@pytest.mark.parametrize(("size", "games"), [(5, 60), (6, 10), (9, 2)])
def test_moves_captures_and_scores_are_sgfmills(size, games):
    random = np.random.default_rng(size)
    assert sum(compare_with_sgfmill(go(size), random) for _ in range(games)) > 0


@needs_gnu_go
@pytest.mark.parametrize(("size", "games"), [(5, 20), (19, 1)])
def test_moves_and_captures_are_gnu_gos(size, games):
    with contextlib.closing(Opponent(f"{GNU_GO} --mode gtp --positional-superko", 60)) as engine:
        random = np.random.default_rng(size)
        assert sum(compare_with_gnu_go(go(size), random, engine) for _ in range(games)) > 300


def test_suicide_is_illegal_unless_it_captures():
    assert not allows("A2 E5 B1", "A1")
    assert allows("A2 A3 B1 B2 E5", "A1")


def test_a_ko_can_be_retaken_only_after_a_threat():
    taken = "A2 B2 B1 C1 E5 A1"
    assert not allows(taken, "B1")
    assert allows(f"{taken} E4 D5", "B1")


def test_sending_two_and_returning_one_is_refused_though_it_is_no_ko():
    """Black's A1 gives up two stones. Taking C1 back with B1 would bring back the board before A1."""
    game, sent = go(), "B1 A2 C2 B2 D1 pass A1 C1"
    assert not allows(sent, "B1")
    table = Table(game.board, game.options.komi)  # Over GTP, where others may play by other rules, it is let through.
    for turn, vertex in enumerate([*sent.split(), "B1"]):
        table.play(turn % 2, table.action(vertex))
    assert (
        rules.stones(game.board, table.position(0)) == rules.stones(game.board, position(game, "B1 A2 C2 B2 D1"))
    ).all()


@pytest.mark.parametrize(("komi", "margin"), [(0.5, 4.5), (5, 0), (7.5, -2.5)])
def test_area_is_counted_and_the_sign_of_the_result_is_the_winner(komi, margin):
    game = go(komi=komi)
    state = position(game, "C1 D1 C2 D2 C3 D3 C4 D4 C5 D5 pass pass")
    assert game.ownership(state).tolist() == [[1, 1, 1, -1, -1]] * 5
    assert (game.margin(state), np.sign(game.result(state))) == (margin, np.sign(margin))


def test_a_lost_game_is_worth_more_when_it_is_lost_by_less():
    results = [game.result(played(game, [25, 25])) for game in (go(komi=20), go(komi=1), go(komi=1, score_weight=0))]
    assert results[2] == -1 < results[0] < results[1] < -0.5


def test_there_are_eight_symmetries():
    points, actions = permutations(go())
    assert (points.shape, actions.shape) == ((8, 25), (8, 26))


@pytest.mark.parametrize("action", [-2, 12, 26])
def test_an_illegal_move_is_refused(action):
    with pytest.raises(ValueError, match="not legal"):
        played(go(), [12, action])
