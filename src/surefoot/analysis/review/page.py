"""A review as one HTML file that needs no other."""

import re
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from surefoot import __version__
from surefoot.analysis.review.judging import NAMES, Mistake, Review, Turn

CANDIDATES = 5
OWNERSHIP_LEVELS = 8
"""A point's ownership is one digit, from 0 for White to this for Black."""


def _digits(values: np.ndarray) -> str:
    return "".join(map(str, np.rint(values).astype(int).ravel().tolist()))


def _turn(review: Review, number: int, turn: Turn) -> dict[str, Any]:
    loss = review.loss(number + 1) if turn.move else None
    moves = [
        {"line": move.line, "visits": move.visits, "wins": round(move.win_chance, 3), "lead": round(move.margin, 1)}
        for move in turn.analysis.candidates[:CANDIDATES]
    ]
    return {
        "stones": _digits(turn.stones + 1),
        "owners": None if turn.ownership is None else _digits((turn.ownership + 1) * OWNERSHIP_LEVELS / 2),
        "player": turn.player,
        "played": turn.move.action if turn.move else None,
        "cost": review.cost_text(loss) if loss and loss.size else None,
        "wins": round(turn.black_wins, 3),
        "lead": round(turn.black_lead, 1),
        "moves": moves,
    }


def _player(review: Review, player: int) -> dict[str, Any]:
    text, letter = review.record.text, "BW"[player]
    numbers = [number for number, turn in enumerate(review.turns, 1) if turn.move and turn.player == player]
    turns = [review.turns[number - 1] for number in numbers]
    agreed = [turn.move is not None and turn.move.action == turn.analysis.best.action for turn in turns]
    return {
        "name": text(f"P{letter}") or NAMES[player],
        "rank": text(f"{letter}R"),
        "agreement": np.mean(agreed) if numbers else None,
        "points_lost": np.mean([review.loss(number).points_lost for number in numbers]) if numbers else None,
    }


def page(review: Review, mistakes: list[Mistake], effort: str) -> bytes:
    """`effort` says how much search each position got."""
    record, table, here = review.record, review.table, resources.files("surefoot.analysis.review")
    facts = [record.text(name) for name in ("EV", "DT", "RE")]
    facts += [f"komi {record.komi:g}", f"{table.handicap} handicap stones" * bool(table.handicap)]
    game = {
        "size": table.size,
        "levels": OWNERSHIP_LEVELS,
        "hasScore": review.knows_margin,
        "turns": [_turn(review, number, turn) for number, turn in enumerate(review.turns)],
        "mistakes": [mistake.number for mistake in mistakes],
    }
    engine = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    html = engine.from_string(here.joinpath("page.html").read_text("utf-8")).render(
        style=here.joinpath("page.css").read_text("utf-8"),
        script=here.joinpath("page.js").read_text("utf-8"),
        version=__version__,
        review=review,
        players=[_player(review, player) for player in (0, 1)],
        facts=[fact for fact in facts if fact],
        mistakes=mistakes,
        effort=effort,
        game=game,
    )
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f]", "", html).encode()
