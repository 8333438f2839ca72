"""What is left of the numbers that came in as data. The way that they went tells which kind of data."""

from surefoot.guard.diagnosis.evidence import Case, Finding, account
from surefoot.guard.evidence.trails import Event


def bad_observation_or_reward(case: Case) -> Finding | None:
    birth = case.birth
    if not birth or birth.operator in ("backward", "step", "weight") or (birth.learned and not birth.spot.in_env):
        return None
    role = next((step.role for step in case.steps if step.role in ("observation", "reward", "layer")), None)
    blamed = _blamed(birth, case)
    if role in ("observation", "layer"):
        return Finding("bad-observation", f"An observation is not finite. {account(blamed)}", blamed)
    if role == "reward" or _reached_loss_as_data(birth, case):
        return Finding("bad-reward", f"A reward is not finite. {account(blamed)}", blamed)
    return None


def _reached_loss_as_data(birth: Event, case: Case) -> bool:
    if case.harm.kind not in ("gradient", "loss", "weight") or (birth.operator == "arrival" and birth.detail != "data"):
        return False
    # An infinity that was written into a network's output is a mask, not a reward.
    return birth.spot.in_env or not any(step.operator in ("masked_fill", "log_softmax") for step in case.steps)


def _blamed(birth: Event, case: Case) -> Event:
    """An infinite distance is a fair answer. Subtracting two of them, before handing the result over, is the fault."""
    turn = case.turn
    early = turn and birth.deliberate and not case.entered_as_data and turn.operator in ("sub", "mul", "div", "add")
    return turn if turn and early and (turn.spot.in_env or not birth.spot.in_env) else birth
