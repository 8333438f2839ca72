"""A trained policy, as a partner that a program talks to in dialogue acts, and a person in words."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from surefoot.errors import UsageError
from surefoot.tasks.dialogue.acts import (
    BIT,
    BOOKED,
    BOOKING,
    CHOICE,
    DOMAINS,
    GENERAL,
    NONE,
    NOT_BOOK,
    REFUSING,
    SYSTEM_LABELS,
    USER_ACTS,
    Act,
    Label,
)
from surefoot.tasks.dialogue.corpora.multiwoz import clean
from surefoot.tasks.dialogue.database import Database
from surefoot.tasks.dialogue.observation import columns
from surefoot.tasks.dialogue.scripted import rule_policy
from surefoot.tasks.dialogue.tracker import Tracker
from surefoot.tasks.dialogue.words import cues, replies
from surefoot.tasks.dialogue.words.text import split
from surefoot.tasks.dialogue.words.utterances import Context, Utterance

if TYPE_CHECKING:
    from surefoot.tasks.dialogue.understanding.reader import Reader

MAX_CHARACTERS = 2000
_WITHOUT_CONSTRAINT = {("Inform", domain, slot) for domain in DOMAINS for slot in (CHOICE, NOT_BOOK)}
_KNOWN = {" ".join(act).casefold(): act for act in USER_ACTS | _WITHOUT_CONSTRAINT}
_TRAIN_BOOKING = Label("OfferBook", "Train"), Label("OfferBooked", "Train", "Ref")
_OTHER_BOOKING = Label("Inform", BOOKING), Label("Book", BOOKING, "Ref")
"""The offer to book, and the booking."""
_OFFERS_TO_BOOK = {offer[:3] for offer, _ in (_TRAIN_BOOKING, _OTHER_BOOKING)}
_COURTESIES = {"greet": ("greet",), "thank": ("welcome", "reqmore"), "bye": ("bye",)}


class Reply(NamedTuple):
    text: str
    acts: list[Act]
    """What `text` says."""
    heard: list[Act]
    """What the user's words were taken to say, in the acts that MultiWOZ annotates."""
    cue: str | None = None
    """`accept`, `decline`, `any` or `other`, if the words were such a reply. MultiWOZ has no acts for those."""


class Conversation:
    """One dialogue. Every booking that has all its details succeeds."""

    def __init__(self, policy: Any, database: Database, reader: "Reader | None" = None) -> None:
        self._policy: Callable[[np.ndarray], Any] = policy
        self._size: int = policy.observation_space.n
        self._tracker, self._reader = Tracker(database), reader
        self._on_hold: set[str | None] = set()
        """The domains in which the user has said not to book."""
        self._has_booked = False
        self.ignored: list[Act] = []
        """The acts of the last turn given to `respond` for which the system has no use."""

    @property
    def knows_words(self) -> bool:
        """Whether `say` works."""
        return self._reader is not None

    @property
    def belief(self) -> dict[str, dict[str, str]]:
        """What the user is believed to want: the value of each slot, by domain."""
        return {domain: dict(each.values) for domain, each in self._tracker.beliefs.items() if each.values}

    def respond(self, acts: Iterable[Sequence[Any]]) -> list[Act]:
        """The system's turn after the user's. An act is (intent, domain, slot, value)."""
        given = [_as_act(act) for act in acts]
        usable = [_usable(act) for act in given]
        self.ignored = [act for act, found in zip(given, usable, strict=True) if found is None]
        self._tracker.hear(filter(None, usable))
        self._on_hold.clear()
        return self._decide()

    def say(self, text: str) -> Reply:
        """The system's reply to the user's words."""
        if self._reader is None:
            raise UsageError("This policy knows only acts, which respond() takes. For words, train dialogue-text.")
        if not isinstance(text, str):
            raise UsageError(f"say() takes text, not a {type(text).__name__}. Acts go to respond().")
        tracker, words = self._tracker, split(text[:MAX_CHARACTERS])
        if len(text.strip()) > MAX_CHARACTERS or not self._reader.fits(words):
            return Reply(replies.TOO_LONG, [], [])
        (reading,) = self._reader.read([Utterance(tuple(words), context=Context(tracker.domain, tracker.asked))])
        tracker.hear([*reading.acts, *cues.meaning(reading, words, tracker)], in_words=True)
        self._mind_wish_to_book(cues.wish_to_book(words), reading.cue)
        is_refused = self._has_booked and "cancel" in words
        heard, acts = list(tracker.heard[: len(reading.acts)]), self._decide()
        sentences = [*[replies.CANNOT_CANCEL] * is_refused, replies.in_words(acts, tracker)]
        return Reply(" ".join(sentences), acts, heard, reading.cue)

    def _mind_wish_to_book(self, wish: bool | None, cue: str | None) -> None:
        tracker = self._tracker
        was_offered = any(act[:3] in _OFFERS_TO_BOOK for act in tracker.said)
        if wish is False or (was_offered and cue == "decline"):
            self._on_hold.add(tracker.domain)
        elif wish or (was_offered and cue == "accept"):
            self._on_hold.discard(tracker.domain)

    def _within_bounds(self, bits: list[int]) -> list[int]:
        """Whatever the policy picks, a person hears of no match or of an earlier booking, and can decline a new one."""
        tracker, labels = self._tracker, [SYSTEM_LABELS[bit] for bit in bits]
        belief = tracker.belief
        if not (tracker.in_words and belief) or belief.domain == "Taxi":
            return bits
        if not belief.matches and all(label.intent not in ("Request", *REFUSING) for label in labels):
            return rule_policy(tracker)
        offered, booked = _TRAIN_BOOKING if belief.domain == "Train" else _OTHER_BOOKING
        allowed = [label for label in labels if label.intent not in BOOKED]
        if belief.is_booked and "Ref" in belief.wanted and allowed == labels:
            answers = [Label("Inform", belief.domain, slot) for slot in belief.wanted if slot != "Ref"]
            return sorted({BIT[label] for label in (*answers, booked)})
        if belief.domain not in self._on_hold or belief.is_booked or allowed == labels:
            return bits
        return sorted({BIT[label] for label in (*allowed, offered)})

    def _decide(self) -> list[Act]:
        """Courtesies are returned by rule, since the simulated user has none to learn them from."""
        tracker = self._tracker
        if tracker.heard and all(act.domain == GENERAL for act in tracker.heard):
            turn = [Act(intent, GENERAL) for intent in _COURTESIES[tracker.heard[-1].intent]]
            tracker.record([], turn)
            return turn
        observation = np.zeros(self._size, np.int8)
        observation[columns(tracker)] = 1
        turn = tracker.speak(self._within_bounds(np.flatnonzero(self._policy(observation)).tolist()))
        self._has_booked |= any(act.slot in ("Ref", "Car") and act.value != NONE for act in turn)
        return [act for act in turn if act.value != NONE or act.slot == NONE] or [Act("reqmore", GENERAL)]


def _as_act(act: Any) -> Act:
    if not isinstance(act, list | tuple) or not 2 <= len(act) <= len(Act._fields):
        raise UsageError(f"{act!r} is not an act. Give a list of them, such as [('Inform', 'Hotel', 'Area', 'north')].")
    return Act(*map(str, act))


def _usable(act: Act) -> Act | None:
    known = _KNOWN.get(" ".join(act[:3]).casefold())
    if known is None:
        return None
    intent, domain, slot = known
    if intent == "Request":
        return Act(intent, domain, slot, "?")
    value = clean(act.value)
    if slot in ("People", "Stay") and re.fullmatch(r"0+|-\d+", value or ""):
        return None
    return None if value is None and slot not in (NONE, CHOICE, NOT_BOOK) else Act(intent, domain, slot, value or NONE)
