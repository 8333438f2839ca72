"""Values that point at another domain, such as "same area as the attraction" or "the hotel"."""

import re

REFERRING = ("Area", "Day", "People", "Price", "Stay", "Time")
"""The slots whose value can be "the same"."""
PHRASES = {
    "Area": ("the same area", "the same part of town as the {}", "the same area as my {}"),
    "Day": ("the same day", "that same day", "the same day as the {}"),
    "People": ("the same group", "the same number of people", "the same party as at the {}"),
    "Price": ("the same price range", "the same price as the {}", "the same price range as my {}"),
}
"""What the simulated user may say for a value that it has given in another domain."""
THERE = "there"
"""As an end of a ride, the place that was last spoken of."""
_NOUNS = {
    "Hotel": "hotel|guest ?house|lodging|room|accommodation",
    "Restaurant": "restaurant|table|dinner|lunch|meal",
    "Attraction": "attraction|museum|college|park|theat(?:re|er)|church|cinema|(?:night ?)?club|gallery|pool",
    "Train": "train",
    "Hospital": "hospital",
    "Police": "police(?: station)?",
}
_SAME = re.compile(r"\bsame\b")
_NAMING = re.compile("|".join(rf"\b(?P<{domain}>{nouns})\b" for domain, nouns in _NOUNS.items()))


def refers_back(slot: str, value: str) -> bool:
    return slot in REFERRING and bool(_SAME.search(value))


def domain_named(phrase: str) -> str | None:
    """The first that a phrase has a noun for."""
    found = _NAMING.search(phrase)
    return found.lastgroup if found else None


def place_meant(value: str) -> str | None:
    """The domain, if the end of a ride is no more than "the hotel" or the like."""
    found = _NAMING.fullmatch(re.sub(r"^(the|my|our|that) ", "", value))
    return found.lastgroup if found else None
