"""A learner says what to minimise. Scaling, checking, clipping, stepping and rolling back are done for it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from surefoot.algorithms.schedules import Position
from surefoot.guard.incidents import Incident
from surefoot.policy.layers import PLAIN_TORCH
from surefoot.updates.adam import FlatAdam

MAIN = "main"
"""The name of a learner's only optimiser, or of its first."""
Fields = dict[str, Tensor]
"""A minibatch."""
Numbers = Any
"""A tensor on the learner's device or, from compiled kernels, a NumPy array or a float."""


class Gradient(Protocol):
    """Computes one optimiser's gradient on the minibatches of one batch, and steps along it."""

    minibatch: Fields | None
    """The latest one, if it was gathered, for the tracer."""

    def compute(self, indices: Any) -> Numbers | None:
        """Write the optimiser's `gradient`. Gives the statistics and then the loss, or None if there is no step."""

    def norm(self) -> Numbers: ...

    def apply(self, factor: Numbers) -> None:
        """Step along `factor` times the gradient."""


class Learner(nn.Module, ABC):
    """Its state is its optimisers, with their weights, and its buffers. That is what a rollback restores."""

    network: nn.Module
    """Whose weights an incident keeps."""
    statistics: dict[str, tuple[str, ...]]
    """For each optimiser, the names of the numbers that `loss` gives beside the loss."""
    learning_rate: Tensor | float
    """As scheduled for this update."""
    has_training_mode = True
    """Whether some module, such as dropout, acts differently in an update."""
    kernels = PLAIN_TORCH
    """For single layers, while autograd does the rest."""
    can_capture = False
    """Whether `loss` never waits for the device, so that a step can go into a CUDA graph."""

    @abstractmethod
    def optimisers(self) -> dict[str, FlatAdam]:
        """They step in this order."""

    @abstractmethod
    def set_coefficients(self, at: Position, learning_rate_scale: float) -> dict[str, float]:
        """Follow the schedules. Gives their values for the metrics, with the `learning_rate`."""

    @abstractmethod
    def minibatches(self, batch: Any) -> Iterable[Any]:
        """The indices into `batch` for each gradient step of one update."""

    @abstractmethod
    def take(self, batch: Any, indices: Any) -> Fields: ...

    @abstractmethod
    def loss(self, name: str, minibatch: Fields, precision: str) -> tuple[Tensor, Tensor] | None:
        """One optimiser's loss and its `statistics`, or None if it has none for this minibatch."""

    @abstractmethod
    def description(self) -> dict[str, Any]:
        """JSON values from which the method's `learner` builds this one again, for `surefoot replay`."""

    def sits_out(self, name: str, indices: Any) -> bool:
        """Whether an optimiser leaves out this minibatch, as a delayed actor does. A CUDA graph must know."""
        return False

    def after_step(self) -> None:
        """Called when all optimisers have stepped, as for moving a target network."""

    def fast_gradient(self, name: str, batch: Any) -> Gradient | None:
        """Kernels that give what autograd would give for `loss`."""
        return None

    def has_moved_enough(self, statistics: Numbers) -> bool:
        """Whether to end the update without the step that these `statistics` are from."""
        return False

    def samples(self, batch: Any, indices: Any) -> Numbers:
        """The weight of this minibatch beside those of other ranks."""
        return len(indices)

    def capture_key(self, batch: Any) -> Hashable:
        """A step's CUDA graph is captured again when this changes."""
        return None

    def take_into(self, batch: Any, indices: Any, held: Fields) -> None:
        """`take`, into the tensors that a CUDA graph reads."""
        for name, field in self.take(batch, indices).items():
            held[name].copy_(field)

    def runaway(self, metrics: dict[str, float]) -> Incident | None:
        """What an update's metrics show to be running away though it is still finite. That is then rolled back."""
        return None

    def summarise(self, batch: Any, means: dict[str, float]) -> dict[str, float]:
        """An update's metrics, from the means of its `statistics`."""
        return means


def autocast(device: torch.device, precision: str) -> torch.autocast:
    is_half = precision != "float32"
    dtype = getattr(torch, precision) if is_half else None
    return torch.autocast(device.type, dtype, enabled=is_half, cache_enabled=False)
