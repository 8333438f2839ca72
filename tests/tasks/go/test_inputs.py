"""The planes of published networks, in positions whose answers are known. test_published.py has the oracles."""

import numpy as np
import pytest

from surefoot.tasks.go.inputs import katago
from tests.games import diagram_table, go, played

LADDER = """
. . . . . . .
. . . . . {} .
. . . . . . .
. . . . . . .
. X . . . . .
X O . . . . .
. X X . . . .
"""


def planes_of(table, player=None, family="katago"):
    return go(table.size).observed_by(family).observe(table.position(table.turn if player is None else player))


def marked(table, plane):
    return {table.vertex(point) for point in np.flatnonzero(plane).tolist()}


@pytest.mark.parametrize(("breaker", "caught"), [(".", {"B2"}), ("X", {"B2"}), ("O", set())])
def test_a_ladder_works_unless_a_stone_breaks_it(breaker, caught):
    table = diagram_table(LADDER.format(breaker))
    assert marked(table, planes_of(table)[katago.LADDERED]) == caught


def test_the_move_that_starts_a_ladder_is_shown_to_the_attacker_and_earlier_ladders_are_remembered():
    table = diagram_table(LADDER.format("."))
    table.set_up([], empty=[table.action("B3")])
    assert marked(table, planes_of(table, 1)[katago.LADDER_MOVES]) == {"A3"}
    assert marked(table, planes_of(table, 0)[katago.LADDER_MOVES]) == {"B3"}
    table = diagram_table(LADDER.format("."))
    for player, vertex in [(1, "F6"), (0, "G1")]:
        table.play(player, table.action(vertex))
    assert ["B2" in marked(table, plane) for plane in planes_of(table)[katago.LADDERED :][:3]] == [False, False, True]


def test_a_stone_that_cannot_live_is_in_the_area_of_a_group_that_cannot_die():
    safe = diagram_table("""
        . . . . .
        . . O . .
        . . . . .
        X X X X X
        . O . X .
    """)
    assert marked(safe, planes_of(safe, 0)[katago.OUR_AREA, 0]) == {"A1", "B1", "C1", "D1", "E1"}
    safe.set_up([], empty=[safe.action("D1")])  # One eye is left.
    assert "B1" not in marked(safe, planes_of(safe, 0)[katago.OUR_AREA])


def test_a_ko_is_banned_and_a_suicide_is_not():
    table = diagram_table("""
        . . . X .
        . . . . X
        . X O . .
        X O . O .
        . X O . .
    """)
    table.play(0, table.action("C2"))
    assert marked(table, planes_of(table)[katago.REPEATS]) == {"B2"}


@pytest.mark.parametrize(("komi", "wave"), [(7.0, 0), (7.5, 0.5), (8.0, 0), (6.5, -0.5)])
def test_the_last_moves_the_passes_and_the_komi(komi, wave):
    game = go(komi=komi).observed_by("katago")
    planes = game.observe(played(game, [3, 7, 25]))
    assert [np.flatnonzero(plane).tolist() for plane in planes[katago.PLAYED :][:4]] == [[], [7], [3], []]
    numbers = planes[[katago.PASSED, katago.PASSED + 1, katago.PASS_ENDS, katago.KOMI, katago.KOMI_PARITY], 0, 0]
    assert numbers == pytest.approx([1, 0, 1, komi / 20, wave])


def test_leelas_planes_are_the_last_eight_boards():
    game = go().observed_by("leela")
    planes = game.observe(played(game, range(10, 19)))
    assert planes.sum((1, 2)).tolist() == [4, 4, 3, 3, 2, 2, 1, 1, 5, 4, 4, 3, 3, 2, 2, 1, 0, 25]


def test_a_state_without_a_history_is_refused_and_one_with_it_serves_both_games():
    ours, theirs = go(), go().observed_by("katago")
    with pytest.raises(ValueError, match="its own start"):
        theirs.observe(ours.start())
    np.testing.assert_array_equal(ours.observe(played(theirs, [3, 7])), ours.observe(played(ours, [3, 7])))
