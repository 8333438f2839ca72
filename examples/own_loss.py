"""Your own loss, under the same guard as the built-in ones.

surefoot train cartpole algorithm.loss=examples/own_loss.py:kl_penalty
"""

from torch import Tensor

import surefoot

PENALTY = 2.0


def kl_penalty(batch: surefoot.LossInputs) -> Tensor:
    """PPO with a fixed KL penalty in place of the clip (Schulman et al. 2017, eq. 5)."""
    log_ratio = (batch.log_prob - batch.old_log_prob).clamp(max=20)
    kl = log_ratio.expm1() - log_ratio
    policy_loss = PENALTY * kl - log_ratio.exp() * batch.advantage
    return (policy_loss + batch.value_coef * batch.value_loss - batch.entropy_coef * batch.entropy).mean()
