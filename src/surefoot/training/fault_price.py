"""Keeps an agent from learning to cause faults, without harming one that has no say in them.

A cut hides the outcome of the last decision, so a risky action would be judged only by the times that it went well.
The decisions before a fault therefore have a price taken off their advantage. No fixed price would do: it must outweigh
whatever the risk earns, and where faults come by chance it is pure noise. So it is a Lagrange multiplier, which rises
until an update makes those decisions less likely, and falls again when it does (Tessler et al. 2019).
"""

import torch
from torch import Tensor

from surefoot.algorithms.losses import bounded_log_ratio
from surefoot.policy.network import Policy
from surefoot.training.batches import Batch
from surefoot.training.scale.ranks import Ranks

FIRST_PRICE, LEAST_PRICE, HIGHEST_PRICE = 4.0, 1.0, 1000.0
"""In standard deviations of the advantage."""
RISE, DRIFT, FALL = 3.0, 1.3, 0.8
"""Factors on the price after an update that made faults likelier, left them as they were, or made them rarer."""
ROWS_AT_A_TIME = 16_384
HI, LO = 1, -0.5


def _ratio_sums(policy: Policy, batch: Batch) -> Tensor:
    """The sum, and the sum of squares, of how much likelier each decision has become, weighted by its blame."""
    distribution, _ = policy.act(batch.inputs())
    change = bounded_log_ratio(distribution.log_prob(batch["action"]), batch["log_prob"]).expm1()
    weighted = torch.where(batch["valid"], batch["blame"] * change, 0.0)
    return torch.stack([weighted.sum(), weighted.square().sum()])


@torch.no_grad()
def next_price(price: float, policy: Policy, batch: Batch, ranks: Ranks) -> float:
    """The price after `policy` has been updated on `batch`.

    The mean probability ratio of the decisions that led to faults estimates how the rate of faults has changed. It is
    1 if the agent has no say in them, so it is judged by its standard error.
    """
    blame = batch.fields["blame"]
    blamed = (blame > 0).any(2).any(0).nonzero()[:, 0]
    sums = torch.zeros(2, device=blame.device)
    for units in blamed.split(max(1, ROWS_AT_A_TIME // (blame.shape[0] * blame.shape[2]))) if len(blamed) else ():
        sums += _ratio_sums(policy, batch.take(units))
    change, squares = ranks.total(sums).tolist()
    if not squares > 0:
        return price
    standard_errors = change / squares**0.5
    factor = RISE if standard_errors > HI else DRIFT if standard_errors > LO else FALL
    return min(max(price * factor, LEAST_PRICE), HIGHEST_PRICE)
