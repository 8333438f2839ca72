"""The rule policy. It knows only what the tracker does."""

from surefoot.tasks.dialogue.acts import BIT, BOOKING, CHOICE, DOMAINS, GENERAL, NOT_BOOK, PLACES, SYSTEM_LABELS, Label
from surefoot.tasks.dialogue.belief import Belief
from surefoot.tasks.dialogue.database import TIMES
from surefoot.tasks.dialogue.tracker import Tracker

_FIRST_QUESTIONS = {
    "Attraction": ("Area", "Type"),
    "Hotel": ("Area", "Price"),
    "Restaurant": ("Area", "Food"),
    "Hospital": ("Department",),
}


def rule_policy(tracker: Tracker) -> list[int]:
    """The bits to set."""
    return sorted({BIT[label] for label in _decide(tracker)})


def _decide(tracker: Tracker) -> list[Label]:
    belief = tracker.belief
    if belief is None or (tracker.heard and all(act.slot == NOT_BOOK for act in tracker.heard)):
        return [Label("reqmore", GENERAL)]
    domain = belief.domain
    if domain != "Taxi" and not belief.matches:
        # A user hangs up on a wrong NoOffer, so what may have been misunderstood is asked for again first.
        doubted = belief.doubted if tracker.in_words else ()
        return [Label("Request", domain, slot) for slot in doubted] or [Label("NoOffer", domain)]
    answers = [Label("Inform", domain, slot) for slot in belief.wanted if slot != "Ref"]
    if missing := _missing_from_journey(belief):
        questions = [Label("Request", domain, slot) for slot in missing]
        if domain == "Train" and {"Depart", "Dest"}.isdisjoint(missing):
            # A user who has been asked already, and still puts a question instead, gets its answer.
            return [*questions, *(answers if answers and tracker.asked else [Label("Inform", domain, CHOICE)])]
        return questions
    if tracker.is_stuck and not _asks_to_book(belief, tracker):
        # It keeps failing to understand what the user wants to know, so it tells all that it can.
        return [Label("Inform", domain, slot) for slot in DOMAINS[domain].facts if slot in belief.row]
    if tracker.is_lost and tracker.asked:
        return [label for label in map(SYSTEM_LABELS.__getitem__, tracker.spoken) if label.intent == "Request"]
    booking = _booking(belief, tracker) if _asks_to_book(belief, tracker) else []
    if answers or booking:
        return [*answers, *booking, *(_offer(belief, in_words=True) if tracker.is_unchecked else ())]
    if domain in _FIRST_QUESTIONS and not belief.values and not tracker.asked and not belief.told:
        is_urgent = domain == "Hospital" and tracker.in_words
        questions = [Label("Request", domain, slot) for slot in _FIRST_QUESTIONS[domain]]
        return [*questions, Label("Inform", domain, "Addr")] if is_urgent else questions
    return _offer(belief, tracker.in_words)


def _missing_from_journey(belief: Belief) -> list[str]:
    """A train or a taxi needs all its slots, but only one of the two times."""
    if belief.domain not in ("Train", "Taxi"):
        return []
    known = {*belief.values, *(TIMES if belief.values.keys() & TIMES else ())}
    return [slot for slot in DOMAINS[belief.domain].constraints if slot not in known]


def _asks_to_book(belief: Belief, tracker: Tracker) -> bool:
    return any(act.domain == belief.domain and act.slot in ("Ref", *belief.details) for act in tracker.heard)


def _booking(belief: Belief, tracker: Tracker) -> list[Label]:
    is_train = belief.domain == "Train"
    if missing := [slot for slot in DOMAINS[belief.domain].booking if slot not in belief.details]:
        return [Label("Request", "Train" if is_train else BOOKING, slot) for slot in missing]
    if tracker.is_unchecked:
        return [Label("OfferBook", "Train") if is_train else Label("Inform", BOOKING)]
    if is_train:
        return [Label("OfferBooked", "Train", "Ref")]
    return [Label("Inform", belief.domain, "Name"), Label("Book", BOOKING, "Ref")]


def _offer(belief: Belief, in_words: bool) -> list[Label]:
    """After words it tells all that the user could have asked for, so that the user can correct what it has missed."""
    domain, constraints = belief.domain, DOMAINS[belief.domain].constraints
    if domain in PLACES and in_words and belief.told - {CHOICE}:
        return [Label("Recommend", domain, slot) for slot in constraints]
    if domain in PLACES:
        told = constraints if in_words else ("Name",)
        return [Label("Inform", domain, CHOICE), *(Label("Recommend", domain, slot) for slot in told)]
    if domain == "Train":
        told = (*constraints, "Id") if in_words else ("Day", "Depart", "Dest")
    elif domain == "Taxi":
        told = DOMAINS[domain].requests
    else:
        told = (*constraints, "Addr", "Phone") if in_words else constraints
    return [Label("Inform", domain, slot) for slot in told]
