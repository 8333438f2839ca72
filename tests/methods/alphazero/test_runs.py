import json

import numpy as np
import onnxruntime
import pytest
import torch

import surefoot
from surefoot.methods.alphazero import resignation
from surefoot.methods.alphazero.actor import NEVER, SelfPlayActor
from surefoot.runs.checkpoints import find_checkpoint
from tests.games import CONNECT_FOUR, SMALL, Heap, TicTacToe, played
from tests.presets import GAMES
from tests.toys import metrics

MATCHES = {"selfplay.match_every_steps": 512, "selfplay.match_games": 4}


def without_clocks(run):
    return [{key: value for key, value in row.items() if "second" not in key} for row in metrics(run)]


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    settings = {"steps": 6000, "search.simulations": 8, "search.play_simulations": 0, "network.channels": 16}
    settings |= {"selfplay.reuse": 4, "selfplay.replay_size": 5000, "selfplay.match_every_steps": 2048, "threads": 1}
    return surefoot.train(TicTacToe, tmp_path_factory.mktemp("learned"), **SMALL | settings)


def test_the_network_alone_learns_to_beat_random_play_and_its_rating_rises(learned):
    result = surefoot.evaluate(learned, episodes=200, selfplay={"match_opening_moves": 0})
    assert result["metrics"]["win_rate"] > 0.75
    assert result["metrics"]["loss_rate"] < 0.1
    assert learned.summary["incidents"] == 0
    ratings = {row["step"]: row["match/elo"] for row in metrics(learned) if "match/elo" in row}
    assert find_checkpoint(learned, "best").step == max(ratings, key=ratings.get)
    assert learned.summary["elo"] > 0


def test_a_loaded_run_acts_on_one_state_or_many(learned):
    agent = surefoot.load(learned, search={"play_simulations": 32})
    states = np.stack([played(agent.game, moves) for moves in ([0, 3, 1, 4], [4, 0, 5], [0, 3, 1, 4, 2])])
    assert (agent.act(states[0]), agent.act(states[:2]).tolist()) == (2, [2, 3])
    for bad, message in [(states[2], "has ended"), (np.zeros(4), r"is \[9\]")]:
        with pytest.raises(surefoot.UsageError, match=message):
            agent.act(bad)


def test_the_exported_network_makes_the_same_moves(learned, tmp_path):
    agent, model = (
        surefoot.load(learned, search={"precision": "float32"}),
        surefoot.export(learned, tmp_path / "a.onnx"),
    )
    states = np.stack([played(agent.game, [first, (first + 2) % 9]) for first in range(9)])
    feed = {"observation": np.float32([agent.game.observe(state) for state in states]), "action_mask": states == 0}
    action, policy, value = onnxruntime.InferenceSession(model).run(["action", "policy", "value"], feed)
    assert action.tolist() == agent.act(states).tolist()
    assert (policy[states != 0].max(), value.shape) == (0, (9,))


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        ("go5", MATCHES),
        (TicTacToe, {**MATCHES, "selfplay.gate": 0.55, "selfplay.resign": True, "selfplay.resign_playouts": 0.8}),
        (Heap, {"search.method": "puct", "eval.every_steps": 256, "eval.episodes": 2}),
    ],
    ids=["go", "gate", "puct"],
)
def test_a_resumed_run_is_the_unbroken_one(source, settings, tmp_path):
    whole = surefoot.train(source, tmp_path / "whole", steps=2048, **SMALL | settings)
    half = surefoot.train(source, tmp_path / "halves", steps=1280, **SMALL | settings)
    resumed = surefoot.train(source, half, steps=2048, resume=True, **SMALL | settings)
    assert half.summary["weights_sha256"] != resumed.summary["weights_sha256"] == whole.summary["weights_sha256"]
    assert without_clocks(resumed) == without_clocks(whole)
    assert whole.summary["incidents"] == 0


def test_a_run_goes_on_with_other_sizes_but_not_on_another_board(tmp_path):
    run = surefoot.train("go5", tmp_path / "small", steps=1024, **SMALL)
    resumed = surefoot.resume(run, steps=1100, num_envs=3, selfplay={"replay_size": 70}, env={"komi": 0}, quiet=True)
    assert (resumed.summary["incidents"], metrics(resumed)[-1]["replay/positions"]) == (0, 70)
    with pytest.raises(surefoot.UsageError, match="board cannot change"):
        surefoot.resume(run, steps=2000, env={"size": 7})
    larger = surefoot.train("go7", tmp_path / "large", steps=0, init_from=run, **SMALL)
    assert larger.summary["weights_sha256"] == resumed.summary["weights_sha256"]


@pytest.mark.parametrize("preset", GAMES)
def test_every_preset_runs(preset, tmp_path):
    settings = SMALL | {"num_envs": 2, "rollout_steps": 2}
    assert surefoot.train(preset, tmp_path, steps=4, **settings).summary["status"] == "done"


def test_the_example_trains_from_its_file_and_from_its_config(tmp_path):
    first = surefoot.train(CONNECT_FOUR, tmp_path / "first", steps=512, **SMALL)
    again = surefoot.train(first.path / "config.yaml", tmp_path / "again", quiet=True)
    assert again.summary["weights_sha256"] == first.summary["weights_sha256"]
    result = surefoot.evaluate(first, opponent=again, episodes=6)
    assert result["metrics"]["win_rate"] == result["metrics"]["loss_rate"]
    assert json.dumps(result, allow_nan=False)


@pytest.mark.parametrize(("gate", "changes"), [(1, False), (0, True)])
def test_self_play_takes_only_the_networks_that_pass_the_gate(gate, changes, tmp_path, monkeypatch):
    seen, play = set(), SelfPlayActor.play

    def spy(actor, moves):
        seen.add(float(actor.inference.exact.summary.weight.sum()))
        return play(actor, moves)

    monkeypatch.setattr(SelfPlayActor, "play", spy)
    surefoot.train(
        TicTacToe, tmp_path, steps=1280, **SMALL | MATCHES | {"selfplay.gate": gate, "selfplay.match_games": 20}
    )
    assert len(seen) == (3 if changes else 1)


def test_the_threshold_for_resigning_spares_the_set_share_of_winners():
    lowest = np.linspace(-1, 0, 101).tolist()
    assert resignation.resign_threshold(lowest, 0.05) == pytest.approx(-0.95)
    assert resignation.resign_threshold(lowest[:10], 0.05) == NEVER
    assert resignation.resign_threshold([0.5] * 100, 0.05) == resignation.HIGHEST_THRESHOLD


def test_lost_games_are_resigned_once_the_threshold_is_known(learned, tmp_path):
    settings = {"init_from": learned, "network.channels": 16, "selfplay.resign": True, "selfplay.resign_playouts": 0.5}
    rows = metrics(surefoot.train(TicTacToe, tmp_path, steps=2048, **SMALL | settings))
    assert rows[0]["env/resigned"] == 0 < rows[-1]["env/resigned"] < 0.8


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("go5", {"algorithm.name": "ppo"}, "go5 is a Game"),
        (TicTacToe, {"algorithm.gamma": 0.9}, "algorithm.gamma does not apply"),
        ("go5", {"selfplay.gate": 0.5, "selfplay.match_every_steps": None}, "needs matches"),
        ("go5", {"selfplay.replay_size": 10**12}, "Try selfplay.replay_size="),
        ("go5", {"env.size": 20}, "env.size=20"),
        ("go5", {"eval.every_steps": 9, "eval.opponent": "scripted"}, "has no script"),
        ("gym:CartPole-v1", {"algorithm.name": "alphazero"}, "needs a surefoot.Game"),
        ("gym:CartPole-v1", {"search.simulations": 3}, "applies only to a Game"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_anything_is_written(source, settings, message, tmp_path):
    with pytest.raises(surefoot.UsageError, match=message):
        surefoot.train(source, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_go_trains_and_resumes_on_cuda_and_plays_on_a_cpu(precision, tmp_path):
    settings = SMALL | MATCHES | {"device": "cuda", "precision": precision, "search.precision": precision}
    torch.cuda.reset_peak_memory_stats()
    run = surefoot.resume(surefoot.train("go5", tmp_path, steps=1024, **settings), steps=4096, quiet=True)
    losses = [row["player/ownership_loss"] for row in metrics(run) if "player/ownership_loss" in row]
    assert (run.summary["incidents"], torch.cuda.max_memory_allocated() > 0) == (0, True)
    assert losses[-1] < losses[0]
    for device in ("cpu", "cuda"):
        assert surefoot.evaluate(run, episodes=2, device=device, search={"precision": "auto"})["episodes"] == 2
