"""The values that the database knows: where a text mentions them, and which one a few words mean."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from surefoot.tasks.dialogue.acts import PLACES, Act
from surefoot.tasks.dialogue.database import UNKNOWN, Database
from surefoot.tasks.dialogue.goals import DAYS
from surefoot.tasks.dialogue.references import REFERRING, THERE, domain_named, place_meant
from surefoot.tasks.dialogue.words.text import Words, number_in, split, time_in

KINDS = (*PLACES, "Station", "Food", "Sight", "Lodging", "Department", "Area", "Price", "Day")
"""Of values. That of a place's name is its domain."""
CLOSED_KINDS = frozenset({"Area", "Price", "Day", "Lodging"})
"""A word that is none of their values is no value at all. An unknown food or name is one that the town lacks."""
SYNONYMS: dict[str, dict[str, tuple[str, ...]]] = {
    "Area": {
        "centre": ("center", "central", "downtown", "city centre", "town centre", "middle"),
        **{side: (f"{side}ern", f"{side}side") for side in ("north", "south", "east", "west")},
    },
    "Price": {
        "cheap": ("cheaply", "cheaper", "cheapest", "inexpensive", "budget", "low cost", "affordable"),
        "moderate": ("moderately", "mid range", "mid priced", "medium", "average", "reasonably"),
        "expensive": ("expensively", "upscale", "high end", "fancy", "luxury", "posh", "pricey"),
    },
    "Day": {day: (day[:3],) for day in DAYS} | {"tuesday": ("tue", "tues"), "thursday": ("thu", "thurs")},
    "Lodging": {"guesthouse": ("guest house", "b&b", "bed and breakfast")},
    "Sight": {
        "theatre": ("theater",),
        "cinema": ("movie", "movie theater"),
        "boat": ("boating", "punting"),
        "nightclub": ("night club", "club"),
        "swimmingpool": ("swimming pool", "pool", "swimming"),
        "concerthall": ("concert hall", "concert"),
        "mutliple sports": ("multiple sports", "sports"),  # So spelt in MultiWOZ's database.
    },
    "Food": {"asian oriental": ("oriental", "asian"), "seafood": ("fish",), "italian": ("pizza", "pasta")},
    "Department": {"emergency department": ("a&e", "emergency room")},
}
LIKENESS = {"Food": 0.9, "Department": 0.9, **dict.fromkeys(PLACES, 0.8)}
USUAL_LIKENESS = 0.78
LONGEST_NAME, SHORTEST_TO_MISTYPE = 10, 7
"""In words, and in letters. A slip in a shorter word too often gives another word."""
_ENDINGS = re.compile(r"(hotel|restaurant|guesthouse|bedandbreakfast|department)$")
_COLUMNS = {
    **{place: [(place, "Name")] for place in PLACES},
    **{"Station": [("Train", "Depart"), ("Train", "Dest")], "Food": [("Restaurant", "Food")]},
    **{"Sight": [("Attraction", "Type")], "Lodging": [("Hotel", "Type")], "Department": [("Hospital", "Department")]},
    **{"Area": [(place, "Area") for place in PLACES], "Price": [("Hotel", "Price"), ("Restaurant", "Price")]},
    "Day": [],
}


class Mention(NamedTuple):
    start: int
    stop: int
    kind: str
    value: str


def kinds_of(domain: str, slot: str) -> tuple[str, ...]:
    """Those that can fill a slot."""
    if slot in ("Depart", "Dest"):
        return ("Station",) if domain == "Train" else (*PLACES, "Station")
    if slot == "Name":
        return tuple(sorted(PLACES, key=lambda place: place != domain))
    if slot == "Type":
        return ("Lodging",) if domain == "Hotel" else ("Sight",)
    return (slot,) if slot in KINDS else ()


def _key(words: Words) -> str:
    return re.sub(r"[\W_]", "", "".join(words).replace("&", "and"))


class Lexicon:
    def __init__(self, database: Database) -> None:
        self.values = {kind: _values(kind, database) for kind in KINDS}
        self._spellings = {kind: _spellings(kind, values) for kind, values in self.values.items()}
        self._meanings: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for kind, spellings in self._spellings.items():
            for key, value in spellings.items():
                self._meanings[key].append((kind, value))
        common = [key for kind in KINDS if kind not in PLACES for key in self._spellings[kind]]
        slips = ((slip, key) for key in common if len(key) >= SHORTEST_TO_MISTYPE for slip in _slips(key))
        self._meant = {slip: key for slip, key in slips if slip not in self._meanings}

    def respelt(self, words: Words) -> tuple[str, ...]:
        """With the slips in values such as "italain" put right. The encoder would make nothing of their pieces."""
        return tuple(self._meant.get(word, word) for word in words)

    def knows(self, act: Act) -> bool:
        """Whether a value that `read` gave is the database's own, a number, a time, or "the hotel"."""
        kinds = kinds_of(act.domain, act.slot)
        return not kinds or bool(place_meant(act.value)) or any(act.value in self.values[kind] for kind in kinds)

    def mentions(self, words: Words) -> list[Mention]:
        """Those that are not part of a longer one."""
        found, covered = [], 0
        keys = [_key([word]) for word in words]
        for start in (start for start, key in enumerate(keys) if key):
            for stop in range(min(start + LONGEST_NAME, len(words)), max(start, covered), -1):
                if keys[stop - 1] and (meanings := self._meanings.get("".join(keys[start:stop]))):
                    found += [Mention(start, stop, *meaning) for meaning in meanings]
                    covered = stop
                    break
        return found

    def read(self, domain: str, slot: str, words: Words, start: int, stop: int) -> Act | None:
        """The act in which `words[start:stop]` fill a slot, if they can. A known name brings its own domain."""
        said, following = words[start:stop], words[stop : stop + 5]
        if "same" in said and slot in REFERRING:
            other = domain_named(" ".join([*said, *following]).partition(" as ")[2])
            return Act("Inform", domain, slot, f"the same as the {other.lower()}" if other else "the same")
        if slot in ("People", "Stay", "Stars"):
            number = number_in(said)
            is_possible = number is not None and (number > 0 or slot == "Stars")
            return Act("Inform", domain, slot, str(number)) if is_possible else None
        if slot in ("Time", "Leave", "Arrive"):
            # Nobody dines at 7 in the morning, or means that by "a train at 3". A taxi at 3:15 may well be at night.
            first_hour = 10 if slot == "Time" else 0 if re.search(r"\d[:.]\d", " ".join(said)) else 7
            time = time_in(said, following, first_hour)
            return Act("Inform", domain, slot, time) if time else None
        kinds = kinds_of(domain, slot)
        kind, value = self._known(kinds, words, start, stop)
        if kind is None and slot == "Name" and place_meant(value):
            return None
        if kind is None and (CLOSED_KINDS.intersection(kinds) or _key(said) in ("", "the", "a")):
            return None
        return Act("Inform", kind if kind and slot == "Name" and domain in PLACES else domain, slot, value)

    def _known(self, kinds: tuple[str, ...], words: Words, start: int, stop: int) -> tuple[str | None, str]:
        """The kind and the value that the words mean; or no kind, and the words as they are."""
        said = words[start:stop]
        key = _key(said[1:] if said[0] == "the" and len(said) > 1 else said)
        touching = [each for each in self.mentions(words) if each.start < stop and start < each.stop]
        whole = [each for each in touching if each.kind in kinds and each.stop - each.start >= stop - start - 1]
        if whole and (kinds != ("Food",) or whole[0].stop - whole[0].start >= stop - start):
            return min(whole, key=lambda each: (each.start - each.stop, kinds.index(each.kind)))[2:]
        if "Hotel" in kinds and (key == THERE or place_meant(" ".join(said))):
            return None, key if key == THERE else "the " + re.sub(r"^(the|my|our|that) ", "", " ".join(said))
        for find in (self._alike, self._containing):
            for kind in kinds:
                if value := find(kind, key):
                    return kind, value
        inside = [each for each in touching if each.kind in kinds and each.kind != "Food"]
        return inside[0][2:] if inside else (None, " ".join(said))

    def _alike(self, kind: str, key: str) -> str | None:
        spellings = self._spellings[kind]
        close = difflib.get_close_matches(key, spellings, 1, LIKENESS.get(kind, USUAL_LIKENESS))
        close = close or [
            spelling for spelling in spellings if len(key) == len(spelling) > 3 and key in _slips(spelling)
        ]
        return spellings[close[0]] if close else None

    def _containing(self, kind: str, key: str) -> str | None:
        """For a name that is cut short, such as `liverpool street`. Of several stations or wards, the first."""
        if kind in CLOSED_KINDS or kind == "Food" or len(key) < 5:
            return None
        found = {value for spelling, value in self._spellings[kind].items() if key in spelling}
        return min(found) if len(found) == 1 or (found and kind in ("Station", "Department")) else None


def _slips(word: str) -> Iterator[str]:
    """With one letter after the first left out, doubled, or swapped with the next."""
    for at in range(1, len(word)):
        before, letter, after = word[:at], word[at], word[at + 1 :]
        yield from (before + after, before + 2 * letter + after, before + after[:1] + letter + after[1:])


def _values(kind: str, database: Database) -> list[str]:
    found = {row[slot].casefold() for domain, slot in _COLUMNS[kind] for row in database[domain].rows}
    return sorted((found - {UNKNOWN}).union(SYNONYMS[kind] if kind in CLOSED_KINDS else ()))


def _spellings(kind: str, values: list[str]) -> dict[str, str]:
    """The value for each key. Its own spelling wins over the short form of another."""
    own = {_key(split(value)): value for value in values}
    others: dict[str, str] = {}
    for key, value in own.items():
        short = _key(split(value.removeprefix("the ")))
        shorter = _ENDINGS.sub("", short)
        others |= {short: value} | ({shorter: value} if len(shorter) > 4 else {})
        if kind == "Station" and len(town := value.partition(" ")[0]) > 5:
            others.setdefault(town, value)
        if kind in ("Sight", "Lodging", "Day"):
            others |= {f"{key}s": value}
        others |= {_key(split(synonym)): value for synonym in SYNONYMS.get(kind, {}).get(value, ())}
    return others | own
