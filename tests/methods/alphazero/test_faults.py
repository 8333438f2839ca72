import dataclasses
import itertools

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import surefoot
from surefoot.cli import app
from surefoot.config.games import SelfPlay
from surefoot.envs.game import describe
from surefoot.methods.alphazero.actor import SelfPlayActor
from surefoot.methods.alphazero.buffer import ReplayBuffer
from surefoot.methods.alphazero.inference import BadNetwork, Inference
from surefoot.methods.alphazero.networks import build_network
from surefoot.methods.alphazero.trainer import AlphaZero
from surefoot.methods.choice import configure
from surefoot.policy.board import BoardNetwork
from surefoot.tasks.go import rules
from tests.games import SMALL, TicTacToe, go
from tests.toys import assert_checkpoints_finite, causes, incidents, metrics


def train(source, folder, **settings):
    return surefoot.train(source, folder, **SMALL | {"steps": 1280} | settings)


def assert_went_on(run, cause):
    assert (run.summary["status"], causes(run)) == ("done", [cause])
    assert metrics(run)[-1]["player/gradient_steps"] > 0
    assert_checkpoints_finite(run)


def plant(monkeypatch, method, harm):
    """Do `harm` to the trainer and the method's first argument, before its third call."""
    original, calls = getattr(AlphaZero, method), []

    def planted(trainer, *arguments):
        calls.append(method)
        if len(calls) == 3:
            harm(trainer, *arguments[:1])
        return original(trainer, *arguments)

    monkeypatch.setattr(AlphaZero, method, planted)


def config(**settings):
    return configure("go5", {key: value for key, value in SMALL.items() if key != "quiet"} | settings)


@pytest.mark.parametrize("size", [1, 63, 65])
@pytest.mark.parametrize("method", ["gumbel", "puct"])
def test_any_batch_size_trains_on_one_simulation(size, method, tmp_path):
    settings = {"num_envs": size, "selfplay.batch_size": size, "selfplay.replay_start": 1, "rollout_steps": 10}
    run = train(TicTacToe, tmp_path, steps=20 * size, search={"simulations": 1, "method": method}, **settings)
    assert (run.summary["incidents"], metrics(run)[-1]["player/gradient_steps"]) == (0, 10)


def test_an_all_zero_target_is_refused_at_the_buffer(tmp_path, monkeypatch):
    plant(monkeypatch, "receive", lambda trainer, played: played.records[0].policies[0].fill(0))
    assert_went_on(train("go5", tmp_path), "zero-sum-normalisation")


def test_one_that_is_planted_inside_it_is_found_before_it_is_learned(tmp_path, monkeypatch):
    plant(monkeypatch, "learn", lambda trainer, _: trainer.buffer.ring.policy[::2].fill(0))
    run = train(TicTacToe, tmp_path)
    assert_went_on(run, "zero-sum-normalisation")
    assert incidents(run)[0]["count"] == 1


def test_a_nan_in_the_buffer_skips_one_update_which_can_be_replayed(tmp_path, monkeypatch):
    plant(monkeypatch, "learn", lambda trainer, _: trainer.buffer.ring.planes.fill(np.nan))
    run = train(TicTacToe, tmp_path)
    assert ["player/kl" in row for row in metrics(run)] == [True, True, False, True, True]
    assert CliRunner().invoke(app, ["replay", str(tmp_path / "incidents" / "0001")]).exit_code == 3


def test_weights_that_give_nan_in_search_are_rolled_back(tmp_path, monkeypatch):
    plant(monkeypatch, "collect", lambda trainer: trainer.guard.updater.weights()["weights"][:9].fill_(torch.nan))
    assert_went_on(train(TicTacToe, tmp_path), "divergence")


def test_a_learning_rate_that_always_diverges_stops_the_run(tmp_path):
    with pytest.raises(surefoot.NumericalFault, match="updates in a row failed"):
        train(TicTacToe, tmp_path, steps=5000, algorithm={"learning_rate": 1e8})
    assert_checkpoints_finite(tmp_path)


def test_a_float16_overflow_in_search_falls_back_to_float32():
    game = go()
    network, planes = build_network(game, config(), None), game.observe(game.start())[None]
    with torch.no_grad():
        network.trunk[0].weight[:, rules.ON_BOARD] = 3e4
    half = Inference(network, "cpu", "float16")
    for _ in range(2):
        np.testing.assert_array_equal(half(planes)[0], Inference(network, "cpu", "float32")(planes)[0])
    assert [incident.cause for incident in half.incidents] == ["half-precision"]
    half.set_weights({name: weight * torch.inf for name, weight in network.state_dict().items()})
    with pytest.raises(BadNetwork):
        half(planes)


def test_a_run_reports_that_overflow_and_goes_on(tmp_path, monkeypatch):
    heads = BoardNetwork.heads

    def overflowing(network, features, planes):
        return heads(network, features * (torch.inf if network.trunk[0].weight.dtype == torch.float16 else 1), planes)

    monkeypatch.setattr(BoardNetwork, "heads", overflowing)
    assert_went_on(train(TicTacToe, tmp_path, search={"precision": "float16"}), "half-precision")


def spoiled(method, value, when):
    sound = getattr(TicTacToe, method)
    return type("Spoiled", (TicTacToe,), {method: lambda self, state: value if when(state) else sound(self, state)})


@pytest.mark.parametrize(
    ("method", "value", "cause"),
    [
        ("observe", np.full((1, 3, 3), np.inf), "bad-observation"),
        ("legal", np.zeros(9, bool), "empty-action-mask"),
        ("result", np.nan, "bad-reward"),
        ("ownership", np.full((3, 3), np.nan), "bad-reward"),
    ],
)
def test_a_game_that_gives_a_bad_number_is_dropped(method, value, cause, tmp_path):
    run = train(spoiled(method, value, lambda state: state[:3].tolist() == [1, -1, 1]), tmp_path)
    assert_went_on(run, cause)


def test_a_run_in_which_every_game_is_dropped_stops(tmp_path):
    with pytest.raises(surefoot.NumericalFault, match="games in a row were dropped"):
        train(spoiled("ownership", np.full((3, 3), 2), np.any), tmp_path, guard={"max_fault_rate": 1})


@pytest.mark.parametrize(
    ("method", "every"), [("legal", 1500), ("play", 1500), ("ownership", 50), ("varied_start", 50)]
)
def test_a_game_that_raises_now_and_then_is_dropped(method, every, tmp_path):
    calls = itertools.count(1)

    def flaky(*arguments):
        if next(calls) % every == 0:
            raise OSError("gone")
        return getattr(TicTacToe, method)(*arguments)

    assert_went_on(train(type("Flaky", (TicTacToe,), {method: flaky}), tmp_path), "env-error")


def test_a_game_that_raises_is_named_with_its_line(tmp_path):
    with pytest.raises(surefoot.EnvError, match=r"ZeroDivisionError.*\n.*test_faults.py"):
        train(spoiled("legal", None, lambda state: 1 / (5 - int(np.count_nonzero(state))) == 0), tmp_path)


@pytest.fixture(scope="module")
def games():
    actor = SelfPlayActor(go(), build_network(go(), config(), None), config(), seed=0)
    actor.restart()
    return [record for record in actor.play(50).records if len(record) > 5]


@pytest.mark.parametrize(
    "damage",
    [
        lambda game: {"actions": np.r_[game.actions[:-1], 26]},
        lambda game: {"actions": np.r_[12, 12, game.actions[2:]]},
        lambda game: {name: getattr(game, name)[:-1] for name in ("actions", "policies", "values")},
        lambda game: {"policies": game.policies[:-1]},
        lambda game: {"policies": game.policies * 2},
        lambda game: {"policies": np.full_like(game.policies, 1 / 26)},
        lambda game: {"values": game.values * np.nan},
        lambda game: {"start": game.start[1:]},
    ],
)
def test_a_damaged_game_is_refused_and_the_others_are_kept(games, damage):
    buffer = ReplayBuffer(go(), SelfPlay(replay_size=5000))
    accepted, refused = buffer.add([dataclasses.replace(games[0], **damage(games[0])), *games[1:]])
    assert (len(accepted), len(refused), buffer.total) == (len(games) - 1, 1, sum(map(len, games[1:])))


def test_targets_are_from_the_movers_side_and_turn_with_the_board(games):
    game, record = go(), games[0]
    buffer, state = ReplayBuffer(game, SelfPlay(replay_size=100, value_lambda=1)), record.start.copy()
    buffer.add([record])
    states = []
    for action in record.actions:
        states.append(state.copy())
        game.play(state, action)
    positions = describe(game, np.stack(states))
    sides, last = 1 - 2 * positions.player, len(record) - 3
    np.testing.assert_allclose(buffer.ring.value[: len(record)], sides * game.result(state), atol=1e-6)
    batch = buffer.minibatch(np.full(200, last), torch.device("cpu"))
    stacked = torch.stack(
        [batch.planes[:, 0].flatten(1), batch.ownership, batch.policy[:, :25], batch.legal[:, :25]], 1
    )
    plain = [
        positions.planes[last, 0],
        sides[last] * game.ownership(state),
        record.policies[last],
        positions.legal[last],
    ]
    plain = np.float32([np.ravel(each)[:25] for each in plain]).reshape(4, 5, 5) + 0.0
    turned = {np.rot90(side, turns, (1, 2)).tobytes() for side in (plain, plain.swapaxes(1, 2)) for turns in range(4)}
    assert {(row + 0.0).numpy().tobytes() for row in stacked} == turned
