"""What the network's inputs and outputs stand for. Every stored understanding depends on the order of these lists."""

from surefoot.tasks.dialogue.acts import DOMAINS, DONT_CARE, GENERAL, NONE, USER_LABELS, Act
from surefoot.tasks.dialogue.words.utterances import AMENITIES, CUES, Context

Statement = tuple[str, str, str]
"""The intent, slot and value of an act that a whole turn makes. Its domain is told apart, so rare pairs are learned."""
DOMAIN_NAMES = tuple(DOMAINS)
_INFORMED = tuple(dict.fromkeys(x.slot for x in USER_LABELS if x.intent == "Inform" and x.slot != NONE))
SPAN_SLOTS = tuple(slot for slot in _INFORMED if slot not in AMENITIES)
"""Tag 0 is outside every span. Tag 1 + 2i begins a span of slot i, and tag 2 + 2i goes on with it."""
STATEMENTS: tuple[Statement, ...] = (
    ("Inform", NONE, NONE),
    *dict.fromkeys(("Request", label.slot, "?") for label in USER_LABELS if label.intent == "Request"),
    *(("Inform", slot, value) for slot in AMENITIES for value in ("yes", "no")),
    *(("Inform", slot, DONT_CARE) for slot in _INFORMED),
    *((label.intent, NONE, NONE) for label in USER_LABELS if label.domain == GENERAL),
    *((cue, NONE, NONE) for cue in CUES),
)
STATEMENT_INDEX = {statement: index for index, statement in enumerate(STATEMENTS)}


def statement_of(act: Act) -> int | None:
    return STATEMENT_INDEX.get((act.intent, act.slot, act.value))


def context_bits(context: Context) -> list[bool]:
    return [*(context.domain == domain for domain in (None, *DOMAINS)), *(slot in context.asked for slot in _INFORMED)]
