"""The commands of `surefoot gtp`."""

import copy
import functools
import json
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from surefoot import __version__
from surefoot.analysis import counting
from surefoot.analysis.analyst import Analyst
from surefoot.analysis.gtp.clock import Clock, clock_for
from surefoot.analysis.gtp.handicaps import free_points, star_points
from surefoot.analysis.gtp.info import Request, info_line, read_request
from surefoot.analysis.gtp.protocol import MAX_LINE, Commands, Refused, player_of, serve
from surefoot.analysis.inbox import Inbox
from surefoot.errors import UsageError
from surefoot.search.analysis import Candidate
from surefoot.search.one_game import Limits
from surefoot.tasks.go.records.sgf import blaming, read_game
from surefoot.tasks.go.rule_sets import FREE_STONES, rule_set
from surefoot.tasks.go.rules import MAX_SIZE, MIN_SIZE
from surefoot.tasks.go.table import Table, result_text, usable_komi

RESIGN_BELOW = 0.02
HOPELESS_TURNS, HOPELESS_POINTS = 3, 2.0
"""It resigns after so many turns in a row below the threshold, and never a game that it expects to be closer."""
EARLIEST_RESIGNATION = 0.25
"""As the share of the board that stones cover. With a handicap, White is meant to be behind for twice as long."""
TIME_SYSTEMS = ("none", "absolute", "byoyomi", "canadian", "fischer")
_log = logging.getLogger("surefoot")


class Engine:
    def __init__(self, analyst: Analyst, name: str = "surefoot", resign_below: float = RESIGN_BELOW) -> None:
        self._analyst, self._name, self._resign_below = analyst, name, resign_below
        self._time_settings = Clock()
        self._start(analyst.new_table(analyst.size, analyst.komi))

    def _commands(self) -> Commands:
        commands: Commands = {
            "protocol_version": lambda: "2",
            "name": lambda: self._name,
            "version": lambda: __version__,
            "known_command": lambda name: str(name in commands).lower(),
            "list_commands": lambda: "\n".join(commands),
            "quit": lambda: None,
            "boardsize": self._boardsize,
            "rectangular_boardsize": self._boardsize,
            "clear_board": lambda: self._start(self._new_table(self._table.size)),
            "komi": self._komi,
            "get_komi": lambda: f"{self._table.komi:g}",
            "play": lambda colour, vertex: self._table.play(player_of(colour), self._table.action(vertex)),
            "undo": self._undo,
            "genmove": lambda colour: self._genmove(colour, cleans_up=False),
            "reg_genmove": self._suggest,
            "kgs-genmove_cleanup": lambda colour: self._genmove(colour, cleans_up=True),
            "fixed_handicap": lambda stones: self._handicap(star_points(self._table.size, int(stones))),
            "place_free_handicap": lambda stones: self._handicap(free_points(self._search, self._table, int(stones))),
            "set_free_handicap": self._set_free_handicap,
            "loadsgf": self._loadsgf,
            "printsgf": lambda: self._table.sgf().decode().strip(),
            "showboard": lambda: f"\n{self._table.diagram()}",
            "final_score": lambda: result_text(counting.final_lead(self._search, self._table)),
            "final_status_list": self._final_status_list,
            "time_settings": lambda main, period, stones: self._set_time("canadian", main, period, stones),
            "kgs-time_settings": self._set_time,
            "kata-time_settings": self._set_time,
            "kata-list_time_settings": lambda: " ".join(TIME_SYSTEMS),
            "time_left": self._time_left,
            "kgs-rules": self._set_rules,
            "kata-set-rules": self._set_rules,
            "kata-get-rules": self._get_rules,
            "lz-analyze": functools.partial(self._analyze, False),
            "kata-analyze": functools.partial(self._analyze, True),
            "lz-genmove_analyze": functools.partial(self._genmove_analyze, False),
            "kata-genmove_analyze": functools.partial(self._genmove_analyze, True),
            "stop": lambda: None,
            "clear_cache": lambda: self._search.forget(),
        }
        return commands

    def serve(self, commands: BinaryIO, replies: BinaryIO) -> None:
        self._warm_up()
        self._inbox = Inbox(commands, MAX_LINE)
        serve(self._commands(), self._inbox, replies)

    def _warm_up(self) -> None:
        """Compile all that a move needs, before any clock runs."""
        state = self._table.position(0)
        self._search.analyse(state, Limits(simulations=1))
        self._search.ownership(self._search.analysis().best.action)
        if not self._search.knows_ownership:
            self._search.game.likely_ownership(state)
        self._search.forget()

    def _new_table(self, size: int) -> Table:
        return self._analyst.new_table(size, self._table.komi, self._table.rules)

    def _start(self, table: Table) -> None:
        self._table, self._search = table, self._analyst.search_on(table.size)
        self._search.forget()
        self._clocks = [copy.copy(self._time_settings) for _ in range(2)]
        self._hopeless_turns = [0, 0]

    def _boardsize(self, width: str, height: str | None = None) -> None:
        sides = {int(side) for side in (*width.split(":"), height or width.split(":")[0])}
        if len(sides) > 1 or not MIN_SIZE <= (size := sides.pop()) <= MAX_SIZE:
            raise Refused("unacceptable size")
        try:
            self._start(self._new_table(size))
        except UsageError as error:
            _log.warning("%s", error)
            raise Refused("unacceptable size") from None

    def _komi(self, points: str) -> None:
        komi = float(points)
        try:
            self._table.komi = usable_komi(komi)
        except ValueError as error:
            raise Refused(str(error)) from None
        if caveat := self._analyst.caveat(self._table.komi):
            _log.warning("%s", caveat)

    def _undo(self) -> None:
        if not self._table.moves:
            raise Refused("cannot undo")
        self._table.undo()
        self._hopeless_turns = [0, 0]

    def _handicap(self, points: list[int]) -> str:
        if self._table.stones.any():
            raise Refused("board not empty")
        if not 2 <= len(set(points) - {self._table.pass_action}) == len(points) < self._table.size**2:
            raise Refused("bad vertex list")
        self._table.set_up(points)
        return " ".join(map(self._table.vertex, points))

    def _set_free_handicap(self, *vertices: str) -> None:
        self._handicap([self._table.action(vertex) for vertex in vertices])

    def _loadsgf(self, first: str, *rest: str) -> str:
        """Up to the position before a move, if the last word is its number. A name may have spaces."""
        *words, last = first, *rest
        name, stop = (" ".join(words), int(last)) if words and last.isdecimal() else (" ".join([*words, last]), 0)
        path = Path(name.strip('"')).expanduser()
        try:
            record = read_game(path, 1)
            with blaming(path):
                table = self._new_table(record.size)
                table.komi = record.komi if record.has_komi else table.komi
                table.rules = rule_set(record.text("RU")) or table.rules
                for number, move in enumerate(record.replay(table), 1):
                    if number == stop:
                        table.turn = move.player
                        break
        except UsageError as error:
            raise Refused(f"cannot load file: {error}") from None
        self._start(table)
        return ("black", "white")[table.turn]

    def _final_status_list(self, status: str) -> str:
        if status not in counting.Status._fields:
            raise ValueError
        found = counting.status_of(self._table, counting.expected_ownership(self._search, self._table))
        return "\n".join(" ".join(map(self._table.vertex, chain)) for chain in getattr(found, status))

    def _set_time(self, system: str, *numbers: str) -> None:
        self._time_settings = clock_for(system.lower(), *numbers)
        self._clocks = [copy.copy(self._time_settings) for _ in range(2)]

    def _time_left(self, colour: str, seconds: str, stones: str) -> None:
        if not abs(float(seconds)) < 1e9 or int(stones) < 0:
            raise ValueError
        self._clocks[player_of(colour)].tell(max(0.0, float(seconds)), int(stones))

    def _set_rules(self, *words: str) -> None:
        if not (found := rule_set(" ".join(words))):
            raise Refused("unknown rules")
        self._table.rules = found

    def _get_rules(self) -> str:
        chosen = self._table.rules
        rules = {"ko": "POSITIONAL", "scoring": "TERRITORY" if chosen.by_territory else "AREA", "tax": "NONE"}
        bonus = next(name for name, free_stones in FREE_STONES.items() if free_stones == chosen.free_stones)
        flags = {"suicide": False, "hasButton": False, "friendlyPassOk": chosen.removes_dead_stones}
        return json.dumps(rules | flags | {"whiteHandicapBonus": bonus}, separators=(",", ":"))

    def _limits(self, player: int) -> Limits:
        seconds, ceiling = self._clocks[player].budget(int((self._table.stones == 0).sum())), self._analyst.ceiling
        return (
            self._analyst.limits if seconds == float("inf") else ceiling._replace(seconds=min(seconds, ceiling.seconds))
        )

    def _searching(self, request: Request, like_katago: bool | None, batches: Iterator[object]) -> Iterator[str]:
        """Run the `batches`, with an `info` line now and then, unless `like_katago` is None."""
        due = time.monotonic() + request.seconds
        for _ in batches:
            if like_katago is not None and time.monotonic() >= due:
                yield info_line(self._search, self._table, request, like_katago)
                due = time.monotonic() + request.seconds

    def _until_input(self, seconds: float) -> Iterator[None]:
        for _ in self._search.batches(Limits()):
            if self._inbox.has_news():
                return
            yield
        while not self._inbox.has_news(seconds):  # The tree is full.
            yield

    def _analyze(self, like_katago: bool, *arguments: str) -> Iterator[str]:
        request = read_request(self._table, arguments)
        self._search.look_at(self._table.position_to_search(request.player), request.allowed)
        return self._searching(request, like_katago, self._until_input(request.seconds))

    def _until_decided(self, limits: Limits) -> Iterator[None]:
        for left in self._search.batches(limits):
            if self._search.is_decided(left):
                return
            yield

    def _suggest(self, colour: str) -> str:
        state = self._table.position_to_search(player_of(colour))
        return self._table.vertex(self._search.choose(state, self._analyst.limits))

    def _genmove(self, colour: str, cleans_up: bool) -> str:
        """The network counts every stone as alive, so by itself it takes the dead ones off before it passes."""
        if cleans_up and self._table.passes > 1:
            self._table.resume()
        *_, vertex = self._take_turn(Request(player_of(colour)), None, cleans_up)
        return vertex

    def _genmove_analyze(self, like_katago: bool, *arguments: str) -> Iterator[str]:
        request = read_request(self._table, arguments)
        self._search.look_at(self._table.position_to_search(request.player), request.allowed)
        lines = self._take_turn(request, like_katago, cleans_up=False)
        return (line if line.startswith("info") else f"play {line}" for line in lines)

    def _take_turn(self, request: Request, like_katago: bool | None, cleans_up: bool) -> Iterator[str]:
        """The `info` lines, and then the move."""
        table, player, start = self._table, request.player, time.monotonic()
        limits = self._limits(player)
        is_over = not cleans_up and self._may_pass_too(player, limits)
        state = table.position(player) if cleans_up else table.position_to_search(player)
        self._search.look_at(state, request.allowed)
        limits = limits._replace(seconds=limits.seconds - (time.monotonic() - start))
        yield from self._searching(request, like_katago, self._until_decided(Limits(0) if is_over else limits))
        if like_katago is not None:
            yield info_line(self._search, table, request, like_katago)
        best = self._search.analysis().best
        self._clocks[player].spend(time.monotonic() - start)
        if not (cleans_up or is_over) and self._gives_up(player, best):
            yield "resign"
            return
        table.play(player, table.pass_action if is_over else best.action)
        yield table.vertex(table.moves[-1][1])

    def _may_pass_too(self, player: int, limits: Limits) -> bool:
        """Under rules that remove dead stones, capturing them would waste the opponent's time, or even points."""
        table = self._table
        if not (table.rules.removes_dead_stones and table.moves[-1:] == [(1 - player, table.pass_action)]):
            return False
        ownership = counting.expected_ownership(self._search, table, limits.seconds / 2)
        return counting.is_finished(table, ownership, counting.status_of(table, ownership))

    def _gives_up(self, player: int, best: Candidate) -> bool:
        table = self._table
        is_close = self._search.knows_margin and best.margin > -HOPELESS_POINTS
        is_hopeless = best.win_chance < self._resign_below and not is_close
        self._hopeless_turns[player] = self._hopeless_turns[player] + 1 if is_hopeless else 0
        earliest = EARLIEST_RESIGNATION * (2 if player == 1 and table.handicap else 1)
        return self._hopeless_turns[player] >= HOPELESS_TURNS and (table.stones != 0).mean() >= earliest
