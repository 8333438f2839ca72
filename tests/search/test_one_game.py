import types

import numpy as np
import pytest

import surefoot
from surefoot.envs.game import random_opening
from surefoot.search import one_game
from surefoot.search.one_game import Limits, OneGameSearch, Outputs
from surefoot.tasks.go import rules
from tests.games import Heap, TicTacToe, after, go, minimax, played


def search_of(game, judge=lambda planes, outputs: outputs, leaves=8):
    """The network has no opinion but for what `judge` puts in."""

    def predict(planes):
        blank = Outputs(np.zeros((len(planes), game.actions), np.float32), np.zeros(len(planes)), None, None)
        return judge(planes, blank)

    return OneGameSearch(game, predict, c_puct=1.25, leaves=leaves, seed=0)


def assert_consistent(search):
    """Each node is its parent's position after its move, and has the visits of its children and its own."""
    nodes, count, states = search._nodes, search._count, search._states
    assert not nodes.waiting[:count].any()
    for node in range(1, count):
        parent, action = nodes.parent[node], nodes.action[node]
        assert nodes.child[parent, action] == node
        np.testing.assert_array_equal(states[node], after(search.game, states[parent], action))
    below = np.bincount(nodes.parent[1:count], nodes.visits[1:count], count)
    going = nodes.side[:count] != 0
    np.testing.assert_array_equal(nodes.visits[:count][going], below[going] + 1)


@pytest.mark.parametrize(("game", "fewest", "most"), [(TicTacToe(), 3, 7), (Heap(), 0, 4)], ids=["tic-tac-toe", "heap"])
def test_it_plays_small_positions_perfectly(game, fewest, most):
    random, value, search = np.random.default_rng(0), minimax(game), search_of(game)
    for _ in range(15):
        state = game.start()
        random_opening(game, state, random.integers(fewest, most + 1), random, game.legal)
        assert value(after(game, state, search.choose(state, Limits(1500)))) == value(state)


def test_leaves_come_in_full_batches_and_the_budget_is_exact():
    game, batches = go(7), []
    search = search_of(game, lambda planes, outputs: batches.append(len(planes)) or outputs)
    found = search.analyse(game.start(), Limits(203))
    assert found.visits == 204 == 1 + sum(move.visits for move in found.candidates)
    assert max(batches) == np.median(batches) == 8
    assert_consistent(search)


def test_the_subtree_is_kept_two_moves_on_and_dropped_for_another_position():
    game = TicTacToe()
    search = search_of(game)
    line = search.analyse(game.start(), Limits(400)).best.line
    visits = search._nodes.visits[search._nodes.child[search._nodes.child[0, line[0]], line[1]]]
    before = search.evaluations
    search.look_at(played(game, line[:2]))
    assert (search.visits, search.evaluations) == (visits, before)
    assert visits > 2
    assert search.analyse(played(game, line[:2]), Limits(50)).visits == visits + 50
    assert_consistent(search)
    search.look_at(game.start())
    assert search.visits == 1


def test_a_clock_is_kept_though_a_batch_is_slow(monkeypatch):
    game, now = go(9), [0.0]

    def slowly(planes, outputs):
        now[0] += 0.1 * len(planes)
        return outputs

    monkeypatch.setattr(one_game, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    search = search_of(game, slowly, leaves=64)
    search.look_at(game.start())
    search.analyse(game.start(), Limits(seconds=5))
    assert 4.8 < now[0] - 0.1 <= 5 + 1e-9


def test_one_stall_does_not_end_later_searches(monkeypatch):
    game, now, delays = go(9), [0.0], iter([60.0])

    def stalling(planes, outputs):
        now[0] += next(delays, 0.01 * len(planes))
        return outputs

    monkeypatch.setattr(one_game, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    assert search_of(game, stalling).analyse(game.start(), Limits(seconds=1)).visits > 90


def test_outputs_are_turned_back_from_each_symmetry():
    """The network wants to play beside the last move, and gives each stone to its colour."""
    game = go(7)

    def follow(planes, outputs):
        last = planes[:, rules.JUST_PLAYED]
        padded = np.pad(last, ((0, 0), (1, 1), (1, 1)))
        beside = padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1] + padded[:, 1:-1, :-2] + padded[:, 1:-1, 2:]
        outputs.logits[:, :-1] = 20 * beside.reshape(len(planes), -1)
        return outputs._replace(ownership=(planes[:, rules.OURS] - planes[:, rules.THEIRS]).reshape(len(planes), -1))

    search = search_of(game, follow, leaves=1)
    for move in search.analyse(played(game, [17]), Limits(30)).candidates:
        steps = np.abs(np.diff([17, *move.line]))
        assert set(steps) <= {1, 7}
    assert search.ownership()[17] == pytest.approx(-1, abs=0.1)


@pytest.mark.parametrize(("komi", "passes"), [(24.5, True), (25.5, False)])
def test_a_pass_that_ends_the_game_is_tried_whatever_its_prior(komi, passes):
    def never_pass(planes, outputs):
        outputs.logits[:, -1] = -50
        return outputs

    game = go(komi=komi)
    assert (search_of(game, never_pass).choose(played(game, [12, 25]), Limits(200)) == 25) == passes


def test_a_side_that_is_sure_to_win_plays_for_points():
    def centre_counts(planes, outputs):
        is_black = np.sign(-planes[:, rules.KOMI, 0, 0])
        return outputs._replace(
            value=is_black, margin=5 * (planes[:, rules.OURS, 2, 2] - planes[:, rules.THEIRS, 2, 2])
        )

    game = go()
    assert search_of(game, centre_counts).analyse(game.start(), Limits(300)).best.action == 12


def test_the_root_keeps_to_the_allowed_moves_until_they_are_lifted():
    game = TicTacToe()
    search = search_of(game)
    search.look_at(game.start(), np.isin(np.arange(9), [1, 5]))
    list(search.batches(Limits(50)))
    assert {move.action for move in search.analysis().candidates} == {1, 5}
    assert len(search.analyse(game.start(), Limits(50)).candidates) > 2
    for state, allowed in [(game.start(), np.zeros(9, bool)), (played(game, [0, 3, 1, 4, 2]), None)]:
        with pytest.raises(surefoot.UsageError, match="no move to search"):
            search.look_at(state, allowed)


def test_a_full_tree_ends_the_search_and_a_failure_leaves_no_virtual_loss(monkeypatch):
    monkeypatch.setattr(one_game, "MAX_TREE_BYTES", 60_000)
    game, calls = go(), iter(range(1000))
    search = search_of(game, lambda planes, outputs: outputs if next(calls) != 4 else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        search.analyse(game.start(), Limits())
    assert 20 < search.analyse(game.start(), Limits()).visits < 100
    assert_consistent(search)
