"""The town's tables. A set of rows is an int with a bit for each, so that a query is a few `&`."""

import difflib
import functools
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping

from surefoot.tasks.dialogue.acts import DONT_CARE

Row = dict[str, str]
Rows = int
UNKNOWN = "unknown"
"""A field that the table leaves open. It meets every constraint, and is a sound answer to a request."""
TIMES = ("Leave", "Arrive")
NOT, OR = "not ", " or "
"""A constraint such as `not chinese or thai` rules those values out."""
BEFORE, AFTER = "before ", "after "
"""A bare time is the earliest to leave or the latest to arrive. With one of these in front, it is the other bound."""
LIKENESS = 0.9
"""A value in no row stands for one that is this alike. `north african` is too far from `north american`."""
MOST_RANKS = 3
_MOST_TO_SORT = 200
"""More trains than this are not all of one route and one day."""
_SYNONYMS = {"center": "centre", "free": "yes"}
_DAY_MINUTES = 24 * 60


def _key(value: str) -> str:
    key = re.sub(r"^the |[\W_]", "", value.strip().casefold())
    return _SYNONYMS.get(key, key)


def minutes(time: str) -> int | None:
    """Since midnight, if the text holds a time such as 9:30 or 24:08."""
    found = re.search(r"(\d{1,2}):(\d\d)", time)
    return int(found[1]) * 60 + int(found[2]) if found else None


def is_latest(slot: str, time: str) -> bool:
    """Whether a constraint on one of TIMES rules out later ones."""
    return time.startswith(BEFORE) if slot == "Leave" else not time.startswith(AFTER)


def ruled_out(value: str) -> list[str]:
    """The values that a constraint excludes. An ordinary one excludes none."""
    return value.removeprefix(NOT).split(OR) if value.startswith(NOT) else []


def numbers(rows: Rows, most: int) -> list[int]:
    """The first few of a set of rows."""
    found: list[int] = []
    while rows and len(found) < most:
        lowest = rows & -rows
        found.append(lowest.bit_length() - 1)
        rows ^= lowest
    return found


class Table:
    def __init__(self, rows: list[Row]) -> None:
        """All `rows` have the same slots."""
        self.rows = rows
        self._all: Rows = (1 << len(rows)) - 1
        self._index: dict[str, dict[str, Rows]] = {slot: defaultdict(int) for slot in rows[0]}
        for number, row in enumerate(rows):
            for slot, value in row.items():
                self._index[slot][_key(value)] |= 1 << number
        self.meeting = functools.lru_cache(4096)(self._meeting)
        self.holding = functools.lru_cache(4096)(self._holding)
        self.ranked = functools.lru_cache(4096)(self._ranked)

    def find(self, constraints: Mapping[str, str]) -> Rows:
        """The rows that meet all `constraints`. Those on slots that the table lacks are met by any."""
        rows = self._all
        for slot, value in constraints.items():
            rows &= self.meeting(slot, value)
        return rows

    def contradicts(self, slot: str, wanted: str, offered: str) -> bool:
        return slot in self._index and not self.meeting(slot, wanted) & self.holding(slot, offered)

    def _ranked(self, rows: Rows, latest_first: bool) -> list[int]:
        """The first few of `rows`. Trains go by the clock, and for who has only a deadline the latest is best."""
        if "Leave" not in self._index or rows.bit_count() > _MOST_TO_SORT:
            return numbers(rows, MOST_RANKS)
        return sorted(numbers(rows, _MOST_TO_SORT), key=self._timetable.__getitem__, reverse=latest_first)[:MOST_RANKS]

    def _holding(self, slot: str, value: str) -> Rows:
        """The rows that have this very value."""
        return self._index[slot].get(_key(value), 0)

    def _meeting(self, slot: str, value: str) -> Rows:
        if slot not in self._index or value == DONT_CARE:
            return self._all
        if slot in TIMES:
            return self._in_time(slot, minutes(value), is_latest(slot, value))
        if unwanted := ruled_out(value):
            return self._all & ~sum({self.holding(slot, each) for each in unwanted})
        known, key = self._index[slot], _key(value)
        spellings = [key] if key in known else difflib.get_close_matches(key, list(known), 1, LIKENESS)
        return sum(known[spelling] for spelling in spellings) | known.get(UNKNOWN, 0)

    @functools.cached_property
    def _timetable(self) -> list[tuple[int, int]]:
        times = ((minutes(row["Leave"]) or 0, minutes(row["Arrive"]) or 0) for row in self.rows)
        # A train that leaves at 23:59 and arrives at 01:27 does not arrive by 08:00 of its day.
        return [(leaves, arrives + _DAY_MINUTES * (arrives < leaves)) for leaves, arrives in times]

    def _in_time(self, slot: str, limit: int | None, is_deadline: bool) -> Rows:
        if limit is None:
            return self._all
        times = (both[TIMES.index(slot)] for both in self._timetable)
        fits = (time <= limit if is_deadline else time >= limit for time in times)
        return sum(1 << number for number, fit in enumerate(fits) if fit)


Database = dict[str, Table]
"""By domain."""


def cab_for(fleet: Table, ride: Mapping[str, str]) -> Rows:
    """The one cab that is sent for a ride, once its ends and a time are known."""
    if not ride.keys() >= {"Depart", "Dest"} or ride.keys().isdisjoint(TIMES):
        return 0
    known = sorted((slot, value) for slot, value in ride.items() if value != DONT_CARE)
    return 1 << zlib.crc32(repr(known).encode()) % len(fleet.rows)
