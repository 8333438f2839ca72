"""What understanding learns from: the words of a user's turn, with what they say and what came before."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from surefoot.tasks.dialogue.acts import DOMAINS, DONT_CARE, NONE, USER_ACTS, Act
from surefoot.tasks.dialogue.corpora.multiwoz import Recording, Turn, clean
from surefoot.tasks.dialogue.references import domain_named
from surefoot.tasks.dialogue.words.lexicon import Lexicon
from surefoot.tasks.dialogue.words.text import located_words

AMENITIES = ("Internet", "Parking")
"""Their values are said by a whole sentence, and not by a span of it."""
_AMENITY_WORDS = {"Internet": ("internet", "wifi"), "Parking": ("parking",)}
CUE = "cue"
CUES = ("accept", "decline", "any", "other")
"""Replies for which MultiWOZ has no act: "yes, book it", "no thanks", "I don't mind" and "something else"."""


class Context(NamedTuple):
    """All that understanding knows of the dialogue so far."""

    domain: str | None = None
    asked: tuple[str, ...] = ()
    """The slots that the system has just asked for."""

    def after(self, turn: Sequence[Act]) -> "Context":
        """Once either side has said this."""
        domains = [self.domain, *(act.domain for act in turn if act.domain in DOMAINS)]
        return Context(domains[-1], tuple(act.slot for act in turn if act.intent == "Request"))


class Span(NamedTuple):
    start: int
    stop: int
    act: Act


class Utterance(NamedTuple):
    words: tuple[str, ...]
    spans: tuple[Span, ...] = ()
    """In order, and apart from each other."""
    whole: tuple[Act, ...] = ()
    """The acts that have no span. A cue is one whose domain is CUE."""
    context: Context = Context()
    is_complete: bool = True
    """False if it has a value that could not be found in its words."""
    is_real: bool = False

    @property
    def acts(self) -> list[Act]:
        return [*(span.act for span in self.spans), *self.whole]


def has_span(act: Act) -> bool:
    return act.intent == "Inform" and act.slot not in (NONE, *AMENITIES) and act.value != DONT_CARE


def annotated(turn: Turn) -> list[Act]:
    """The user's acts, with their values in lower case and `dontcare` in one spelling."""
    return [act._replace(value=clean(act.value) or NONE) for act in turn.user]


def real_utterances(recordings: Iterable[Recording], lexicon: Lexicon) -> Iterator[Utterance]:
    for recording in recordings:
        context, before = Context(), set[tuple[str, str, str]]()
        for turn in recording.turns:
            news = [Act("Inform", *each) for each in turn.belief if each not in before]
            utterance = _utterance(turn, news, context, lexicon)
            # A turn without acts that changes the belief, or names a domain, was not annotated.
            if utterance.words and (turn.user or not (news or domain_named(turn.text.casefold()))):
                yield utterance
            context, before = context.after(turn.user).after(turn.system), set(turn.belief)


def _overlooked(news: list[Act], acts: list[Act], words: Sequence[str], lexicon: Lexicon) -> Iterator[Act]:
    """What the annotated belief gained and the words say, but the acts lack, such as "center" or "moderately"."""
    mentioned = {mention.value for mention in lexicon.mentions(words)}
    for act in news:
        is_said = act.value in mentioned - {"hotel"} and all(other.value != act.value for other in acts)
        is_said |= act.value == "yes" and not set(words).isdisjoint(_AMENITY_WORDS.get(act.slot, ()))
        if is_said and all(other.slot != act.slot for other in acts):
            yield act


def _utterance(turn: Turn, news: list[Act], context: Context, lexicon: Lexicon) -> Utterance:
    located = located_words(turn.text)
    words = tuple(word for _, word in located)
    acts = [act for act in dict.fromkeys(annotated(turn)) if act[:3] in USER_ACTS]
    acts = [act for act in acts if act.value != NONE or act.slot == NONE]
    if overlooked := list(_overlooked(news, acts, words, lexicon)):
        acts = [act for act in acts if act.slot != NONE] + overlooked
    places = {}
    for act in filter(has_span, acts):
        start, stop = turn.spans.get((act.domain, act.slot, act.value), (0, 0))
        inside = [index for index, (offset, _) in enumerate(located) if start <= offset < stop]
        places[act] = _place(act, words, (inside[0], inside[-1] + 1) if inside else None, lexicon)
    spans = sorted(Span(*place, act) for act, place in places.items() if place)
    # "4 people for 4 nights" has both its values annotated on the first 4.
    apart = [a for a in spans if not any(a != b and a.start < b.stop and b.start < a.stop for b in spans)]
    whole = [act._replace(value="yes") if act.value == "free" else act for act in acts if not has_span(act)]
    return Utterance(words, tuple(apart), tuple(whole), context, is_complete=len(apart) == len(places), is_real=True)


def _place(act: Act, words: Sequence[str], given: tuple[int, int] | None, lexicon: Lexicon) -> tuple[int, int] | None:
    """Where a value stands. The annotation may count the words otherwise, or have no span."""

    def says_it(start: int, stop: int) -> bool:
        read = lexicon.read(act.domain, act.slot, words, start, stop)
        return read is not None and (read.value == meant or "same" in words[start:stop])

    own = [word for _, word in located_words(act.value)]
    snapped = lexicon.read(act.domain, act.slot, own, 0, len(own)) if own else None
    meant = snapped.value if snapped else act.value
    candidates = [given] if given else []
    candidates += [mention[:2] for mention in lexicon.mentions(words) if mention.value == meant]
    candidates += [(at, at + len(own)) for at in range(len(words)) if own and list(words[at : at + len(own)]) == own]
    return next((place for place in candidates if says_it(*place)), None)
