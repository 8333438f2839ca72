"""Our side of the Go Text Protocol, version 2: an engine that GUIs and referees can drive."""

import inspect
import math
import re
from collections.abc import Callable
from typing import BinaryIO

import numpy as np

from surefoot import __version__
from surefoot.errors import SurefootError
from surefoot.tasks.go import rules
from surefoot.tasks.go.game import MAX_KOMI, MAX_SIZE, MIN_SIZE, Go
from surefoot.tasks.go.table import IllegalMove, Table, result_text

Loader = Callable[[int], tuple[Go, Callable[[np.ndarray], int]]]
"""From a board size to the game on it, and to what chooses a move there."""
MAX_LINE = 65_536
_PLAYERS = {"b": 0, "black": 0, "w": 1, "white": 1}


class Refused(Exception):
    """The text of a `?` reply. GTP fixes most of them."""


def _player(colour: str) -> int:
    if colour.lower() not in _PLAYERS:
        raise ValueError
    return _PLAYERS[colour.lower()]


def star_points(size: int, stones: int) -> list[int]:
    """GTP's fixed handicap."""
    if not 2 <= stones <= (0 if size < 7 else 9 if size % 2 and size > 7 else 4):
        raise Refused("invalid number of stones")
    low, middle = 2 if size < 13 else 3, size // 2
    high = size - 1 - low
    points = [(low, low), (high, high), (high, low), (low, high), (middle, low), (middle, high), (low, middle)]
    points.append((high, middle))
    chosen = [*points[: stones - 1], (middle, middle)] if stones % 2 and stones > 4 else points[:stones]
    return [row * size + column for row, column in chosen]


class Engine:
    def __init__(self, load: Loader, size: int) -> None:
        self._load, self._handicap = load, 0
        go, self._choose = load(size)
        self._table = Table(go.board, go.options.komi)
        self._commands: dict[str, Callable[..., str | None]] = {
            "protocol_version": lambda: "2",
            "name": lambda: "surefoot",
            "version": lambda: __version__,
            "known_command": lambda name: str(name in self._commands).lower(),
            "list_commands": lambda: "\n".join(self._commands),
            "quit": lambda: None,
            "boardsize": self._boardsize,
            "clear_board": lambda: self._clear(self._table.board),
            "komi": self._komi,
            "play": self._play,
            "genmove": self._genmove,
            "kgs-genmove_cleanup": self._cleanup,
            "undo": self._undo,
            "fixed_handicap": self._fixed_handicap,
            "set_free_handicap": self._set_free_handicap,
            "final_score": lambda: result_text(self._table.margin()),
            "showboard": lambda: f"\n{self._table.diagram()}",
        }

    def serve(self, commands: BinaryIO, replies: BinaryIO) -> None:
        """Until `quit`, or the end of the input."""
        while line := commands.readline(MAX_LINE):
            rest, too_long = line, False
            while len(rest) == MAX_LINE and not rest.endswith(b"\n"):
                rest, too_long = commands.readline(MAX_LINE), True
            text = re.sub(r"[\x00-\x08\x0a-\x1f\x7f]", "", line.decode("utf-8-sig", "replace"))
            if not (words := text.partition("#")[0].split()):
                continue
            number = words.pop(0) if re.fullmatch("[0-9]+", words[0]) else ""
            sign, reply = ("?", "line too long") if too_long else self._answer(words)
            replies.write(f"{sign}{number} {reply}\n\n".encode())
            replies.flush()
            if (sign, words) == ("=", ["quit"]):
                return

    def _answer(self, words: list[str]) -> tuple[str, str]:
        if not words or words[0] not in self._commands:
            return "?", "unknown command"
        command, arguments = self._commands[words[0]], words[1:]
        try:
            inspect.signature(command).bind(*arguments)
        except TypeError:
            return "?", "syntax error"
        try:
            return "=", command(*arguments) or ""
        except IllegalMove:
            return "?", "illegal move"
        except ValueError:
            return "?", "syntax error"
        except (Refused, SurefootError) as error:
            return "?", " ".join(str(error).split())  # An empty line would end the reply.

    def _clear(self, board: rules.Board) -> None:
        self._table = Table(board, self._table.komi)
        self._handicap = 0

    def _boardsize(self, size: str) -> None:
        if not MIN_SIZE <= int(size) <= MAX_SIZE:
            raise Refused("unacceptable size")
        board = self._table.board
        if int(size) != board.size:
            go, self._choose = self._load(int(size))
            board = go.board
        self._clear(board)

    def _komi(self, points: str) -> None:
        komi = float(points)
        if not abs(komi) <= MAX_KOMI:
            raise Refused(f"komi should lie between -{MAX_KOMI} and {MAX_KOMI}")
        # Areas are whole numbers, so any fraction decides games as a half does.
        self._table.komi = komi if komi.is_integer() else math.floor(komi) + 0.5

    def _play(self, colour: str, vertex: str) -> None:
        self._table.play(_player(colour), self._table.action(vertex))

    def _genmove(self, colour: str) -> str:
        action = self._choose(self._table.position(_player(colour)))
        self._table.play(_player(colour), action)
        return self._table.vertex(action)

    def _cleanup(self, colour: str) -> str:
        """The network learned to count every stone as alive, so it takes the dead ones off in any case."""
        if self._table.passes > 1:
            self._table.resume()
        return self._genmove(colour)

    def _undo(self) -> None:
        if len(self._table.moves) <= self._handicap:
            raise Refused("cannot undo")
        self._table.undo()

    def _fixed_handicap(self, stones: str) -> str:
        vertices = [self._table.vertex(point) for point in star_points(self._table.size, int(stones))]
        self._set_free_handicap(*vertices)
        return " ".join(vertices)

    def _set_free_handicap(self, *vertices: str) -> None:
        table = self._table
        if rules.stones(table.board, table.position(0)).any():
            raise Refused("board not empty")
        points = {table.action(vertex) for vertex in vertices} - {table.pass_action}
        if not 2 <= len(points) == len(vertices) < table.size**2:
            raise Refused("bad vertex list")
        for point in sorted(points):
            table.play(0, point)
        self._handicap = len(table.moves)
