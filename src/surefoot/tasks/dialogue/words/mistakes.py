"""The mistakes that understanding makes, counted once, so that the policy can meet them without running the network."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from random import Random
from typing import Any

from surefoot.tasks.dialogue.acts import CHOICE, DOMAINS, DONT_CARE, NONE, NOT_BOOK, USER_ACTS, Act
from surefoot.tasks.dialogue.dialogue import Heard
from surefoot.tasks.dialogue.tracker import Tracker
from surefoot.tasks.dialogue.words.utterances import has_span

KEPT = "="
"""In a mistake, the value that was really said."""
DROP_CHANCE, STRAY_CHANCE = 0.03, 0.02
"""On top of what was counted, for wording that is stranger than the held-out turns: an act is lost, or one is added."""
WHIM_CHANCE, DEMONSTRATED_WHIM_CHANCE = 0.01, 0.15
"""That a whole turn gives way to something that people say and the simulated user does not."""
_DETAILS = {"Day": "friday", "People": "2", "Stay": "3", "Time": "19:00"}
_TURN = "turn"


def _key(act: Act) -> str:
    return " ".join(act[:3]) if has_span(act) else " ".join(act)


def _turn_key(said: Sequence[Act], domain: str | None) -> str:
    return f"{_TURN} {'stays in' if said[0].domain == domain else 'opens'} {said[0].domain}"


class Mistakes:
    def __init__(self, counts: dict[str, int] | None = None, outcomes: dict[str, list[Any]] | None = None) -> None:
        self.counts = counts or {}
        """How often each kind of act, or of turn, was said."""
        self.outcomes = outcomes or {}
        """For each time that it went wrong: the acts heard instead, or the domain that a whole turn went to."""

    @classmethod
    def counted(cls, turns: Iterable[tuple[str | None, Sequence[Act], Sequence[Act]]]) -> "Mistakes":
        """From the domain under way, what was said and what was heard."""
        counts: Counter[str] = Counter()
        outcomes: dict[str, list[Any]] = defaultdict(list)
        for domain, said, heard in turns:
            counts[_turn_key(said, domain)] += 1
            domains = {act.domain for act in heard} & DOMAINS.keys()
            if len(domains) == 1 and said[0].domain not in domains:
                outcomes[_turn_key(said, domain)].append(domains.pop())
                continue
            counts.update(map(_key, said))
            for act, instead in _aligned(said, heard):
                outcomes[_key(act)].append([[*x[:3], KEPT if x.value == act.value else x.value] for x in instead])
        return cls(dict(counts), dict(outcomes))

    def _draw(self, key: str, random: Random) -> Any:
        wrong, which = self.outcomes.get(key, ()), random.randrange(self.counts.get(key, 0) + 1)
        return wrong[which] if which < len(wrong) else None

    def __call__(self, said: Sequence[Act], tracker: Tracker, random: Random) -> Heard:
        if random.random() < WHIM_CHANCE:
            return _whim(tracker, random)
        if domain := self._draw(_turn_key(said, tracker.domain), random):
            moved = (act._replace(domain=domain) for act in said)
            return Heard([act for act in moved if act[:3] in USER_ACTS] or [Act("Inform", domain)])
        heard = []
        for act in said:
            if (instead := self._draw(_key(act), random)) is not None:
                heard += [x._replace(value=act.value) if x.value == KEPT else x for x in map(Act._make, instead)]
            elif random.random() >= DROP_CHANCE:
                heard.append(act)
        if random.random() < STRAY_CHANCE:
            heard.append(_stray(said[0].domain, tracker, random))
        return Heard([act for act in heard if act.slot != NONE] or heard)


def wayward(said: Sequence[Act], tracker: Tracker, random: Random) -> Heard:
    """A `Channel` that leads the rule policy into many states, for its demonstrations."""
    is_whim = random.random() < DEMONSTRATED_WHIM_CHANCE
    return _whim(tracker, random) if is_whim else Mistakes()(said, tracker, random)


def _whim(tracker: Tracker, random: Random) -> Heard:
    domain = tracker.domain if tracker.domain and random.random() < 0.75 else random.choice(list(DOMAINS))
    slots = DOMAINS[domain]
    details = [Act("Inform", domain, slot, _DETAILS[slot]) for slot in slots.booking if random.random() < 0.6]
    turns = [
        [],
        list(tracker.heard),
        [Act("Inform", domain, *random.choice(((CHOICE, "other"), (CHOICE, "any"), (NOT_BOOK, NONE))))],
        [Act("Request", domain, "Ref", "?")] if slots.booking else [],
        [_stray(domain, tracker, random) for _ in range(random.randint(1, 3))],
        [_stray(domain, tracker, random), *details],
        [Act("Request", domain, slot, "?") for slot in slots.requests if random.random() < 0.3],
        details,
    ]
    return Heard(random.choice(turns))


def _stray(domain: str, tracker: Tracker, random: Random) -> Act:
    if random.random() < 0.3:
        return Act("Request", domain, random.choice(DOMAINS[domain].requests), "?")
    slot = random.choice(DOMAINS[domain].constraints)
    row = random.choice(tracker.beliefs[domain].table.rows)
    return Act("Inform", domain, slot, row.get(slot, DONT_CARE).casefold())


def _aligned(said: Sequence[Act], heard: Sequence[Act]) -> Iterable[tuple[Act, list[Act]]]:
    """Each act that did not come through just as it was, with what was heard in its place."""
    became = {act: [act] if act in heard or (act.slot == NONE and len(said) > 1) else [] for act in said}
    for extra in (act for act in heard if act not in said):
        # It goes with an act that was lost, and if possible with one of the same value or slot.
        source = max(said, key=lambda x: (not became[x], x.value == extra.value != "?", x.slot == extra.slot))
        became[source].append(extra)
    return [(act, instead) for act, instead in became.items() if instead != [act]]
