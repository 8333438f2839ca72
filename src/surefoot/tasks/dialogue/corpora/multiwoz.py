"""MultiWOZ's databases and annotated dialogues, in the task's own terms."""

import functools
import itertools
import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from surefoot.errors import UsageError
from surefoot.tasks.dialogue.acts import DOMAINS, DONT_CARE, SYSTEM_LABELS, USER_ACTS, Act
from surefoot.tasks.dialogue.corpora.files import MAX_DATABASE_BYTES, MAX_SPLIT_BYTES, read_json, read_text
from surefoot.tasks.dialogue.database import TIMES, UNKNOWN, Database, Row, Table, minutes
from surefoot.tasks.dialogue.goals import Goal, Values, Wish, ride_between

MAX_ROWS = 50_000
MOST_UNKNOWN = 0.5
"""The share of a file's acts that may have no label. In MultiWOZ 2.1 it is about 2%."""
USE_INSTEAD = "Give env.data the folder of MultiWOZ 2.1 itself, or ConvLab-2's data/multiwoz."
_SLOTS = {
    **{name: name.capitalize() for name in ("area", "day", "department", "food", "internet", "name", "parking")},
    **{name: name.capitalize() for name in ("people", "phone", "stars", "stay", "time", "type")},
    **{"address": "Addr", "postcode": "Post", "entrance fee": "Fee", "pricerange": "Price", "car type": "Car"},
    **{"leaveAt": "Leave", "arriveBy": "Arrive", "departure": "Depart", "destination": "Dest"},
    **{"trainID": "Id", "price": "Ticket", "duration": "Time"},
}
"""The slot of an act for each field of a database, a goal or a belief state."""
_UNSET = frozenset({"", "not mentioned", "none"})
_INDIFFERENT = frozenset({DONT_CARE, "dont care", "don't care", "do n't care", "do nt care"})
_MENTIONS = {
    "Attraction": "places to go|(particular )?attraction",
    "Hotel": "place to stay|(particular )?hotel",
    "Restaurant": "place to dine|(particular )?restaurant",
    **{name: name.lower() for name in ("Train", "Taxi", "Hospital", "Police")},
}
"""How the text of a goal brings each domain up. The order of the domains is recorded nowhere else."""


class Turn(NamedTuple):
    user: list[Act]
    belief: list[tuple[str, str, str]]
    """The domain, slot and value of all that the user has said by then, as annotated."""
    system: list[Act]
    text: str
    """The user's."""
    spans: dict[tuple[str, str, str], tuple[int, int]]
    """For a domain, slot and value, where it starts and stops in `text`."""


class Recording(NamedTuple):
    goal: Goal
    turns: list[Turn]
    skipped: Counter[str]
    """The parts of the goal that the task has no place for."""


def make_table(domain: str, stored: Any) -> Table:
    """From what the domain's file holds. Raises ValueError if that is no database."""
    if domain == "Taxi":
        return Table(_fleet(stored))
    if not isinstance(stored, list) or not stored or not all(isinstance(row, dict) for row in stored):
        raise ValueError("it should be a list of objects, one for each row")
    if len(stored) > MAX_ROWS:
        raise ValueError(f"it has over {MAX_ROWS:,} rows, the limit")
    fields = {slot: name for name, slot in _SLOTS.items() if slot in DOMAINS[domain].facts}
    for slot, name in fields.items():
        # The original's one police station has no postcode.
        if slot in DOMAINS[domain].constraints and not any(name in row for row in stored):
            raise ValueError(f"no row has the field `{name}`")
        for number, row in enumerate(stored if slot in TIMES else ()):
            if minutes(str(row.get(name))) is None:
                raise ValueError(f"`{name}` of row {number} should be a time such as 09:30")
    return Table([{slot: _field(row.get(name)) for slot, name in fields.items()} for row in stored])


def _field(value: Any) -> str:
    text = "" if value is None else str(value).strip()
    return UNKNOWN if text == "?" or text.casefold() in _UNSET else text


def _fleet(stored: Any) -> list[Row]:
    """A cab of each colour and make. The file has no telephone numbers, so each gets a made-up one."""
    if isinstance(stored, list) and len(stored) == 1:  # As in MultiWOZ's own repository.
        (stored,) = stored
    parts: list[Any] = [stored.get(key) if isinstance(stored, dict) else None for key in ("taxi_colors", "taxi_types")]
    if not all(isinstance(part, list) and 0 < len(part) <= 200 for part in parts):
        raise ValueError("it should be an object with the lists `taxi_colors` and `taxi_types`, of 1 to 200 each")
    cars = (f"{colour} {make}" for colour, make in itertools.product(*parts))
    return [{"Car": car, "Phone": f"07700900{zlib.crc32(car.encode()) % 1000:03}"} for car in cars]


def read_database(folder: Path) -> Database:
    """From db/ or, as in MultiWOZ's own folder, from beside the dialogues."""
    database, is_flat = {}, not (folder / "db").exists() and any(folder.glob("*_db.json"))
    for domain in DOMAINS:
        path = (folder if is_flat else folder / "db") / f"{domain.lower()}_db.json"
        try:
            database[domain] = make_table(
                domain, _taxis(path) if domain == "Taxi" else read_json(path, MAX_DATABASE_BYTES)
            )
        except ValueError as error:
            raise UsageError(f"{path} is not a MultiWOZ database: {error}.") from None
    return database


def _taxis(path: Path) -> Any:
    """The file in MultiWOZ's own archive is not JSON: it has keys inside square brackets, and single quotes."""
    text = read_text(path, MAX_DATABASE_BYTES)
    if not re.match(r'\s*\[\s*"taxi_\w+"\s*:', text):
        return read_json(path, MAX_DATABASE_BYTES)
    lists = re.findall(r'"(taxi_\w+)"\s*:\s*\[([^]]*)]', text)
    return {key: re.findall(r"""["']([^"']+)["']""", items) for key, items in lists}


def read_split(path: Path) -> dict[str, Recording]:
    """The dialogues of a file, by their ids."""
    stored = read_json(path, MAX_SPLIT_BYTES, _condense)
    if version := _other_version(stored):
        raise UsageError(f"{path} is in {version}, which surefoot does not read. {USE_INSTEAD}")
    if not isinstance(stored, dict) or not stored:
        raise UsageError(f"{path} should hold one object, which maps the id of each dialogue to its `goal` and `log`.")
    for name, dialogue in stored.items():
        if not isinstance(dialogue, Recording):
            reason = dialogue if isinstance(dialogue, ValueError) else "it should have a `goal` and a `log`"
            raise UsageError(f"{path}: dialogue {name} is not in MultiWOZ's format: {reason}.")
    _require_acts(path, [turn for dialogue in stored.values() for turn in dialogue.turns])
    return stored


class _Version22(ValueError):
    """Its own script gives MultiWOZ 2.2 the layout of 2.1, but with lists for values and other names for slots."""


def _other_version(stored: Any) -> str | None:
    if isinstance(stored, dict):
        return "the format of MultiWOZ 2.2" if any(isinstance(each, _Version22) for each in stored.values()) else None
    first = stored[0] if isinstance(stored, list) and stored and isinstance(stored[0], dict) else {}
    if "turns" not in first:
        return None
    return "ConvLab-3's unified format" if "data_split" in first else "the format of MultiWOZ 2.2"


def _require_acts(path: Path, turns: list[Turn]) -> None:
    """Learning from the few acts of a file that happen to be understood would give a poor policy, and no error."""
    system_acts = {label[:3] for label in SYSTEM_LABELS}
    sides = ("user", [turn.user for turn in turns], USER_ACTS), ("system", [turn.system for turn in turns], system_acts)
    for side, said, known in sides:
        acts = [act for turn in said for act in turn]
        unknown = [act for act in acts if act[:3] not in known]
        if turns and not acts:
            raise UsageError(f"{path} has no `dialog_act` for the {side}, as MultiWOZ 2.0 has none. {USE_INSTEAD}")
        if len(unknown) > MOST_UNKNOWN * len(acts):
            raise UsageError(
                f"{path} names its acts otherwise than MultiWOZ 2.1: {len(unknown):,} of the {side}'s {len(acts):,} "
                f"are unknown, such as {unknown[0].domain}-{unknown[0].intent}-{unknown[0].slot}. {USE_INSTEAD}"
            )


def _condense(stored: dict[str, Any]) -> Any:
    """Done while the file is parsed: as plain objects, the training split would take a gigabyte."""
    if "goal" not in stored or "log" not in stored:
        return stored
    skipped: Counter[str] = Counter()
    part = "goal"
    try:
        goal = _goal(stored["goal"], skipped)
        part, log = "log", stored["log"]
        pairs = zip(log[::2], log[1::2], strict=False)
        return Recording(goal, [_turn(user, system) for user, system in pairs], skipped)
    except _Version22 as error:
        return error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        return ValueError(f"its `{part}` is malformed ({type(error).__name__}: {error})")


@functools.lru_cache(4096)
def clean(value: str) -> str | None:
    """A value that a user gave, or None if it says that there is none."""
    text = value.strip().casefold()
    return None if text in _UNSET else DONT_CARE if text in _INDIFFERENT else text


def _turn(user: dict[str, Any], system: dict[str, Any]) -> Turn:
    text = user.get("text", "")
    words, spans = list(re.finditer(r"\S+", text)), {}
    for name, slot, value, first, last in user.get("span_info") or ():
        if 0 <= first <= last < len(words):
            spans[name.partition("-")[0], slot, str(value).strip().casefold()] = words[first].start(), words[last].end()
    return Turn(_acts(user), _belief(system), _acts(system), text, spans)


def _acts(turn: dict[str, Any]) -> list[Act]:
    acts, stored = [], turn.get("dialog_act") or {}
    for name, pairs in () if stored == "No Annotation" else stored.items():
        domain, intent = map(sys.intern, name.split("-"))
        acts += [Act(intent, domain, sys.intern(slot), str(value)) for slot, value in pairs]
    return acts


def _values(stored: dict[str, Any], slots: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    for name, value in stored.items():
        if isinstance(value, list) and _SLOTS.get(name) in slots:
            raise _Version22
        if value and _SLOTS.get(name) in slots and (text := clean(str(value))):
            yield _SLOTS[name], text


def _belief(turn: dict[str, Any]) -> list[tuple[str, str, str]]:
    belief = []
    for name, domain in DOMAINS.items():
        state = turn["metadata"].get(name.lower(), {})
        for part, slots in (("semi", domain.constraints), ("book", domain.booking)):
            belief += [(name, slot, value) for slot, value in _values(state.get(part, {}), slots)]
    return belief


def _goal(stored: dict[str, Any], skipped: Counter[str]) -> Goal:
    message = str(stored.get("message", "")).casefold()

    def place(domain: str) -> tuple[bool, int]:
        found = re.search(f">({_MENTIONS[domain]})<", message)
        return domain == "Taxi", found.start() if found else len(message)

    known = {"message", "topic", *(domain.lower() for domain in DOMAINS)}
    skipped.update(name for name, part in stored.items() if part and name not in known)
    wishes: list[Wish] = []
    for domain in sorted((domain for domain in DOMAINS if stored.get(domain.lower())), key=place):
        wish = _wish(domain, stored[domain.lower()], wishes, skipped)
        if wish.requests or wish.booking:
            wishes.append(wish)
        else:
            skipped[f"{domain.lower()} with no request or booking"] += 1
    return tuple(wishes)


def _wish(name: str, stored: dict[str, Any], earlier: list[Wish], skipped: Counter[str]) -> Wish:
    domain = DOMAINS[name]

    def part(key: str, slots: tuple[str, ...]) -> list[str]:
        """The fields of a part that have a slot. Two flags of the annotation tool are no loss."""
        fields = [each for each in stored.get(key) or () if each not in ("invalid", "pre_invalid")]
        skipped.update(f"{name.lower()} {key} {each}" for each in fields if _SLOTS.get(each) not in slots)
        return [each for each in fields if _SLOTS.get(each) in slots]

    def values(key: str, slots: tuple[str, ...]) -> Values:
        found = _values({each: str(stored[key][each]) for each in part(key, slots)}, slots)
        return {slot: value for slot, value in found if value != DONT_CARE}

    constraints, booking = values("info", domain.constraints), values("book", domain.booking)
    if name == "Taxi":
        constraints = ride_between(earlier, "Arrive" in constraints) | constraints
    if booking and len(booking) < len(domain.booking):
        skipped[f"{name.lower()} booking without all its details"] += 1
        booking = {}
    changes = values("fail_book", domain.booking) if booking else {}
    changes = {slot: value for slot, value in changes.items() if value != booking[slot]}
    requests = tuple(dict.fromkeys(_SLOTS[each] for each in part("reqt", domain.requests)))
    return Wish(name, constraints, requests, booking, values("fail_info", domain.constraints), changes)
