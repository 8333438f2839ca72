"""The half of a compiled `Gradient` that does not depend on the loss: its norm, and Adam's step."""

import numpy as np

from surefoot.fused.learning import adam_step, norm
from surefoot.updates.adam import BETA_1, BETA_2, EPSILON, FlatAdam
from surefoot.updates.learner import Fields


class FusedStep:
    """In plain numbers. It keeps no minibatch, so a bad step is found again by autograd."""

    minibatch: Fields | None = None
    learning_rate: float

    def __init__(self, optimiser: FlatAdam) -> None:
        flat = (optimiser.weights, optimiser.gradient, optimiser.mean, optimiser.square, optimiser.steps.view(1))
        self._flat = self._weights, self._gradient, *_ = [tensor.numpy() for tensor in flat]
        nothing = np.zeros(1, np.float32)
        adam_step(*[nothing] * len(flat), 0.0, 0.0, BETA_1, BETA_2, EPSILON)  # Compiles.
        norm(nothing)

    def norm(self) -> float:
        return norm(self._gradient)

    def apply(self, factor: float) -> None:
        adam_step(*self._flat, factor, self.learning_rate, BETA_1, BETA_2, EPSILON)
