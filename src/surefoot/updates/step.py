"""The gradient step of every learner, with the guard's third border before the gradient is clipped."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from surefoot.runtime.faults import FiniteCheck
from surefoot.runtime.gradients import GradientPool
from surefoot.runtime.ranks import Ranks
from surefoot.updates.learner import MAIN, Fields, Gradient, Learner, Numbers

NORM_EPSILON = 1e-6
FLOAT16_LOSS_SCALE = 1024.0
"""A mean over many rows has gradients that would underflow in float16."""


class BadGradient(Exception):
    def __init__(self, name: str, minibatch: Fields | None, ranks: Sequence[int]) -> None:
        self.name = name
        """Of the optimiser."""
        self.minibatch = minibatch
        """None if only an eager update can tell where it went wrong."""
        self.ranks = list(ranks)
        """Those on which it was bad before it was shared."""


class Autograd:
    """The `Gradient` of any learner's `loss`."""

    def __init__(self, learner: Learner, name: str, take: Callable[[Any], Fields], precision: str) -> None:
        self._learner, self._name, self._take, self._precision = learner, name, take, precision
        self._optimiser = learner.optimisers()[name]
        self.minibatch: Fields | None = None

    def compute(self, indices: Any) -> Tensor | None:
        self.minibatch = self._take(indices)
        found = self._learner.loss(self._name, self.minibatch, self._precision)
        if found is None:
            return None
        loss, statistics = found
        if self._precision == "float16":
            self._optimiser.differentiate(loss * FLOAT16_LOSS_SCALE)
            self._optimiser.gradient /= FLOAT16_LOSS_SCALE
        else:
            self._optimiser.differentiate(loss)
        return torch.cat([statistics, loss.detach()[None]])

    def norm(self) -> Tensor:
        return torch.linalg.vector_norm(self._optimiser.gradient)

    def apply(self, factor: Numbers) -> None:
        self._optimiser.gradient *= factor
        self._optimiser.step(self._learner.learning_rate)


class GradientStep:
    """Of one of a learner's optimisers. It adds up the statistics of an update as it goes."""

    def __init__(self, learner: Learner, name: str, max_norm: float | None, check: FiniteCheck, ranks: Ranks) -> None:
        self._learner, self._name, self._max_norm, self._check = learner, name, max_norm, check
        gradient, count = learner.optimisers()[name].gradient, len(learner.statistics[name])
        self._pool = GradientPool(ranks, gradient, count + 1) if ranks.size > 1 else None
        self._sums = gradient.new_zeros(count + 2)
        """Of the statistics, the gradient's norm, and the steps."""
        self._plain: list[Sequence[float]] = []
        """The same for each compiled step. Adding to a tensor would be a tenth of such a step's time."""

    def begin(self) -> None:
        self._sums.zero_()
        self._plain.clear()
        if self._pool:
            self._pool.begin()

    def __call__(self, gradient: Gradient, batch: Any, indices: Any) -> bool:
        """Whether the update goes on. Raises BadGradient, and then leaves the weights as they were."""
        statistics = gradient.compute(indices)
        if statistics is None:
            return True
        if self._pool:
            statistics = self._pooled(self._pool, gradient, statistics, self._learner.samples(batch, indices))
        if self._learner.has_moved_enough(statistics):
            return False
        norm, loss = gradient.norm(), statistics[-1]
        # A finite loss can have a NaN gradient, and clipping would spread it to every weight.
        if self._check.outside(norm + loss):
            raise self.failure(gradient.minibatch)
        gradient.apply(self._clip_factor(norm))
        self._add(statistics[:-1], norm)
        return True

    @staticmethod
    def _pooled(pool: GradientPool, gradient: Gradient, statistics: Numbers, samples: Numbers) -> Numbers:
        if isinstance(statistics, Tensor):
            return pool.average(statistics, torch.as_tensor(samples))
        return pool.average_plain(statistics, gradient.norm(), int(samples))

    def _clip_factor(self, norm: Numbers) -> Numbers:
        if self._max_norm is None:
            return 1.0
        factor = self._max_norm / (norm + NORM_EPSILON)
        return factor.clamp(max=1) if isinstance(factor, Tensor) else min(factor, 1.0)

    def _add(self, statistics: Numbers, norm: Numbers) -> None:
        if isinstance(norm, Tensor):
            self._sums += torch.cat([statistics, norm[None], torch.ones_like(norm[None])])
        else:
            self._plain.append((*statistics, norm, 1))

    def failure(self, minibatch: Fields | None) -> BadGradient:
        return BadGradient(self._name, minibatch, self._pool.culprits() if self._pool else ())

    def means(self) -> dict[str, float]:
        """Over the steps since `begin`."""
        *sums, steps = map(sum, zip(self._sums.tolist(), *self._plain, strict=True))
        prefix = "" if self._name == MAIN else f"{self._name}_"
        names = [*self._learner.statistics[self._name], f"{prefix}gradient_norm"]
        means = {name: total / max(steps, 1) for name, total in zip(names, sums, strict=True)}
        if not steps and self._name != MAIN:
            return {}
        return means | {f"{prefix}gradient_steps": steps}
