"""What the policy sees of the tracker. All of it follows from what the two sides have said."""

import bisect
from collections.abc import Iterator

from surefoot.tasks.dialogue import acts
from surefoot.tasks.dialogue.acts import CHOICE, DOMAINS, DONT_CARE, NONE, NOT_BOOK
from surefoot.tasks.dialogue.tracker import Tracker

Feature = tuple[object, ...]
MATCH_BUCKETS = (0, 1, 2, 3, 4, 5, 11, 41)
"""The least number of matches in each. The wide ones are for trains."""
TURN_BUCKET = 5
FEATURES: tuple[Feature, ...] = (
    *(("system", *label) for label in acts.SYSTEM_LABELS),  # First, so that a label's column is its bit.
    *(("user", *label[:3]) for label in acts.USER_LABELS),
    *(("filled", name, slot) for name, domain in DOMAINS.items() for slot in domain.constraints + domain.booking),
    *(("any", name, slot) for name, domain in DOMAINS.items() for slot in domain.constraints + domain.booking),
    *(("wanted", *label[1:3]) for label in acts.USER_LABELS if label.intent == "Request"),
    *(("booked", name) for name, domain in DOMAINS.items() if domain.booking),
    *(("domain", name) for name in DOMAINS),
    *(("matches", least) for least in MATCH_BUCKETS),
    *(("booking", state) for state in ("ready", "refused")),
    *(("turns", first) for first in range(0, acts.MAX_TURNS, TURN_BUCKET)),
)
"""What each bit of an observation means."""
TEXT_FEATURES: tuple[Feature, ...] = (
    *FEATURES,
    *(("words", state) for state in ("heard", "lost", "stuck", "unchecked", "offered")),
    *(("doubted", name, slot) for name, domain in DOMAINS.items() for slot in domain.constraints),
)
"""With the bits that are set only after a turn in words."""
_COLUMN = {feature: column for column, feature in enumerate(TEXT_FEATURES)}


def columns(tracker: Tracker) -> list[int]:
    """The bits of the observation that are set."""
    return [*tracker.spoken, *map(_COLUMN.__getitem__, _features(tracker))]


def _features(tracker: Tracker) -> Iterator[Feature]:
    for intent, domain, slot, _ in tracker.heard:
        if slot not in (CHOICE, NOT_BOOK):  # In acts, the system's own last turn shows which of the two it got.
            yield "user", intent, domain, slot
        elif slot == CHOICE and tracker.in_words:
            yield "user", intent, domain, NONE
    for domain, each in tracker.beliefs.items():
        for slot, value in each.values.items():
            yield "any" if value == DONT_CARE else "filled", domain, slot
        for slot in each.wanted:
            yield "wanted", domain, slot
        if each.is_booked:
            yield "booked", domain
    yield "turns", min(tracker.turns, acts.MAX_TURNS - 1) // TURN_BUCKET * TURN_BUCKET
    if belief := tracker.belief:
        yield "domain", belief.domain
        yield "matches", MATCH_BUCKETS[bisect.bisect(MATCH_BUCKETS, belief.matches.bit_count()) - 1]
        if belief.can_book:
            yield "booking", "refused" if belief.refused == belief.details else "ready"
    if tracker.in_words:
        states = {"heard": True, "lost": tracker.is_lost, "stuck": tracker.is_stuck, "unchecked": tracker.is_unchecked}
        states["offered"] = bool(belief and belief.told - {CHOICE})
        yield from (("words", state) for state, holds in states.items() if holds)
        if belief and not belief.matches:
            yield from (("doubted", belief.domain, slot) for slot in belief.doubted)
