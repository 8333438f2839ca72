"""Causes to do with masks, probabilities and their logarithms."""

import math

from surefoot.guard.diagnosis.evidence import Evidence, Finding, account, number
from surefoot.guard.evidence.trails import Event
from surefoot.guard.values import INF, NAN

_SOFTMAXES = ("softmax", "log_softmax", "logsumexp", "attention")
_PROBABILITIES = ("softmax", "sigmoid")
_PRODUCTS = ("mul", "matmul", "kl_div", "cross_entropy", "xlogy", "addcmul", "lerp")
_ROUNDING = 1e-5  # how far below 0 rounding can put a probability


def empty_action_mask(evidence: Evidence) -> Finding | None:
    birth, turn, refused = evidence.birth, evidence.turn, evidence.harm.refused
    message = "Every action in a row was masked with -inf, so no probability was left to share."
    if refused and refused.role == "logits" and refused.operand.has_empty_row and not evidence.entered_as_data:
        return Finding("empty-action-mask", message)
    if birth and birth.operator == "attention" and birth.kind == NAN and not evidence.overflowed:
        return Finding("empty-action-mask", f"Attention had a query with every key masked. {account(birth)}", birth)
    if not birth or birth.kind != INF or evidence.entered_as_data or evidence.overflowed or birth.operator == "exp":
        return None
    if turn and _normalises_empty_row(turn):
        return Finding("empty-action-mask", message, turn)
    best = next((step for step in evidence.steps if step.operator in ("max", "logsumexp")), None)
    if birth.deliberate and best and not (turn and turn.operator in _PRODUCTS and not turn.backward):
        message = f"Every action in a row was masked with -inf, so that is its {best.operator} too."
        return Finding("empty-action-mask", message, origin=best.origin)
    return None


def _normalises_empty_row(turn: Event) -> bool:
    """A softmax, or the first step of one written by hand, made NaN out of nothing but -inf."""
    if turn.backward or any(operand.high == math.inf for operand in turn.operands):
        return False
    if turn.operator != "sub" or len(turn.operands) != 2:
        return turn.operator in _SOFTMAXES
    scores, offset = turn.operands
    reduced = offset.made_by("logsumexp", "max", "log_softmax", "gather", "log") in ("logsumexp", "max")
    return reduced and (scores.has_empty_row or scores.dtype == "unknown")


def zero_times_inf(evidence: Evidence) -> Finding | None:
    birth, turn = evidence.birth, evidence.turn
    if not birth or not birth.deliberate or not turn or evidence.entered_as_data:
        return None
    # In p * (log p - log q), two masks meet an instant before the 0 does.
    masks_met = turn.operator == "sub" and (turn.learned or "mul" in turn.site.statement) and not turn.site.in_env
    if turn.operator in _PRODUCTS or (turn.backward and not turn.operator.endswith("loss")) or masks_met:
        return Finding("zero-times-inf", f"{account(turn)} The infinity is a mask, from {birth.site.origin}.", turn)
    return None


def log_of_zero(evidence: Evidence) -> Finding | None:
    birth = evidence.birth
    if not birth or not birth.operands or evidence.from_env:
        return None
    operand = birth.zero_divisor or birth.operands[-1 if birth.operator == "xlogy" else 0]
    source = operand.made_by(*_PROBABILITIES, "exp", "sum", "std", "var", "norm", "abs", "relu", "linear")
    if birth.zero_divisor and "log" in birth.site.statement and source in _PROBABILITIES:
        return Finding("log-of-zero", f"A probability is exactly 0 in the log of a ratio. {account(birth)}", birth)
    if birth.operator not in ("log", "log1p", "logit", "xlogy") or (birth.kind == NAN and operand.low < 0):
        return None
    if source in (*_PROBABILITIES, "exp"):
        return Finding("log-of-zero", f"{account(birth)} The {source} before it was rounded to its limit.", birth)
    could_be_probabilities = 0 < operand.high <= 1 and (operand.learned or source in ("sum", None))
    if could_be_probabilities and not evidence.only_in_backward and not evidence.entered_as_data:
        return Finding("log-of-zero", f"{account(birth)} A probability is exactly 0.", birth)
    return None


def simplex_rounding(evidence: Evidence) -> Finding | None:
    refused = evidence.harm.refused
    if not refused or evidence.trail or refused.role not in ("probs", "value"):
        return None
    if refused.operand.low < -_ROUNDING or refused.sum_error > (2e-2 if refused.coarse else 2e-3):
        return None
    facts = (
        f"The probabilities' sum is off by {number(refused.sum_error)} and the lowest is {number(refused.operand.low)}"
    )
    return Finding("simplex-rounding", f"{facts}: only rounding, but more than the sampler allows.")


def logits_as_probs(evidence: Evidence) -> Finding | None:
    refused = evidence.harm.refused
    if not refused or refused.role != "probs" or (evidence.trail and not evidence.trail.masks):
        return None
    scores = refused.operand
    squashed = scores.made_by(*_PROBABILITIES, "log", "log_softmax", "linear") in _PROBABILITIES
    if squashed or (scores.low >= -_ROUNDING and scores.high <= 1.01):
        return None
    message = f"Scores from {number(scores.low)} to {number(scores.high)} were given as probabilities."
    return Finding("logits-as-probs", message)
