"""What "yes", "no", "I don't mind" and "something else" mean after the system's last turn."""

from collections.abc import Sequence
from typing import NamedTuple

from surefoot.tasks.dialogue.acts import CHOICE, DOMAINS, DONT_CARE, GENERAL, NOT_BOOK, Act
from surefoot.tasks.dialogue.tracker import Tracker
from surefoot.tasks.dialogue.words.utterances import AMENITIES

_FAREWELLS = frozenset({"bye", "goodbye", "goodnight"})


class Reading(NamedTuple):
    acts: list[Act]
    """Only acts that MultiWOZ annotates."""
    cue: str | None = None
    """One of CUES, in a turn that says nothing about a slot."""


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
    if cue == "accept" and was_asked_for_more:
        return [Act("greet", GENERAL)]
    if cue == "accept":
        if amenities := [slot for slot in asked if slot in AMENITIES]:
            return [Act("Inform", domain, slot, "yes") for slot in amenities]
        can_book = slots.booking and belief.told and not (belief.is_booked or asked)
        return [Act("Request", domain, "Ref", "?") if can_book else Act("Inform", domain, NOT_BOOK)]
    if asked and belief.matches:
        return [Act("Inform", domain, slot, DONT_CARE) for slot in asked]
    return [Act("bye", GENERAL) if was_asked_for_more else Act("Inform", domain, NOT_BOOK)]
