"""Sentences for single acts: real turns with their value taken out, and the made-up ones of phrases.yaml."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from random import Random
from typing import Any

import yaml

from surefoot.tasks.dialogue.acts import DONT_CARE, NONE, PLACES, Act
from surefoot.tasks.dialogue.references import domain_named
from surefoot.tasks.dialogue.words.lexicon import Lexicon
from surefoot.tasks.dialogue.words.text import split
from surefoot.tasks.dialogue.words.utterances import AMENITIES, Utterance, has_span

Frame = tuple[tuple[str, ...], tuple[str, ...]]
"""The words before a value and those after it. All come before, if the act has no value to say."""
LONGEST_SENTENCE = 22
PLENTY = 12
"""An act with this many real sentences takes half of its sentences from them."""
NOTHING = "nothing"
"""The intent of a turn that is about none of the domains."""
_CHOICE, _PART = re.compile(r"\(([^()]*)\)"), re.compile(r"<(\w+)>")


@functools.cache
def _made_up() -> dict[str, Any]:
    return yaml.safe_load(Path(__file__).with_name("phrases.yaml").read_text(encoding="utf-8"))


def unknown_values(domain: str, slot: str) -> list[str]:
    """Such as a visitor may ask for, and the town is unlikely to have."""
    return _made_up()["unknown"].get(f"{domain} {'Dest' if slot == 'Depart' else slot}", [])


def _key(act: Act) -> Act:
    """Acts with the same key can share their sentences."""
    return act._replace(value=NONE) if has_span(act) or act.intent == "Request" else act


def _names(act: Act) -> list[str]:
    """Those under which phrases.yaml may list an act."""
    intent, domain, slot, value = act
    if intent not in ("Inform", "Request"):
        return [intent]
    if value == DONT_CARE:
        return [f"{intent} {value}"]
    if intent == "Inform" and slot in AMENITIES:
        return [" ".join(act)]
    return [f"{intent} {slot}", f"{intent} {domain} {slot}"]


class Phrasebook:
    def __init__(self, real: Iterable[Utterance], lexicon: Lexicon, for_checks: bool) -> None:
        """One `for_checks` is given held-out turns, and falls back only on the made-up phrases that no other uses."""
        self._for_checks = for_checks
        self._frames: dict[Act, list[Frame]] = defaultdict(list)
        for utterance in real:
            if frame := _frame(utterance, lexicon):
                self._frames[_key(utterance.acts[0])].append(frame)

    def frame(self, act: Act, random: Random) -> Frame:
        real = self._frames.get(_key(act), [])
        chance = len(real) / (len(real) + (1 if self._for_checks else PLENTY))
        return random.choice(real) if random.random() < chance else self._made_up_frame(act, random)

    def _made_up_frame(self, act: Act, random: Random) -> Frame:
        book = _made_up()
        lists = [book["acts"][name] for name in _names(act) if name in book["acts"]]
        text = random.choice([phrase for each in lists for phrase in (each[-1:] if self._for_checks else each[:-1])])
        parts = book["parts"] | {"thing": book["things"].get(act.domain), "slot": book["slots"].get(act.slot)}
        while _PART.search(text) or _CHOICE.search(text):
            text = _PART.sub(lambda found: parts[found[1]], text)
            text = _CHOICE.sub(lambda found: random.choice(found[1].split("|")), text)
        before, _, after = text.partition("{}")
        return tuple(split(before)), tuple(split(after))


def _frame(utterance: Utterance, lexicon: Lexicon) -> Frame | None:
    """Of a turn that has one act, and seems to say no more than that."""
    words, acts = utterance.words, utterance.acts
    if len(acts) != 1 or not utterance.is_complete or len(words) > LONGEST_SENTENCE:
        return None
    start, stop = utterance.spans[0][:2] if utterance.spans else (len(words), len(words))
    rest = [*words[:start], ",", *words[stop:]]
    mentions = (each for each in lexicon.mentions(rest) if each.kind not in ("Lodging", "Station"))
    # One word that is also a name, as "place" is, seldom means it.
    says_more = any(each.kind not in PLACES or each.stop - each.start > 1 for each in mentions)
    named = domain_named(" ".join(rest))
    if says_more or "same" in words or any(word[0].isdigit() for word in rest) or named not in (None, acts[0].domain):
        return None
    return words[:start], words[stop:]
