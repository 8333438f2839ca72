"""The system's side of a dialogue: what it knows, what its policy sees of that, and the values of the acts it picks."""

import bisect
from collections.abc import Iterable, Mapping, Sequence

from surefoot.tasks.dialogue import acts
from surefoot.tasks.dialogue.acts import BOOKING, DOMAINS, DONT_CARE, NONE, REFUSING, SAME, TELLING, Act, Label
from surefoot.tasks.dialogue.database import Database, Rows, cab_for, numbers
from surefoot.tasks.dialogue.goals import Values

MATCH_BUCKETS = (0, 1, 2, 3, 4, 5, 11, 41)
"""The least number of matches in each. The wide ones are for trains."""
TURN_BUCKET = 5
FEATURES: tuple[tuple[object, ...], ...] = (
    *(("system", *label) for label in acts.SYSTEM_LABELS),  # First, so that a label's column is its bit.
    *(("user", *label[:3]) for label in acts.USER_LABELS),
    *(("filled", name, slot) for name, domain in DOMAINS.items() for slot in domain.constraints + domain.booking),
    *(("any", name, slot) for name, domain in DOMAINS.items() for slot in domain.constraints + domain.booking),
    *(("wanted", *label[1:3]) for label in acts.USER_LABELS if label.intent == "Request"),
    *(("booked", name) for name, domain in DOMAINS.items() if domain.booking),
    *(("domain", name) for name in DOMAINS),
    *(("matches", least) for least in MATCH_BUCKETS),
    *(("booking", state) for state in ("possible", "full")),
    *(("turns", first) for first in range(0, acts.MAX_TURNS, TURN_BUCKET)),
)
"""What each bit of an observation means."""
_COLUMN = {feature: column for column, feature in enumerate(FEATURES)}


class Tracker:
    def __init__(self, database: Database, full: Mapping[str, Values] | None = None) -> None:
        """`full` gives, by domain, the details with which a booking cannot be made."""
        self._database, self._full = database, full or {}
        self.belief: dict[str, Values] = {name: {} for name in DOMAINS}
        self.domain: str | None = None
        """The one that the user last mentioned."""
        self.wanted: dict[tuple[str, str], None] = {}
        """The domain and slot of each request that has had no answer."""
        self.booked: set[str] = set()
        self.heard: Sequence[Act] = ()
        self._spoken: Sequence[int] = ()
        self._latest: Values = {}
        self._turns = 0

    def hear(self, turn: Sequence[Act]) -> None:
        """A turn of the user. Each act has one of USER_LABELS."""
        self.heard = turn
        for intent, domain, slot, value in turn:
            if domain in DOMAINS:
                self.domain = domain
            if intent == "Request":
                self.wanted[domain, slot] = None
            elif slot != NONE:
                self._note(domain, slot, value)

    def _note(self, domain: str, slot: str, value: str) -> None:
        meant = self._latest.get(slot) if value == SAME.get(slot) else value
        if meant is None:
            return
        self.belief[domain][slot] = meant
        if meant != DONT_CARE:
            self._latest[slot] = meant

    def matches(self, domain: str) -> Rows:
        table, belief = self._database[domain], self.belief[domain]
        return cab_for(table, belief) if domain == "Taxi" else table.find(belief)

    def booking_state(self, domain: str) -> str | None:
        """`possible` or `full`, once there is a match and all the details are known."""
        belief, details, full = self.belief[domain], DOMAINS[domain].booking, self._full.get(domain)
        if not details or any(belief.get(slot, DONT_CARE) == DONT_CARE for slot in details) or not self.matches(domain):
            return None
        return "full" if full and full.items() <= belief.items() else "possible"

    def columns(self) -> list[int]:
        """The bits of the observation that are set."""
        features: list[tuple[object, ...]] = [("user", *act[:3]) for act in self.heard]
        for domain, belief in self.belief.items():
            for slot, value in belief.items():
                features.append(("any" if value == DONT_CARE else "filled", domain, slot))
        features += [("wanted", *request) for request in self.wanted]
        features += [("booked", domain) for domain in self.booked]
        features.append(("turns", min(self._turns, acts.MAX_TURNS - 1) // TURN_BUCKET * TURN_BUCKET))
        if self.domain:
            bucket = bisect.bisect(MATCH_BUCKETS, self.matches(self.domain).bit_count()) - 1
            features += [("domain", self.domain), ("matches", MATCH_BUCKETS[bucket])]
            if state := self.booking_state(self.domain):
                features.append(("booking", state))
        return [*self._spoken, *map(_COLUMN.__getitem__, features)]

    def speak(self, bits: Sequence[int]) -> list[Act]:
        """The system's turn for the set bits of an action. An act that has nothing to take its value from gets NONE."""
        turn = []
        for label in map(acts.SYSTEM_LABELS.__getitem__, bits):
            value = self._value(label)
            if value != NONE or label.rank == 1:
                turn.append(Act(label.intent, label.domain, label.slot, value))
        self.record(bits, turn)
        return turn

    def record(self, bits: Sequence[int], turn: Iterable[Act]) -> None:
        """A turn of the system."""
        self._spoken, self._turns = bits, self._turns + 1
        for intent, domain, slot, value in turn:
            about = self.domain if domain == BOOKING else domain
            if intent in TELLING and value != NONE and about in DOMAINS:
                self.wanted.pop((about, slot), None)
                if slot == "Ref" and DOMAINS[about].booking:
                    self.booked.add(about)

    def _value(self, label: Label) -> str:
        intent, domain, slot, rank = label
        about = self.domain if domain == BOOKING else domain
        if intent == "Request":
            return "?"
        if slot == NONE or about is None:
            return NONE
        rows = self._database[about].rows
        if slot == "Choice":
            return str(self.matches(about).bit_count())
        if slot == "Ref":
            return f"{numbers(self.matches(about), 1)[0]:08}" if self.booking_state(about) == "possible" else NONE
        if intent in REFUSING or slot not in rows[0] or (domain == BOOKING and slot != "Name"):
            value = self.belief[about].get(slot, NONE)
            return NONE if value == DONT_CARE else value
        found = numbers(self.matches(about), rank)
        return rows[found[-1]][slot] if len(found) == rank else NONE
