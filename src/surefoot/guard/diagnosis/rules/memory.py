"""Causes that lie in stored state: a file, a buffer, a running statistic, or memory that changed by itself."""

from surefoot.guard.diagnosis.evidence import Evidence, Finding, account, number
from surefoot.guard.evidence.trails import Event
from surefoot.guard.values import NAN


def poisoned_checkpoint(evidence: Evidence) -> Finding | None:
    if evidence.birth and evidence.birth.operator == "load":
        return Finding("poisoned-checkpoint", account(evidence.birth), evidence.birth)
    return None


def transient_corruption(evidence: Evidence) -> Finding | None:
    refused = evidence.harm.refused
    if not refused or not refused.recomputed_is_valid:
        return None
    message = (
        f"A softmax's output ranges from {number(refused.operand.low)} to {number(refused.operand.high)}, and no torch "
        "operator has written to it since. The same softmax, run again on the same input, is valid."
    )
    return Finding("transient-corruption", message)


def unwritten_memory(evidence: Evidence) -> Finding | None:
    birth = evidence.birth
    # In an env's data, a NaN fill marks gaps (a moving average's first rows, say): that is a bad observation.
    if birth and (birth.operator == "empty" or (birth.operator == "fill" and not evidence.from_env)):
        return Finding("unwritten-memory", f"An entry was read before it was written. {account(birth)}", birth)
    return None


def overflow_of_garbage(evidence: Evidence) -> Finding | None:
    """Unwritten memory may hold huge finite numbers instead of NaN."""
    birth = evidence.birth
    seed = next((seed for seed in birth.site.seeds if seed.operator == "empty"), None) if birth else None
    if not (birth and seed and evidence.overflowed and birth.peak > 1e18):
        return None
    message = f"Huge values came from memory that was allocated and, it seems, never set. {account(birth)}"
    return Finding("unwritten-memory", message, origin=seed.origin)


def bad_normaliser_statistics(evidence: Evidence) -> Finding | None:
    birth = evidence.birth
    if not birth or birth.backward:
        return None
    from_batch_norm = birth.operator == "batch_norm" and birth.kind == NAN and not evidence.overflowed
    if _root_of_stored_negative(birth) or from_batch_norm:
        what = "A variance that is kept from step to step is negative."
    elif _spoils_statistic(birth) and evidence.went("layer", "observation"):
        what = "A statistic that is kept from step to step has become NaN."
    elif _divides_by_stored_zero(birth):
        what = "A standard deviation that is kept from step to step is 0."
    else:
        return None
    return Finding("bad-normaliser-statistics", f"{what} {account(birth)}", birth)


def _root_of_stored_negative(event: Event) -> bool:
    if event.operator not in ("sqrt", "rsqrt", "pow") or event.kind != NAN or event.learned:
        return False
    stored = any(operand.made_by("state") for operand in event.operands[:1]) and not event.site.in_env
    return stored or event.site.divides or event.operator == "rsqrt"


def _spoils_statistic(event: Event) -> bool:
    """The variance of one sample goes into a running one; or a sum of squares is divided by a count of 0."""
    if event.operator in ("var", "std", "mean"):
        return event.site.kept and (event.operator != "mean" or event.site.divides)
    of_state = all(operand.made_by("state") for operand in event.operands)
    return event.zero_divisor is not None and event.site.divides and of_state


def _divides_by_stored_zero(event: Event) -> bool:
    divisor = event.zero_divisor
    if not divisor or divisor.learned or divisor.made_by("state", "std", "var", "sum", "mean", "norm") != "state":
        return False
    return event.operator == "rsqrt" or divisor.made_by("sqrt", "std", "sum") in ("sqrt", "std")
