"""Keeps an agent from learning to cause faults, without harming one that has no say in them.

A cut hides the outcome of the last decision, so a risky action would be judged only by the times that it went well.
The decisions before a fault therefore have a price taken off their advantage. No fixed price would do: it must outweigh
whatever the risk earns, and where faults come by chance it is pure noise. So it works like a Lagrange multiplier on the
rate of faults: it rises while there is evidence that the policy favours those decisions, and falls otherwise.

Each range of `DELAYS` has its own evidence and its own price, or the guilty decisions would be lost among the rest.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from surefoot.algorithms.losses import bounded_log_ratio
from surefoot.methods.on_policy.batches import DELAYS, Batch
from surefoot.policy.actions import Distribution
from surefoot.policy.network import Policy
from surefoot.runtime.ranks import Ranks

FIRST_PRICE, HIGHEST_PRICE = 4.0, 1000.0
"""In standard deviations of the advantage. The first price halves from each range of delays to the next."""
RISE, FALL = 3.0, 0.9
SIGNIFICANT = 2.2
"""Standard errors."""
MEMORY = 0.8
"""The share of the evidence that is kept from one update with faults to the next."""
ROWS_AT_A_TIME = 16_384

Measure = Callable[[Distribution, Batch], Tensor]
"""A number [B] for each decision, whose mean is 0 for decisions that are picked by chance."""


def favour(distribution: Distribution, batch: Batch) -> Tensor:
    """Before an update: how much likelier each action was than the policy's typical one."""
    return batch["log_prob"] + distribution.entropy()


def gain(distribution: Distribution, batch: Batch) -> Tensor:
    """After an update: by what share each action has become likelier."""
    return bounded_log_ratio(distribution.log_prob(batch["action"]), batch["log_prob"]).expm1()


def _first_prices() -> list[float]:
    return [FIRST_PRICE / 2**index for index in range(len(DELAYS))]


@dataclass
class FaultPrice:
    """The fields are JSON values, with an entry for each range of delays."""

    prices: list[float] = field(default_factory=_first_prices)
    evidence: dict[str, list[list[float]]] = field(default_factory=dict)
    """For each measure: sums, and the variances that they would have by chance."""

    @torch.no_grad()
    def weigh(self, measure: Measure, policy: Policy, batch: Batch, ranks: Ranks) -> None:
        """Add what `measure` says of the decisions that came before faults."""
        blame = batch.fields["blame"]
        at_a_time = max(1, ROWS_AT_A_TIME // (blame.shape[0] * blame.shape[2]))
        wanted = (blame > 0).any(2).any(0)
        wanted[:: math.ceil(batch.sequences / at_a_time)] = True  # These show how the measure varies by chance.
        parts = [batch.take(sequences) for sequences in wanted.nonzero()[:, 0].split(at_a_time)]
        values = torch.cat([measure(policy.act(part.inputs())[0], part)[part["valid"]] for part in parts])
        ranges = torch.cat([part["blame"][part["valid"]] for part in parts])
        chosen = torch.stack([ranges == index + 1 for index in range(len(DELAYS))]).float()
        # A few samples of a skewed measure understate its variance, and would often seem significant.
        by_chance = chosen.sum(1) * values.square().sum() / max(len(values), 1)
        variances = torch.maximum(chosen @ values.square(), by_chance)
        sums = ranks.total(torch.stack([chosen @ values, variances], 1)).cpu()
        earlier = torch.tensor(self.evidence.get(measure.__name__, 0.0)) * torch.tensor([MEMORY, MEMORY**2])
        if sums.isfinite().all():  # The update is about to be skipped otherwise.
            self.evidence[measure.__name__] = (earlier + sums).tolist()

    def adjust(self) -> None:
        for index, first in enumerate(_first_prices()):
            pairs = [each[index] for each in self.evidence.values()]
            if any(total > SIGNIFICANT * math.sqrt(variance) for total, variance in pairs):
                self.prices[index] = min(max(RISE * self.prices[index], FIRST_PRICE / 2), HIGHEST_PRICE)
            else:
                self.prices[index] = max(FALL * self.prices[index], first / FIRST_PRICE)
