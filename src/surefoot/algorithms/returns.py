"""Returns and advantages. Time is the first axis; any others are independent agents."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Steps(NamedTuple):
    """What happened in each step. All are [T, ...] but `acting`, which also covers the step after the last."""

    reward: Tensor
    acting: Tensor  # [T + 1, ...]
    terminated: Tensor
    truncated: Tensor
    cut: Tensor  # The env failed, so the outcome of the latest decision is not known.


def backward_scan(constant: Tensor, factor: Tensor, last: Tensor) -> Tensor:
    """x[t] = constant[t] + factor[t] * x[t + 1], where x[T] = last."""
    result = torch.empty_like(constant)
    if constant.is_cpu:  # NumPy takes a third of the time for each step.
        with np.errstate(all="ignore"):  # A bad number is for the guard to report.
            offsets, weights, sums, after = (x.numpy() for x in (constant, factor, result, last))
            for t in reversed(range(len(sums))):
                sums[t] = after = offsets[t] + weights[t] * after
        return result
    for offset, weight, out in zip(*(reversed(x.unbind()) for x in (constant, factor, result)), strict=True):
        last = torch.addcmul(offset, weight, last, out=out)
    return result


def lambda_returns(
    steps: Steps, value: Tensor, final_value: Tensor, gamma: float, lam: Tensor | float
) -> tuple[Tensor, Tensor]:
    """The TD(lambda) return of each decision, and whether it has one. Less `value`, it is GAE (Schulman et al. 2016).

    A decision earns every reward up to the agent's next one, and the discount applies once for each decision.
    If its outcome is unknown, because the env failed or the agent still waits when the rollout ends, it has no return,
    and the decisions before it bootstrap from its value. `value` is [T + 1, ...]. `final_value` is [T, ...], the
    value of the true last observation, and is read only where an episode was truncated.
    """
    acts, acts_next = steps.acting[:-1], steps.acting[1:]
    ended = steps.terminated | steps.truncated
    settled = (ended | acts_next) & ~steps.cut
    known = backward_scan(settled.float(), (~settled & ~steps.cut).float(), torch.zeros_like(value[0])) > 0

    # Select, never multiply: a value that is not read may be NaN, and NaN times 0 is NaN.
    bootstrap = torch.where(steps.truncated & ~steps.terminated, gamma * final_value, 0.0)
    blend = torch.where(acts_next, gamma * (1 - lam) * value[1:], 0.0)
    constant = steps.reward + torch.where(ended, bootstrap, blend)
    factor = torch.where(ended, 0.0, torch.where(acts_next, gamma * lam, 1.0))
    stand_in = torch.where(acts, value[:-1], 0.0)
    last = torch.where(steps.acting[-1], value[-1], 0.0)
    returns = backward_scan(torch.where(known, constant, stand_in), torch.where(known, factor, 0.0), last)
    return returns, known & acts


def decisions_to_cut(steps: Steps) -> Tensor:
    """[T, ...] 1 for the last decision before a cut, 2 for the one before, and so on in that episode; else 0."""
    goes_on = (~(steps.terminated | steps.truncated | steps.cut)).float()
    nothing = torch.zeros_like(goes_on[0])
    leads_to_cut = backward_scan(steps.cut.float(), goes_on, nothing)
    later_decisions = backward_scan(goes_on * steps.acting[1:], goes_on, nothing)
    return ((later_decisions + 1) * leads_to_cut * steps.acting[:-1]).long()


def running_returns(steps: Steps, carried: Tensor, gamma: float) -> Tensor:
    """[T, ...] each episode's discounted sum of rewards so far, which goes on from `carried` and updates it."""
    keep = gamma * ~(steps.terminated | steps.truncated | steps.cut)
    factor = torch.cat([torch.ones_like(keep[:1]), keep[:-1]]).to(carried.dtype)
    sums = backward_scan(steps.reward.to(carried.dtype).flip(0), factor.flip(0), carried).flip(0)
    carried.copy_(sums[-1] * keep[-1])
    return sums


def masked_mean(x: Tensor, valid: Tensor) -> Tensor:
    """The mean of the valid entries; 0 if there are none."""
    return torch.where(valid, x, 0.0).sum() / valid.count_nonzero().clamp(min=1)


def standardise(x: Tensor, valid: Tensor, total: Callable[[Tensor], Tensor] = Tensor.clone) -> Tensor:
    """`x` with mean 0 and deviation 1 over the valid entries. One entry has no deviation, and is left as it is.

    `total` adds to a sum those of the processes that hold the rest of the batch.
    """
    count = total(valid.sum())
    centred = x - total(torch.where(valid, x, 0.0).sum()) / count.clamp(min=1)
    variance = total(torch.where(valid, centred.square(), 0.0).sum()) / (count - 1).clamp(min=1)
    # The epsilon covers equal entries, which would give 0/0.
    return torch.where(count > 1, centred / (variance.sqrt() + 1e-8), x)


def explained_variance(value: Tensor, returns: Tensor, valid: Tensor) -> Tensor:
    """1 for a perfect critic, 0 for one no better than a constant, and -1 at the least. All are [B]."""
    both, weight = torch.where(valid, torch.stack([returns - value, returns]), 0.0), valid.float()
    weight /= weight.sum().clamp(min=1)
    error, spread = (both - (both @ weight)[:, None]).square() @ weight
    return (1 - error / spread.clamp(min=1e-12)).clamp(min=-1)
