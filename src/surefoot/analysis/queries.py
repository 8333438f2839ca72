"""KataGo's analysis protocol, which KaTrain speaks: one JSON object a line, each way. Figures are Black's."""

import itertools
import json
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from surefoot import __version__
from surefoot.analysis.analyst import Analyst
from surefoot.analysis.gtp.info import SHORTEST_SECONDS, from_the_top
from surefoot.analysis.inbox import Inbox, Line
from surefoot.config.games import MAX_SIMULATIONS
from surefoot.errors import SurefootError
from surefoot.search.analysis import Candidate
from surefoot.search.one_game import Limits, OneGameSearch
from surefoot.tasks.go.records.sgf import MAX_NODES
from surefoot.tasks.go.rule_sets import FREE_STONES, rule_set
from surefoot.tasks.go.rules import MAX_KOMI, MAX_SIZE, MIN_SIZE
from surefoot.tasks.go.table import COLOURS, IllegalMove, Table, usable_komi

MAX_LINE = 2**20
Colour = Literal["B", "W", "b", "w"]


class _Fields(BaseModel):
    """Those that only tune KataGo's own search are passed over."""

    model_config = ConfigDict(alias_generator=to_camel, allow_inf_nan=False)


class _Moves(_Fields):
    player: Colour
    moves: list[str]


class _Overrides(_Fields):
    max_visits: int | None = Field(None, ge=1)
    max_time: float | None = Field(None, ge=0)
    report_analysis_winrates_as: Literal["BLACK", "WHITE", "SIDETOMOVE"] = "BLACK"


class Query(_Fields):
    id: str
    board_x_size: int = Field(ge=MIN_SIZE, le=MAX_SIZE)
    board_y_size: int
    moves: list[tuple[Colour, str]] = Field(max_length=MAX_NODES)
    initial_stones: list[tuple[Colour, str]] = []
    initial_player: Colour | None = None
    rules: str | dict[str, Any] = "tromp-taylor"
    komi: float | None = Field(None, ge=-MAX_KOMI, le=MAX_KOMI)
    white_handicap_bonus: Literal["0", "N", "N-1"] | None = None
    analyze_turns: list[int] | None = None
    max_visits: int | None = Field(None, ge=1)
    include_ownership: bool = False
    include_moves_ownership: bool = False
    include_policy: bool = False
    avoid_moves: list[_Moves] = []
    allow_moves: list[_Moves] = []
    report_during_search_every: float | None = Field(None, gt=0)
    priority: int = 0
    override_settings: _Overrides = _Overrides()


@dataclass
class Job:
    """One position of a query."""

    query: Query
    turn: int
    table: Table
    state: np.ndarray
    player: int
    allowed: np.ndarray | None
    limits: Limits
    is_terminated: bool = False

    @property
    def urgency(self) -> tuple[bool, int]:
        """One position is searched at a time, so pondering without an end must wait for all else."""
        return self.limits.simulations <= MAX_SIMULATIONS or self.limits.seconds < math.inf, self.query.priority


def _player(colour: str) -> int:
    return COLOURS.index(colour.lower())


def _set_up(query: Query, analyst: Analyst) -> Table:
    if query.board_y_size != query.board_x_size:
        raise ValueError("The board must be square")
    if not (rules := rule_set(str(query.rules))):
        raise ValueError(f"Unknown rules: {query.rules}")
    if query.white_handicap_bonus and not rules.by_territory:
        rules = rules._replace(free_stones=FREE_STONES[query.white_handicap_bonus])
    komi = usable_komi(query.komi) if query.komi is not None else 6.5 if rules.by_territory else 7.5
    table = analyst.new_table(query.board_x_size, komi, rules)
    stones = [[table.action(at) for colour, at in query.initial_stones if _player(colour) == each] for each in (0, 1)]
    if table.pass_action in itertools.chain(*stones):
        raise ValueError("A pass is no initial stone")
    table.set_up(*stones)
    table.turn = _player(query.initial_player) if query.initial_player else table.turn
    return table


def _allowed(query: Query, table: Table, player: int) -> np.ndarray | None:
    masks = []
    for wishes, is_allowed in ((query.allow_moves, True), (query.avoid_moves, False)):
        for wish in (wish for wish in wishes if _player(wish.player) == player):
            masks.append(np.isin(np.arange(table.pass_action + 1), list(map(table.action, wish.moves))) == is_allowed)
    return np.all(masks, 0) if masks else None


def jobs_of(query: Query, analyst: Analyst) -> list[Job]:
    """Raises ValueError."""
    table, jobs = _set_up(query, analyst), []
    turns = {len(query.moves)} if query.analyze_turns is None else set(query.analyze_turns)
    if not turns or not turns <= set(range(len(query.moves) + 1)):
        raise ValueError(f"analyzeTurns should hold numbers from 0 to {len(query.moves)}")
    visits, seconds = query.max_visits or query.override_settings.max_visits, query.override_settings.max_time
    limits = analyst.limits if visits is None else Limits(simulations=visits)
    limits = limits if seconds is None else limits._replace(seconds=seconds)
    for turn, move in enumerate([*query.moves, None]):
        player = table.turn if move is None else _player(move[0])
        if turn in turns:
            state, allowed = table.position_to_search(player), _allowed(query, table, player)
            jobs.append(Job(query, turn, table, state, player, allowed, limits))
        if move is not None:
            try:
                table.play(player, table.action(move[1]))
            except IllegalMove as reason:
                raise ValueError(f"Illegal move {turn}: {move[1]}, since {reason}") from None
    return jobs


def _result(job: Job, search: OneGameSearch, is_during_search: bool) -> dict[str, Any]:
    query, table, found = job.query, job.table, search.analysis()
    viewer = {"BLACK": 0, "WHITE": 1, "SIDETOMOVE": job.player}[query.override_settings.report_analysis_winrates_as]
    side = 1 if viewer == job.player else -1

    def outlook(move: Candidate) -> dict[str, Any]:
        points = dict.fromkeys(("scoreLead", "scoreMean", "scoreSelfplay"), side * move.margin)
        chance = 0.5 + side * (move.win_chance - 0.5)
        return {"winrate": chance, "utility": side * move.value, "scoreStdev": move.margin_deviation, **points}

    def owners(is_wanted: bool, action: int | None = None) -> dict[str, Any]:
        is_given = is_wanted and search.knows_ownership
        return {"ownership": from_the_top(side * search.ownership(action), table.size)} if is_given else {}

    moves = [
        {"move": table.vertex(move.action), "order": order, "visits": move.visits, "prior": move.prior}
        | {"lcb": 0.5 + side * (move.least_win_chance - 0.5), "pv": list(map(table.vertex, move.line))}
        | outlook(move)
        | owners(query.include_moves_ownership, move.action)
        for order, move in enumerate(found.candidates)
    ]
    root = outlook(found.best) | {"visits": found.visits, "currentPlayer": COLOURS[job.player].upper()}
    result = {"id": query.id, "turnNumber": job.turn, "isDuringSearch": is_during_search}
    if query.include_policy:
        policy = np.where(found.prior > 0, found.prior, -1).astype(float)
        result["policy"] = [*policy[:-1].reshape(table.size, -1)[::-1].ravel().tolist(), policy[-1]]
    return result | {"moveInfos": moves, "rootInfo": root} | owners(query.include_ownership)


class QueryServer:
    def __init__(self, analyst: Analyst, replies: BinaryIO) -> None:
        self._analyst, self._replies = analyst, replies
        self._jobs: list[Job] = []
        self._is_open = True

    def _send(self, reply: dict[str, Any]) -> None:
        self._replies.write(json.dumps(reply).encode() + b"\n")
        self._replies.flush()

    def serve(self, queries: BinaryIO) -> None:
        """After the end of the input, it finishes the queries that have an end."""
        self._inbox = Inbox(queries, MAX_LINE)
        while self._is_open or self._jobs:
            if not self._jobs:
                self._receive(self._inbox.take())
            elif (job := self._next()).is_terminated:
                self._finish(job, {"turnNumber": job.turn, "isDuringSearch": False, "noResults": True})
            else:
                self._work_on(job)

    def _next(self) -> Job:
        return max(self._jobs, key=lambda job: (job.is_terminated, job.urgency))

    def _finish(self, job: Job, reply: dict[str, Any]) -> None:
        self._jobs = [each for each in self._jobs if each is not job]
        self._send({"id": job.query.id} | reply)

    def _work_on(self, job: Job) -> None:
        """Until it is done, or a more urgent one has come."""
        try:
            search = self._analyst.search_on(job.table.size)
            search.look_at(job.state, job.allowed)
            every = max(SHORTEST_SECONDS, job.query.report_during_search_every or math.inf)
            due = time.monotonic() + every
            for _ in self._batches(search, job):
                if job.is_terminated:
                    break
                if self._next().urgency[0] > job.urgency[0]:
                    return
                if time.monotonic() >= due:
                    self._send(_result(job, search, is_during_search=True))
                    due = time.monotonic() + every
            self._finish(job, _result(job, search, is_during_search=False))
        except SurefootError as error:
            self._finish(job, {"error": str(error)})

    def _batches(self, search: OneGameSearch, job: Job) -> Iterator[None]:
        for _ in search.batches(job.limits._replace(simulations=job.limits.simulations - search.visits)):
            while self._is_open and self._inbox.has_news():
                self._receive(self._inbox.take())
            yield

    def _receive(self, line: Line | None) -> None:
        if line is None:
            self._is_open = False
            for job in self._jobs:
                job.is_terminated |= not job.urgency[0]
            return
        if not line.text.strip():
            return
        try:
            fields = None if line.is_cut else json.loads(line.text)
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict) or not isinstance(fields.get("id"), str):
            return self._send({"error": f"A query is a JSON object with an id, on a line of up to {MAX_LINE:,} bytes"})
        try:
            if "action" in fields:
                self._act(fields)
            else:
                self._jobs += jobs_of(Query.model_validate(fields), self._analyst)
        except ValidationError as error:
            first = error.errors()[0]
            self._send({"id": fields["id"], "field": first["loc"][0], "error": first["msg"]})
        except (ValueError, SurefootError) as error:
            self._send({"id": fields["id"], "error": str(error)})

    def _act(self, fields: dict[str, Any]) -> None:
        action, turns = fields["action"], fields.get("turnNumbers")
        if action not in ("terminate", "terminate_all", "query_version", "clear_cache"):
            raise ValueError("Unknown action")
        for job in self._jobs:
            is_meant = action == "terminate_all" or (
                action == "terminate" and job.query.id == fields.get("terminateId")
            )
            job.is_terminated |= is_meant and (not isinstance(turns, list) or job.turn in turns)
        self._send(fields | ({"version": __version__, "git_hash": ""} if action == "query_version" else {}))
