"""The rule policy. It knows only what the tracker does."""

from surefoot.tasks.dialogue.acts import BIT, BOOKING, DOMAINS, GENERAL, PLACES, Label
from surefoot.tasks.dialogue.database import TIMES
from surefoot.tasks.dialogue.tracker import Tracker


def rule_policy(tracker: Tracker) -> list[int]:
    """The bits to set."""
    return sorted(BIT[label] for label in _decide(tracker))


def _decide(tracker: Tracker) -> list[Label]:
    domain = tracker.domain
    if domain is None:
        return [Label("reqmore", GENERAL)]
    if domain != "Taxi" and not tracker.matches(domain):
        return [Label("NoOffer", domain)]
    if missing := _missing_from_journey(domain, tracker):
        return [Label("Request", domain, slot) for slot in missing]
    if wanted := [slot for where, slot in tracker.wanted if where == domain and slot != "Ref"]:
        return [Label("Inform", domain, slot) for slot in wanted]
    if domain not in tracker.booked and (state := tracker.booking_state(domain)):
        if state == "full":
            return [Label("NoBook", BOOKING)]
        return [Label("OfferBooked", domain, "Ref") if domain == "Train" else Label("Book", BOOKING, "Ref")]
    if domain in PLACES:
        return [Label("Inform", domain, "Choice"), Label("Recommend", domain, "Name")]
    if domain == "Train":
        return [Label("Inform", domain, "Choice"), Label("OfferBook", domain)]
    if domain == "Taxi":
        return [Label("Inform", domain, slot) for slot in DOMAINS[domain].requests]
    return [Label("reqmore", GENERAL)]


def _missing_from_journey(domain: str, tracker: Tracker) -> list[str]:
    """A train or a taxi needs all its slots, but only one of the two times."""
    if domain not in ("Train", "Taxi"):
        return []
    belief = tracker.belief[domain]
    has_time = any(slot in belief for slot in TIMES)
    return [slot for slot in DOMAINS[domain].constraints if slot not in belief and not (has_time and slot in TIMES)]
