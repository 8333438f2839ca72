"""One message for each gradient step, which carries the gradient, its statistics and who spoiled it."""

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

    def culprits(self) -> list[int]:
        """The ranks whose own loss or gradient was not finite, in the first step since `begin` in which any was."""
        return (~self._first_bad.isfinite()).nonzero().flatten().tolist()
