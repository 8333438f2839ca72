"""A trained policy, as a partner that a program talks to in dialogue acts."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from surefoot.errors import UsageError, did_you_mean
from surefoot.tasks.dialogue.acts import NONE, USER_LABELS, Act
from surefoot.tasks.dialogue.corpora.multiwoz import clean
from surefoot.tasks.dialogue.database import Database
from surefoot.tasks.dialogue.tracker import FEATURES, Tracker

_KNOWN = {" ".join(label[:3]).casefold(): label for label in USER_LABELS}


class Conversation:
    """One dialogue. Every booking that has all its details succeeds."""

    def __init__(self, policy: Callable[[np.ndarray], Any], database: Database) -> None:
        self._policy, self._tracker = policy, Tracker(database)

    def respond(self, acts: Iterable[Sequence[Any]]) -> list[Act]:
        """The system's turn after the user's. An act is (intent, domain, slot, value)."""
        self._tracker.hear([_understood(act) for act in acts])
        observation = np.zeros(len(FEATURES), np.int8)
        observation[self._tracker.columns()] = 1
        return self._tracker.speak(np.flatnonzero(self._policy(observation)).tolist())


def _understood(act: Any) -> Act:
    if not isinstance(act, list | tuple) or not 2 <= len(act) <= len(Act._fields):
        raise UsageError(f"{act!r} is not an act. Give a list of them, such as [('Inform', 'Hotel', 'Area', 'north')].")
    intent, domain, slot, value = Act(*map(str, act))
    name = f"{intent} {domain} {slot}".casefold()
    if name not in _KNOWN:
        raise UsageError(f"A user has no act {intent} {domain} {slot}.{did_you_mean(name, _KNOWN)}")
    label, given = _KNOWN[name], clean(value)
    if label.intent == "Inform" and label.slot != NONE and given is None:
        raise UsageError(f"{act!r} needs a value. To take a constraint back, give dontcare.")
    return Act(label.intent, label.domain, label.slot, given or NONE)
