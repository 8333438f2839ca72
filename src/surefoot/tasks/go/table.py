"""One game as GTP and SGF see it: either colour may move at any time, and nothing but the players ends it."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from surefoot.errors import import_extra
from surefoot.tasks.go import rules
from surefoot.tasks.go.rule_sets import TROMP_TAYLOR, RuleSet

COLUMNS = "ABCDEFGHJKLMNOPQRSTUVWXYZ"
COLOURS = "bw"
"""By player."""


class IllegalMove(ValueError):
    """Says why."""


def result_text(margin: float) -> str:
    """As in SGF and GTP, from Black's lead."""
    return f"{'B' if margin > 0 else 'W'}+{abs(margin):g}" if margin else "0"


def usable_komi(komi: float) -> float:
    """Areas are whole numbers, so any fraction decides games as a half does. Raises ValueError."""
    if not abs(komi) <= rules.MAX_KOMI:
        raise ValueError(f"komi should lie between -{rules.MAX_KOMI} and {rules.MAX_KOMI}")
    return komi if komi.is_integer() else math.floor(komi) + 0.5


class Table:
    def __init__(self, board: rules.Board, komi: float, rule_set: RuleSet = TROMP_TAYLOR) -> None:
        self.board, self.komi, self.rules = board, komi, rule_set
        self.size, self.pass_action = board.size, board.size**2
        self.moves: list[tuple[int, int]] = []
        """Each a player and an action, since the last stones were set up."""
        self._states = [rules.new_state(board, komi, with_history=True)]

    def action(self, vertex: str) -> int:
        """That of `C3` or `pass`. Raises ValueError, which is an IllegalMove for a vertex off the board."""
        if vertex.lower() == "pass":
            return self.pass_action
        if not (parts := re.fullmatch(r"([a-hj-zA-HJ-Z])([0-9]{1,2})", vertex)):
            raise ValueError("it is not a vertex")
        row, column = int(parts[2]) - 1, COLUMNS.index(parts[1].upper())
        if not (0 <= row < self.size and column < self.size):
            raise IllegalMove("it is off the board")
        return row * self.size + column

    def vertex(self, action: int) -> str:
        row, column = divmod(action, self.size)
        return "pass" if action == self.pass_action else f"{COLUMNS[column]}{row + 1}"

    @property
    def passes(self) -> int:
        """In a row, just now."""
        return int(self._states[-1][rules.PASSES])

    @property
    def turn(self) -> int:
        """The player who is expected to move."""
        return int(self._states[-1][rules.TURN])

    @turn.setter
    def turn(self, player: int) -> None:
        self._states[-1][rules.TURN] = player

    @property
    def stones(self) -> np.ndarray:
        """[H, W]"""
        return rules.stones(self.board, self._states[-1]).copy()

    @property
    def handicap(self) -> int:
        """Black's stones before White's first move, if they are two or more."""
        first = rules.stones(self.board, self._states[0])
        opening = itertools.takewhile(lambda move: move[0] == 0 and move[1] != self.pass_action, self.moves)
        stones = int(first.sum()) + sum(1 for _ in opening)
        return stones if stones > 1 and first.min() != rules.WHITE else 0

    def set_up(self, black: Sequence[int], white: Sequence[int] = (), empty: Sequence[int] = ()) -> None:
        """Change those points, which cannot be undone. Raises IllegalMove. After a handicap it is White's turn."""
        state, stones = self._states[-1].copy(), self.stones
        for points, colour in ((empty, rules.EMPTY), (black, rules.BLACK), (white, rules.WHITE)):
            stones.flat[list(points)] = colour
        if not rules.set_stones(self.board, state, stones):
            raise IllegalMove("a chain has no liberty")
        if not state[rules.MOVES]:
            state[rules.TURN] = (stones == rules.BLACK).any() and not (stones == rules.WHITE).any()
        self.moves, self._states = [], [state]

    def position(self, player: int) -> np.ndarray:
        """The state with `player` to move. Its clock stands at half time, since the limit on moves is only ours."""
        state = self._states[-1].copy()
        state[rules.TURN] = player
        state[rules.PASSES] = min(self.passes, 1)
        state[rules.HALF_KOMI] = round(2 * (self.komi + self.rules.compensation(self.handicap)))
        state[rules.MOVES] = min(state[rules.MOVES], self.board.max_moves // 2)
        return state

    def position_to_search(self, player: int) -> np.ndarray:
        """Where dead stones are removed, a last pass is forgotten. To a search, one more would count them as alive."""
        state = self.position(player)
        if self.rules.removes_dead_stones:
            state[rules.PASSES] = 0
        return state

    def play(self, player: int, action: int) -> None:
        """Raises IllegalMove. Of repetitions only ko is refused, because rule sets differ about the longer ones."""
        state = self.position(player)
        if action != self.pass_action:
            if rules.stones(self.board, state).flat[action] != rules.EMPTY:
                raise IllegalMove("the point is taken")
            forgetful = state.copy()
            forgetful[rules.REMEMBERED] = 0
            if not rules.look(self.board, forgetful).legal[0, action]:
                raise IllegalMove("it is suicide")
        rules.look(self.board, state, action)
        if action != self.pass_action and len(self._states) > 1 and state[rules.HASH] == self._states[-2][rules.HASH]:
            raise IllegalMove("it retakes a ko")
        self.moves.append((player, action))
        self._states.append(state)

    def undo(self) -> None:
        self.moves.pop()
        self._states.pop()

    def resume(self) -> None:
        """Forget the last passes."""
        self._states[-1][rules.PASSES] = 0

    def margin(self, dead: list[int] | None = None) -> float:
        """Black's lead by area, once the stones on the `dead` points are taken off."""
        state = self.position(0)
        rules.stones(self.board, state).flat[dead or []] = rules.EMPTY
        return rules.black_lead(self.board, state)

    def count(self, dead: list[int]) -> float:
        """Black's lead by the table's rules. Territory and prisoners are area, less every stone that was placed."""
        if not self.rules.by_territory:
            return self.margin(dead)
        placed = rules.stones(self.board, self._states[0]).sum()
        placed += sum(1 - 2 * player for player, action in self.moves if action != self.pass_action)
        return float(self.margin(dead) + self.rules.compensation(self.handicap) - placed)

    def diagram(self) -> str:
        marks, size = {rules.BLACK: "X", rules.WHITE: "O", rules.EMPTY: "."}, self.size
        stones = rules.stones(self.board, self._states[-1])
        rows = [f"{row + 1:2} " + " ".join(marks[stone] for stone in stones[row]) for row in reversed(range(size))]
        return "\n".join([*rows, "   " + " ".join(COLUMNS[:size])])

    def sgf(self, **properties: Any) -> bytes:
        """The record, with those properties at its root."""
        record = import_extra("sgfmill.sgf", "go").Sgf_game(self.size)
        first = rules.stones(self.board, self._states[0])
        known: dict[str, Any] = {"KM": self.komi, "RU": self.rules.name}
        if self.handicap:
            known["HA"] = self.handicap
        if first.any() and not self.moves:
            known["PL"] = COLOURS[self.turn]
        for name, value in (known | properties).items():
            record.get_root().set(name, value)
        record.get_root().set_setup_stones(
            *({*map(tuple, np.argwhere(first == each))} for each in (rules.BLACK, rules.WHITE))
        )
        for player, action in self.moves:
            point = None if action == self.pass_action else divmod(action, self.size)
            record.extend_main_sequence().set_move(COLOURS[player], point)
        return record.serialise()
