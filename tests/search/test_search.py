import numpy as np
import pytest

from surefoot.config.games import Search
from surefoot.config.references import resolve
from surefoot.envs.game import STAY, describe, random_opening
from surefoot.search.searcher import Searcher, halving_schedule
from tests.games import CONNECT_FOUR, Heap, TicTacToe, after, go, indifferent, minimax, played

each_method = pytest.mark.parametrize("method", ["gumbel", "puct"])


def searcher(game, method, simulations, evaluate=None, **settings):
    return Searcher(game, evaluate or indifferent(game), Search(method=method, **settings), simulations)


def random_states(game, count, fewest, most):
    random, states = np.random.default_rng(0), np.stack([game.start() for _ in range(count)])
    for state in states:
        random_opening(game, state, random.integers(fewest, most + 1), random, game.legal)
    return states


def opinionated(game, sharpness):
    weights = np.random.default_rng(0).normal(size=(game.observe(game.start()).size, game.actions + 1))

    def evaluate(planes):
        outputs = (planes.reshape(len(planes), -1) @ weights).astype(np.float32)
        return np.ascontiguousarray(sharpness * outputs[:, 1:]), np.tanh(outputs[:, 0] / 8)

    return evaluate


def test_sequential_halving_gives_each_round_an_equal_share():
    assert halving_schedule(4, 16).tolist() == [0] * 4 + [1] * 4 + [2, 2, 3, 3, 4, 4, 5, 5]
    assert halving_schedule(1, 3).tolist() == [0, 1, 2]


@each_method
@pytest.mark.parametrize(("games", "simulations"), [(1, 1), (63, 0), (63, 1), (65, 2), (63, 3), (65, 33)])
def test_any_batch_and_budget_gives_a_distribution_over_legal_moves(method, games, simulations):
    game = go()
    states = random_states(game, games, 0, 45)
    search = searcher(game, method, simulations, opinionated(game, 1e4), dirichlet_alpha=1e-4)
    found, legal = search(states, np.random.default_rng(0)), describe(game, states).legal
    np.testing.assert_allclose(found.policy.sum(1), 1, atol=1e-5)
    assert found.policy.min() >= 0
    assert not found.policy[~legal].any()
    assert legal[np.arange(games), found.action].all()
    assert (search.tree.visits[:, 0] == simulations + 1).all()


@each_method
@pytest.mark.parametrize(("game", "fewest", "most"), [(TicTacToe(), 3, 7), (Heap(), 0, 4)], ids=["tic-tac-toe", "heap"])
def test_search_alone_plays_small_positions_perfectly(method, game, fewest, most):
    states, value = random_states(game, 40, fewest, most), minimax(game)
    actions = searcher(game, method, 600)(states).action
    assert [value(after(game, *each)) for each in zip(states, actions, strict=True)] == list(map(value, states))


@each_method
def test_a_double_threat_is_found_in_connect_four(method):
    game = resolve(CONNECT_FOUR, "source")()
    found = searcher(game, method, 800)(played(game, [2, 2, 3, 3])[None])
    assert found.action[0] in (1, 4)
    assert found.value[0] > 0.5


@each_method
def test_in_go_search_passes_to_end_a_won_game_and_not_a_lost_one(method):
    games = go(komi=24.5), go(komi=25.5)
    actions = [searcher(game, method, 64, considered=26)(played(game, [12, 25])[None]).action[0] for game in games]
    assert actions[0] == 25 != actions[1]


@pytest.mark.parametrize(("simulations", "tried"), [(8, 8), (16, 16), (20, 16)])
def test_gumbel_search_compares_as_many_moves_as_mctx(simulations, tried):
    search = searcher(go(), "gumbel", simulations)
    search(go().start()[None])
    assert np.count_nonzero(search.tree.child[0, 0]) == tried


def test_gumbel_targets_are_the_papers():
    """Two moves of three get a visit each, and the third takes the mixed value."""
    game, prior = TicTacToe(), np.array([0.5, 0.3, 0.2])
    state = played(game, [0, 1, 2, 4, 3, 5])  # 6 wins, and 7 and 8 leave the game open.

    def evaluate(planes):
        logits = np.tile(np.log([1] * 6 + [*prior]), (len(planes), 1)).astype(np.float32)
        return logits, np.full(len(planes), 0.4, np.float32)

    found = searcher(game, "gumbel", 2, evaluate)(state[None])
    q = np.array([1, -0.4, (0.4 + 2 * (0.5 * 1 + 0.3 * -0.4) / 0.8) / 3])
    weights = prior * np.exp(0.1 * (50 + 1) * (q - q.min()) / np.ptp(q))
    assert found.policy[0, 6:] == pytest.approx(weights / weights.sum(), abs=1e-6)


@each_method
def test_a_search_depends_neither_on_its_batch_nor_on_the_one_before(method):
    game = go()
    states, search = random_states(game, 12, 0, 45), searcher(game, method, 24, opinionated(game, 0.3))
    together = search(states).policy
    np.testing.assert_allclose([search(state[None]).policy[0] for state in states], together, atol=1e-5)


def test_the_network_is_called_once_for_each_round_of_halving_and_never_on_an_ended_game():
    game, batches = go(), []

    def evaluate(planes):
        batches.append(len(planes))
        return indifferent(game)(planes)

    found = searcher(game, "gumbel", 8, evaluate, considered=4)(
        np.stack([game.start(), played(game, [25, 25]), game.start()])
    )
    assert batches == [2, 8, 4, 4]
    assert found.action[1] == STAY
