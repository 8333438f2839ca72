"""The evaluator. It listens to the system, and holds what was said against the goal and the database."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from surefoot.tasks.dialogue.acts import BOOKING, DOMAINS, NONE, TELLING, Act
from surefoot.tasks.dialogue.database import Database
from surefoot.tasks.dialogue.goals import Goal, Values
from surefoot.tasks.dialogue.user import Errand

METRICS = (
    "success",
    "inform_f1",
    "complete",
    "book_rate",
    "inform_precision",
    "inform_recall",
    "turns",
    "acts_per_turn",
)


class Verdict(NamedTuple):
    """On one domain of the goal."""

    faults: list[str]
    """Why it failed. Empty for a success."""
    complete: bool
    answered: int
    requested: int
    book_rate: float | None


class Judge:
    def __init__(self, goal: Goal, database: Database) -> None:
        self._database = database
        self._expected = {(wish.domain, slot) for wish in goal for slot in (*wish.constraints, *wish.requests)}
        self._told: dict[str, Values] = {wish.domain: {} for wish in goal}
        self._booked_row: dict[str, int] = {}
        self.extras: dict[tuple[str, str], None] = {}
        """The false positives: the domain and slot of what was told without a value, or without being wanted."""

    def hear(self, turn: Sequence[Act], topic: str) -> None:
        """A turn of the system, after one of the user about `topic`. `Booking` is the domain last named by either."""
        for intent, domain, slot, value in turn:
            topic = domain if domain in DOMAINS else topic
            if intent not in TELLING or slot == NONE:
                continue
            about = topic if domain == BOOKING else domain
            if value == NONE:
                self.extras[about, slot] = None
            elif slot == "Ref":
                self._booked_row.setdefault(about, int(value))
            elif domain != BOOKING and slot in DOMAINS[about].requests:
                if (about, slot) in self._expected:
                    self._told[about][slot] = value
                else:
                    self.extras[about, slot] = None

    def verdict(self, errand: Errand) -> Verdict:
        wish, table = errand.wish, self._database[errand.wish.domain]
        given = self._told[wish.domain] | errand.answers
        answers = {slot: given[slot] for slot in wish.requests if slot in given}
        faults = [f"{slot} was never given" for slot in wish.requests if slot not in answers]
        fitting = table.find(wish.constraints)
        for slot, value in answers.items():
            fitting &= table.holding(slot, value)
        if not fitting:
            faults.append("no row fits the constraints" + " and the answers" * bool(answers))
        book_rate = None
        if wish.booking and wish.domain not in self._booked_row:
            book_rate = 0.0
            faults.append("no booking reference was given")
        elif wish.booking:
            row = 1 << self._booked_row[wish.domain]
            unmet = [slot for slot, value in wish.constraints.items() if not table.meeting(slot, value) & row]
            book_rate = 1 - len(unmet) / max(len(wish.constraints), 1)
            if unmet:
                faults.append(f"what was booked has the wrong {', '.join(unmet)}")
            elif fitting and not fitting & row:
                faults.append("the answers are not about what was booked")
        return Verdict(faults, errand.is_finished, len(answers), len(wish.requests), book_rate)


def scores(verdicts: Sequence[Verdict], extras: int, turns: int, acts: int) -> list[float]:
    """METRICS, for a whole dialogue or for one domain of it. NaN where one does not apply."""
    answered = sum(each.answered for each in verdicts)
    requested = sum(each.requested for each in verdicts)
    book_rates = [each.book_rate for each in verdicts if each.book_rate is not None]
    return [
        not any(each.faults for each in verdicts),
        2 * answered / (answered + extras + requested) if requested else math.nan,
        all(each.complete for each in verdicts),
        fmean(book_rates) if book_rates else math.nan,
        answered / max(answered + extras, 1) if requested else math.nan,
        answered / requested if requested else math.nan,
        turns,
        acts / turns if turns else math.nan,
    ]
