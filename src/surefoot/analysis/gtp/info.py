"""The arguments and the `info` lines of `lz-analyze` and `kata-analyze`. All figures are for the player to move."""

import re
from dataclasses import dataclass, field

import numpy as np

from surefoot.analysis.gtp.protocol import is_colour, player_of
from surefoot.search.analysis import Candidate
from surefoot.search.one_game import OneGameSearch
from surefoot.tasks.go.table import Table

SHORTEST_SECONDS = 0.05
LEELA_UNIT = 10_000
_SWITCHES = ("ownership", "ownershipStdev", "movesOwnership", "movesOwnershipStdev", "pvVisits", "pvEdgeVisits")


@dataclass
class Request:
    player: int
    seconds: float = 1.0
    """Between lines."""
    fewest_moves: int = 0
    most_moves: int | None = None
    allowed: np.ndarray | None = None
    """[A] of the root's moves"""
    switches: set[str] = field(default_factory=set)


def _whole(word: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", word):
        raise ValueError
    return int(word)


def _points(table: Table, text: str) -> np.ndarray:
    """[A] from vertices with commas between. `A1:C3` is a rectangle."""
    chosen = np.zeros(table.pass_action + 1, bool)
    for part in (part for part in text.split(",") if part and part.lower() != "resign"):
        corners = [table.action(vertex) for vertex in part.split(":")]
        rows, columns = np.divmod(corners, table.size)
        chosen[:-1].reshape(table.size, -1)[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1] = True
        chosen[corners] = True
    return chosen


def read_request(table: Table, arguments: tuple[str, ...]) -> Request:
    """Raises ValueError."""
    words = list(arguments)
    request = Request(player_of(words.pop(0)) if words and is_colour(words[0]) else table.turn)
    if words and words[0][:1].isdigit():
        words.insert(0, "interval")
    while words:
        key = words.pop(0)
        count = 3 if key in ("allow", "avoid") else 1
        (value, *rest), words = words[:count], words[count:]
        if key == "interval":
            request.seconds = max(SHORTEST_SECONDS, _whole(value) / 100)
        elif key == "minmoves":
            request.fewest_moves = _whole(value)
        elif key == "maxmoves":
            request.most_moves = max(1, _whole(value))
        elif key in ("allow", "avoid"):
            vertices, depth = rest
            if player_of(value) == request.player and _whole(depth):
                kept = _points(table, vertices) == (key == "allow")
                request.allowed = kept if request.allowed is None else request.allowed & kept
        elif key in (*_SWITCHES, "rootInfo") and value in ("true", "false"):
            request.switches |= {key} if value == "true" else set()
        else:
            raise ValueError
    return request


def from_the_top(values: np.ndarray, size: int) -> list[float]:
    """KataGo's order of the points, rounded."""
    return values.reshape(size, size)[::-1].ravel().astype(float).round(4).tolist()


def _leela_fields(move: Candidate) -> str:
    shares = {"winrate": move.win_chance, "prior": move.prior, "lcb": move.least_win_chance}
    return " ".join(f"{name} {round(LEELA_UNIT * share)}" for name, share in shares.items())


def _katago_fields(move: Candidate) -> str:
    points = f"scoreMean {move.margin:.3f} scoreStdev {move.margin_deviation:.3f} scoreLead {move.margin:.3f}"
    shares = f"prior {move.prior:.6f} lcb {move.least_win_chance:.6f}"
    return f"utility {move.value:.6f} winrate {move.win_chance:.6f} {points} {shares}"


def info_line(search: OneGameSearch, table: Table, request: Request, like_katago: bool) -> str:
    found = search.analysis()
    moves, tried = found.candidates.copy(), {move.action for move in found.candidates}
    for action in np.argsort(-found.prior).tolist():
        if len(moves) < request.fewest_moves and found.prior[action] and action not in tried:
            moves.append(Candidate(action, 0, float(found.prior[action]), -1.0, 0.0, 0.0, 0.0, 0.0, [action]))

    def owners(label: str, action: int | None = None) -> list[str]:
        if not (like_katago and label in request.switches and search.knows_ownership):
            return []
        return [label, *(f"{share:.4f}" for share in from_the_top(search.ownership(action), table.size))]

    parts = []
    for order, move in enumerate(moves[: request.most_moves]):
        fields = _katago_fields(move) if like_katago else _leela_fields(move)
        parts += [f"info move {table.vertex(move.action)} visits {move.visits} {fields} order {order} pv"]
        parts += [*map(table.vertex, move.line), *owners("movesOwnership", move.action)]
    if like_katago and "rootInfo" in request.switches:
        parts.append(f"rootInfo visits {found.visits} {_katago_fields(found.best).partition(' prior')[0]}")
    return " ".join([*parts, *owners("ownership")])
