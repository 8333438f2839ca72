"""The distribution of `policy.actions`: samples, log-probabilities, entropy and their gradients.

It works on NARROW rows at once, one in each lane, so a choice between two options vectorises as well as a wide one.
"""

from typing import Any, NamedTuple

import numpy as np

from surefoot.fused.compiling import inlined, kernel
from surefoot.fused.lanes import at_least, if_less, magnitude, store, zero
from surefoot.fused.matrices import NARROW, aligned_zeros, exp, load, log
from surefoot.policy.actions import LOG_SQRT_2PI, MASKED, MAX_LOG_STD, MIN_LOG_STD, SUREST, Actions


class Head(NamedTuple):
    """One thread's working memory. The matrices are [..., NARROW]."""

    borders: np.ndarray  # [K + 1] choice k has the options from borders[k] up to borders[k + 1].
    bits: int
    log_std: np.ndarray  # [reals] bounded
    std: np.ndarray
    scores: np.ndarray  # The actor's outputs: options, bits, means. `softmax` takes each choice's best off its options.
    odds: np.ndarray  # In 0..1: of each option against the likeliest, and of each bit's less likely value.
    totals: np.ndarray  # [K] of each choice's odds.
    expected: np.ndarray  # [K] each choice's expected score.
    action: np.ndarray


def make_head(actions: Actions) -> Head:
    layout = actions.layout
    heights = (actions.inputs, actions.inputs, len(layout.choices), len(layout.choices), layout.size)
    matrices = (aligned_zeros((height, NARROW)) for height in heights)
    borders = np.cumsum([0, *layout.choices], dtype=np.int64)
    return Head(borders, layout.bits, *np.zeros((2, layout.reals), np.float32), *matrices)


def set_noise(head: Head, log_std: np.ndarray) -> None:
    if len(log_std):
        np.exp(np.minimum(np.maximum(log_std, MIN_LOG_STD), MAX_LOG_STD, out=head.log_std), out=head.std)


@inlined
def take_row(head: Head, lane: int, outputs: np.ndarray, row: int, mask: np.ndarray, mask_row: int) -> None:
    """Put `outputs[row]` into a lane, under `mask[mask_row]` if the mask has any rows."""
    for j in range(len(head.scores)):
        head.scores[j, lane] = outputs[row, j]
    masked = len(head.scores) - len(head.std) if len(mask) else 0
    for j in range(masked):
        head.scores[j, lane] = head.scores[j, lane] if mask[mask_row, j] else np.float32(MASKED)
    for j in range(masked, mask.shape[1] if len(mask) else 0):  # A full mask also says which bits may be clear.
        if not mask[mask_row, j]:
            head.scores[j - head.bits, lane] = np.float32(-MASKED)


@kernel
def softmax(head: Head) -> None:
    scores, options = head.scores, head.borders[-1]
    for k in range(len(head.borders) - 1):
        best = load(scores, head.borders[k], 0)
        total = weighted = zero(best)
        for j in range(head.borders[k], head.borders[k + 1]):
            best = at_least(best, load(scores, j, 0))
        for j in range(head.borders[k], head.borders[k + 1]):
            score = load(scores, j, 0) - best
            odds = exp(score)
            total, weighted = total + odds, weighted + odds * at_least(score, -SUREST)
            store(scores, j, 0, score)
            store(head.odds, j, 0, odds)
        store(head.totals, k, 0, total)
        store(head.expected, k, 0, weighted / total)
    for j in range(options, options + head.bits):
        store(head.odds, j, 0, exp(0 - magnitude(load(scores, j, 0))))


@kernel
def sample(head: Head) -> None:
    """Turn the noise in `head.action`, which is uniform but normal for real numbers, into a sample."""
    action, choices, options = head.action, len(head.borders) - 1, head.borders[-1]
    for k in range(choices):
        # The draw lies in (0, total], so an option with odds of 0 is never taken.
        drawn = (1 - load(action, k, 0)) * load(head.totals, k, 0)
        passed = chosen = zero(drawn)
        for j in range(head.borders[k], head.borders[k + 1] - 1):
            passed = passed + load(head.odds, j, 0)
            chosen = chosen + if_less(passed, drawn, 1, 0)
        store(action, k, 0, chosen)
    for i in range(head.bits + len(head.std)):
        score, noise = load(head.scores, options + i, 0), load(action, choices + i, 0)
        if i < head.bits:
            store(action, choices + i, 0, if_less(noise, _chance(score, load(head.odds, options + i, 0)), 1, 0))
        else:
            store(action, choices + i, 0, score + noise * head.std[i - head.bits])


@inlined
def _chance(score: Any, against: Any) -> Any:
    """That a bit is set."""
    return if_less(0, score, 1, against) / (1 + against)


@kernel
def log_prob_and_entropy(head: Head) -> tuple[Any, Any]:
    """The log-probability of `head.action`, which is not finite if any output was invalid, and the entropy."""
    choices, options = len(head.borders) - 1, head.borders[-1]
    log_prob = entropy = zero(load(head.action, 0, 0))
    for k in range(choices):
        taken, score = load(head.action, k, 0) + head.borders[k], load(head.scores, head.borders[k], 0)
        for j in range(head.borders[k] + 1, head.borders[k + 1]):
            score = if_less(taken, j, score, load(head.scores, j, 0))
        log_total = log(load(head.totals, k, 0))
        log_prob, entropy = log_prob + score - log_total, entropy + log_total - load(head.expected, k, 0)
    for i in range(head.bits + len(head.std)):
        score, taken = load(head.scores, options + i, 0), load(head.action, choices + i, 0)
        if i < head.bits:
            against, margin = load(head.odds, options + i, 0), if_less(0, taken, score, 0 - score)
            log_total = log(1 + against)
            log_prob = log_prob + margin * if_less(margin, 0, 1, 0) - log_total  # An infinite margin gives NaN.
            entropy = entropy + log_total + magnitude(score) * against / (1 + against)
        else:
            deviation, log_std = (taken - score) / head.std[i - head.bits], head.log_std[i - head.bits]
            log_prob = log_prob - 0.5 * deviation * deviation - (log_std + LOG_SQRT_2PI)
            entropy = entropy + (log_std + 0.5 + LOG_SQRT_2PI)
    return log_prob, entropy


@kernel
def differentiate(head: Head, by_log_prob: Any, by_entropy: Any, by_log_std: np.ndarray) -> None:
    """From the loss's derivatives by those two, replace each score by its own, and add to `by_log_std`."""
    scores, choices, options = head.scores, len(head.borders) - 1, head.borders[-1]
    for k in range(choices):
        taken = load(head.action, k, 0) + head.borders[k]
        share, expected = 1 / load(head.totals, k, 0), load(head.expected, k, 0)
        for j in range(head.borders[k], head.borders[k + 1]):
            pull = by_log_prob + by_entropy * (at_least(load(scores, j, 0), -SUREST) - expected)
            own = if_less(magnitude(taken - j), 0.5, by_log_prob, 0)
            store(scores, j, 0, own - load(head.odds, j, 0) * share * pull)
    for i in range(head.bits + len(head.std)):
        score, taken = load(scores, options + i, 0), load(head.action, choices + i, 0)
        if i < head.bits:
            against = load(head.odds, options + i, 0)
            flattening = score * against / ((1 + against) * (1 + against))
            store(scores, options + i, 0, by_log_prob * (taken - _chance(score, against)) - by_entropy * flattening)
        else:
            real = i - head.bits
            deviation = (taken - score) / head.std[real]
            store(scores, options + i, 0, by_log_prob * deviation / head.std[real])
            widening = by_log_prob * (deviation * deviation - 1) + by_entropy
            store(by_log_std, real, 0, load(by_log_std, real, 0) + widening)
