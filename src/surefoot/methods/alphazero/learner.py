"""What AlphaZero minimises, on positions from the replay buffer or from recorded games."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from surefoot.algorithms.alphazero import legal_log_probabilities, outcome_loss, policy_loss
from surefoot.algorithms.schedules import Position, scheduled
from surefoot.config.schema import Config
from surefoot.methods.alphazero.examples import Examples
from surefoot.methods.alphazero.networks import METHOD
from surefoot.policy.board import GameNetwork
from surefoot.updates.adam import FlatAdam, FlatAdamW
from surefoot.updates.learner import MAIN, Fields, Learner, autocast

STATISTICS = ("policy_loss", "kl", "entropy", "value_error", "value_variance", "value", "ownership_loss")
WARM_UP_STEPS = 50
"""Adam's first steps are as large as the learning rate for every weight, which can silence a network's units."""
MARGIN_WEIGHT, MARGIN_TOLERANCE = 0.002, 10.0
"""For a network that predicts the lead in points: its loss beside that of ownership, and where that turns linear."""
RECORDED_VALUE_WEIGHT = 0.1
"""All positions of a game share one result, and a network soon knows a few hundred of those by heart."""


class Drawn(NamedTuple):
    take: Callable[[np.ndarray, torch.device], Examples]
    rows: np.ndarray  # [steps, B]


def objective(network: GameNetwork, batch: Examples, coefficients: dict[str, float]) -> tuple[Tensor, Tensor]:
    """The loss, and STATISTICS."""
    predicted = network(batch.planes)
    log_probabilities = legal_log_probabilities(predicted.logits, batch.legal)
    policy = policy_loss(log_probabilities, batch.policy).mean()
    ownership = (outcome_loss(predicted.ownership, batch.ownership).mean(1) * batch.played_out).mean()
    value = (outcome_loss(predicted.value, batch.value) * batch.decided).mean()
    loss = policy + coefficients["value_coef"] * value + coefficients["ownership_coef"] * ownership
    if predicted.margin is not None:
        errors = functional.huber_loss(predicted.margin, batch.margin, reduction="none", delta=MARGIN_TOLERANCE)
        loss = loss + coefficients["ownership_coef"] * MARGIN_WEIGHT * (errors * batch.played_out).mean()
    with torch.no_grad():
        kl = policy - torch.special.entr(batch.policy).sum(1).mean()
        entropy, expected = policy_loss(log_probabilities, log_probabilities.exp()).mean(), predicted.value.tanh()
        values = (expected - batch.value).square().mean(), batch.value.var(correction=0), expected.mean()
        return loss, torch.stack([policy, kl, entropy, *values, ownership])


class BoardLearner(Learner):
    """Its batch is `Drawn`."""

    network: GameNetwork
    statistics = {MAIN: STATISTICS}
    has_training_mode = False

    def __init__(self, network: GameNetwork, config: Config) -> None:
        super().__init__()
        self.network, self._config = network, config
        self._optimiser = FlatAdamW(network.parameters(), config.selfplay.weight_decay, WARM_UP_STEPS)
        self.coefficients: dict[str, float] = {}
        self.imitated: float | None = None
        """While it learns from recorded games, the share of that stage that is behind it."""

    def optimisers(self) -> dict[str, FlatAdam]:
        return {MAIN: self._optimiser}

    def set_coefficients(self, at: Position, learning_rate_scale: float) -> dict[str, float]:
        algorithm, settings, imitation = self._config.algorithm, self._config.selfplay, self._config.imitation
        is_published, left = self.network.spec.family is not None, algorithm.decay.learning_rate
        rate = scheduled(settings.fine_tuning_rate if is_published else algorithm.learning_rate, *at, left)
        value_coef, ownership_coef = scheduled(algorithm.value_coef, *at), settings.ownership_coef
        if imitation and self.imitated is not None:
            rate = settings.fine_tuning_rate if is_published else imitation.learning_rate
            rate *= 1 - (1 - left) * self.imitated
            value_coef *= RECORDED_VALUE_WEIGHT
            ownership_coef *= not is_published  # It knows better than the random games that give this target.
        self.learning_rate = rate = rate * learning_rate_scale
        self.coefficients = {"ownership_coef": ownership_coef, "value_coef": value_coef}
        return {"learning_rate": rate}

    def minibatches(self, batch: Drawn) -> np.ndarray:
        return batch.rows

    def take(self, batch: Drawn, indices: np.ndarray) -> Fields:
        return batch.take(indices, torch.device(self._config.device))._asdict()

    def loss(self, name: str, minibatch: Fields, precision: str) -> tuple[Tensor, Tensor]:
        with autocast(minibatch["planes"].device, precision):
            return objective(self.network, Examples(**minibatch), self.coefficients)

    def summarise(self, batch: Drawn, means: dict[str, float]) -> dict[str, float]:
        variance = means.pop("value_variance")
        return means | {"explained_variance": 1 - means["value_error"] / variance if variance else 0.0}

    def description(self) -> dict[str, Any]:
        return {"method": METHOD, "board": asdict(self.network.spec), "coefficients": self.coefficients}
