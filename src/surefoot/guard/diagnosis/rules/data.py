"""What is left of the numbers that came in as data. The way that they went tells which kind of data."""

from surefoot.guard.diagnosis.evidence import Evidence, Finding, account
from surefoot.guard.evidence.trails import Event


def bad_observation_or_reward(evidence: Evidence) -> Finding | None:
    birth = evidence.birth
    if not birth or birth.operator in ("backward", "step", "weight") or (birth.learned and not birth.site.in_env):
        return None
    role = next((step.role for step in evidence.steps if step.role in ("observation", "reward", "layer")), None)
    blamed = _blamed(birth, evidence)
    if role in ("observation", "layer"):
        return Finding("bad-observation", f"An observation is not finite. {account(blamed)}", blamed)
    if role == "reward" or _reached_loss_as_data(birth, evidence):
        return Finding("bad-reward", f"A reward is not finite. {account(blamed)}", blamed)
    return None


def _reached_loss_as_data(birth: Event, evidence: Evidence) -> bool:
    if evidence.harm.kind not in ("gradient", "loss", "weight"):
        return False
    if birth.operator == "arrival" and birth.detail != "data":
        return False
    # An infinity that was written into a network's output is a mask, not a reward.
    return birth.site.in_env or not any(step.operator in ("masked_fill", "log_softmax") for step in evidence.steps)


def _blamed(birth: Event, evidence: Evidence) -> Event:
    """An infinite distance is a fair answer. Subtracting two of them, before handing the result over, is the fault."""
    turn = evidence.turn
    early = turn and birth.deliberate and not evidence.entered_as_data and turn.operator in ("sub", "mul", "div", "add")
    return turn if turn and early and (turn.site.in_env or not birth.site.in_env) else birth
