"""What "yes", "no", "I don't mind" and "something else" mean after the system's last turn."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from surefoot.tasks.dialogue.acts import CHOICE, DOMAINS, DONT_CARE, GENERAL, NOT_BOOK, Act
from surefoot.tasks.dialogue.tracker import Tracker
from surefoot.tasks.dialogue.words.utterances import AMENITIES

_FAREWELLS = frozenset({"bye", "goodbye", "goodnight"})
_BOOKING = re.compile(r"\b(?:book|booking|reserve|reservation)\b")
_NO_BOOKING = re.compile(
    r"\b(?:don't|dont|(?<!why )(?<!if )not|no need|won't|without|hold off)"
    r"(?: (?:want|need|ready|going|looking|you|to|on|make|a))* (?:book|booking|reserve|reservation)\b"
)


class Reading(NamedTuple):
    acts: list[Act]
    """Only acts that MultiWOZ annotates."""
    cue: str | None = None
    """One of CUES, in a turn that says nothing about a slot."""


def wish_to_book(words: Sequence[str]) -> bool | None:
    """True for "book it", False for "don't book yet", and None for words that do not speak of booking."""
    text = " ".join(words)
    return not _NO_BOOKING.search(text) if _BOOKING.search(text) else None


def meaning(reading: Reading, words: Sequence[str], tracker: Tracker) -> list[Act]:
    """The acts that a reading's cue stands for. There are none if the turn brings up another domain."""
    belief, cue = tracker.belief, reading.cue
    if reading.acts == [Act("thank", GENERAL)] and _FAREWELLS.intersection(words):
        return [Act("bye", GENERAL)]  # MultiWOZ counts "thanks, goodbye" as thanks alone.
    if cue is None or belief is None or any(act.domain not in (belief.domain, GENERAL) for act in reading.acts):
        return []
    domain, slots = belief.domain, DOMAINS[belief.domain]
    asked = [slot for slot in tracker.asked if slot in slots.constraints]
    was_asked_for_more = any(act.intent == "reqmore" for act in tracker.said)
    if cue == "other":
        return [Act("Inform", domain, CHOICE, "other")]
    if cue == "any":
        if not belief.matches:  # "Anywhere, then" does not give up the food that was asked for.
            asked = [slot for slot in asked if slot not in ("Food", "Type")] or asked
        return [Act("Inform", domain, slot, DONT_CARE) for slot in asked] or [Act("Inform", domain, CHOICE, "any")]
    if cue == "accept" and was_asked_for_more and not wish_to_book(words):
        return [Act("greet", GENERAL)]
    if cue == "accept":
        if amenities := [slot for slot in asked if slot in AMENITIES]:
            return [Act("Inform", domain, slot, "yes") for slot in amenities]
        can_book = slots.booking and belief.told and not (belief.is_booked or asked)
        return [Act("Request", domain, "Ref", "?") if can_book else Act("Inform", domain, NOT_BOOK)]
    if asked and belief.matches:
        return [Act("Inform", domain, slot, DONT_CARE) for slot in asked]
    return [Act("bye", GENERAL) if was_asked_for_more else Act("Inform", domain, NOT_BOOK)]
