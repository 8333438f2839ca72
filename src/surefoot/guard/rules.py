"""From evidence to cause. Each rule is a function of a Case; the first that finds something wins.

To add a cause, describe it in causes.py and put its rule above the rules that it should outrank.
"""

import math
from collections.abc import Callable

from surefoot.guard.case import Case, Finding, account, number
from surefoot.guard.trails import Event, Operand
from surefoot.guard.values import INF, NAN

Rule = Callable[[Case], Finding | None]
RULES: list[Rule] = []

_SOFTMAXES = ("softmax", "log_softmax", "logsumexp", "attention", "cross_entropy")
_PROBABILITIES = ("softmax", "sigmoid")
_LOGS = ("log", "log1p", "logit", "xlogy")
_GROWN = 300.0  # weights this many times their first size are no longer ordinary
_FLOAT16_MAX, _FLOAT32_MAX = 65504.0, 3.4e38
_TOO_LARGE_TO_SQUARE = math.sqrt(_FLOAT32_MAX)


def rule(function: Rule) -> Rule:
    RULES.append(function)
    return function


def find_cause(case: Case) -> Finding:
    return next(filter(None, (each(case) for each in RULES)), None) or _unknown(case)


def _divisor(event: Event) -> Operand | None:
    """The operand that was divided by, if it was 0 there."""
    if event.operator not in ("div", "reciprocal", "rsqrt", "addcdiv") or not event.operands or event.backward:
        return None
    divisor = event.operands[-1]
    return divisor if divisor.culprit == 0 or (divisor.culprit is None and divisor.low <= 0 <= divisor.high) else None


def _negative_root(event: Event) -> bool:
    return event.operator in ("sqrt", "rsqrt", "pow") and event.kind == NAN and not event.backward


def _only_in_backward(case: Case) -> bool:
    return case.harm.loss_finite is True and case.went("backward")


@rule
def _poisoned_checkpoint(case: Case) -> Finding | None:
    if case.birth and case.birth.operator == "load":
        return Finding("poisoned-checkpoint", account(case.birth), case.birth)
    return None


@rule
def _transient_corruption(case: Case) -> Finding | None:
    if (refused := case.harm.refused) and refused.recomputed_is_valid:
        return Finding(
            "transient-corruption",
            f"A softmax's output ranges from {number(refused.operand.low)} to {number(refused.operand.high)}, and no "
            "torch operator has written to it since. The same softmax, run again on the same input, is valid.",
        )
    return None


@rule
def _unwritten_memory(case: Case) -> Finding | None:
    birth = case.birth
    if birth and (birth.operator == "empty" or (birth.operator == "fill" and not case.from_env)):
        return Finding(
            "unwritten-memory", f"An entry was read before anything was written to it. {account(birth)}", birth
        )
    if birth and case.overflowed and case.history.weight_growth < _GROWN and not case.history.actions_ran_away:
        seed = next((seed for seed in birth.spot.seeds if seed.operator == "empty"), None)
        if seed and birth.peak > 1e18 and birth.dtype != "float16":
            message = f"Huge values came out of memory that was allocated without being set. {account(birth)}"
            return Finding("unwritten-memory", message, origin=seed.origin)
    return None


@rule
def _half_precision(case: Case) -> Finding | None:
    birth = case.birth
    if not birth or birth.dtype != "float16" or birth.operator in ("constant", "fill"):
        return None
    if birth.operator == "step":
        why = "In float16, eps and small squared gradients round to 0, and the update divides by them."
    elif _divisor(birth) and not _divisor(birth).made_by("add", "clamp", "clip", "square", "cast", "mul"):  # type: ignore[union-attr]
        return None  # nothing was there to be rounded away: the divisor would be 0 in any type
    elif _divisor(birth) or (birth.operator in _LOGS and birth.kind == INF):
        why = "float16 rounds everything below 3e-8 to 0, epsilons included."
    elif birth.operator in ("backward", "arrival", "weight") or birth.detail == "overflow":
        why = f"float16 ends at {_FLOAT16_MAX:,.0f}."
    else:
        return None
    return Finding("half-precision", f"{account(birth)} {why}", birth)


@rule
def _unbounded_action(case: Case) -> Finding | None:
    birth, history = case.birth, case.history
    if not birth or history.weight_growth >= _GROWN or _bad_scale(case):
        return None
    at_the_limit = birth.operator in ("sub", "add", "mul") and _FLOAT32_MAX <= birth.peak < 1.001 * _FLOAT32_MAX
    unexplained = birth.operator in ("arrival", "constant") and (case.went("action") or case.harm.kind == "action")
    if history.actions_ran_away and (case.overflowed or birth.operator in ("arrival", "exp", "backward")):
        peak = history.action_peak or history.input_peak
        why = f"Actions grew to {number(peak)} while the largest weight was {number(history.weight_peak)}."
        return Finding("unbounded-action", f"{why} {account(birth)}", birth)
    if history.action_space_unbounded and (case.overflowed or unexplained or _from_infinite_bounds(case)):
        why = f"The action space reaches {number(history.action_bound)}, which is no usable bound."
        blamed = case.turn if case.turn and birth.operator in ("arrival", "constant") else birth
        return Finding("unbounded-action", f"{why} {account(blamed)}", blamed)
    if at_the_limit and birth.operator == "sub" and all(x.peak >= _FLOAT32_MAX for x in birth.operands):
        return Finding(
            "unbounded-action", f"The width of a range with float32's limits overflowed. {account(birth)}", birth
        )
    return None


def _from_infinite_bounds(case: Case) -> bool:
    birth = case.birth
    given = bool(birth and birth.operator in ("arrival", "constant") and birth.kind == INF)
    return given and not case.from_env and bool(case.turn and case.turn.operator in ("add", "sub", "mul", "div"))


@rule
def _bad_normaliser_statistics(case: Case) -> Finding | None:
    birth = case.birth
    if not birth or birth.backward:
        return None
    operand, divisor = birth.operands[0] if birth.operands else None, _divisor(birth)
    if _negative_root(birth) and not (operand and operand.learned):
        stored = bool(operand and operand.made_by("state")) and not birth.spot.in_env
        if birth.spot.divides or birth.operator == "rsqrt" or stored:
            why = f"A variance kept from step to step is negative. {account(birth)}"
            return Finding("bad-normaliser-statistics", why, birth)
    if birth.operator == "batch_norm" and any(x.low < 0 and len(x.shape) == 1 for x in birth.operands):
        return Finding("bad-normaliser-statistics", f"A running variance is negative. {account(birth)}", birth)
    if birth.operator in ("var", "std", "mean", "div") and birth.spot.kept and case.went("layer", "observation"):
        if birth.operator != "div" or "var" in birth.spot.statement:
            why = f"A statistic that is kept from step to step took in a NaN. {account(birth)}"
            return Finding("bad-normaliser-statistics", why, birth)
    if divisor and not divisor.learned and divisor.made_by("state", "std", "var", "sum", "mean", "norm") == "state":
        if divisor.made_by("sqrt", "std", "sum") in ("sqrt", "std") or birth.operator == "rsqrt":
            why = f"A standard deviation kept from step to step is 0. {account(birth)}"
            return Finding("bad-normaliser-statistics", why, birth)
    return None


@rule
def _bad_scale(case: Case) -> Finding | None:
    birth, refused, fault = case.birth, case.harm.refused, case.history.scale_fault
    if refused and refused.role == "scale" and not case.trail:
        origin = fault.origin if fault and fault.update == case.update else None
        return Finding("bad-scale", f"A distribution's scale is {number(refused.operand.low)}.", origin=origin)
    if not birth or birth.spot.in_env or birth.operator in ("constant", "fill", "arrival"):
        return None
    if case.went("scale") and birth.kind == INF and birth.operator in ("exp", "pow", "square", "mul"):
        if not case.went("layer") and (birth.operator == "exp" or case.history.weight_growth < _GROWN):
            return Finding("bad-scale", f"A distribution's scale overflowed. {account(birth)}", birth)
    if fault and fault.update >= birth.update - 1:
        negative = fault.low < 0 and birth.operator in ("log", "sqrt") and birth.kind == NAN
        vanished = 0 <= fault.low < 1e-9 and birth.operator in ("log", "div", "reciprocal", "pow", "square", "mul")
        huge = fault.high > _TOO_LARGE_TO_SQUARE / 100 and (case.overflowed or birth.operator == "exp")
        if negative or vanished or huge:
            size = number(fault.high if huge else fault.low)
            handed = fault.origin if birth.spot.in_distribution else None
            return Finding("bad-scale", f"A distribution's scale is {size}. {account(birth)}", birth, handed)
    if _in_gaussian_density(birth) and not (_only_in_backward(case) and birth.operator == "sqrt"):
        return Finding("bad-scale", f"The scale in a Gaussian density is out of range. {account(birth)}", birth)
    return None


def _in_gaussian_density(event: Event) -> bool:
    """(x - mean)^2 / variance, written by hand, with a learned variance that is out of range."""
    if not event.operands or not {"sub", "square", "div"} <= event.spot.statement:
        return False
    operand = _divisor(event) or event.operands[0]
    others = ("std", "var", "sum", "mean", "tanh", "1-x", *_PROBABILITIES)
    if operand.made_by("exp", "softplus", "linear", "relu", *others) in others:
        return False
    if _divisor(event) or event.operator == "log":
        return operand.learned
    return event.operator == "exp" or (event.operator in ("pow", "square") and operand.made_by("exp", "sub") == "exp")


@rule
def _empty_action_mask(case: Case) -> Finding | None:
    birth, turn, refused = case.birth, case.turn, case.harm.refused
    message = "Every action in a row was masked with -inf, so no probability was left to share."
    if refused and refused.role == "logits" and refused.operand.has_empty_row and not case.went("observation"):
        return Finding("empty-action-mask", message)
    if birth and birth.operator == "attention" and birth.kind == NAN and not case.overflowed:
        return Finding("empty-action-mask", f"Attention had a query with every key masked. {account(birth)}", birth)
    if not birth or birth.kind != INF or case.went("observation", "reward", "layer") or case.overflowed:
        return None
    if turn and not turn.backward and any(x.has_empty_row for x in turn.operands[:1]):
        shifted = turn.operator == "sub" and turn.operands[-1].made_by("logsumexp", "max", "mean")
        if turn.operator in _SOFTMAXES or shifted:
            return Finding("empty-action-mask", f"{message} {account(turn)}", turn)
    if birth.deliberate and turn and turn.operator in _SOFTMAXES and not turn.backward:
        if all(x.high < math.inf for x in turn.operands):  # the row lies along another axis than the last
            return Finding("empty-action-mask", f"{message} {account(turn)}", turn)
    reduced = next((step for step in case.steps if step.operator in ("max", "logsumexp")), None)
    if birth.deliberate and reduced and not (turn and turn.operator == "mul" and not turn.backward):
        return Finding(
            "empty-action-mask",
            f"Every action in a row was masked, so its {reduced.operator} is -inf.",
            origin=reduced.origin,
        )
    return None


@rule
def _squash_saturation(case: Case) -> Finding | None:
    birth, refused = case.birth, case.harm.refused
    if refused and refused.squashed and refused.role == "value" and not case.trail:
        return Finding(
            "squash-saturation", f"An action of size {number(refused.operand.peak)} is outside tanh's range."
        )
    if not birth or case.from_env:
        return None
    saturated = birth.operator == "atanh"
    if birth.operator in (*_LOGS, "div") and birth.operands:
        operand = _divisor(birth) or birth.operands[0]
        source = operand.made_by("tanh", "square", "std", "var", "sum", "exp", *_PROBABILITIES)
        from_one = operand.made_by("1-x", "1+x") or birth.operator == "log1p"
        inverse = {"1-x", "1+x", "log"} <= birth.spot.statement or {"log1p", "neg", "sub"} <= birth.spot.statement
        saturated = bool(from_one and source in ("tanh", "square")) or (inverse and source not in _PROBABILITIES)
    if saturated:
        return Finding("squash-saturation", f"A squashed action is at or beyond +-1. {account(birth)}", birth)
    return None


@rule
def _zero_times_inf(case: Case) -> Finding | None:
    birth, turn = case.birth, case.turn
    if not birth or not birth.deliberate or not turn or case.went("observation", "reward", "layer"):
        return None
    zeroed = turn.operator in ("mul", "matmul", "kl_div", "cross_entropy", "xlogy", "addcmul", "lerp") or turn.backward
    masks_met = turn.operator == "sub" and any(x.learned for x in turn.operands) and not turn.spot.in_env
    if (zeroed and turn.operator != "mse_loss") or masks_met:
        return Finding("zero-times-inf", f"{account(turn)} The infinity is a mask, from {birth.spot.origin}.", turn)
    return None


@rule
def _log_of_zero(case: Case) -> Finding | None:
    birth = case.birth
    if not birth or birth.spot.in_env or not birth.operands or case.went("observation", "reward"):
        return None
    operand = _divisor(birth) or birth.operands[-1 if birth.operator == "xlogy" else 0]
    source = operand.made_by(*_PROBABILITIES, "exp", "sum", "std", "var", "norm", "abs", "relu", "clamp", "linear")
    if birth.operator == "div" and _divisor(birth) and "log" in birth.spot.statement and source in _PROBABILITIES:
        return Finding("log-of-zero", f"A probability is exactly 0 in the log of a ratio. {account(birth)}", birth)
    if birth.operator not in _LOGS or not (birth.kind == INF or birth.backward or operand.low == 0):
        return None
    probable = source in (*_PROBABILITIES, "exp") or (operand.high <= 1 and not _only_in_backward(case))
    if probable and not (case.went("layer") and source not in _PROBABILITIES):
        made = f"The {source} before it" if source in (*_PROBABILITIES, "exp") else "Its input"
        return Finding("log-of-zero", f"{account(birth)} {made} had reached the very end of its range.", birth)
    return None


@rule
def _exp_overflow(case: Case) -> Finding | None:
    birth = case.birth
    if birth and birth.operator in ("exp", "sinh", "cosh") and not case.from_env:
        if case.history.weight_growth < 10 * _GROWN:
            return Finding("exp-overflow", f"{account(birth)} In float32, exp overflows above 88.7.", birth)
    return None


@rule
def _divergence(case: Case) -> Finding | None:
    birth, history = case.birth, case.history
    unwatched = bool(birth and birth.operator in ("arrival", "backward", "step", "weight", "exp"))
    if birth and history.weight_growth >= _GROWN and (case.overflowed or (unwatched and not case.from_env)):
        why = f"The largest weight has grown to {number(history.weight_peak)}, {number(history.weight_growth)} times its size."
        return Finding("divergence", f"{why} {account(birth)}", birth)
    return None


@rule
def _singular_gradient(case: Case) -> Finding | None:
    birth = case.birth
    if not birth or not case.went("backward") or birth.operator == "backward" or (case.from_env and not birth.operands):
        return None
    differentiated = any(x.learned for x in birth.operands)
    if birth.backward and not case.overflowed:
        return Finding("singular-gradient", f"The loss is finite, but not its gradient. {account(birth)}", birth)
    if _only_in_backward(case) and differentiated and not case.overflowed and not case.went("layer"):
        why = (
            "That entry is not used, so the loss is finite; but its gradient is 0 times a bad derivative, which is NaN."
        )
        return Finding("singular-gradient", f"{account(birth)} {why}", birth)
    return None


@rule
def _zero_variance_normalisation(case: Case) -> Finding | None:
    birth = case.birth
    if not birth or case.from_env:
        return None
    if birth.operator in ("std", "var") and birth.kind == NAN and not case.overflowed:
        size = f"a batch of shape {list(birth.operands[0].shape)}" if birth.operands else "this batch"
        why = f"The {birth.operator} of {size} is NaN: with one sample it is undefined, whatever epsilon is added."
        return Finding("zero-variance-normalisation", why, birth)
    if divisor := _divisor(birth):
        source = divisor.made_by("std", "var", "sqrt", "sum", "mean", "norm", "max")
        centred = source == "sqrt" and divisor.made_by("square", "var") and divisor.made_by("sub", "var")
        if source in ("std", "var") or centred or (birth.operator == "rsqrt" and divisor.made_by("square")):
            why = f"All samples of a batch are equal, so its standard deviation is 0. {account(birth)}"
            return Finding("zero-variance-normalisation", why, birth)
    return None


@rule
def _zero_sum_normalisation(case: Case) -> Finding | None:
    birth, refused = case.birth, case.harm.refused
    if refused and refused.empty_row and not case.trail:
        return Finding(
            "zero-sum-normalisation", "A row of probabilities is all 0, so it has no total to be divided by."
        )
    if not birth or case.from_env:
        return None
    divisor = _divisor(birth)
    if divisor and divisor.made_by("sum", "mean", "norm", "std", "var", "max") in ("sum", "mean"):
        return Finding(
            "zero-sum-normalisation", f"Weights were divided by their sum or count, which is 0. {account(birth)}", birth
        )
    empty = birth.operator == "mean" and all(0 in x.shape for x in birth.operands)
    if birth.kind == NAN and (empty or (birth.operator == "cross_entropy" and not case.overflowed)):
        return Finding("zero-sum-normalisation", f"The {birth.operator} of no entries at all is 0 / 0.", birth)
    return None


@rule
def _simplex_rounding(case: Case) -> Finding | None:
    refused = case.harm.refused
    if not refused or case.trail or refused.role not in ("probs", "value"):
        return None
    coarse = refused.operand.dtype in ("float16", "bfloat16")
    if refused.operand.low >= -1e-5 and refused.sum_error <= (2e-2 if coarse else 2e-3):
        why = f"The probabilities' sum is off by {number(refused.sum_error)} and the lowest is {number(refused.operand.low)}"
        return Finding("simplex-rounding", f"{why}: rounding, but more than the sampler allows.")
    return None


@rule
def _logits_as_probs(case: Case) -> Finding | None:
    refused = case.harm.refused
    if not refused or refused.role != "probs" or (case.trail and not (case.birth and case.birth.deliberate)):
        return None
    operand = refused.operand
    if (operand.low < -1e-5 or operand.high > 1.01) and operand.made_by(
        *_PROBABILITIES, "sub", "log", "linear"
    ) not in _PROBABILITIES:
        why = f"Scores from {number(operand.low)} to {number(operand.high)} were given as probabilities."
        return Finding("logits-as-probs", why)
    return None


@rule
def _bad_observation_or_reward(case: Case) -> Finding | None:
    """What is left of the numbers that came in as data. The way they went tells which kind of data."""
    birth = case.birth
    if not birth or birth.operator in ("backward", "step", "weight"):
        return None
    role = next((step.role for step in case.steps if step.role in ("observation", "reward", "layer")), None)
    computed = any(x.learned for x in birth.operands) and not birth.spot.in_env
    if computed or (role is None and case.harm.kind not in ("gradient", "loss")):
        return None
    if role is None and birth.deliberate and not case.turn and not birth.spot.in_env:
        return None
    if role is None and birth.operator == "arrival" and birth.detail != "data":
        return None
    # An infinite distance is a fair answer; subtracting two of them, before handing the result over, is the fault.
    turn = case.turn
    early = turn and next(step for step in case.steps if step.event is turn or step.role).event is turn
    blamed = turn if turn and early and birth.deliberate and turn.operator in ("sub", "mul", "div", "add") else birth
    if role in ("observation", "layer"):
        return Finding("bad-observation", f"An observation is not finite. {account(blamed)}", blamed)
    return Finding("bad-reward", f"A reward is not finite. {account(blamed)}", blamed)


def _unknown(case: Case) -> Finding:
    birth, refused, history = case.birth, case.harm.refused, case.history
    seen = " ".join(account(event) for event in (birth, case.turn) if event)
    if refused and not birth:
        seen = (
            f"The {refused.role} argument ranges from {number(refused.operand.low)} to {number(refused.operand.high)}."
        )
    ruled_out = [
        f"divergence (the largest weight is {number(history.weight_peak)})"
        if history.weight_peak > 0 and history.weight_growth < _GROWN
        else "",
        "half-precision (no float16 was seen)" if not history.float16 else "",
        "a bad value from a watched environment" if history.action_peak is not None and not case.from_env else "",
        "a fault in the forward pass (the loss is finite)" if case.harm.loss_finite else "",
    ]
    verdict = f" Ruled out: {'; '.join(filter(None, ruled_out))}." if any(ruled_out) else ""
    return Finding("unknown", f"{seen}{verdict}".strip() or "No source was found for the bad number.", birth)
