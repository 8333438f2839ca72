"""Real dialogues as demonstrations: what the tracker would have shown at each turn, and what the person then said."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from random import Random

import numpy as np

from surefoot.envs.batch import Demonstrations
from surefoot.envs.spaces import VECTOR
from surefoot.tasks.dialogue.acts import BIT, BOOKING, GENERAL, USER_ACTS, Act, Label
from surefoot.tasks.dialogue.corpora.multiwoz import Recording, Turn
from surefoot.tasks.dialogue.database import Database
from surefoot.tasks.dialogue.dialogue import Dialogue
from surefoot.tasks.dialogue.goals import GoalModel
from surefoot.tasks.dialogue.observation import FEATURES, columns
from surefoot.tasks.dialogue.scripted import rule_policy
from surefoot.tasks.dialogue.tracker import Tracker

STAND_INS = 50
Decision = tuple[list[int], list[int]]
"""The set bits of an observation, and those of its action."""
_ATTEMPT = Act("Book", BOOKING, "Ref")


class _Tally:
    """The acts of one side that were read, and those that have no label."""

    def __init__(self, side: str) -> None:
        self._side, self._read = side, 0
        self._skipped: Counter[str] = Counter()

    def count(self, act: Act, has_label: bool) -> bool:
        self._read += 1
        if not has_label:
            self._skipped[f"{act.domain}-{act.intent}-{act.slot}"] += 1
        return has_label

    def __str__(self) -> str:
        commonest = ", ".join(f"{name} x{count:,}" for name, count in self._skipped.most_common(3))
        counts = f"Skipped {self._skipped.total():,} of {self._read:,} {self._side} acts"
        return f"{counts}, which have no label. The commonest: {commonest}." if commonest else f"{counts}."


def demonstrate(recordings: Iterable[Recording], database: Database, model: GoalModel) -> Demonstrations:
    """The rule policy stands in for domains that no recording has. RL would never try their acts otherwise."""
    users, systems, random = _Tally("user"), _Tally("system"), Random(0)
    played = [_decisions(recording, database, users, systems) for recording in recordings]
    goals = [model.draw(random, [domain]) for domain in model.unseen for _ in range(STAND_INS)]
    played += [by_rule(Dialogue(goal, database, random, extra_cost=0)) for goal in goals]
    shown = as_demonstrations(played, len(FEATURES))
    notes = [str(systems), str(users)]
    if goals:
        notes.append(
            f"No goal has {' or '.join(model.unseen)}, so the rule policy shows {STAND_INS} dialogues of each."
        )
    return replace(shown, notes=notes)


def as_demonstrations(played: Iterable[Iterable[Decision]], features: int) -> Demonstrations:
    decisions = [(number, *decision) for number, dialogue in enumerate(played) for decision in dialogue]
    observations = np.zeros((len(decisions), features), np.float32)
    action = np.zeros((len(decisions), len(BIT)), np.uint8)
    for row, (_, seen, bits) in enumerate(decisions):
        observations[row, seen], action[row, bits] = 1, 1
    return Demonstrations({VECTOR: observations}, action, np.array([number for number, _, _ in decisions]))


def by_rule(dialogue: Dialogue) -> Iterator[Decision]:
    while not dialogue.verdicts:
        bits = rule_policy(dialogue.tracker)
        yield columns(dialogue.tracker), bits
        dialogue.step(bits)


def _decisions(recording: Recording, database: Database, users: _Tally, systems: _Tally) -> Iterator[Decision]:
    tracker = Tracker(database)
    before: set[tuple[str, str, str]] = set()
    for turn in recording.turns:
        tracker.hear([act for act in turn.user if users.count(act, act[:3] in USER_ACTS)])
        _believe(tracker, turn, before)
        before = set(turn.belief)
        seen = columns(tracker)
        said = [act for act in turn.system if systems.count(act, Label(*act[:3]) in BIT)]
        tracker.record(_bits(said), said)
        if said:  # A turn without acts was not annotated. The person did say something.
            # Who says NoBook has tried to book. That the place was full is no decision of theirs.
            yield seen, _bits([_ATTEMPT if act.intent == "NoBook" else act for act in said])


def _believe(tracker: Tracker, turn: Turn, before: set[tuple[str, str, str]]) -> None:
    """Put the annotated belief in the place of the tracked one, since many turns of users lack their acts."""
    for name, belief in tracker.beliefs.items():
        values = {slot: value for domain, slot, value in turn.belief if domain == name}
        if values != belief.values:
            belief.values = values
            belief.search()
    if all(act.domain == GENERAL for act in tracker.heard):
        changed = [each[0] for each in turn.belief if each not in before]
        tracker.domain = changed[-1] if changed else tracker.domain


def _bits(acts: list[Act]) -> list[int]:
    """A slot that is told twice is about two matches if it is a name, say. Twice an address is one in two parts."""
    counts = Counter(act[:3] for act in acts)
    labels = (Label(*act, rank) for act, count in counts.items() for rank in range(1, count + 1))
    return sorted(BIT[label] for label in labels if label in BIT)
