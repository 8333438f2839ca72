"""The system's side of a dialogue: what it knows, and the values of the acts that its policy picks."""

from collections.abc import Iterable, Mapping, Sequence

from surefoot.tasks.dialogue.acts import (
    BIT,
    BOOKED,
    BOOKING,
    CHOICE,
    DOMAINS,
    NONE,
    NOT_BOOK,
    PLACES,
    REFUSING,
    SYSTEM_LABELS,
    TELLING,
    USER_ACTS,
    Act,
    Label,
)
from surefoot.tasks.dialogue.belief import Belief
from surefoot.tasks.dialogue.database import Database
from surefoot.tasks.dialogue.goals import Values
from surefoot.tasks.dialogue.references import THERE, domain_named, place_meant, refers_back

_FULL = Label("NoBook", BOOKING)


class Tracker:
    def __init__(self, database: Database, full: Mapping[str, Values] | None = None) -> None:
        """`full` gives, by domain, the details with which a booking fails. Only an attempt finds that out."""
        self._full = full or {}
        self.beliefs = {name: Belief(name, database[name]) for name in DOMAINS}
        self.domain: str | None = None
        """The one that the user last mentioned."""
        self.heard: Sequence[Act] = ()
        """The user's last turn, with what it referred to filled in."""
        self.in_words = False
        self.is_stuck = False
        """Whether the user's words seem to say just what they said the turn before."""
        self.spoken: Sequence[int] = ()
        self.said: Sequence[Act] = ()
        """The system's last turn, of which `spoken` has the bits."""
        self.turns = 0
        self._mentioned: dict[str, None] = {}
        """The domains, the latest last."""

    @property
    def belief(self) -> Belief | None:
        return self.beliefs[self.domain] if self.domain else None

    @property
    def asked(self) -> tuple[str, ...]:
        """The slots that the system has just asked for."""
        return tuple(act.slot for act in self.said if act.intent == "Request")

    @property
    def is_lost(self) -> bool:
        """Whether the user's words said nothing about any domain."""
        return self.in_words and not any(act.domain in DOMAINS for act in self.heard)

    @property
    def is_unchecked(self) -> bool:
        """Whether the user has yet to hear, of the row on offer, all that it might object to."""
        belief = self.belief
        if not (self.in_words and belief and belief.best) or belief.is_by_name or belief.domain == "Taxi":
            return False
        return not belief.told.issuperset(DOMAINS[belief.domain].constraints)

    def hear(self, turn: Iterable[Act], in_words: bool = False) -> None:
        """A turn of the user. Each act has one of USER_LABELS, or informs of CHOICE or NOT_BOOK."""
        before, self.heard = self.heard, [self._resolved(act) for act in turn]
        was_stuck = self.is_stuck
        self.in_words, self.is_stuck = in_words, in_words and set(before) == set(self.heard)
        if was_stuck and self.is_stuck:
            self.heard = self._about_another_domain()
        domains, left = {act.domain for act in self.heard} & DOMAINS.keys(), self.belief
        if in_words and left and domains and left.domain not in domains:
            left.told &= {"Name"}  # This turn may have been an objection. If the user comes back, it hears all again.
        if self.is_stuck and left and not domains:
            domains = {left.domain}  # A second reply that is not understood repeats none of what was asked for again.
        for act in (act for act in self.heard if act.domain in DOMAINS):
            self.domain = act.domain
            self._mentioned.pop(act.domain, None)
            self._mentioned[act.domain] = None
            self._take_in(self.beliefs[act.domain], act)
        for domain in domains:
            said = [act.slot for act in self.heard if act[:2] == ("Inform", domain)]
            asked_again = [act.slot for act in self.said if act[:2] == ("Request", domain)]
            self.beliefs[domain].settle(said, asked_again)

    def _about_another_domain(self) -> Sequence[Act]:
        """Questions that come a third time, though they were answered, are probably about the domain before."""
        for domain in (name for name in reversed(self._mentioned) if name != self.domain):
            moved = [act._replace(domain=domain) for act in self.heard]
            if moved and all(act.intent == "Request" and act[:3] in USER_ACTS for act in moved):
                self.is_stuck = False
                return moved
        return self.heard

    def _take_in(self, belief: Belief, act: Act) -> None:
        if act.intent == "Request":
            belief.request(act.slot)
            # Who asks "does it have parking?" again, just after hearing that it has none, wants a place that has.
            if self.is_stuck and Act("Inform", act.domain, act.slot, "no") in self.said:
                belief.note(act.slot, "yes", self.in_words)
        elif act.slot == NOT_BOOK:
            belief.wanted.pop("Ref", None)
        elif (act.slot, act.value) == (CHOICE, "other"):
            belief.pass_over()
        elif act.slot not in (NONE, CHOICE) and not refers_back(act.slot, act.value):
            belief.note(act.slot, act.value, self.in_words)

    def _resolved(self, act: Act) -> Act:
        """With the value that "the same day" or "the hotel" stands for, if that is known."""
        if act.domain == "Taxi" and (act.value == THERE or place_meant(act.value)):
            meant = PLACES if act.value == THERE else (place_meant(act.value),)
            places = (self.beliefs[name] for name in reversed(self._mentioned) if name in meant)
            names = (place.row["Name"] for place in places if "Name" in place.told)
            return act._replace(value=next(names, act.value))
        if act.intent != "Inform" or not refers_back(act.slot, act.value):
            return act
        named = domain_named(act.value)
        others = [self.beliefs[name] for name in reversed(self._mentioned) if name != act.domain]
        sources = [each for each in others if each.domain == named] or [*others, self.beliefs[act.domain]]
        given = (each.value(act.slot) for each in sources)
        offered = (each.row.get(act.slot) for each in sources if each.told or each.value("Name"))
        return act._replace(value=next(filter(None, (*given, *offered)), act.value))

    def speak(self, bits: Sequence[int]) -> list[Act]:
        """The system's turn for the set bits of an action. An act that has nothing to take its value from gets NONE."""
        labels = self._in_order(self._after_attempt([SYSTEM_LABELS[bit] for bit in bits]))
        valued = ((label, self._value(label)) for label in labels)
        turn = [Act(*label[:3], value) for label, value in valued if value != NONE or label.rank == 1]
        self.record([BIT[label] for label in labels], turn)
        return turn

    def _in_order(self, labels: list[Label]) -> list[Label]:
        """A count, then the place that is recommended, then the rest. What the user has asked for comes before news."""
        has_name = any(label[::2] == ("Recommend", "Name") for label in labels)

        def rank(label: Label) -> tuple[bool, ...]:
            is_news = label.domain not in DOMAINS or not self.beliefs[label.domain].value(label.slot)
            return not (has_name and label.slot == CHOICE), label.intent != "Recommend", is_news

        return sorted(labels, key=rank)

    def _after_attempt(self, labels: list[Label]) -> list[Label]:
        """To book is to try. If the place is full, the system says so instead."""
        belief, full = self.belief, self._full.get(self.domain or "")
        if not (belief and full and belief.can_book and full.items() <= belief.details.items()):
            return labels
        return list(dict.fromkeys(_FULL if label.intent in BOOKED else label for label in labels))

    def record(self, bits: Sequence[int], turn: Sequence[Act]) -> None:
        """A turn of the system."""
        self.spoken, self.said, self.turns = bits, turn, self.turns + 1
        for intent, domain, slot, value in turn:
            belief = self.belief if domain == BOOKING else self.beliefs.get(domain)
            if belief and intent == "NoBook":
                belief.refused = belief.details
            elif belief and intent == "NoOffer":  # If the next turn changes nothing, it was probably misunderstood.
                belief.doubted = {slot for slot in DOMAINS[belief.domain].constraints if belief.value(slot)}
            elif belief and intent in TELLING and value != NONE:
                belief.wanted.pop(slot, None)
                belief.told.add(slot)
                belief.is_booked |= slot == "Ref" and bool(DOMAINS[belief.domain].booking)

    def _value(self, label: Label) -> str:
        intent, domain, slot, rank = label
        belief = self.belief if domain == BOOKING else self.beliefs.get(domain)
        if intent == "Request":
            return "?"
        if slot == NONE or belief is None:
            return NONE
        if slot == CHOICE:
            return str(belief.matches.bit_count())
        if slot == "Ref":
            return f"{belief.best[0]:08}" if belief.can_book else NONE
        if intent in REFUSING or slot not in belief.table.rows[0] or (domain == BOOKING and slot != "Name"):
            return belief.value(slot) or NONE
        return belief.table.rows[belief.best[rank - 1]][slot] if len(belief.best) >= rank else NONE
