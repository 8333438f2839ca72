import shlex
import sys
from pathlib import Path

import psutil
import pytest
from sgfmill import sgf, sgf_moves

import surefoot
from surefoot.tasks.go.gtp_client import Opponent
from surefoot.tasks.go.table import Table
from tests.games import GNU_GO, SMALL, go, needs_gnu_go
from tests.processes import PATIENCE

CENTRE, PASS = 12, 25


def fake(manner):
    return shlex.join([sys.executable, str(Path(__file__).with_name("fake_engine.py")), manner])


def match(command, folder, games=(([CENTRE], 0), ([CENTRE], 1)), **options):
    """We always pass."""
    return list(go(**options).play_engine(command, lambda state: PASS, games, folder))


def records(folder):
    return [sgf.Sgf_game.from_bytes(path.read_bytes()) for path in sorted(Path(folder).glob("*.sgf"))]


@pytest.mark.parametrize(
    ("manner", "message"),
    [
        ("hang", "did not answer `genmove b` within env.engine_seconds=0.1"),
        ("die", "exit status 1, saying 'out of stones'"),
        ("illegal", "played 'C3' as move 3, which is illegal: the point is taken"),
        ("nonsense", "played 'hello'"),
        ("refuse", "answered `clear_board` with '. no'"),
    ],
)
def test_a_failing_engine_ends_the_match_and_the_finished_games_are_kept(manner, message, tmp_path, monkeypatch):
    def ask(engine, command, patiently=Opponent.ask):
        """Only the reply that never comes gets little time, so that a slow machine fails no other."""
        asked.append(command)
        if manner == "hang" and command.startswith("genmove") and asked.count("clear_board") > 1:
            engine._seconds = 0.1
        return patiently(engine, command)

    asked = []
    monkeypatch.setattr(Opponent, "ask", ask)
    before = psutil.Process().children()
    with pytest.raises(surefoot.EnvError, match=f"in game 2: .*{message}.* Of 1 finished games we won 1"):
        match(fake(manner), tmp_path, engine_seconds=PATIENCE)
    (record,) = records(tmp_path)
    assert (record.get_root().get("RE"), record.get_player_name("w")) == ("B+17.5", "fake]")
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.parametrize("command", ["no-such-engine --mode gtp", "", "'unclosed"])
def test_an_engine_that_cannot_start_is_bad_usage(command, tmp_path):
    with pytest.raises(surefoot.UsageError, match="could not be started"):
        match(command, tmp_path)


def test_a_resignation_is_a_win_without_a_margin(tmp_path):
    assert [(each.result > 0, each.margin) for each in match(fake("resign"), tmp_path)] == [(True, 17.5), (True, None)]
    assert records(tmp_path)[1].get_root().get("RE") == "W+R"


def test_an_engine_that_cannot_clean_up_is_believed_about_dead_stones(tmp_path):
    assert [each.margin for each in match(fake("judge"), tmp_path)] == [-7.5, 7.5]


@needs_gnu_go
def test_gnu_go_gets_to_capture_our_dead_stone(tmp_path):
    game = go()
    opening = list(
        map(
            Table(game.board, game.options.komi).action,
            ["C1", "A1", "C2", "pass", "C3", "pass", "C4", "pass", "C5", "pass", "B3", "pass", "D3"],
        )
    )
    (outcome,) = match(f"{GNU_GO} --mode gtp --level 1", tmp_path, [(opening, 1)])
    assert outcome.margin == 7.5 - 25


@needs_gnu_go
def test_eval_plays_each_opening_with_both_colours_and_its_records_add_up(tmp_path):
    run = surefoot.train("go5", tmp_path, steps=0, **SMALL)
    result = surefoot.evaluate(run, episodes=4, opponent=f"gtp:{GNU_GO} --mode gtp --level 0")
    margins, openings = [], []
    for record in records(result["records"]):
        board, moves = sgf_moves.get_setup_and_moves(record)
        for colour, point in (move for move in moves if move[1]):
            board.play(*point, colour)
        margins.append((board.area_score() - 7.5) * (1 if record.get_player_name("b") == "surefoot" else -1))
        openings.append((moves[:2], record.get_player_name("b")))
    assert result["metrics"]["score_margin"] == sum(margins) / 4 < 0
    assert openings[0][0] == openings[1][0] != openings[2][0] == openings[3][0]
    assert [black == "surefoot" for _, black in openings] == [True, False, True, False]


def test_each_match_has_a_folder_of_its_own_and_one_without_games_leaves_none(tmp_path):
    run = surefoot.train("go5", tmp_path, steps=0, **SMALL)
    with pytest.raises(surefoot.UsageError, match="could not be started"):
        surefoot.evaluate(run, episodes=2, opponent="gtp:no-such-engine")
    assert not (tmp_path / "matches").exists()
    folders = [surefoot.evaluate(run, episodes=2, opponent=f"gtp:{fake('judge')}")["records"] for _ in range(2)]
    assert [(Path(folder).name, len(records(folder))) for folder in folders] == [("0001", 2), ("0002", 2)]
