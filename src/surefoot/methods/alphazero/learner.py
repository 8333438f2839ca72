"""What AlphaZero minimises, on positions from the replay buffer."""

from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from surefoot.algorithms.alphazero import legal_log_probabilities, outcome_loss, policy_loss
from surefoot.algorithms.schedules import Position, scheduled
from surefoot.config.schema import Config
from surefoot.methods.alphazero.buffer import Examples, ReplayBuffer
from surefoot.methods.alphazero.networks import METHOD
from surefoot.policy.board import BoardNetwork
from surefoot.updates.adam import FlatAdam, FlatAdamW
from surefoot.updates.learner import MAIN, Fields, Learner, autocast

STATISTICS = ("policy_loss", "kl", "entropy", "value_error", "value_variance", "value", "ownership_loss")
WARM_UP_STEPS = 50
"""Adam's first steps are as large as the learning rate for every weight, which can silence a network's units."""


class Drawn(NamedTuple):
    buffer: ReplayBuffer
    rows: np.ndarray  # [steps, B]


def objective(network: BoardNetwork, batch: Examples, coefficients: dict[str, float]) -> tuple[Tensor, Tensor]:
    """The loss, and STATISTICS."""
    predicted = network(batch.planes)
    log_probabilities = legal_log_probabilities(predicted.logits, batch.legal)
    policy = policy_loss(log_probabilities, batch.policy).mean()
    ownership = (outcome_loss(predicted.ownership, batch.ownership).mean(1) * batch.played_out).mean()
    value = outcome_loss(predicted.value, batch.value).mean()
    loss = policy + coefficients["value_coef"] * value + coefficients["ownership_coef"] * ownership
    with torch.no_grad():
        kl = policy - torch.special.entr(batch.policy).sum(1).mean()
        entropy, expected = policy_loss(log_probabilities, log_probabilities.exp()).mean(), predicted.value.tanh()
        values = (expected - batch.value).square().mean(), batch.value.var(correction=0), expected.mean()
        return loss, torch.stack([policy, kl, entropy, *values, ownership])


class BoardLearner(Learner):
    """Its batch is `Drawn`."""

    network: BoardNetwork
    statistics = {MAIN: STATISTICS}
    has_training_mode = False

    def __init__(self, network: BoardNetwork, config: Config) -> None:
        super().__init__()
        self.network, self._config = network, config
        self._optimiser = FlatAdamW(network.parameters(), config.selfplay.weight_decay, WARM_UP_STEPS)
        self.coefficients: dict[str, float] = {}

    def optimisers(self) -> dict[str, FlatAdam]:
        return {MAIN: self._optimiser}

    def set_coefficients(self, at: Position, learning_rate_scale: float) -> dict[str, float]:
        algorithm = self._config.algorithm
        rate = scheduled(algorithm.learning_rate, *at, algorithm.decay.learning_rate) * learning_rate_scale
        self.learning_rate = rate
        self.coefficients = {
            "ownership_coef": self._config.selfplay.ownership_coef,
            "value_coef": scheduled(algorithm.value_coef, *at),
        }
        return {"learning_rate": rate}

    def minibatches(self, batch: Drawn) -> np.ndarray:
        return batch.rows

    def take(self, batch: Drawn, indices: np.ndarray) -> Fields:
        return batch.buffer.minibatch(indices, torch.device(self._config.device))._asdict()

    def loss(self, name: str, minibatch: Fields, precision: str) -> tuple[Tensor, Tensor]:
        with autocast(minibatch["planes"].device, precision):
            return objective(self.network, Examples(**minibatch), self.coefficients)

    def summarise(self, batch: Drawn, means: dict[str, float]) -> dict[str, float]:
        variance = means.pop("value_variance")
        return means | {"explained_variance": 1 - means["value_error"] / variance if variance else 0.0}

    def description(self) -> dict[str, Any]:
        return {"method": METHOD, "board": asdict(self.network.spec), "coefficients": self.coefficients}
