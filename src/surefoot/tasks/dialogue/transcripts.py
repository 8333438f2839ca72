"""A finished dialogue as text: the goal, each turn, and why it failed if it did."""

import itertools
from collections.abc import Iterator, Sequence

from surefoot.tasks.dialogue.acts import GENERAL, MAX_TURNS, NONE, Act
from surefoot.tasks.dialogue.dialogue import Dialogue
from surefoot.tasks.dialogue.goals import Values, Wish


def transcript(dialogue: Dialogue, name: str) -> str:
    lines = [("goal", _wish(wish)) for wish in dialogue.goal]
    for exchange in dialogue.exchanges:
        lines.append(("user", turn_as_text(exchange.user)))
        if exchange.heard.text:
            lines.append(("words", exchange.heard.text))
        if _content(exchange.heard.acts) != _content(exchange.user):
            lines.append(("heard", turn_as_text(exchange.heard.acts)))
        lines.append(("system", turn_as_text(exchange.system)))
    lines.append(("user", turn_as_text(dialogue.last_turn)))
    if extras := sorted(dialogue.judge.extras):
        lines.append(("extras", ", ".join(f"{domain} {slot}" for domain, slot in extras)))
    if not dialogue.succeeded:
        lines += [("failure", reason) for reason in _reasons(dialogue)]
    turns = len(dialogue.exchanges)
    heading = f"{name}: {'success' if dialogue.succeeded else 'failure'} in {turns} turn{'s' * (turns != 1)}"
    return "\n".join([heading, *(f"  {kind:8} {text}" for kind, text in lines)])


def values_as_text(values: Values) -> str:
    return ", ".join(f"{slot}={value}" for slot, value in values.items())


def _wish(wish: Wish) -> str:
    parts = {
        "first try": values_as_text(wish.failing_constraints),
        "find": values_as_text(wish.constraints),
        "ask for": ", ".join(wish.requests),
        "first try to book": values_as_text(wish.failing_booking),
        "book": values_as_text(wish.booking),
    }
    return f"{wish.domain}: " + "; ".join(f"{verb} {what}" for verb, what in parts.items() if what)


def _content(acts: Sequence[Act]) -> set[Act]:
    return {act for act in acts if act.slot != NONE} or set(acts)


def turn_as_text(acts: Sequence[Act]) -> str:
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
    reached = {exchange.topic for exchange in dialogue.exchanges}
    for wish, verdict in zip(dialogue.goal, dialogue.verdicts, strict=True):
        if verdict.faults:
            yield f"{wish.domain}: {'; '.join(verdict.faults) if wish.domain in reached else 'never reached'}"
