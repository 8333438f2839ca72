import numpy as np
import pytest
import torch

import surefoot
from surefoot.methods.alphazero import imitation
from surefoot.runs.checkpoints import find_checkpoint
from surefoot.tasks.go.table import Table
from tests.games import SMALL, TicTacToe, go
from tests.toys import metrics

QUICK = SMALL | {"rollout_steps": 2, "imitation.batch_size": 32, "imitation.epochs": 4, "selfplay.replay_size": 400}
"""An update takes 32 steps, and a pass over the games takes two updates."""


@pytest.fixture(scope="module")
def games(tmp_path_factory):
    """Black opens on the edge, White takes the centre, and three stones follow around it."""
    folder, game, random = tmp_path_factory.mktemp("games"), go(), np.random.default_rng(0)
    for number in range(100):
        table = Table(game.board, 7.5)
        table.play(0, int(random.choice([0, 1, 2, 3, 4, 5, 9, 10, 14, 15, 19, 20, 21, 22, 23, 24])))
        table.play(1, 12)
        for point in random.permutation([6, 7, 8, 11, 13, 16, 17, 18])[:3].tolist():
            table.play(table.turn, point)
        (folder / f"{number}.sgf").write_bytes(table.sgf(RE="W+R"))
    (folder / "broken.sgf").write_text("(;SZ[5];B[cc];W[cc])")
    return str(folder)


def test_examples_are_from_the_movers_side(tmp_path):
    (tmp_path / "a.sgf").write_text("(;SZ[5]RE[W+R];B[cc];W[bd])(;SZ[5];B[aa];W[bb];W[cc])")
    game = go(score_weight=0)
    found = imitation.examples_of(game, game.recordings(tmp_path).games)
    assert found.policy.argmax(1).tolist() == [12, 20, 6, 16, 12]
    assert (found.value.tolist(), found.decided.tolist()) == ([-1, 0, 1, 0, 0], [True, False, True, False, False])
    np.testing.assert_array_equal(found.ownership[0], -found.ownership[2])


def test_the_moves_are_learned_and_then_self_play_begins(games, tmp_path, capsys):
    settings = QUICK | {"imitation.epochs": 8, "imitation.learning_rate": 0.02, "imitation.patience": 8}
    run = surefoot.train("go5", tmp_path, steps=1280, imitation={"demonstrations": games}, **settings)
    rows, said = metrics(run), capsys.readouterr().err
    assert [row["phase"] for row in rows] == ["imitation"] * 16 + ["reinforcement"] * 24
    assert rows[15]["player/held_out_loss"] < 2.3  # A guess has 3.2, and the games' own randomness 1.7.
    assert rows[15]["player/accuracy"] >= 0.2
    assert "player/policy_loss" in rows[-1]
    assert "broken.sgf: has C3 as move 2" in said
    assert "of the held-out moves" in said


@pytest.mark.slow
def test_a_resume_in_the_middle_of_a_pass_changes_nothing_and_a_later_one_needs_no_games(games, tmp_path, monkeypatch):
    monkeypatch.setitem(imitation.MULTIPLICATIONS_IN_AN_UPDATE, "cpu", 2 * 10**7)
    settings = QUICK | {"imitation.demonstrations": games, "imitation.epochs": 2, "algorithm.name": "imitation"}
    whole = surefoot.train("go5", tmp_path / "whole", **settings)
    assert {row["phase"] for row in metrics(whole)} == {"imitation"}
    assert whole.summary["updates"] > 4
    parts = surefoot.resume(surefoot.train("go5", tmp_path / "parts", steps=96, **settings), steps=10_000, quiet=True)
    torch.testing.assert_close(*(find_checkpoint(run).weights("player") for run in (whole, parts)), rtol=0, atol=0)
    monkeypatch.delattr(imitation, "_read")
    assert surefoot.resume(parts, quiet=True).summary["status"] == "done"


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("go7", {}, r"holds no game that can be used.\n.*each is on 5x5, and env.size is 7"),
        ("go5", {"pull": 1}, "imitation.pull does not apply to a Game"),
        ("go5", {"demonstrations": "scripted"}, "learns from recorded games"),
        ("go5", {"held_out": 0.999}, "leaves none"),
        (TicTacToe, {}, "has no recordings"),
    ],
)
def test_what_cannot_be_imitated_is_refused(source, settings, message, games, tmp_path):
    with pytest.raises(surefoot.UsageError, match=message):
        surefoot.train(source, tmp_path / "run", imitation={"demonstrations": games} | settings)
    assert not (tmp_path / "run").exists()
