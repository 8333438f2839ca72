"""Puts a user's acts into words, a sentence for each, and knows where each value stands."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from random import Random

from surefoot.tasks.dialogue.acts import CHOICE, DOMAINS, DONT_CARE, NONE, NOT_BOOK, PLACES, Act
from surefoot.tasks.dialogue.references import PHRASES
from surefoot.tasks.dialogue.words.lexicon import SYNONYMS, Lexicon, kinds_of
from surefoot.tasks.dialogue.words.phrasebook import NOTHING, Phrasebook, unknown_values
from surefoot.tasks.dialogue.words.text import NUMBER_WORDS, split
from surefoot.tasks.dialogue.words.utterances import AMENITIES, CUE, Context, Span, Utterance, has_span

_CUES = {CHOICE: "any", NOT_BOOK: "decline"}
_RIDE_ENDS = ("the hotel", "the restaurant", "the attraction", "my hotel", "the museum", "the station", "there")
_MARKS = (".", "?", "!")


class Speaker:
    def __init__(self, real: Sequence[Utterance], lexicon: Lexicon, for_checks: bool = False) -> None:
        self._phrasebook, self._lexicon = Phrasebook(real, lexicon, for_checks), lexicon
        self._heard: dict[tuple[str, str], list[str]] = defaultdict(list)
        """Values that people have asked for. The town lacks many of them."""
        for utterance in real:
            for act in (span.act for span in utterance.spans):
                self._heard[act.domain, act.slot].append(act.value)

    def speak(self, acts: Iterable[Act], context: Context, random: Random) -> Utterance:
        words: list[str] = []
        spans, whole = [], []
        for said in acts:
            act = Act(_CUES[said.slot], CUE) if said.slot in _CUES else said
            before, after = self._phrasebook.frame(act, random)
            value = split(act.value) if has_span(act) else []
            if value:
                spans.append(Span(len(words) + len(before), len(words) + len(before) + len(value), act))
            elif act.intent != NOTHING:
                whole.append(act)
            words += [*before, *value, *after]
            words += ["."] * (words[-1] not in _MARKS)
        # As in MultiWOZ, a domain is "only brought up" if nothing else is said of it.
        others = [act for act in (*whole, *(span.act for span in spans)) if act.slot != NONE]
        whole = [act for act in whole if act.slot != NONE or not others]
        return Utterance(tuple(words), tuple(spans), tuple(whole), context)

    def some_value(self, domain: str, slot: str, random: Random) -> str:
        """Any that the slot could have, in one of the ways in which people write it."""
        if slot in AMENITIES:
            return random.choice(("yes", "yes", "no"))
        if slot in PHRASES and random.random() < 0.1:
            phrase = random.choice(PHRASES[slot]).format(random.choice(PLACES).lower())
            return random.choice((phrase, phrase.removeprefix("the "), f"in {phrase}"))
        if slot in ("People", "Stay", "Stars"):
            number = random.randint(0, 5) if slot == "Stars" else random.randint(1, 8)
            if slot == "People" and random.random() < 0.08:
                return random.choice(("just me", "just me", "myself", "10", "12"))
            return NUMBER_WORDS[number] if random.random() < 0.2 else str(number)
        if slot in ("Time", "Leave", "Arrive"):
            return _some_time(random)
        if domain == "Taxi" and random.random() < 0.3:
            return random.choice(_RIDE_ENDS)
        if domain == "Police":
            return f"{random.choice(('parkside', 'central', 'mill road'))} police station"
        if (strangers := unknown_values(domain, slot)) and random.random() < 0.12:
            return random.choice(strangers)
        if (heard := self._heard.get((domain, slot))) and random.random() < 0.3:
            return random.choice(heard)
        kind = domain if slot == "Name" else random.choice(kinds_of(domain, slot))
        value = random.choice(self._lexicon.values[kind] or [DONT_CARE])
        synonyms = SYNONYMS.get(kind, {}).get(value)
        return random.choice(synonyms) if synonyms and random.random() < 0.3 else value

    def some_inform(self, domain: str, slot: str, random: Random) -> Act:
        is_indifferent = slot in DOMAINS[domain].constraints and random.random() < 0.08
        return Act("Inform", domain, slot, DONT_CARE if is_indifferent else self.some_value(domain, slot, random))


def _some_time(random: Random) -> str:
    hour, minute = random.randint(1, 24), random.choice((0, 15, 30, 45))
    if random.random() < 0.65:
        return f"{hour:02}:{minute:02}"
    hour, half = hour % 12 + 1, random.choice(("am", "pm", "pm"))
    spoken = (f"{hour} {half}", f"{hour}:{minute:02} {half}", f"{hour}:{minute:02}", f"{hour}.{minute:02}", f"{hour}")
    return random.choice(
        (*spoken, *spoken, f"{hour}", f"{hour}", "noon", f"half past {NUMBER_WORDS[hour]}", f"{hour} o'clock")
    )
