"""What a user wants, and a model that draws new goals like those that it has seen."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random

from surefoot.tasks.dialogue.acts import DOMAINS, PLACES
from surefoot.tasks.dialogue.database import TIMES, Database

Values = dict[str, str]
DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
TRIES = 100
UNSEEN_SHARE = 0.02
"""Of the goals go to each domain that the examples lack, so that a policy learns all seven."""
_QUARTERS = [f"{hour:02}:{minute:02}" for hour in range(10, 21) for minute in (0, 15, 30, 45)]
_PLAIN_VALUES = {"Day": DAYS, "People": "12345678", "Stay": "12345"} | dict.fromkeys(("Time", *TIMES), _QUARTERS)


@dataclass(frozen=True)
class Wish:
    """The part of a goal that lies in one domain."""

    domain: str
    constraints: Values
    requests: tuple[str, ...] = ()
    booking: Values = field(default_factory=dict)
    failing_constraints: Values = field(default_factory=dict)
    """If given, the user tries these first. No row meets them."""
    failing_booking: Values = field(default_factory=dict)
    """If given, the user first tries the booking with these changes. The place is full then."""


Goal = tuple[Wish, ...]


def ride_between(earlier: Sequence[Wish], arriving: bool) -> Values:
    """The ends of a taxi ride between two places of the goal, such as `the hotel`; empty if there are not two."""
    places = [wish.domain for wish in earlier if wish.domain in PLACES][-2:]
    if arriving:
        places.sort(key=lambda place: place == "Restaurant")
    return {"Depart": f"the {places[0].lower()}", "Dest": f"the {places[1].lower()}"} if len(places) == 2 else {}


def plain_wish(name: str, database: Database, random: Random) -> Wish:
    """An example made from the table alone, with even chances."""
    domain, row = DOMAINS[name], random.choice(database[name].rows)
    slots = [slot for slot in domain.constraints if slot != "Name"]
    if name in ("Train", "Taxi"):
        slots.remove(random.choice(TIMES))
    elif name in PLACES:
        slots = ["Name"] if random.random() < 0.25 else random.sample(slots, random.randint(1, min(4, len(slots))))
    constraints = {slot: random.choice(_QUARTERS) if slot in TIMES else row.get(slot, "") for slot in slots}
    requests = tuple(
        slot for slot in domain.requests if slot not in slots and (name == "Taxi" or random.random() < 0.35)
    )
    booking = {slot: random.choice(_PLAIN_VALUES[slot]) for slot in domain.booking} if random.random() < 0.6 else {}
    fails = booking and name in PLACES and random.random() < 0.15
    failing = {slot: random.choice(_PLAIN_VALUES[slot]) for slot in domain.booking[-1:] if fails}
    return Wish(name, constraints, requests, booking, failing_booking=failing)


class _Habits:
    """What users ask for in one domain. Drawing from these lists follows the frequencies of the examples."""

    def __init__(self, examples: list[Wish]) -> None:
        self.combinations = [tuple(wish.constraints) for wish in examples]
        self.values: dict[str, list[str]] = defaultdict(list)
        for wish in examples:
            for slot, value in [
                *wish.constraints.items(),
                *(wish.failing_constraints.items() - wish.constraints.items()),
            ]:
                self.values[slot].append(value)
        self.request_chances = {}
        for slot in DOMAINS[examples[0].domain].requests:
            asked = [slot in wish.requests for wish in examples if slot not in wish.constraints]
            self.request_chances[slot] = sum(asked) / max(len(asked), 1)
        self.bookings = [(wish.booking, wish.failing_booking) for wish in examples]


class GoalModel:
    def __init__(self, examples: Sequence[Goal], database: Database) -> None:
        self._database, random = database, Random(0)
        seen = {wish.domain for goal in examples for wish in goal}
        self.unseen = [name for name in DOMAINS if name not in seen]
        count = max(1, round(UNSEEN_SHARE * len(examples)))
        added = [(plain_wish(name, database, random),) for name in self.unseen for _ in range(count)]
        goals = [*examples, *added]
        self._orders = [[wish.domain for wish in goal] for goal in goals]
        self._habits = {name: _Habits([w for goal in goals for w in goal if w.domain == name]) for name in DOMAINS}

    def draw(self, random: Random, domains: Sequence[str] = ()) -> Goal:
        wishes: dict[str, Wish] = {}
        for name in domains or random.choice(self._orders):
            wishes[name] = self._ride(wishes, random) if name == "Taxi" else self._wish(name, wishes, random)
        return tuple(wishes.values())

    def _wish(self, name: str, earlier: dict[str, Wish], random: Random) -> Wish:
        habits = self._habits[name]
        constraints, failing = self._constraints(name, earlier, random)
        chances = {slot: chance for slot, chance in habits.request_chances.items() if slot not in constraints}
        requests = tuple(slot for slot, chance in chances.items() if random.random() < chance)
        booking, changes = random.choice(habits.bookings)
        if not (requests or booking):
            requests = (random.choice([slot for slot, chance in chances.items() if chance] or list(chances)),)
        other = earlier.get("Hotel" if name == "Restaurant" else "Restaurant")
        if booking and name in PLACES and other and other.booking:
            shared = ("Day", "People") if random.random() < 0.5 else ("Day",)
            booking = booking | {slot: other.booking[slot] for slot in shared}
        changes = {slot: value for slot, value in changes.items() if value != booking[slot]}
        return Wish(name, constraints, requests, booking, failing, changes)

    def _constraints(self, name: str, earlier: dict[str, Wish], random: Random) -> tuple[Values, Values]:
        """Constraints that some row meets, and those that were drawn first if no row met them."""
        habits, table = self._habits[name], self._database[name]
        slots, row = random.choice(habits.combinations), random.choice(table.rows)
        fixed = {slot: row[slot] for slot in slots if slot in ("Depart", "Dest")} | _links(name, slots, earlier, random)
        first = {slot: random.choice(habits.values[slot]) for slot in slots} | fixed
        if table.find(first):
            return first, {}
        free = [slot for slot in slots if slot not in fixed]
        for _ in range(TRIES if free else 0):
            slot = random.choice(free)
            if table.find(mended := first | {slot: random.choice(habits.values[slot])}):
                return mended, {} if name == "Train" else first
        return {slot: row[slot] for slot in slots}, {}

    def _ride(self, earlier: dict[str, Wish], random: Random) -> Wish:
        habits = self._habits["Taxi"]
        time = {
            slot: random.choice(habits.values[slot]) for slot in random.choice(habits.combinations) if slot in TIMES
        }
        ends = ride_between(list(earlier.values()), "Arrive" in time)
        if ends.get("Dest") == "the restaurant" and earlier["Restaurant"].booking:
            time = {"Arrive": earlier["Restaurant"].booking["Time"]}
        if not ends:
            names = [random.choice(self._database[place].rows)["Name"] for place in random.sample(PLACES, 2)]
            ends = {"Depart": names[0], "Dest": names[1]}
        return Wish("Taxi", ends | time, DOMAINS["Taxi"].requests)


def _links(name: str, slots: tuple[str, ...], earlier: dict[str, Wish], random: Random) -> Values:
    """The constraints that follow from earlier parts of the goal."""
    stay = earlier["Hotel"].booking if "Hotel" in earlier else {}
    if name == "Train" and stay.get("Day") in DAYS and stay["Stay"].isdecimal():
        return {"Day": DAYS[(DAYS.index(stay["Day"]) + int(stay["Stay"])) % len(DAYS)]}
    visit = earlier["Attraction"].constraints if "Attraction" in earlier else {}
    if name == "Restaurant" and "Area" in visit and "Name" not in slots and random.random() < 0.5:
        return {"Area": visit["Area"]}
    return {}
