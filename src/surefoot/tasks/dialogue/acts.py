"""What can be said: the seven domains, their slots, and the acts of each side. The names are MultiWOZ's."""

from collections.abc import Iterator
from typing import NamedTuple

NONE, DONT_CARE = "none", "dontcare"
BOOKING, GENERAL = "Booking", "general"
"""Domains of acts that are about no table. A `Booking` act is about the domain that the user last mentioned."""
PLACES = ("Attraction", "Hotel", "Restaurant")
TELLING = frozenset({"Inform", "Recommend", "OfferBook", "OfferBooked", "Book"})
BOOKED = frozenset({"Book", "OfferBooked"})
REFUSING = frozenset({"NoOffer", "NoBook"})
CHOICE, NOT_BOOK = "Choice", "NotBook"
"""Slots of a user's `Inform` that set no constraint: `any` of the matches will do, or some `other`; no booking."""
MAX_TURNS = 20
"""Of the system. The user then leaves."""


class Act(NamedTuple):
    intent: str
    domain: str
    slot: str = NONE
    value: str = NONE


class Domain(NamedTuple):
    constraints: tuple[str, ...]
    requests: tuple[str, ...]
    booking: tuple[str, ...] = ()
    listed: tuple[str, ...] = ()
    """The slots in which the system can tell several matches apart."""

    @property
    def facts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.constraints + self.requests))


_CONTACT = ("Addr", "Phone", "Post")
DOMAINS = {
    "Attraction": Domain(("Area", "Name", "Type"), (*_CONTACT, "Area", "Fee", "Type"), listed=("Area", "Name", "Type")),
    "Hotel": Domain(
        ("Area", "Internet", "Name", "Parking", "Price", "Stars", "Type"),
        (*_CONTACT, "Area", "Internet", "Parking", "Price", "Stars", "Type"),
        booking=("Day", "People", "Stay"),
        listed=("Area", "Name", "Price", "Stars", "Type"),
    ),
    "Restaurant": Domain(
        ("Area", "Food", "Name", "Price"),
        (*_CONTACT, "Area", "Food", "Price"),
        booking=("Day", "People", "Time"),
        listed=("Area", "Food", "Name", "Price"),
    ),
    "Train": Domain(
        ("Arrive", "Day", "Depart", "Dest", "Leave"),
        ("Arrive", "Id", "Leave", "Ticket", "Time"),
        booking=("People",),
        listed=("Arrive", "Leave"),
    ),
    "Taxi": Domain(("Arrive", "Depart", "Dest", "Leave"), ("Car", "Phone")),
    "Hospital": Domain(("Department",), _CONTACT),
    "Police": Domain(("Name",), _CONTACT),
}


class Label(NamedTuple):
    """An act without its value, which comes from the match of this `rank`, counted from 1."""

    intent: str
    domain: str
    slot: str = NONE
    rank: int = 1


def _labels(intent: str, domain: str, *slots: str, rank: int = 1) -> list[Label]:
    return [Label(intent, domain, slot, rank) for slot in slots]


def _user_labels() -> Iterator[Label]:
    for name, domain in DOMAINS.items():
        yield from _labels("Inform", name, NONE, *domain.constraints, *domain.booking)
        yield from _labels("Request", name, *domain.requests, *["Ref"] * bool(domain.booking))
    yield from (Label(intent, GENERAL) for intent in ("bye", "greet", "thank"))


def _system_labels() -> Iterator[Label]:
    for name, domain in DOMAINS.items():
        yield from _labels("Inform", name, *domain.facts)
        yield from _labels("Request", name, *domain.constraints)
        if name != "Taxi":
            yield Label("NoOffer", name)
        if domain.listed:
            yield from _labels("Inform", name, "Choice") + _labels("Inform", name, *domain.listed, rank=2)
            yield from _labels("Select", name, NONE, *domain.listed) + _labels("Select", name, *domain.listed, rank=2)
        if name in PLACES:
            yield Label("Inform", name, "Name", rank=3)
            yield from _labels("Recommend", name, *domain.facts) + _labels("NoOffer", name, *domain.constraints)
    yield Label("Request", "Train", "People")
    yield from _labels("OfferBook", "Train", NONE, "Arrive", "Id", "Leave")
    yield from _labels("OfferBooked", "Train", "Ref", "People", *DOMAINS["Train"].facts)
    yield from _labels("Inform", BOOKING, NONE, "Name")
    yield from _labels("Request", BOOKING, "Day", "People", "Stay", "Time")
    yield from _labels("Book", BOOKING, NONE, "Ref", "Name", "Day", "People", "Stay", "Time")
    yield from _labels("NoBook", BOOKING, NONE, "Day", "Stay", "Time")
    yield from (Label(intent, GENERAL) for intent in ("bye", "greet", "reqmore", "welcome"))


# Every stored policy depends on the order of both lists.
USER_LABELS = tuple(_user_labels())
SYSTEM_LABELS = tuple(_system_labels())
USER_ACTS = frozenset(label[:3] for label in USER_LABELS)
BIT = {label: bit for bit, label in enumerate(SYSTEM_LABELS)}
"""The place of each system label in an action."""
