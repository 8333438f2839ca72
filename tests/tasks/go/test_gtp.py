import contextlib
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import surefoot
from surefoot.cli import app
from surefoot.tasks.go import elf
from surefoot.tasks.go.gtp_client import Opponent
from surefoot.tasks.go.gtp_server import Engine
from tests.games import GNU_GO, SMALL, TicTacToe, go, needs_gnu_go


def seat(size):
    game = go(size)
    return game, lambda state: int(np.argmax(game.legal(state)))


def talk(text):
    replies = io.BytesIO()
    Engine(seat, 5).serve(io.BytesIO(text if isinstance(text, bytes) else text.encode()), replies)
    *each, rest = replies.getvalue().decode().split("\n\n")
    assert rest == ""
    return [reply.strip() for reply in each]


def test_a_game_is_played_counted_and_taken_back():
    replies = talk("komi 0.5\nplay B a1\n7 genmove white\nplay b c1\nplay b B2\nfinal_score\nundo\nshowboard\n")
    assert replies[:7] == ["=", "=", "=7 B1", "=", "=", "= B+24.5", "="]
    assert replies[7].splitlines()[-2:] == [" 1 X O X . .", "   A B C D E"]


def test_comments_blank_lines_tabs_a_bom_and_crlf_are_passed_over_and_quit_is_final():
    text = "\ufeffprotocol_version\r\n\r\n# hello\r\n\t2\tknown_command  play # why\r\nquit\r\nname\r\n"
    assert talk(text) == ["= 2", "=2 true", "="]


@pytest.mark.parametrize(
    ("commands", "reply"),
    [
        ("frobnicate", "unknown command"),
        ("play b", "syntax error"),
        ("play green A1", "syntax error"),
        ("play b I3", "syntax error"),
        ("genmove b w", "syntax error"),
        ("boardsize five", "syntax error"),
        ("boardsize 4", "unacceptable size"),
        ("komi nan", "komi should lie between -400 and 400"),
        ("play b F1", "illegal move"),
        ("play b A0", "illegal move"),
        ("play b A1\nplay w A1", "illegal move"),
        ("play b A2\nplay b B1\nplay w A1", "illegal move"),
        ("play b A2\nplay b B1\nplay w B2\nplay w C1\nplay w A1\nplay b B1", "illegal move"),
        ("undo", "cannot undo"),
        ("set_free_handicap A1 B1\nundo", "cannot undo"),
        ("set_free_handicap A1 A1", "bad vertex list"),
        ("play b A1\nset_free_handicap C1 B1", "board not empty"),
        ("fixed_handicap 2", "invalid number of stones"),
        pytest.param("name " + "x" * 200_000, "line too long", id="long"),
    ],
)
def test_a_bad_command_gets_a_question_mark_and_the_engine_lives(commands, reply):
    *before, refusal, name = talk(f"{commands}\nname\n")
    assert (set(before) - {"="}, refusal, name) == (set(), f"? {reply}", "= surefoot")


WORDS = "play genmove undo komi boardsize fixed_handicap set_free_handicap showboard b w A1 B1 pass 5 9 -1 1e9 \n \n"


@settings(max_examples=100, deadline=None, database=None, derandomize=True)
@given(st.lists(st.sampled_from(WORDS.encode().split(b" ")) | st.binary(max_size=4), max_size=40))
def test_nothing_that_is_sent_ends_it(words):
    replies = talk(b" ".join(words) + b"\nname\n")
    assert replies[-1] == "= surefoot"
    assert {reply[0] for reply in replies} <= {"=", "?"}


def test_play_goes_on_after_two_passes_and_past_the_limit_of_self_play():
    assert talk("play b pass\nplay w pass\n" * 40 + "genmove b\n")[-1] == "= A1"


@needs_gnu_go
def test_handicap_stones_go_where_gnu_go_puts_them():
    with contextlib.closing(Opponent(f"{GNU_GO} --mode gtp", 60)) as engine:
        for size, stones in [(7, 4), (8, 3), *((size, stones) for size in (9, 13, 19) for stones in range(2, 10))]:
            commands = f"boardsize {size}", "clear_board", f"fixed_handicap {stones}"
            assert set(talk("\n".join(commands))[-1].split()[1:]) == set([*map(engine.ask, commands)][-1].split())


def test_the_command_plays_a_run_on_any_board_and_prints_only_replies(tmp_path):
    surefoot.train("go5", tmp_path, steps=0, **SMALL)
    commands = "genmove b\nboardsize 9\nplay b J9\ngenmove w\nquit\n"
    done = subprocess.run(
        [sys.executable, "-m", "surefoot", "gtp", tmp_path], input=commands, capture_output=True, text=True
    )
    assert (done.returncode, [reply[0] for reply in done.stdout.split("\n\n")[:-1]]) == (0, ["="] * 5)
    assert "not trained on 9x9" in done.stderr


def test_the_command_refuses_another_game(tmp_path):
    surefoot.train(TicTacToe, tmp_path, steps=0, **SMALL)
    with pytest.raises(surefoot.UsageError, match="not trained on Go"):
        CliRunner().invoke(app, ["gtp", str(tmp_path)], catch_exceptions=False)


def test_elfs_settings_are_explained_and_documented():
    page = (Path(__file__).parents[3] / "docs" / "go.md").read_text()
    for name, (meaning, here) in elf.SETTINGS.items():
        assert f"| `{name}` | {meaning} | {here} |" in page
        for topic in (name, "elf"):
            assert here in " ".join(CliRunner().invoke(app, ["explain", topic]).stdout.split())
