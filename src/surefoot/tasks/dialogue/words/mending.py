"""What words say plainly and the network gets wrong, because MultiWOZ seldom says it or has no act for it."""

import re
from collections.abc import Iterator, Sequence

from surefoot.tasks.dialogue.acts import USER_ACTS, Act
from surefoot.tasks.dialogue.database import AFTER, BEFORE, NOT, OR, TIMES
from surefoot.tasks.dialogue.words.lexicon import Lexicon
from surefoot.tasks.dialogue.words.text import NUMBER_WORDS, Words, number_in
from surefoot.tasks.dialogue.words.utterances import Span

_CAN_BE_RULED_OUT = ("Area", "Food", "Price", "Type")
_DENIAL = re.compile(
    r"\b(?:(?<!if )(?<!why )(?<!or )not|don't|dont|nothing|nowhere|except|avoid|hate|(?:other|rather) than"
    r"|any(?:thing|where| \w+) but)"
    r"(?: (?:want|like|really|anything|anywhere|something|too|very|so|for|in|on|at|the|an?))*$"
)
_NUMBER = rf"(?:\d\d?|{'|'.join(NUMBER_WORDS)})"
_HALF_OF_DAY = r"(?: [ap]m\b)"
_CLOCK = re.compile(
    rf"\b(?:(?:half past|quarter past|quarter to) {_NUMBER}\b{_HALF_OF_DAY}?"
    rf"|\d\d?:\d\d{_HALF_OF_DAY}?|{_NUMBER}{_HALF_OF_DAY}"
    rf"|(?<=\bat ){_NUMBER}(?= [.,?!]| please|$))"
)
_ON_THE_WAY = r"\w*(?: (?!arriv|leav|depart|get\b|be\b|and\b|not\b|no\b)\w+){0,5}"
_OTHER_BOUNDS = {
    ("Leave", BEFORE): re.compile(rf"\b(?:leav|depart){_ON_THE_WAY} (?:before|(?:no|not) later than)$"),
    ("Arrive", AFTER): re.compile(rf"\barriv{_ON_THE_WAY} (?:after|(?:no|not) earlier than)$"),
}
_NEGATED_TRAVEL = re.compile(r"(?:n't|\bcant|\bdont|\bcannot|\bnot|\bunable)(?: \w+){0,4} (?:leav|depart|arriv)")
_IS_IT = re.compile(r"(?:(?:and|but|so) )?is (?:it|that|this)(?: (?:very|really|too|an?|in|the))*")
_AFTER_VALUE = re.compile(r"(?:priced|food|area|part of town|there|though)? ?\??")
_PARTY = re.compile(rf"\b({_NUMBER}) adults? (?:and|plus|with|&|,) ({_NUMBER}) (?:child|children|kids?)\b")
_PLACE = r"(?:the|my|our) (hotel|restaurant|attraction|museum|college|hospital)"
_RIDE_END = re.compile(rf"\b(from|to) {_PLACE}\b")
_CAB = re.compile(r"\b(?:a|the) (?:taxi|cab) (?:from|to)\b")
_OWNERS = "hotel|restaurant|attraction|train|taxi|hospital"
_OWNER = re.compile(
    rf"\b({_OWNERS})(?:'s)? (?:booking )?(?:reference|phone|address|postcode)\b"
    rf"|\b(?:reference|number|address|postcode) (?:of|for) (?:the|my|our) ({_OWNERS})\b"
)


def mended(
    words: Words, spans: Sequence[Span], whole: Sequence[Act], current: str | None, lexicon: Lexicon
) -> list[Act]:
    """The acts of a turn, given the network's, with a span and without. `current` is the domain so far."""
    if question := _as_question(words, spans, current):
        return [question]
    spans = _with_ride(words, _with_party(words, spans))
    domains = [act.domain for act in (*whole, *(span.act for span in spans))]
    spans = _with_time(words, spans, domains[-1] if domains else current, lexicon)
    spans = [_with_bound(words, span) for span in spans]
    return [*_without_denied(words, spans), *_of_their_owner(words, whole)]


def _matches(pattern: re.Pattern[str], words: Words) -> Iterator[tuple[int, int, re.Match[str]]]:
    """Each with the words at which it starts and stops."""
    text = " ".join(words)
    for found in pattern.finditer(text):
        yield text.count(" ", 0, found.start()), text.count(" ", 0, found.end()) + 1, found


def _within(spans: Sequence[Span], start: int, stop: int) -> list[Span]:
    return [span for span in spans if span.start < stop and start < span.stop]


def _as_question(words: Words, spans: Sequence[Span], current: str | None) -> Act | None:
    """The whole turn "is it expensive?" asks for the price of the place under way, and is no wish."""
    if len(spans) != 1:
        return None
    start, stop, act = spans[0]
    asks = _IS_IT.fullmatch(" ".join(words[:start])) and _AFTER_VALUE.fullmatch(" ".join(words[stop:]))
    is_known = act.domain == current and ("Request", act.domain, act.slot) in USER_ACTS
    return Act("Request", act.domain, act.slot, "?") if asks and is_known else None


def _with_party(words: Words, spans: Sequence[Span]) -> list[Span]:
    """Adults and children are added up."""
    for start, stop, found in _matches(_PARTY, words):
        inside = _within(spans, start, stop)
        if people := [span.act for span in inside if span.act.slot == "People"]:
            total = sum(number_in([number]) or 0 for number in found.groups())
            party = Span(start, stop, people[0]._replace(value=str(total)))
            return [*(span for span in spans if span not in inside), party]
    return list(spans)


def _with_ride(words: Words, spans: Sequence[Span]) -> list[Span]:
    """In "a taxi from the hotel to the restaurant", the two places are the ends of the ride."""
    spans = list(spans)
    if _CAB.search(" ".join(words)):
        for start, stop, found in _matches(_RIDE_END, words):
            act = Act("Inform", "Taxi", "Depart" if found[1] == "from" else "Dest", f"the {found[2]}")
            if not _within(spans, start, stop) and all(span.act[:3] != act[:3] for span in spans):
                spans.append(Span(start, stop, act))
    return spans


def _with_time(words: Words, spans: Sequence[Span], domain: str | None, lexicon: Lexicon) -> list[Span]:
    """A time of day is not lost, and its hour is no number of people."""
    if domain not in ("Restaurant", "Taxi", "Train") or any(span.act.slot in ("Time", *TIMES) for span in spans):
        return list(spans)
    for start, stop, _ in _matches(_CLOCK, words):
        inside = _within(spans, start, stop)
        is_arrival = re.search(r"\b(?:arriv|by$|before$|there (?:at|for)$)", " ".join(words[:start]))
        slot = "Time" if domain == "Restaurant" else "Arrive" if is_arrival else "Leave"
        act = lexicon.read(domain, slot, words, start, stop)
        if act and all(span.act.slot == "People" for span in inside):
            return [*(span for span in spans if span not in inside), Span(start, stop, act)]
    return list(spans)


def _with_bound(words: Words, span: Span) -> Span:
    """In MultiWOZ nobody wants a train that leaves before some time, or that arrives after it."""
    before = " ".join(words[: span.start])
    if span.act.domain == "Train" and span.act.slot in TIMES and not _NEGATED_TRAVEL.search(before):
        for (slot, bound), pattern in _OTHER_BOUNDS.items():
            if pattern.search(before):
                return span._replace(act=span.act._replace(slot=slot, value=bound + span.act.value))
    return span


def _without_denied(words: Words, spans: Sequence[Span]) -> list[Act]:
    """The words "anything but Chinese" give the value `not chinese`. A denied day, name or number is left out."""
    denied: list[Span] = []
    for span in sorted(spans):
        is_listed = bool(denied) and " ".join(words[denied[-1].stop : span.start]) in ("or", "nor", "or the")
        if is_listed or _DENIAL.search(" ".join(words[: span.start])):
            denied.append(span)
    wanted = [span.act for span in spans if span not in denied]
    ruled_out: dict[tuple[str, str, str], list[str]] = {}
    for _, _, act in denied:
        if act.slot in _CAN_BE_RULED_OUT and all(other[:3] != act[:3] for other in wanted):
            ruled_out.setdefault(act[:3], []).append(act.value)
    return [*wanted, *(Act(*label, NOT + OR.join(values)) for label, values in ruled_out.items())]


def _of_their_owner(words: Words, whole: Sequence[Act]) -> list[Act]:
    """A request for "my hotel reference" is about the hotel, whatever domain is under way."""
    text = " ".join(words)
    found, named = _OWNER.search(text), set(re.findall(rf"\b(?:{_OWNERS})\b", text))
    if not found or len(named) > 1:
        return list(whole)
    owner = (found[1] or found[2]).capitalize()
    moves = (act.intent == "Request" and ("Request", owner, act.slot) in USER_ACTS for act in whole)
    return [act._replace(domain=owner) if move else act for act, move in zip(whole, moves, strict=True)]
