"""The turns that understanding trains on: real ones, real ones with other values, and made-up ones, with slips."""

from collections.abc import Sequence
from random import Random

from surefoot.tasks.dialogue.acts import DOMAINS, DONT_CARE, GENERAL, Act
from surefoot.tasks.dialogue.words.lexicon import Lexicon
from surefoot.tasks.dialogue.words.phrasebook import NOTHING
from surefoot.tasks.dialogue.words.speaker import Speaker
from surefoot.tasks.dialogue.words.text import split
from surefoot.tasks.dialogue.words.utterances import AMENITIES, CUE, CUES, Context, Span, Utterance

REAL_SHARE = 0.45
SWAP_CHANCE, BARE_CHANCE, SLIP_CHANCE = 0.4, 0.25, 0.2
"""That a real turn gets other values, that a turn loses its punctuation, and that one of its words is mistyped."""
_DOMAIN_WEIGHTS = {"Attraction": 4, "Hotel": 7, "Restaurant": 5, "Train": 5, "Taxi": 3, "Hospital": 1.3, "Police": 1}
_REVEALING = frozenset({"Food", "Name", "Stars", "Type", "Department"})
"""Slots whose value tells the domain."""
_SMALL_TALK = (
    *(Act(cue, CUE) for cue in CUES for _ in range(2)),
    *(Act(intent, GENERAL) for intent in ("greet", "thank", "bye", NOTHING, NOTHING)),
)


class Examples:
    def __init__(self, real: Sequence[Utterance], lexicon: Lexicon) -> None:
        self._real, self._speaker = real, Speaker(real, lexicon)

    def draw(self, random: Random) -> Utterance:
        if self._real and random.random() < REAL_SHARE:
            utterance = random.choice(self._real)
            if utterance.is_complete and random.random() < SWAP_CHANCE:
                utterance = self._with_other_values(utterance, random)
        else:
            utterance = self._made_up(random)
        if random.random() < BARE_CHANCE:
            utterance = _without_punctuation(utterance)
        return _with_slip(utterance, random) if random.random() < SLIP_CHANCE else utterance

    def _made_up(self, random: Random) -> Utterance:
        domain, earlier = random.choices(list(_DOMAIN_WEIGHTS), list(_DOMAIN_WEIGHTS.values()), k=2)
        slots, kind = DOMAINS[domain], random.random()
        count = random.choice((1, 1, 1, 2, 2, 3, 4))
        if kind < 0.1:
            asked = _some(slots.constraints, random.randint(0, 1), random)
            context = random.choice((Context(), Context(domain), Context(domain, asked)))
            return self._speaker.speak([random.choice(_SMALL_TALK)], context, random)
        if kind < 0.35:
            acts = [Act("Request", domain, slot, "?") for slot in _some(slots.requests, count, random)]
            acts += [Act("Request", domain, "Ref", "?")] * (bool(slots.booking) and random.random() < 0.05)
            asked = _some(slots.constraints + slots.booking, random.choice((0, 0, 0, 2)), random)
            return self._speaker.speak(acts, Context(domain, asked), random)
        if kind < 0.62:
            acts = [Act("Inform", domain), *self._informs(domain, slots.constraints, count - 1, random)]
            if any(act.slot in _REVEALING and act.value != DONT_CARE for act in acts) and random.random() < 0.35:
                del acts[0]
            if random.random() < 0.25:
                random.shuffle(acts)
            return self._speaker.speak(acts, Context(random.choice((None, earlier, earlier))), random)
        pool = slots.booking if slots.booking and random.random() < 0.35 else slots.constraints
        acts = self._informs(domain, pool, count, random)
        if kind < 0.69 and acts[0].slot not in AMENITIES:
            return self._short_answer(domain, acts[0].slot, random)
        asked = tuple(act.slot for act in acts) + _some(pool, random.randint(0, 1), random)
        asked = random.choice((asked, asked, _some(slots.constraints + slots.booking, 2, random), (), ()))
        return self._speaker.speak(acts, Context(domain, asked), random)

    def _informs(self, domain: str, slots: Sequence[str], count: int, random: Random) -> list[Act]:
        return [self._speaker.some_inform(domain, slot, random) for slot in _some(slots, count, random)]

    def _short_answer(self, domain: str, slot: str, random: Random) -> Utterance:
        """The bare value, which only the question makes clear."""
        act = Act("Inform", domain, slot, self._speaker.some_value(domain, slot, random))
        words = tuple(split(act.value))
        others = [each for each in ("Day", "Area") if each in DOMAINS[domain].constraints + DOMAINS[domain].booking]
        asked = (slot, *_some(others, random.randint(0, 1), random))
        return Utterance(words, (Span(0, len(words), act),), (), Context(domain, asked))

    def _with_other_values(self, utterance: Utterance, random: Random) -> Utterance:
        pieces = [[word] for word in utterance.words]
        for start, stop, act in utterance.spans:
            if (act.domain, act.slot) != ("Hotel", "Type") and "same" not in utterance.words:
                pieces[start:stop] = [[] for _ in range(start, stop)]
                pieces[start] = split(self._speaker.some_value(act.domain, act.slot, random))
        return _rewritten(utterance, pieces)


def _some(slots: Sequence[str], count: int, random: Random) -> tuple[str, ...]:
    return tuple(random.sample(slots, min(count, len(slots))))


def _rewritten(utterance: Utterance, pieces: list[list[str]]) -> Utterance:
    """With a list of words in the place of each word. It stays as it is if that would leave it or a span empty."""
    starts = [0]
    for piece in pieces:
        starts.append(starts[-1] + len(piece))
    spans = tuple(Span(starts[start], starts[stop], act) for start, stop, act in utterance.spans)
    if not starts[-1] or any(span.start == span.stop for span in spans):
        return utterance
    return utterance._replace(words=tuple(word for piece in pieces for word in piece), spans=spans)


def _without_punctuation(utterance: Utterance) -> Utterance:
    return _rewritten(utterance, [[] if word in ".,?!" else [word.replace("'", "")] for word in utterance.words])


def _with_slip(utterance: Utterance, random: Random) -> Utterance:
    """A letter of one word is left out, doubled, or swapped with the next."""
    pieces = [[word] for word in utterance.words]
    if long := [piece for piece in pieces if len(piece[0]) > 4 and piece[0].isalpha()]:
        piece = random.choice(long)
        word, at = piece[0], random.randrange(1, len(piece[0]) - 1)
        middle = random.choice((word[at + 1], word[at] * 2 + word[at + 1], word[at + 1] + word[at]))
        piece[0] = word[:at] + middle + word[at + 2 :]
    return _rewritten(utterance, pieces)
