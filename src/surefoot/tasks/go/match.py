"""A match against a GTP engine, with each game played out, counted by area and saved as SGF.

Most engines pass while dead stones are on the board, and our count would take those for alive. So after two passes,
play resumes with `kgs-genmove_cleanup`, which captures them. An engine without that is taken at its word on which
stones are dead.
"""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from surefoot.envs.game import Outcome
from surefoot.errors import EnvError, import_extra
from surefoot.output import write_output
from surefoot.tasks.go import rules
from surefoot.tasks.go.gtp_client import EngineFailed, Opponent
from surefoot.tasks.go.table import COLOURS, Table, result_text

CLEANUP, STATUS = "kgs-genmove_cleanup", "final_status_list"
MOVES_FOR_EACH_POINT = 8
"""A game that is still going on after this many is counted as it stands."""


class Referee:
    """Of one game."""

    def __init__(self, table: Table, engine: Opponent, choose: Callable[[np.ndarray], int], we_are: int) -> None:
        self.table, self._engine, self._choose, self._we_are = table, engine, choose, we_are
        self._can_clean, self._asking = engine.knows(CLEANUP), "genmove"
        for command in (f"boardsize {table.size}", "clear_board", f"komi {table.komi:g}"):
            engine.ask(command)

    def play(self, opening: list[int]) -> float | None:
        """Black's lead at the end, or None if the engine resigned and cannot be made to play on."""
        table = self.table
        for action in opening:
            self._tell(action)
        while table.passes < 2 and len(table.moves) < MOVES_FOR_EACH_POINT * table.size**2:
            if self._player == self._we_are:
                self._tell(self._choose(table.position(self._we_are)))
            elif not self._engine_moves():
                return None
            if table.passes == 2 and self._can_clean and self._asking != CLEANUP:
                self._asking = CLEANUP
                table.resume()
        if self._can_clean or not self._engine.knows(STATUS):
            return table.margin()
        dead = self._engine.ask(f"{STATUS} dead")
        try:
            return table.margin([point for point in map(table.action, dead.split()) if point != table.pass_action])
        except ValueError:
            raise EngineFailed(f"gave {dead[:100]!r} as the dead stones") from None

    @property
    def _player(self) -> int:
        return len(self.table.moves) % 2

    def _tell(self, action: int) -> None:
        self._engine.ask(f"play {COLOURS[self._player]} {self.table.vertex(action)}")
        self.table.play(self._player, action)

    def _engine_moves(self) -> bool:
        vertex = self._engine.ask(f"{self._asking} {COLOURS[self._player]}")
        if vertex.lower() == "resign":
            plays_on, self._asking = self._can_clean and self._asking != CLEANUP, CLEANUP
            return plays_on
        try:
            self.table.play(self._player, self.table.action(vertex))
        except ValueError as reason:
            move = len(self.table.moves) + 1
            raise EngineFailed(f"played {vertex[:20]!r} as move {move}, which is illegal: {reason}") from None
        return True


def play_match(
    board: rules.Board,
    komi: float,
    command: str,
    choose: Callable[[np.ndarray], int],
    games: list[tuple[list[int], int]],
    folder: Path,
    *,
    seconds: float,
) -> Iterator[Outcome]:
    """Each of `games` is an opening and our player. The engine may take `seconds` over one reply."""
    import_extra("sgfmill", "go")
    played = won = 0
    with contextlib.closing(Opponent(command, seconds)) as engine:
        try:
            name = " ".join(f"{engine.ask('name')} {engine.ask('version')}".split())[:100]
            for opening, we_are in games:
                table = Table(board, komi)
                margin = Referee(table, engine, choose, we_are).play(opening)
                side = 1 - 2 * we_are
                black, white = ("surefoot", name)[::side]
                verdict = f"{COLOURS[we_are].upper()}+R" if margin is None else result_text(margin)
                write_output(folder / f"{played + 1:04d}.sgf", table.sgf(PB=black, PW=white, RE=verdict))
                result = 1.0 if margin is None else side * rules.result(board, margin)
                played, won = played + 1, won + (result > 0)
                yield Outcome(result, len(table.moves), None if margin is None else side * margin)
        except EngineFailed as failure:
            kept = f" Of {played} finished games we won {won}; they are in {folder}" if played else ""
            raise EnvError(f"The match ended in game {played + 1}: {command} {failure}.{kept}") from None
