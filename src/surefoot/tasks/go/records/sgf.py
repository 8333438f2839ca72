"""The main line of an SGF game, and what its root says of it."""

import contextlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from surefoot.errors import UsageError, import_extra
from surefoot.tasks.go.records.encodings import parse
from surefoot.tasks.go.rules import MAX_SIZE, MIN_SIZE
from surefoot.tasks.go.table import COLOURS, IllegalMove, Table, usable_komi

MAX_FILE_BYTES, MAX_NODES = 2**28, 5000
_KOMI = re.compile(r"(?P<number>[-+]?(\d{1,4}([.,]\d+)?|[.,]\d+))(?P<half>\s*(目半|집\s*반|½|1/2))?")
_KOMIS_IN_STONES = (2.25, 2.75, 3.25, 3.75)
"""Chinese records count in stones, each of which is two points."""


class Unusable(Exception):
    """Says why, as the rest of a sentence about a game."""


class Move(NamedTuple):
    player: int
    action: int
    node: Any
    """sgfmill's"""


@dataclass(frozen=True)
class GameRecord:
    sgf: Any
    """sgfmill's `Sgf_game`"""

    @property
    def size(self) -> int:
        return self.sgf.get_size()

    def text(self, name: str) -> str:
        """A property of the root, or "" if there is none."""
        root = self.sgf.get_root()
        simple = import_extra("sgfmill.sgf_grammar", "go").simpletext_value
        return simple(root.get_raw(name)).decode(errors="replace").strip() if root.has_property(name) else ""

    @property
    def has_komi(self) -> bool:
        return bool(_KOMI.match(self.text("KM")))

    @property
    def komi(self) -> float:
        """In points, and 0 if the file gives none."""
        if not (found := _KOMI.match(self.text("KM"))):
            return 0.0
        komi = float(found["number"].replace(",", ".")) + bool(found["half"]) / 2
        if abs(komi) >= 200 and komi % 25 == 0:  # The Fox server writes hundredths.
            komi /= 100
        if abs(komi) in _KOMIS_IN_STONES:
            komi *= 2
        try:
            return usable_komi(komi)
        except ValueError:
            raise Unusable(f"has a komi of {komi:g}") from None

    @property
    def lead(self) -> float | None:
        """Black's at the end: infinite after a resignation, and None if the board did not decide the game."""
        text = self.text("RE").upper().replace(" ", "")
        if text in ("0", "DRAW", "JIGO"):
            return 0.0
        if not (found := re.match(r"([BW])\+(\d+([.,]\d+)?|R|$)", text)):
            return None
        points = float(found[2].replace(",", ".")) if found[2][:1].isdigit() else math.inf
        return points if found[1] == "B" else -points

    def replay(self, table: Table) -> Iterator[Move]:
        """Play the main line on an empty `table`. Each move is given just before it is played. Raises Unusable."""
        nodes, number = self.sgf.get_main_sequence(), 0
        if len(nodes) > MAX_NODES:
            raise Unusable(f"has over {MAX_NODES:,} moves")
        for node in nodes:
            try:
                stones, (colour, point) = node.get_setup_stones(), node.get_move()
            except ValueError:
                raise Unusable(f"names a point that is not on the board, after move {number}") from None
            if any(stones):
                try:
                    table.set_up(*([row * self.size + column for row, column in each] for each in stones))
                except IllegalMove:
                    raise Unusable(f"sets up stones without liberties, after move {number}") from None
            if node.has_property("PL"):
                with contextlib.suppress(ValueError):
                    table.turn = COLOURS.index(node.get("PL"))
            if colour is None:
                continue
            action, number = table.pass_action if point is None else point[0] * self.size + point[1], number + 1
            yield Move(COLOURS.index(colour), action, node)
            try:
                table.play(COLOURS.index(colour), action)
            except IllegalMove as reason:
                raise Unusable(f"has {table.vertex(action)} as move {number}, and {reason}") from None


def trees_in(data: bytes) -> list[Any]:
    """One for each game of a file. Raises Unusable."""
    if len(data) > MAX_FILE_BYTES:
        raise Unusable(f"is over {MAX_FILE_BYTES >> 20} MB")
    try:
        return parse(data)
    except ValueError as error:
        raise Unusable(f"is not SGF, or is cut short ({error})") from None


def record_of(tree: Any) -> GameRecord:
    """Raises Unusable."""
    root = tree.sequence[0]
    if root.get("GM", [b"1"])[0].strip() not in (b"1", b""):
        raise Unusable("is not a game of Go")
    sides = root.get("SZ", [b""])[0].decode(errors="replace").replace(" ", "") or "19"
    width, _, height = sides.partition(":")
    if width not in map(str, range(MIN_SIZE, MAX_SIZE + 1)) or height not in ("", width):
        raise Unusable(f"is on a board of {sides[:20]}, and boards are square, from {MIN_SIZE} to {MAX_SIZE}")
    root["SZ"], root["CA"] = [width.encode()], [b"UTF-8"]
    return GameRecord(import_extra("sgfmill.sgf", "go").Sgf_game.from_coarse_game_tree(tree))


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn what is wrong with the file into a UsageError."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except Unusable as reason:
        raise UsageError(f"{path} {reason}.") from None


def read_game(path: Path, number: int | None = None) -> GameRecord:
    """The game of that `number` in a file, counted from 1, or else its only one."""
    with blaming(path), path.open("rb") as file:
        trees = trees_in(file.read(MAX_FILE_BYTES + 1))
        if not 1 <= (number or 1) <= len(trees) or (number is None and len(trees) > 1):
            raise Unusable(f"holds {len(trees)} game{'s' * (len(trees) > 1)}. Choose one with --game")
        return record_of(trees[(number or 1) - 1])
