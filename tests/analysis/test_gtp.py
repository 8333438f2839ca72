import contextlib
import io
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import surefoot
from surefoot.analysis.gtp.engine import Engine
from surefoot.cli import app
from surefoot.search.one_game import Limits
from surefoot.tasks.go import elf
from surefoot.tasks.go.gtp_client import Opponent
from tests.analysis.analysts import analyst, first_legal, greedy
from tests.games import GNU_GO, SMALL, TicTacToe, diagram_table, needs_gnu_go


def talk(text, player=None, **options):
    replies = io.BytesIO()
    Engine(player or analyst(), **options).serve(
        io.BytesIO(text if isinstance(text, bytes) else text.encode()), replies
    )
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
        ("place_free_handicap 1", "invalid number of stones"),
        ("play b A1\nplace_free_handicap 2", "board not empty"),
        ("final_status_list asleep", "syntax error"),
        ("time_settings 1 nan 1", "syntax error"),
        ("kgs-time_settings hourglass 1 2 3", "syntax error"),
        ("time_left b inf 0", "syntax error"),
        ("kgs-rules chess", "unknown rules"),
        ("rectangular_boardsize 9 13", "unacceptable size"),
        ("lz-analyze b interval", "syntax error"),
        ("kata-analyze 10 colours true", "syntax error"),
        ("loadsgf nowhere", "cannot load file: nowhere cannot be read: No such file or directory."),
        pytest.param("name " + "x" * 200_000, "line too long", id="long"),
    ],
)
def test_a_bad_command_gets_a_question_mark_and_the_engine_lives(commands, reply):
    *before, refusal, name = talk(f"{commands}\nname\n")
    assert (set(before) - {"="}, refusal, name) == (set(), f"? {reply}", "= surefoot")


WORDS = "play genmove undo komi boardsize fixed_handicap set_free_handicap showboard b w A1 B1 pass 5 9 -1 1e9 \n \n"
WORDS += " lz-analyze kata-genmove_analyze allow avoid place_free_handicap final_score kgs-rules japanese"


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


SEKI = """
    . X . O X . X
    O X X O X X X
    O O O O X . .
    X X X X X O .
    O O O X X X X
    . . O O O O O
    . X . . . O .
"""
"""The two groups at the top left share their last liberties. F4 and B1 are dead."""


def setting_up(diagram):
    table = diagram_table(diagram)
    points = [
        (colour, point) for colour, stone in (("b", 1), ("w", -1)) for point in np.flatnonzero(table.stones == stone)
    ]
    return f"boardsize {table.size}\n" + "".join(f"play {colour} {table.vertex(point)}\n" for colour, point in points)


def test_dead_stones_and_seki_are_listed_and_counted_by_area_or_by_territory():
    asked = "final_status_list dead\nfinal_status_list seki\nfinal_score\nkgs-rules japanese\nfinal_score\n"
    dead, seki, by_area, _, by_territory = talk(f"komi 0.5\n{setting_up(SEKI)}{asked}")[-5:]
    assert set(dead.split()[1:]) == {"F4", "B1"}
    assert set(seki.split()[1:]) == {"B7", "B6", "C6", "A6", "A5", "B5", "C5", "D5", "D6", "D7"}
    assert (by_area, by_territory) == ("= W+1.5", "= W+3.5")


@pytest.mark.parametrize(
    ("rules", "command", "passes"),
    [("chinese", "genmove", True), ("chinese", "kgs-genmove_cleanup", False), ("tromp-taylor", "genmove", False)],
)
def test_it_answers_a_pass_with_a_pass_only_where_dead_stones_are_removed(rules, command, passes):
    assert (talk(f"kgs-rules {rules}\n{setting_up(SEKI)}play w pass\n{command} b\n")[-1] == "= pass") == passes
    assert talk(f"kgs-rules {rules}\nplay b C3\nplay w D3\nplay w pass\n{command} b\n")[-1] == "= A1"


@pytest.mark.parametrize("rules", ["tromp-taylor", "Chinese", "japanese", "aga", "new_zealand"])
def test_the_rules_that_it_gives_can_be_set_again(rules):
    given = talk(f"kata-set-rules {rules}\nkata-get-rules\n")[-1]
    assert talk(f"kata-set-rules {given[2:]}\nkata-get-rules\n") == ["=", given]


def test_the_score_is_an_estimate_until_both_have_passed():
    estimate, *_, count = talk("play b C3\nfinal_score\nplay w pass\nplay b pass\nfinal_score\n", analyst(greedy))[1:]
    assert (re.fullmatch(r"= W\+[67](\.5)?", estimate) is not None, count) == (True, "= B+17.5")


def test_white_is_paid_for_a_handicap_under_chinese_rules():
    replies = talk("set_free_handicap B2 D4 B4 D2\nfinal_score\nkgs-rules chinese\nfinal_score\n")
    assert replies[1::2] == ["= B+17.5", "= B+13.5"]


@pytest.mark.parametrize(("size", "stones", "placed"), [(5, 3, 3), (9, 2, 2), (9, 12, 12), (5, 20, 9)])
def test_free_handicap_stones_are_on_the_board_and_off_the_edge(size, stones, placed):
    _, reply, board = talk(f"boardsize {size}\nplace_free_handicap {stones}\nshowboard\n")
    assert len(set(reply.split()[1:])) == board.count("X") == placed
    assert not re.search(f"A|[A-Z]1\\b|{size}", reply)


def test_a_file_is_loaded_up_to_a_move_and_a_bad_one_changes_nothing(tmp_path):
    (tmp_path / "my game.sgf").write_text("(;SZ[7]KM[0.5]AB[bb][ff];W[dd];B[cc];W[ee])")
    (tmp_path / "bad.sgf").write_text("(;SZ[9];B[aa];W[aa])")
    replies = talk(f"loadsgf {tmp_path}/my game.sgf 2\nloadsgf {tmp_path}/bad.sgf\nget_komi\nprintsgf\ngenmove b\n")
    assert (replies[0], replies[1][:18], replies[2], replies[4]) == ("= black", "? cannot load file", "= 0.5", "= A1")
    assert re.search(r"AB\[bb\]\[ff\].*SZ\[7\];W\[dd\]\)", replies[3].replace("\n", ""))


@pytest.mark.parametrize(("below", "last"), [(0.02, "= resign"), (0, "= [A-E][1-5]")])
def test_it_resigns_on_the_third_hopeless_turn(below, last):
    stones = "".join(f"play w {vertex}\n" for vertex in ("B2", "C2", "D2", "B3", "C3", "D3", "C4"))
    *_, second, third = talk(stones + "genmove b\n" * 3, analyst(greedy), resign_below=below)
    assert second != "= resign"
    assert re.fullmatch(last, third)


def test_a_clock_takes_the_place_of_the_simulations(monkeypatch):
    player, given = analyst(simulations=7), []
    monkeypatch.setattr(player.search_on(5), "batches", lambda limits: given.append(limits) or iter(()))
    talk("genmove b\ntime_settings 0 10 1\ngenmove w\ntime_left b 4 1\ngenmove b\n", player)
    assert given[-3] == Limits(7)
    assert [limits.simulations for limits in given[-2:]] == [np.inf] * 2
    assert (given[-2].seconds <= 9.5, given[-1].seconds <= 3.5, given[-2].seconds > given[-1].seconds) == (True,) * 3


def first_info(commands, player):
    """Like a GUI: it reads one line of analysis, and then sends the next command."""
    (listen, say), (hear, answer) = os.pipe(), os.pipe()
    with os.fdopen(listen, "rb") as heard, os.fdopen(answer, "wb") as replies, os.fdopen(hear) as lines:
        engine = threading.Thread(target=Engine(player).serve, args=(heard, replies), daemon=True)
        engine.start()
        os.write(say, commands.encode())
        info = next(line for line in lines if line.startswith(("info", "?")))
        os.write(say, b"9 name\n")
        os.close(say)
        rest = (line for line in lines if not line.startswith("info"))
        assert [next(rest), next(rest)] == ["\n", "=9 surefoot\n"]
        engine.join()
    return info.strip()


def test_lz_analyze_goes_on_until_the_next_command():
    info = first_info("play b C3\n1 lz-analyze w interval 5 allow w A1:B2 1 avoid w A1 1\n", analyst(first_legal))
    move = r"info move (A2|B1|B2) visits \d+ winrate \d{1,5} prior \d+ lcb \d+ order \d pv \1( [A-E][1-5]| pass)*"
    assert all(re.fullmatch(move, part) for part in re.split(" (?=info)", info))


def test_kata_analyze_gives_the_movers_figures_and_ownership_from_the_top_left():
    stones = "komi 20\nplay w B4\nplay w B5\nplay b D2\nplay b D1\n"
    words = first_info(f"{stones}kata-analyze b 5 ownership true maxmoves 1\n", analyst(greedy)).split()
    ownership = np.array(words[words.index("ownership") + 1 :], float).reshape(5, 5)
    assert words.count("info") == 1
    assert float(words[words.index("winrate") + 1]) < 0.1
    assert float(words[words.index("scoreLead") + 1]) == pytest.approx(-20, abs=3)
    assert ownership[0, 1] < -0.5 < 0.5 < ownership[4, 3]


def test_genmove_analyze_ends_with_the_move_and_plays_it():
    reply, board = talk("3 lz-genmove_analyze b 50 minmoves 3\nshowboard\n")
    header, info, move = reply.splitlines()
    assert (header, info.count("info move"), move, board.count("X")) == ("=3", 3, "play A1", 1)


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
    page = (Path(__file__).parents[2] / "docs" / "go-elf.md").read_text()
    for name, (meaning, here) in elf.SETTINGS.items():
        assert f"| `{name}` | {meaning} | {here} |" in page
        for topic in (name, "elf"):
            assert here in " ".join(CliRunner().invoke(app, ["explain", topic]).stdout.split())


@pytest.mark.parametrize("command", ["genmove", "reg_genmove", "kata-genmove_analyze"])
def test_a_pass_wins_at_once_only_where_every_stone_counts_as_alive(command):
    """By the stones as they stand, White is ahead by the komi."""
    for rules, passes in (("tromp-taylor", True), ("chinese", False)):
        commands = f"kgs-rules {rules}\nplay b C3\nplay w A1\nplay b pass\n{command} w\n"
        assert talk(commands, analyst(simulations=200))[-1].endswith("pass") == passes


@pytest.mark.parametrize("rules", ["tromp-taylor", "chinese", "japanese", "aga", "new_zealand"])
def test_a_game_that_it_prints_is_loaded_with_its_rules_and_turn(rules, tmp_path):
    (tmp_path / "a.sgf").write_text("(;SZ[5]AB[bb][dd]PL[B])")
    *_, given, printed = talk(f"loadsgf {tmp_path}/a.sgf\nkgs-rules {rules}\nkata-get-rules\nprintsgf\n")
    (tmp_path / "b.sgf").write_text(printed[2:])
    assert "HA[2]" in printed
    assert talk(f"kgs-rules korean\nloadsgf {tmp_path}/b.sgf\nkata-get-rules\n")[1:] == ["= black", given]
