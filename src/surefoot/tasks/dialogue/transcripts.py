"""A finished dialogue as text: the goal, each turn, and why it failed if it did."""

import itertools
from collections.abc import Iterator, Sequence

from surefoot.tasks.dialogue.acts import GENERAL, MAX_TURNS, NONE, Act
from surefoot.tasks.dialogue.dialogue import Dialogue
from surefoot.tasks.dialogue.goals import Values, Wish


def transcript(dialogue: Dialogue, name: str) -> str:
    lines = [("goal", _wish(wish)) for wish in dialogue.goal]
    for exchange in dialogue.exchanges:
        lines += [("user", _turn(exchange.user)), ("system", _turn(exchange.system))]
    lines.append(("user", _turn(dialogue.tracker.heard)))
    if extras := sorted(dialogue.judge.extras):
        lines.append(("extras", ", ".join(f"{domain} {slot}" for domain, slot in extras)))
    if not dialogue.succeeded:
        lines += [("failure", reason) for reason in _reasons(dialogue)]
    turns = len(dialogue.exchanges)
    heading = f"{name}: {'success' if dialogue.succeeded else 'failure'} in {turns} turn{'s' * (turns != 1)}"
    return "\n".join([heading, *(f"  {kind:8} {text}" for kind, text in lines)])


def _values(values: Values) -> str:
    return ", ".join(f"{slot}={value}" for slot, value in values.items())


def _wish(wish: Wish) -> str:
    parts = {
        "first try": _values(wish.failing_constraints),
        "find": _values(wish.constraints),
        "ask for": ", ".join(wish.requests),
        "first try to book": _values(wish.failing_booking),
        "book": _values(wish.booking),
    }
    return f"{wish.domain}: " + "; ".join(f"{verb} {what}" for verb, what in parts.items() if what)


def _turn(acts: Sequence[Act]) -> str:
    groups = []
    for (intent, domain), same in itertools.groupby(acts, lambda act: act[:2]):
        slots = [act.slot if act.value == "?" else f"{act.slot}={act.value}" for act in same if act.slot != NONE]
        groups.append(intent if domain == GENERAL else f"{domain}-{intent}({', '.join(slots)})")
    return "  ".join(groups) or "(nothing)"


def _reasons(dialogue: Dialogue) -> Iterator[str]:
    user = dialogue.user
    if user.hung_up:
        yield "the user hung up: it was refused, and had nothing to fall back on"
    elif not user.has_left:
        yield f"the user left after {MAX_TURNS} turns"
    for index, (wish, verdict) in enumerate(zip(dialogue.goal, dialogue.verdicts, strict=True)):
        if verdict.faults:
            yield f"{wish.domain}: {'never reached' if index > user.current else '; '.join(verdict.faults)}"
