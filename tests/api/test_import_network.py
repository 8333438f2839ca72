"""An imported network is a run like any other."""

import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from typer.testing import CliRunner

import surefoot
from surefoot.cli import app
from surefoot.runs.checkpoints import find_checkpoint
from tests.games import SMALL, TicTacToe, played
from tests.tasks.go.published import katago_bytes, leela_bytes, network_of, saved
from tests.toys import metrics

QUICK = {key: value for key, value in SMALL.items() if not key.startswith(("network", "quiet"))}
QUICK |= {"env.size": 5, "threads": 1}


@pytest.fixture(scope="module", params=["katago", "leela"])
def file(request, tmp_path_factory):
    data = katago_bytes(15) if request.param == "katago" else leela_bytes(2, size=5, hidden=4)
    return saved(tmp_path_factory.mktemp("published") / f"{request.param}.gz", data)


@pytest.fixture(scope="module")
def run(file):
    """It does not need the file afterwards."""
    copy = shutil.copy(file, file.with_name("copy"))
    found = surefoot.import_network(copy, file.with_name("run"), **QUICK)
    copy.unlink()
    return found.path


def weights(run):
    return torch.cat([weight.flatten() for _, weight in sorted(find_checkpoint(run).weights("player").items())])


def test_the_command_names_the_network_and_spares_a_run_that_is_there(file, tmp_path):
    command = ["import", str(file), "--out", str(tmp_path), "env.size=5"]
    assert "with 2 blocks of" in CliRunner().invoke(app, command).stdout
    assert isinstance(CliRunner().invoke(app, command).exception, surefoot.UsageError)
    with pytest.raises(surefoot.UsageError, match="steps does not apply to an import"):
        surefoot.import_network(file, tmp_path / "other", steps=5)


def test_it_loads_and_exports_with_the_files_outputs(run, file, tmp_path):
    agent, (network, _) = surefoot.load(run), network_of(file, 5)
    state = played(agent.game, [12, 7, 25])
    planes = agent.game.observe(state)[None]
    expected = network(torch.from_numpy(planes)).value.tanh().item()
    session = onnxruntime.InferenceSession(surefoot.export(run, tmp_path / "a.onnx"))
    (value,) = session.run(["value"], {"observation": planes, "action_mask": agent.game.legal(state)[None]})
    assert [agent.value(state), value[0]] == pytest.approx([expected] * 2, abs=1e-5)
    assert agent.game.legal(state)[[agent.act(state), agent.analyse(state).best.action]].all()


def test_it_plays_a_network_with_other_planes_from_either_side_and_is_drawn(run, tmp_path):
    own = surefoot.train("go5", tmp_path / "own", steps=0, **SMALL)
    settings = {"episodes": 4, "search.play_simulations": 0}
    ours, theirs = surefoot.evaluate(run, opponent=own, **settings), surefoot.evaluate(own, opponent=run, **settings)
    assert ours["metrics"]["score_margin"] == -theirs["metrics"]["score_margin"]
    assert surefoot.render(run, tmp_path / "a.gif", search={"play_simulations": 0}).stat().st_size


def test_it_trains_on_gently_and_just_as_a_run_that_began_from_the_file(run, file, tmp_path):
    onward = surefoot.resume(shutil.copytree(run, tmp_path / "onward"), steps=1024, quiet=True)
    direct = surefoot.train("go5", tmp_path / "direct", init_from=str(file), steps=1024, quiet=True, **QUICK)
    assert 0 < (weights(onward) - weights(run)).abs().max() < 1e-3
    assert torch.equal(weights(onward), weights(direct))
    assert np.isclose(metrics(onward)[-1]["player/learning_rate"], 2e-5, rtol=0.2)
    assert onward.summary["incidents"] == 0


@pytest.mark.slow
def test_it_searches_and_learns_from_recorded_games_in_half_precision(run, tmp_path):
    (tmp_path / "a.sgf").write_text("(;SZ[5]RE[B+2.5];B[cc];W[bd])(;SZ[5];B[aa];W[bb])")
    settings = {"precision": "bfloat16", "search.precision": "bfloat16", "rollout_steps": 1, "imitation.epochs": 2}
    settings |= {"imitation.demonstrations": str(tmp_path / "a.sgf"), "steps": 48, "quiet": True}
    onward = surefoot.resume(shutil.copytree(run, tmp_path / "onward"), **settings)
    assert [row["phase"] for row in metrics(onward)] == ["imitation", "imitation", "reinforcement"]
    assert 0 < (weights(onward) - weights(run)).abs().max() < 1e-3
    assert onward.summary["incidents"] == 0


def test_another_board_takes_katagos_network_and_not_leelas_and_another_game_takes_neither(run, file, tmp_path):
    with pytest.raises(surefoot.UsageError, match="cannot play TicTacToe"):
        surefoot.train(TicTacToe, tmp_path / "a", init_from=run, steps=0)
    if file.stem == "leela":
        with pytest.raises(surefoot.UsageError, match="only on 5x5"):
            surefoot.train("go7", tmp_path / "b", init_from=run, steps=0)
    else:
        assert torch.equal(weights(surefoot.train("go7", tmp_path / "b", init_from=run, steps=0)), weights(run))
