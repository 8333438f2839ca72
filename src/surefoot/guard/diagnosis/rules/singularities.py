"""Causes in which ordinary numbers land on the one point where an operator, or its derivative, has no value."""

from surefoot.guard.diagnosis.evidence import Evidence, Finding, account, number
from surefoot.guard.evidence.trails import Event
from surefoot.guard.values import NAN


def squash_saturation(evidence: Evidence) -> Finding | None:
    birth, refused = evidence.birth, evidence.harm.refused
    if refused and refused.squashed and not birth:
        return Finding("squash-saturation", f"An action of size {number(refused.operand.peak)} is beyond tanh's range.")
    if birth and (birth.operator == "atanh" or (_undoes_tanh(birth) and not evidence.from_env)):
        return Finding("squash-saturation", f"A squashed action is at or beyond +-1. {account(birth)}", birth)
    return None


def _undoes_tanh(event: Event) -> bool:
    """log(1 - a^2), or atanh written by hand."""
    if event.operator not in ("log", "log1p", "div") or not event.operands:
        return False
    operand, statement = event.zero_divisor or event.operands[0], event.site.statement
    source = operand.made_by("tanh", "square", "std", "var", "sum", "exp", "softmax", "sigmoid")
    if {"1-x", "1+x", "log"} <= statement or {"log1p", "neg", "sub"} <= statement:
        return source not in ("softmax", "sigmoid")
    from_one = event.operator == "log1p" or operand.made_by("1-x", "1+x", "square", "tanh") in ("1-x", "1+x")
    from_bound = operand.made_by("sub", "square") == "sub" and operand.made_by("tanh")
    return source in ("tanh", "square") and bool(from_one or from_bound) and bool({"log", "log1p"} & statement)


def singular_gradient(evidence: Evidence) -> Finding | None:
    birth = evidence.birth
    if not birth or evidence.overflowed:
        return None
    if birth.backward:
        return Finding("singular-gradient", f"The loss is finite, but its gradient is not. {account(birth)}", birth)
    if evidence.only_in_backward and birth.learned:
        why = "That entry is left out of the loss, but backward multiplies its derivative by 0, which gives NaN."
        return Finding("singular-gradient", f"{account(birth)} {why}", birth)
    return None


def zero_variance_normalisation(evidence: Evidence) -> Finding | None:
    birth = evidence.birth
    if not birth or evidence.from_env:
        return None
    if birth.operator in ("std", "var") and birth.kind == NAN and not evidence.overflowed:
        shape = next((f" of a batch of shape {list(x.shape)}" for x in birth.operands if x.dtype != "unknown"), "")
        why = f"The {birth.operator}{shape} is NaN: with one sample it is undefined, whatever epsilon is added."
        return Finding("zero-variance-normalisation", why, birth)
    if not (divisor := birth.zero_divisor) or (len(birth.operands) == 2 and birth.operands[0].lineage[:1] == ("mean",)):
        return None  # a mean over a deviation is a ratio such as Sharpe's, not a batch being normalised
    source = divisor.made_by("std", "var", "sqrt", "sum", "mean", "norm", "max")
    by_hand = (source == "sqrt" or birth.operator == "rsqrt") and divisor.made_by("square", "var")
    if source in ("std", "var") or (by_hand and divisor.made_by("mean", "var", "div")):
        why = "All samples of a batch are equal, so its standard deviation is 0."
        return Finding("zero-variance-normalisation", f"{why} {account(birth)}", birth)
    return None


def zero_sum_normalisation(evidence: Evidence) -> Finding | None:
    birth, refused = evidence.birth, evidence.harm.refused
    if refused and refused.empty_row and not birth:
        return Finding("zero-sum-normalisation", "A row of probabilities is all 0, so it has no total to divide by.")
    if not birth or evidence.from_env:
        return None
    divisor = birth.zero_divisor
    if divisor and divisor.made_by("sum", "mean", "norm", "sqrt", "std", "var", "max") in ("sum", "mean"):
        why = "Weights were divided by their sum or count, which is 0."
        return Finding("zero-sum-normalisation", f"{why} {account(birth)}", birth)
    if birth.kind == NAN and birth.learned and (birth.operator == "cross_entropy" or 0 in birth.operands[0].shape):
        return Finding(
            "zero-sum-normalisation", f"The {birth.operator} was taken over no entries, which is 0 / 0.", birth
        )
    return None
