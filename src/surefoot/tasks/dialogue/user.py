"""The simulated user (Schatzmann et al. 2007): a stack of things to say, to which each turn of the system adds."""

from random import Random

from surefoot.tasks.dialogue.acts import (
    BOOKED,
    BOOKING,
    CHOICE,
    DOMAINS,
    DONT_CARE,
    GENERAL,
    NONE,
    NOT_BOOK,
    TELLING,
    Act,
)
from surefoot.tasks.dialogue.database import Database, Table
from surefoot.tasks.dialogue.goals import Goal, Values, Wish
from surefoot.tasks.dialogue.references import PHRASES, place_meant

MOST_ACTS = 4
"""That the user takes off its agenda unasked."""
SAME_CHANCE, HASTE_CHANCE, PIECEMEAL_CHANCE, REFERENCE_CHANCE = 0.3, 0.15, 0.2, 0.2
"""That it says "the same day" or the like, goes straight on after its last constraint, gives only some details of a
booking, and asks for the reference with them."""
_DETAILS = frozenset(slot for domain in DOMAINS.values() for slot in domain.booking)


class Errand:
    """How far the user has come with one wish."""

    def __init__(self, wish: Wish, table: Table) -> None:
        self.wish, self._table = wish, table
        self.constraints = dict(wish.failing_constraints or wish.constraints)
        self.booking = wish.booking | wish.failing_booking
        self.answers: Values = {}
        self.place: str | None = None
        """The name that the system gave."""
        self.is_booked = False

    @property
    def open_requests(self) -> list[str]:
        return [slot for slot in self.wish.requests if slot not in self.answers]

    @property
    def is_finished(self) -> bool:
        return not self.open_requests and (self.is_booked or not self.booking)

    def value(self, slot: str) -> str:
        return self.constraints.get(slot) or self.booking.get(slot) or DONT_CARE

    def objects_to(self, slot: str, told: str) -> bool:
        if slot in self._table.rows[0]:
            return slot in self.constraints and self._table.contradicts(slot, self.constraints[slot], told)
        return self.value(slot) not in (DONT_CARE, told) and not place_meant(self.value(slot))

    def give_way(self, on_booking: bool) -> list[str]:
        """Fall back on the real wish. Gives the slots that change, which are none if this was the real one."""
        if on_booking:
            before, self.booking = self.booking, self.wish.booking
            return [slot for slot in before if before[slot] != self.booking[slot]]
        before, self.constraints = self.constraints, dict(self.wish.constraints)
        return [slot for slot in before | self.constraints if before.get(slot) != self.constraints.get(slot)]


class User:
    def __init__(self, goal: Goal, database: Database, random: Random) -> None:
        self.errands = {wish.domain: Errand(wish, database[wish.domain]) for wish in goal}
        self.hung_up = False
        self._random = random
        self._topic = goal[0].domain
        """What it takes `Booking` acts to be about: the last domain of its goal that the system has named."""
        self._said: dict[tuple[str, str], str] = {}
        self._agenda: list[tuple[str, str, str]] = []
        """The intent, domain and slot of what is still to be said, last first."""
        self._fresh = 0
        """How many of those are replies to the system's last turn."""
        for domain, errand in reversed(self.errands.items()):
            slots = random.sample(list(errand.constraints), len(errand.constraints))
            if random.random() < 0.5:  # A ride between its own places goes without saying.
                slots = [slot for slot in slots if not (domain == "Taxi" and place_meant(errand.value(slot)))]
            self._agenda += [("Inform", domain, slot) for slot in (*slots, NONE)]

    @property
    def errand(self) -> Errand | None:
        """The first that is not finished."""
        return next((errand for errand in self.errands.values() if not errand.is_finished), None)

    @property
    def has_left(self) -> bool:
        return self.hung_up or self.errand is None

    def respond(self, acts: list[Act]) -> list[Act]:
        """To a turn of the system, of which it heeds all that is about a domain of its goal."""
        self._fresh = 0
        self._topic = next((act.domain for act in reversed(acts) if act.domain in self.errands), self._topic)
        groups: dict[tuple[str, str], list[Act]] = {}
        for act in acts:
            intent = "NoOffer" if (act.slot, act.value) == (CHOICE, "0") else act.intent
            groups.setdefault((intent, act.domain), []).append(act)
        for (intent, domain), group in groups.items():
            if errand := self.errands.get(self._topic if domain == BOOKING else domain):
                self._hear(errand, intent, group)
                if domain == BOOKING and not errand.booking:
                    self._push("Inform", errand, NOT_BOOK)
        for act in acts:
            if act.intent in TELLING and act.slot == "Name" and act.value != NONE:
                self._forget("Inform", act.domain, CHOICE)
        return [Act("bye", GENERAL)] if self.has_left else self.speak()

    def _hear(self, errand: Errand, intent: str, acts: list[Act]) -> None:
        domain = DOMAINS[errand.wish.domain]
        if intent in ("NoOffer", "NoBook"):
            changes = errand.give_way(on_booking=intent == "NoBook")
            self.hung_up |= not changes
            self._push("Inform", errand, *changes)
        elif intent == "Request":
            known = (act.slot for act in acts if act.slot in (*domain.constraints, *domain.booking))
            self._push("Inform", errand, *(slot for slot in known if slot not in errand.wish.requests))
        elif intent == "Select":
            self._select(errand, [act for act in acts if act.value != NONE])
        elif intent in TELLING:
            objections = [self._take_in(errand, act.slot, act.value) for act in acts if act.value != NONE]
            errand.is_booked |= intent in BOOKED and not any(objections)

    def _select(self, errand: Errand, offers: list[Act]) -> None:
        if offers:
            slot = offers[0].slot
            errand.constraints.setdefault(slot, self._random.choice([x.value for x in offers if x.slot == slot]))
            self._push("Inform", errand, slot)

    def _take_in(self, errand: Errand, slot: str, value: str) -> bool:
        """Returns whether it objects. A later answer replaces an earlier one."""
        domain = errand.wish.domain
        if slot == CHOICE:
            self._push("Inform", errand, CHOICE)
        elif slot in errand.wish.requests:
            if not self._is_searching(domain):  # Until then, the system may be speaking of a place that will not do.
                errand.answers[slot] = value
                self._forget("Request", domain, slot)
        elif errand.objects_to(slot, value):
            self._push("Inform", errand, slot)
            return True
        elif slot == "Name":
            errand.place = value
        return False

    def _is_searching(self, domain: str) -> bool:
        """A train's day does not hold it up: it asks about a train whose day it has not yet given."""
        return any(item[:2] == ("Inform", domain) and item[2] not in _DETAILS for item in self._agenda)

    def _forget(self, *item: str) -> None:
        self._agenda = [each for each in self._agenda if each != item]

    def _push(self, intent: str, errand: Errand, *slots: str) -> None:
        for slot in slots:
            self._forget(intent, errand.wish.domain, slot)
            self._agenda.append((intent, errand.wish.domain, slot))
            self._fresh += 1

    def _plan(self) -> bool:
        """After the constraints come the requests, and then the details of the booking. Returns whether it adds any."""
        errand = self.errand
        if errand is None or self._is_searching(errand.wish.domain):
            return False
        intent = "Request" if errand.open_requests else "Inform"
        if any(item[:2] == (intent, errand.wish.domain) for item in self._agenda):
            return False
        self._push(intent, errand, *reversed(errand.open_requests or list(errand.booking)))
        return True

    def speak(self) -> list[Act]:
        """Its replies or, if it has none, the next few items of its agenda."""
        self._plan()
        turn = self._take()
        intent, domain, slot, _ = turn[-1]
        errand = self.errands[domain]
        is_all_said = errand is self.errand and all(item[1] != domain for item in self._agenda)
        if intent == "Inform" and slot in errand.booking:
            return turn + [Act("Request", domain, "Ref", "?")] * (self._random.random() < REFERENCE_CHANCE)
        if slot in errand.constraints and is_all_said and self._random.random() < HASTE_CHANCE and self._plan():
            return turn + self._take()
        return turn

    def _take(self) -> list[Act]:
        """Items of one intent and one domain."""
        intent, domain, slot = self._agenda[-1]
        most = self._fresh or min(MOST_ACTS, self._random.randint(1, MOST_ACTS + 2))
        if intent == "Inform" and slot in self.errands[domain].booking and self._random.random() < PIECEMEAL_CHANCE:
            most = self._random.randint(1, most)
        turn: list[Act] = []
        while self._agenda and self._agenda[-1][:2] == (intent, domain) and len(turn) < most:
            slot = self._agenda.pop()[2]
            turn.append(Act(intent, domain, slot, "?" if intent == "Request" else self._phrase(domain, slot)))
        self._fresh = 0
        return turn

    def _phrase(self, domain: str, slot: str) -> str:
        if slot in (NONE, NOT_BOOK, CHOICE):
            return "any" if slot == CHOICE else NONE
        value = self.errands[domain].value(slot)
        if domain == "Taxi" and (there := self.errands.get(place_meant(value) or "")):
            return self._random.choice((value, there.place or value))
        if slot not in PHRASES or value == DONT_CARE or (domain, slot) in self._said:
            return value
        alike = [other for (other, its), said in self._said.items() if (its, said) == (slot, value)]
        self._said[domain, slot] = value
        if alike and self._random.random() < SAME_CHANCE:
            return self._random.choice(PHRASES[slot]).format(alike[-1].lower())
        return value
