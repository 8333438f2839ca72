"""What the system believes that the user wants in one domain, and which row it has on offer."""

import itertools
from collections.abc import Collection, Iterable

from surefoot.tasks.dialogue.acts import DOMAINS, DONT_CARE
from surefoot.tasks.dialogue.database import NOT, OR, TIMES, Rows, Table, cab_for, is_latest, ruled_out
from surefoot.tasks.dialogue.goals import Values


class Belief:
    def __init__(self, domain: str, table: Table) -> None:
        self.domain, self.table, self._slots = domain, table, DOMAINS[domain]
        self.values: Values = {}
        self.doubted: set[str] = set()
        """The constraints that came in words, and only once. They may have been misunderstood."""
        self.wanted: dict[str, None] = {}
        """The slots of the requests that have had no answer."""
        self.told: set[str] = set()
        """Of the row on offer."""
        self.is_booked = False
        self.refused: Values | None = None
        """The details with which a booking has just failed."""
        self.matches: Rows = 0
        self.best: list[int] = []
        """The first few matches. The very first is on offer."""
        self._ever_given: set[str] = set()
        self._waived: set[str] = set()
        self._asked: dict[str, None] = {}
        self._passed_over: Rows = 0
        self.search()

    @property
    def row(self) -> Values:
        """The one on offer, or an empty one."""
        return self.table.rows[self.best[0]] if self.best else {}

    @property
    def details(self) -> Values:
        """Those of a booking that are known."""
        return {slot: self.values[slot] for slot in self._slots.booking if self.value(slot)}

    @property
    def can_book(self) -> bool:
        return bool(self.best) and 0 < len(self.details) == len(self._slots.booking)

    @property
    def is_by_name(self) -> bool:
        """Whether a name is all that the user has asked for, apart perhaps from the kind of place."""
        return bool(self.value("Name")) and self._ever_given <= {"Name", "Type"}

    def value(self, slot: str) -> str | None:
        """None also if the user does not care."""
        return None if self.values.get(slot) == DONT_CARE else self.values.get(slot)

    def note(self, slot: str, value: str, in_words: bool) -> None:
        if (unwanted := ruled_out(value)) and (before := self.value(slot)) and before not in unwanted:
            # "Not the centre" takes back no wish for the north, and adds to what was ruled out before.
            value = NOT + OR.join(dict.fromkeys(ruled_out(before) + unwanted)) if ruled_out(before) else before
        is_new = self.values.get(slot) != value
        self.values[slot] = value
        self.is_booked &= not (is_new and slot in self._slots.booking)
        self.doubted.discard(slot)
        if value != DONT_CARE and slot in self._slots.constraints:
            self._ever_given.add(slot)
            self.doubted.update([slot] if in_words and is_new else [])

    def request(self, slot: str) -> None:
        self.wanted[slot] = self._asked[slot] = None

    def pass_over(self) -> None:
        """The user wants another. After the last match comes the first again."""
        self._passed_over |= sum(1 << row for row in self.best[:1])
        if not self.matches & ~self._passed_over:
            self._passed_over = 0
        self.best = self.best[1:2]
        self._start_afresh()

    def settle(self, said: Collection[str], asked_again: Collection[str]) -> None:
        """After a turn that gave the slots `said`. If nothing matches, what is older or less certain gives way."""
        for slot in ("Internet", "Parking"):  # Who first says "I don't need parking" seldom objects to having it.
            if self.value(slot) == "no" and slot in self.doubted - self._waived and not self.table.find(self.values):
                self._waived.add(slot)
                self._drop([slot])
        if self.domain != "Taxi" and not self.table.find(self.values):
            self._relax([slot for slot in asked_again if slot in self.doubted and slot not in said])
        if self.value("Name") and not self.table.find(self.values):
            named = self.table.meeting("Name", self.values["Name"])
            if "Name" in said and named:
                self._drop(slot for slot, value in self.values.items() if not self.table.meeting(slot, value) & named)
            elif "Name" not in said and any(self.value(slot) for slot in said if slot in self._slots.constraints):
                self._drop(["Name"])
        self.search()

    def _relax(self, slots: list[str]) -> None:
        """Drop as few of them as will give a match, and the kind of place last. If none will do, drop all."""
        slots = sorted(slots, key=lambda slot: slot in ("Food", "Type"))
        slots.sort(key=lambda slot: self.values[slot] != "hotel")  # People say "hotel" for any place to stay.
        for count in range(1, len(slots)):
            for some in itertools.combinations(slots, count):
                if self.table.find({slot: value for slot, value in self.values.items() if slot not in some}):
                    return self._drop(some)
        self._drop(slots)

    def _drop(self, slots: Iterable[str]) -> None:
        for slot in list(slots):
            del self.values[slot]
            self.doubted.discard(slot)

    def search(self) -> None:
        """A place stays on offer for as long as it matches."""
        before = self.best[:1]
        self.matches = cab_for(self.table, self.values) if self.domain == "Taxi" else self.table.find(self.values)
        rows = self.matches & ~self._passed_over or self.matches
        deadlines = [is_latest(slot, time) for slot in TIMES if (time := self.value(slot))]
        ranked = self.table.ranked(rows, bool(deadlines) and all(deadlines))
        kept = [row for row in before if rows >> row & 1 and self.domain != "Train"]
        self.best = list(dict.fromkeys([*kept, *ranked]))
        if self.best[:1] != before:
            self._start_afresh()

    def _start_afresh(self) -> None:
        """With another row on offer, the answers so far are about the wrong one."""
        self.wanted |= {slot: None for slot in self._asked if slot != "Ref"}
        self.told, self.is_booked, self.refused = set(), False, None
