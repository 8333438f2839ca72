"""Text as words, and the numbers and times that words spell."""

import re
import unicodedata
from collections.abc import Sequence

Words = Sequence[str]
_WORD = re.compile(
    r"""
    \d{1,2}[:.]\d\d(?!\d)                                  # a time
    | \d+
    | [^\W\d_]+? \ ?n't\b                                  # MultiWOZ has a space before the end of a contraction
    | [^\W\d_]+ (?:\ ?'(?:s|m|re|ve|ll|d)\b)?
    | [-.,?!&]
    """,
    re.VERBOSE | re.IGNORECASE,
)
NUMBER_WORDS = (
    *("zero", "one", "two", "three", "four", "five", "six"),
    *("seven", "eight", "nine", "ten", "eleven", "twelve"),
)
_NUMBERS = {word: number for number, word in enumerate(NUMBER_WORDS)}
_IMPLIED = dict.fromkeys(("me", "myself", "alone", "single"), 1) | {"couple": 2, "both": 2, "week": 7, "fortnight": 14}
_NAMED_HOURS = {"noon": 12, "midday": 12, "midnight": 24}
_FRACTIONS = {("half", "past"): 30, ("quarter", "past"): 15, ("quarter", "to"): -15}
_LATE = frozenset({"pm", "p", "afternoon", "evening", "tonight", "night"})
_EARLY = frozenset({"am", "morning"})


def located_words(text: str) -> list[tuple[int, str]]:
    """Each word in lower case, after its offset in `text`."""
    found = _WORD.finditer(text.replace("\u2019", "'"))
    return [(word.start(), word[0].replace(" ", "").casefold()) for word in found]


def split(text: str) -> list[str]:
    return [word for _, word in located_words(unicodedata.normalize("NFKC", text))]


def number_in(words: Words) -> int | None:
    for word in words:
        if word.isdecimal() and len(word) <= 4:
            return int(word)
        if word in _NUMBERS:
            return _NUMBERS[word]
    return next((_IMPLIED[word] for word in words if word in _IMPLIED), None)


def time_in(words: Words, following: Words, first_hour: int) -> str | None:
    """As HH:MM. Unless the words say which half of the day, an hour before `first_hour` is after noon."""
    clock = _clock(words)
    if clock is None:
        return None
    hour, minute, is_explicit = clock
    around = {*words, *following[:1], *(following[2:3] if tuple(following[:2]) == ("in", "the") else ())}
    if around & _EARLY:
        hour %= 12
    elif hour < 12 and (around & _LATE or (hour < first_hour and not is_explicit)):
        hour += 12
    minute += sum(shift for pair, shift in _FRACTIONS.items() if set(pair) <= set(words))
    hour, minute = divmod(hour * 60 + minute, 60)
    return f"{hour:02}:{minute:02}" if 0 <= hour <= 24 else None


def _clock(words: Words) -> tuple[int, int, bool] | None:
    """The hour, the minute, and whether they are written as on a 24-hour clock."""
    for word in words:
        if found := re.fullmatch(r"(\d{1,2})[:.]?([0-5]\d)", word):
            return int(found[1]), int(found[2]), len(found[1]) == 2
        if word in _NAMED_HOURS:
            return _NAMED_HOURS[word], 0, True
    hour = number_in([word for word in words if word not in _IMPLIED])
    return None if hour is None else (hour, 30 * ("thirty" in words), False)
