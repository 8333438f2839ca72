"""Muon (Jordan et al. 2024): a hidden layer steps along its momentum, with all its singular values set to about 1.

Rare directions then learn as fast as common ones. The other parameters take Adam's step, and the state is Adam's.
"""

import math

import torch
from torch import Tensor

from surefoot.policy.network import Policy
from surefoot.updates.adam import BETA_1, FlatAdam

QUINTIC, ITERATIONS = (3.4445, -4.7750, 2.0315), 5
MIN_WIDTH = 16
STEP_SIZE = 0.6
"""The root mean square of a layer's step, in learning rates."""


def orthogonalised(matrix: Tensor) -> Tensor:
    """By Newton-Schulz iteration, in the matrix's own precision: most CPUs only emulate bfloat16."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    # A layer that has had no gradient would give 0 / 0.
    x, (a, b, c) = matrix / torch.linalg.matrix_norm(matrix).clamp(min=1e-12), QUINTIC
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class FlatMuon(FlatAdam):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy.parameters())
        self._direction = torch.zeros_like(self.weights)
        views = zip(self.parameters, *map(self.views, (self._direction, self.gradient, self.mean)), strict=True)
        self._layers = [
            [view.flatten(1) for view in own]
            for weight, *own in views
            if weight is not policy.head.weight and weight.ndim > 1 and min(weight.flatten(1).shape) >= MIN_WIDTH
        ]

    def step(self, learning_rate: Tensor | float) -> None:
        spread = self._update_moments()
        torch.div(self.mean / (1 - BETA_1**self.steps), spread, out=self._direction)
        for direction, gradient, mean in self._layers:
            ahead = gradient.lerp(mean, BETA_1)  # Nesterov's momentum.
            torch.mul(orthogonalised(ahead), STEP_SIZE * math.sqrt(max(ahead.shape)), out=direction)
        self.weights.addcmul_(self._direction, torch.as_tensor(learning_rate), value=-1)
