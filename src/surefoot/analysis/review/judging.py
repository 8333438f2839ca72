"""Searches each position of a game, and finds the moves that lost the most."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefoot.analysis.analyst import Analyst
from surefoot.search.analysis import Analysis
from surefoot.tasks.go import rules
from surefoot.tasks.go.records.sgf import GameRecord, Move
from surefoot.tasks.go.rule_sets import CHINESE, JAPANESE, rule_set
from surefoot.tasks.go.table import Table

POINTS_FOR_THE_GAME = 20.0
"""Mistakes are ranked by the points that they lose, plus this many for the whole chance of winning."""
LEAST_MISTAKE = 1.0
TERRITORY_KOMIS = (0.0, 4.5, 5.5, 6.5)
"""A record that names no rules is taken to be Japanese if it has one of these."""
NAMES = ("Black", "White")


@dataclass(frozen=True)
class Turn:
    """A position, and the move that was made in it."""

    stones: np.ndarray
    """[H, W]"""
    player: int
    move: Move | None
    """None at the end of the game."""
    analysis: Analysis
    ownership: np.ndarray | None
    """[H x W] for Black"""

    @property
    def black_wins(self) -> float:
        return abs(self.player - self.analysis.best.win_chance)

    @property
    def black_lead(self) -> float:
        return (1 - 2 * self.player) * self.analysis.best.margin


@dataclass(frozen=True)
class Mistake:
    number: int
    """Of the move, from 1."""
    chance_lost: float
    points_lost: float

    @property
    def size(self) -> float:
        return self.points_lost + POINTS_FOR_THE_GAME * self.chance_lost


@dataclass(frozen=True)
class Review:
    record: GameRecord
    table: Table
    turns: list[Turn]
    knows_margin: bool
    notes: list[str]
    unjudged: set[int]
    """Numbers of moves."""

    def loss(self, number: int) -> Mistake:
        """What a move cost its player. The search's own choice costs nothing, whatever the next search thinks.

        Nor does a handicap stone that is written as a move, or a move after which the record changes the board.
        """
        before, after = self.turns[number - 1 : number + 1]
        assert before.move is not None
        is_free = before.move.action == before.analysis.best.action or number in self.unjudged
        side = 0 if is_free else 1 - 2 * before.player
        chance, points = before.black_wins - after.black_wins, before.black_lead - after.black_lead
        return Mistake(number, max(0.0, side * chance), max(0.0, side * points))

    def mistakes(self, most: int) -> list[Mistake]:
        """The largest first."""
        losses = sorted(map(self.loss, range(1, len(self.turns))), key=lambda mistake: -mistake.size)
        return [mistake for mistake in losses[:most] if mistake.size >= LEAST_MISTAKE]

    def cost_text(self, mistake: Mistake) -> str:
        chance = f"{mistake.chance_lost:.0%} of the chance to win"
        return f"{mistake.points_lost:.1f} points and {chance}" if self.knows_margin else chance


def _notes(record: GameRecord, analyst: Analyst) -> list[str]:
    missing = "" if record.has_komi else "The file gives no komi, so it is taken to be 0."
    return [note for note in (missing, analyst.caveat(record.komi)) if note]


def _unjudged(record: GameRecord) -> set[int]:
    numbers, colours = set(), ""
    for node in record.sgf.get_main_sequence():
        if node.has_setup_stones():
            numbers.add(len(colours))
        colours += node.get_move()[0] or ""
    opening = len(colours) - len(colours.lstrip("b"))
    return numbers | set(range(1, opening + 1) if opening > 1 else ())


def review_game(analyst: Analyst, record: GameRecord, track: Callable[[Sequence[Any]], Iterable[Any]] = iter) -> Review:
    """`track` is given the positions, to show the progress. Raises Unusable before any is searched."""
    search = analyst.search_on(record.size)
    counting = rule_set(record.text("RU")) or (JAPANESE if record.komi in TERRITORY_KOMIS else CHINESE)
    table = analyst.new_table(record.size, record.komi, counting)
    positions: list[tuple[np.ndarray, Move | None]] = [
        (table.position_to_search(move.player), move) for move in record.replay(table)
    ]
    positions.append((table.position_to_search(table.turn), None))
    turns = []
    for state, move in track(positions):
        player, analysis = int(state[rules.TURN]), search.analyse(state, analyst.limits)
        ownership = (1 - 2 * player) * search.ownership() if search.knows_ownership else None
        turns.append(Turn(rules.stones(table.board, state), player, move, analysis, ownership))
    return Review(record, table, turns, search.knows_margin, _notes(record, analyst), _unjudged(record))
