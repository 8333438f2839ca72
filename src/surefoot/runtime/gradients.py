"""One message for each gradient step, which carries the gradient, its statistics and who spoiled it."""

import math

import numpy as np
import torch
from torch import Tensor

from surefoot.runtime.ranks import Ranks


class GradientPool:
    """A NaN on one rank reaches all through the sum, so all skip the step together without a further message."""

    def __init__(self, ranks: Ranks, gradient: Tensor, statistics: int) -> None:
        self._ranks, self._gradient = ranks, gradient
        sizes = [len(gradient), statistics, 1, ranks.size]
        self._message = gradient.new_zeros(sum(sizes))
        self._means, self._sizes = self._message[: sum(sizes[:2])], self._message[-ranks.size :]
        self._sum, self._statistics, self._count, _ = self._message.split(sizes)
        self._first_bad = torch.zeros_like(self._sizes)

    def begin(self) -> None:
        self._first_bad.zero_()

    def average(self, statistics: Tensor, decisions: Tensor) -> Tensor:
        """Make the gradient that of all ranks' minibatches joined, and give their `statistics` likewise."""
        torch.mul(self._gradient, decisions, out=self._sum)
        torch.mul(statistics, decisions, out=self._statistics)
        self._count.copy_(decisions)
        self._sizes.zero_()[self._ranks.rank] = torch.linalg.vector_norm(self._gradient) + statistics.sum()
        self._ranks.total(self._message)
        self._means /= self._count.clamp(min=1)
        self._gradient.copy_(self._sum)
        # After one bad step on a GPU, which reads no flag until the end, every rank's numbers are bad.
        torch.where(self._first_bad.isfinite().all(), self._sizes, self._first_bad, out=self._first_bad)
        return self._statistics

    @np.errstate(all="ignore")  # A bad number is for the guard to report.
    def average_plain(self, statistics: list[float], norm: float, decisions: int) -> list[float]:
        """`average` for a compiled step, of which torch's calls would take a fifth. `norm` is the gradient's."""
        message, gradient, ranks = self._message.numpy(), self._gradient.numpy(), self._ranks
        summed, rest = message[: len(gradient)], message[len(gradient) :]
        np.multiply(gradient, decisions, out=summed)
        sizes = [norm + sum(statistics) if rank == ranks.rank else 0 for rank in range(ranks.size)]
        rest[:] = [*(each * decisions for each in statistics), decisions, *sizes]
        ranks.total(self._message)
        *sums, count = rest[: -ranks.size].tolist()
        np.divide(summed, max(count, 1), out=gradient)
        if not math.isfinite(sum(rest.tolist())):  # Such a step is the update's last.
            self._first_bad.copy_(self._sizes)
        return [each / max(count, 1) for each in sums]

    def culprits(self) -> list[int]:
        """The ranks whose own loss or gradient was not finite, in the first step since `begin` in which any was."""
        return (~self._first_bad.isfinite()).nonzero().flatten().tolist()
