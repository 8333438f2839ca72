"""The simulated user (Schatzmann et al. 2007): it works through its goal, one domain at a time, from an agenda."""

from random import Random

from surefoot.tasks.dialogue.acts import BOOKED, BOOKING, DOMAINS, DONT_CARE, GENERAL, NONE, SAME, TELLING, Act
from surefoot.tasks.dialogue.database import Database, Table
from surefoot.tasks.dialogue.goals import Goal, Values, Wish

MOST_ACTS = 4
"""That the user takes off its agenda unasked."""
SAME_CHANCE = 0.3


class Errand:
    """How far the user has come with one wish."""

    def __init__(self, wish: Wish, table: Table, random: Random) -> None:
        self.wish, self._table, self._random = wish, table, random
        self.constraints = dict(wish.failing_constraints or wish.constraints)
        self.booking = wish.booking | wish.failing_booking
        self.agenda = [*random.sample(list(self.constraints), len(self.constraints)), NONE]
        """The slots still to be said, last first. NONE only brings the domain up."""
        self.answers: Values = {}
        self.place: str | None = None
        """The name that the system gave."""
        self.is_booked = False

    @property
    def open_requests(self) -> list[str]:
        return [slot for slot in self.wish.requests if slot not in self.answers]

    @property
    def is_finished(self) -> bool:
        return not self.agenda and not self.open_requests and (self.is_booked or not self.booking)

    def value(self, slot: str) -> str:
        return self.constraints.get(slot) or self.booking.get(slot) or DONT_CARE

    def give_way(self, on_booking: bool) -> list[str]:
        """Fall back on the real wish. Gives the slots that change, which are none if this was the real one."""
        if on_booking:
            before, self.booking = self.booking, self.wish.booking
            return [slot for slot in before if before[slot] != self.booking[slot]]
        before, self.constraints, self.answers = self.constraints, dict(self.wish.constraints), {}
        return [slot for slot in before | self.constraints if before.get(slot) != self.constraints.get(slot)]

    def hear(self, acts: list[Act]) -> list[str]:
        """Take in what the system said. Gives the slots to reply with: corrections, then answers and picks."""
        told: Values = {}
        offered: dict[str, list[str]] = {}
        wrong, asked = [], []
        domain = DOMAINS[self.wish.domain]
        for intent, _, slot, value in acts:
            if intent == "Request" and (slot in domain.constraints or slot in domain.booking):
                asked.append(slot)
            elif intent == "Select" and value != NONE:
                offered.setdefault(slot, []).append(value)
            elif intent in TELLING and value != NONE:
                told.setdefault(slot, value)
                if slot in self.constraints and self._table.contradicts(slot, self.constraints[slot], value):
                    wrong.append(slot)
        if not wrong:
            self._accept(told, any(act.intent in BOOKED for act in acts))
        for slot, values in offered.items():
            self.constraints.setdefault(slot, self._random.choice(values))
        return list(dict.fromkeys([*wrong, *asked, *offered]))

    def _accept(self, told: Values, booked: bool) -> None:
        self.is_booked |= booked
        if not self.agenda:  # Until then, the system may be speaking of a place that will not do.
            self.answers |= {slot: told[slot] for slot in self.wish.requests if slot in told}
            self.place = told.get("Name", self.place)


class User:
    def __init__(self, goal: Goal, database: Database, random: Random) -> None:
        self.errands = [Errand(wish, database[wish.domain], random) for wish in goal]
        self.current = 0
        """The errand under way. Past the last, the user is content."""
        self.hung_up = False
        self._random = random
        self._said: dict[str, tuple[str, str]] = {}
        """The domain and the value with which each slot was last given."""

    @property
    def has_left(self) -> bool:
        return self.hung_up or self.current == len(self.errands)

    def respond(self, acts: list[Act]) -> list[Act]:
        """To a turn of the system, of which it heeds what is about the errand under way."""
        errand = self.errands[self.current]
        acts = [act for act in acts if act.domain in (errand.wish.domain, BOOKING)]
        no_match = any(act.intent == "NoOffer" or (act.slot, act.value) == ("Choice", "0") for act in acts)
        if (no_match or any(act.intent == "NoBook" for act in acts)) and not errand.is_finished:
            replies = errand.give_way(on_booking=not no_match)
            self.hung_up = not replies
        else:
            replies = errand.hear(acts)
        if replies:
            return self._inform(errand, replies)
        self.current += errand.is_finished
        return [Act("bye", GENERAL)] if self.has_left else self.take_initiative()

    def take_initiative(self) -> list[Act]:
        """Constraints come first, then requests, then the details of the booking."""
        errand = self.errands[self.current]
        if errand.agenda:
            return self._inform(errand, errand.agenda[-self._random.randint(1, MOST_ACTS) :][::-1])
        if errand.open_requests:
            return [Act("Request", errand.wish.domain, slot, "?") for slot in errand.open_requests]
        return self._inform(errand, list(errand.booking))

    def _inform(self, errand: Errand, slots: list[str]) -> list[Act]:
        errand.agenda = [slot for slot in errand.agenda if slot not in slots]
        domain = errand.wish.domain
        acts = [Act("Inform", domain, slot, self._phrase(errand, slot)) for slot in slots if slot != NONE]
        return acts or [Act("Inform", domain)]

    def _phrase(self, errand: Errand, slot: str) -> str:
        domain, value = errand.wish.domain, errand.value(slot)
        if domain == "Taxi":
            places = {f"the {each.wish.domain.lower()}": each.place for each in self.errands}
            return places.get(value) or value
        if slot not in SAME or value == DONT_CARE:
            return value
        where, earlier = self._said.get(slot, (domain, value))
        self._said[slot] = domain, value
        return SAME[slot] if earlier == value and where != domain and self._random.random() < SAME_CHANCE else value
