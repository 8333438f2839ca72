"""The losses of REINFORCE, A2C, PPO and imitation, for each sample. Unless stated, tensors are [B] or scalars."""

import torch
from torch import Tensor
from torch.nn import functional

MAX_LOG_RATIO = 20.0
LARGEST_LOGIT = 1e4


def policy_gradient(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """-log pi(a) * A: REINFORCE if A is a Monte Carlo return less a baseline (Williams 1992), A2C if it is
    bootstrapped from a critic (Mnih et al. 2016).
    """
    # [B, 1] times [B] would broadcast to [B, B], and no action would get its own credit.
    if log_prob.shape != advantage.shape:
        raise ValueError(f"log_prob is {list(log_prob.shape)} but advantage is {list(advantage.shape)}")
    return -log_prob * advantage.detach()


def bounded_log_ratio(log_prob: Tensor, old_log_prob: Tensor) -> Tensor:
    # exp() overflows above 88: the loss would stay finite and its gradient would be NaN.
    return (log_prob - old_log_prob).clamp(max=MAX_LOG_RATIO)


def clipped_surrogate(log_prob: Tensor, old_log_prob: Tensor, advantage: Tensor, clip_range: Tensor) -> Tensor:
    """PPO's policy loss, -min(r A, clip(r, 1 - e, 1 + e) A) (Schulman et al. 2017, eq. 7)."""
    ratio = bounded_log_ratio(log_prob, old_log_prob).exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip_range, 1 + clip_range) * advantage)


def value_error(value: Tensor, old_value: Tensor, returns: Tensor, clip_range: Tensor | None) -> Tensor:
    """(V - G)^2; with a `clip_range`, the larger of that and the error of V held near its old estimate."""
    error = (value - returns).square()
    if clip_range is None:
        return error
    held = old_value + (value - old_value).clamp(-clip_range, clip_range)
    return torch.maximum(error, (held - returns).square())


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """r - 1 - log r, an unbiased estimate of KL(old, new) that is never negative (Schulman 2020)."""
    return log_ratio.expm1() - log_ratio


def set_bits_loss(logits: Tensor, bits: Tensor) -> Tensor:
    """-sum(log p) over the bits that are set, both [B, n]. Adding it to a cross-entropy weights those bits more."""
    return -torch.where(bits > 0, functional.logsigmoid(logits), 0.0).sum(1)


def _bounded(logits: Tensor) -> Tensor:
    # A masked logit is the lowest float. A sum with it can be -inf, and its probability of 0 times that is NaN.
    return logits.clamp(-LARGEST_LOGIT, LARGEST_LOGIT)


def categorical_kl(anchor: Tensor, logits: Tensor) -> Tensor:
    """KL(anchor, policy) over K choices of M options, from logits [K, M, B]."""
    log_p, log_q = _bounded(anchor).log_softmax(1), _bounded(logits).log_softmax(1)
    return (log_p.exp() * (log_p - log_q)).sum((0, 1))


def bernoulli_kl(anchor: Tensor, logits: Tensor) -> Tensor:
    """KL(anchor, policy) over independent bits, from logits [B, n]."""
    p, q = _bounded(anchor), _bounded(logits)
    return (p.sigmoid() * (p - q) + functional.softplus(q) - functional.softplus(p)).sum(1)


def gaussian_kl(anchor_mean: Tensor, anchor_log_std: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """KL(anchor, policy) over independent normal numbers. Means are [B, n], and the others broadcast to that."""
    narrowing = anchor_log_std - log_std
    return (0.5 * ((2 * narrowing).expm1() + ((mean - anchor_mean) * (-log_std).exp()).square()) - narrowing).sum(1)
