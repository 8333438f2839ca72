"""From evidence to cause. A rule is a function of the Evidence, and the first that finds something wins.

To add a cause, describe it in causes.py, write its rule, and list that above the rules that it should outrank.
"""

from collections.abc import Callable

from surefoot.guard.diagnosis.evidence import Evidence, Finding, account, number
from surefoot.guard.diagnosis.rules import data, magnitudes, memory, probabilities, singularities

RULES: tuple[Callable[[Evidence], Finding | None], ...] = (
    memory.poisoned_checkpoint,
    memory.transient_corruption,
    memory.unwritten_memory,
    magnitudes.half_precision,
    magnitudes.bad_scale,
    magnitudes.unbounded_action,
    memory.bad_normaliser_statistics,
    probabilities.empty_action_mask,
    singularities.squash_saturation,
    probabilities.zero_times_inf,
    probabilities.log_of_zero,
    magnitudes.exp_overflow,
    magnitudes.divergence,
    singularities.singular_gradient,
    singularities.zero_variance_normalisation,
    singularities.zero_sum_normalisation,
    probabilities.simplex_rounding,
    probabilities.logits_as_probs,
    memory.overflow_of_garbage,
    data.bad_observation_or_reward,
)


def find_cause(evidence: Evidence) -> Finding:
    for rule in RULES:
        if finding := rule(evidence):
            return finding
    return _unknown(evidence)


def _unknown(evidence: Evidence) -> Finding:
    refused, history = evidence.harm.refused, evidence.history
    seen = [account(event) for event in (evidence.birth, evidence.turn) if event]
    if refused and not seen:
        seen = [f"The {refused.role} ranges from {number(refused.operand.low)} to {number(refused.operand.high)}."]
        seen += [f"Its sum misses 1 by {number(refused.sum_error)}."] if refused.role == "probs" else []
    excluded = {
        f"divergence (the largest weight is {number(history.weight_peak)})": history.weight_peak and not history.grown,
        "half-precision (no float16 was seen)": not history.float16,
        "a bad value from the environment": history.action_peak is not None and not evidence.from_env,
        "a bad loss": evidence.harm.loss_finite,
    }
    ruled_out = "; ".join(text for text, holds in excluded.items() if holds) or "nothing"
    return Finding("unknown", f"{' '.join(seen)} No known cause fits. Ruled out: {ruled_out}.".strip(), evidence.birth)
