import gzip
import tarfile
import zipfile

import numpy as np
import pytest

import surefoot
from surefoot.tasks.go import rules
from surefoot.tasks.go.records.sgf import read_game
from surefoot.tasks.go.table import Table
from tests.games import diagram_table, go

GAME = "(;SZ[5]KM[0.5]RE[W+R];B[cc];W[bd];B[dd])"
MOVES = [12, 6, 8]


def record(tmp_path, data):
    (tmp_path / "a.sgf").write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_game(tmp_path / "a.sgf")


def moves_of(found):
    return [move.action for move in found.replay(Table(go(found.size).board, found.komi))]


def collection(tmp_path, **files):
    for name, text in files.items():
        (tmp_path / f"{name}.sgf").write_text(text)
    return go().recordings(tmp_path)


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + GAME.replace(";", "\r\n;").encode(),
        GAME.encode("utf-16"),
        f"From: a friend\n\n{GAME}\n-- \n",
        "(;SiZe[5];Black[cc];White[bd];Black[dd])",
        "(;SZ[5:5];B[cc](;W[bd](;B[dd])(;B[aa]))(;W[ee]))",
        "(;SZ[5]CA[nonsense];B[cc];C[no move];W[bd];B[dd])",
    ],
    ids=["bom", "utf-16", "mail", "long names", "variations", "odd nodes"],
)
def test_a_file_as_people_save_it_gives_the_same_moves(data, tmp_path):
    assert moves_of(record(tmp_path, data)) == MOVES


@pytest.mark.parametrize(
    ("name", "encoding", "label"),
    [
        ("本因坊秀策の十", "cp932", "Shift_JIS"),
        ("本因坊秀策の十", "cp932", ""),
        ("本因坊秀策の十", "cp932", "UTF-8"),
        ("聂卫平", "gbk", "gb2312"),
        ("柯洁 古力 黑棋好", "gbk", ""),
        ("孔杰", "gbk", ""),
        ("이창호", "cp949", "EUC-KR"),
        ("이창호", "cp949", ""),
        ("Александр Динерштейн", "cp1251", ""),
        ("許功", "big5", "Big5"),
        ("José", "latin-1", ""),
        ("柯洁", "utf-8", "ISO-8859-1"),
    ],
)
def test_old_encodings_lose_no_move_and_no_name(name, encoding, label, tmp_path):
    """The second byte of 十 and of 功 is a backslash."""
    text = f"(;SZ[5]{f'CA[{label}]' if label else ''}PB[{name}];B[cc]C[{name}];W[bd];B[dd])"
    found = record(tmp_path, text.encode(encoding))
    assert (moves_of(found), found.text("PB")) == (MOVES, name)


@pytest.mark.parametrize(
    ("text", "komi"),
    [
        ("", 0),
        ("KM[]", 0),
        ("KM[6,5]", 6.5),
        ("KM[375]", 7.5),
        ("KM[650]", 6.5),
        ("KM[2.75]", 5.5),
        ("KM[6.75]", 6.5),
        ("KM[.5]", 0.5),
        ("KM[6目半]", 6.5),
        ("KM[5 1/2]", 5.5),
    ],
)
def test_komi_as_servers_write_it_and_a_board_of_19_by_default(text, komi, tmp_path):
    found = record(tmp_path, f"(;{text};B[tt];W[])")
    assert (found.komi, moves_of(found)) == (komi, [361, 361])


def test_each_game_that_cannot_be_used_is_named_with_its_reason(tmp_path):
    bad = {
        "big": ("(;B[cc])", "is on 19x19"),
        "chess": ("(;GM[3])", "is not a game of Go"),
        "cut": (GAME[:-5], "is not SGF, or is cut short"),
        "empty": ("(;SZ[5])", "has no moves"),
        "later": ("(;SZ[5];B[cc];AW[aa];W[bb])", "adds or removes stones"),
        "oblong": ("(;SZ[5:7])", "is on a board of 5:7"),
        "off": ("(;SZ[5];B[cc];W[kk])", "not on the board, after move 1"),
        "same": (GAME, "repeats good.sgf#1"),
        "stifled": ("(;SZ[5]AB[aa]AW[ab][ba];B[cc])", "without liberties"),
        "taken": ("(;SZ[5];B[cc];W[cc])", "C3 as move 2, and the point is taken"),
    }
    found = collection(tmp_path, good=GAME + "(;SZ[5];B[aa])", **{name: text for name, (text, _) in bad.items()})
    assert [game.name for game in found.games] == ["good.sgf#1", "good.sgf#2"]
    assert [name for name, _ in found.unusable] == [f"{name}.sgf" for name in bad]
    for (_, reason), (_, expected) in zip(found.unusable, bad.values(), strict=True):
        assert expected in reason


def test_handicaps_results_and_missing_passes(tmp_path):
    a, b, c, d = collection(
        tmp_path,
        a="(;SZ[5]HA[2]AB[bb][dd]RE[B+2.5];W[cc])",
        b="(;SZ[5]HA[2]RE[W+Resign];B[bb];B[dd];W[cc])",
        c="(;SZ[5]RE[W+T];B[aa];W[bb];W[cc])",
        d="(;SZ[5]RE[Jigo];B[aa];W[];B[])",
    ).games
    assert (a.start[rules.TURN], a.actions.tolist(), a.result > 0) == (1, [12, 25, 25], True)
    assert (b.actions.tolist(), b.result < 0) == ([8, 12], True)
    assert (c.actions.tolist(), c.shown.tolist(), c.result) == ([20, 16, 25, 12], [True, True, False, True], None)
    assert (d.actions.tolist(), d.result) == ([20, 25, 25], 0)


def test_archives_are_read_and_a_damaged_one_is_named(tmp_path):
    (tmp_path / "a.SGF").write_text(GAME)
    with tarfile.open(tmp_path / "b.tar.gz", "w:gz") as tar:
        tar.add(tmp_path / "a.SGF", "games/b.sgf")
        tar.add(tmp_path / "a.SGF", "games/._b.sgf")
    with zipfile.ZipFile(tmp_path / "c.zip", "w") as archive:
        archive.writestr("c.sgf.gz", gzip.compress(GAME.encode()))
    (tmp_path / "d.zip").write_bytes(b"PK")
    for name in ("a.SGF", "b.tar.gz", "c.zip"):
        (game,), unusable = go().recordings(tmp_path / name)
        assert (game.actions.tolist(), unusable) == (MOVES, [])
    assert [name for name, _ in go().recordings(tmp_path).unusable] == [
        "b.tar.gz/games/b.sgf",
        "c.zip/c.sgf.gz",
        "d.zip",
    ]
    with pytest.raises(surefoot.UsageError, match="does not exist"):
        go().recordings(tmp_path / "e")


def test_random_games_find_the_dead_stone():
    table = diagram_table("""
        . X . X O . O
        X X X X O O O
        . . . X O . .
        . O . X O . .
        . . . X O O O
        X X X X O . .
        . X . X O . .
    """)
    np.testing.assert_allclose(go(7).likely_ownership(table.position(0)), [[1] * 4 + [-1] * 3] * 7, atol=0.3)
