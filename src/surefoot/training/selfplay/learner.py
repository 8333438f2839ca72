"""Gradient steps on positions from the replay buffer, and the tracing of one that fails."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from surefoot.algorithms.alphazero import legal_log_probabilities, outcome_loss, policy_loss
from surefoot.algorithms.schedules import scheduled
from surefoot.config.schema import Config
from surefoot.guard.incidents import Incident
from surefoot.policy.board import BoardBlueprint, BoardNetwork
from surefoot.training.adam import FlatAdam
from surefoot.training.faults import Tripwire
from surefoot.training.learner import FLOAT16_LOSS_SCALE, NORM_EPSILON, BadGradient
from surefoot.training.replay import with_evidence
from surefoot.training.selfplay.buffer import Examples, ReplayBuffer

STATISTICS = ("policy_loss", "kl", "entropy", "value_error", "value_variance", "value", "ownership_loss")
WARM_UP_STEPS = 50
"""Adam's first steps are as large as the learning rate for every weight, which can silence a network's units."""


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


class BoardLearner:
    def __init__(self, network: BoardNetwork, buffer: ReplayBuffer, config: Config) -> None:
        self.network, self._buffer, self._config = network, buffer, config
        self.device = torch.device(config.device)
        self.optimiser = FlatAdam(network.parameters())
        self._tripwire = Tripwire(self.device, config.guard.enabled)
        self._coefficients: dict[str, float] = {}

    def set_coefficients(self, step: int, learning_rate_scale: float, horizon: float = math.inf) -> dict[str, float]:
        algorithm = self._config.algorithm
        rate = scheduled(algorithm.learning_rate, step, horizon, algorithm.decay.learning_rate) * learning_rate_scale
        weights = {"value_coef": scheduled(algorithm.value_coef, step, horizon)}
        self._coefficients = {"learning_rate": rate, "ownership_coef": self._config.selfplay.ownership_coef, **weights}
        return {"learning_rate": rate}

    def update(self, batch: np.ndarray, careful: bool = False) -> dict[str, float]:
        """Train on the buffer's rows `batch` [steps, B], or raise BadGradient. `careful` is as for `Learner`."""
        self._tripwire.deferred = self.device.type != "cpu" and not careful
        precision = "float32" if careful else self._config.precision
        each = [self._step(self._buffer.minibatch(rows, self.device), precision) for rows in batch]
        if self._tripwire.deferred and self._tripwire.tripped():
            raise BadGradient(None)
        means = dict(zip([*STATISTICS, "gradient_norm"], torch.stack(each).mean(0).tolist(), strict=True))
        variance = means.pop("value_variance")
        explained = 1 - means["value_error"] / variance if variance else 0.0
        return means | {"explained_variance": explained, "gradient_steps": len(batch)}

    def _step(self, minibatch: Examples, precision: str) -> Tensor:
        optimiser, limit = self.optimiser, self._config.algorithm.max_grad_norm
        with torch.autocast(self.device.type, getattr(torch, precision), enabled=precision != "float32"):
            loss, statistics = objective(self.network, minibatch, self._coefficients)
        scale = FLOAT16_LOSS_SCALE if precision == "float16" else 1.0
        optimiser.differentiate(loss * scale)
        norm = torch.linalg.vector_norm(optimiser.gradient) / scale
        if self._tripwire.outside(norm + loss.detach()):
            raise BadGradient(minibatch)
        optimiser.gradient *= ((limit / (norm + NORM_EPSILON)).clamp(max=1) if limit else 1.0) / scale
        rate = self._coefficients["learning_rate"] * ((optimiser.steps + 1) / WARM_UP_STEPS).clamp(max=1)
        optimiser.weights *= 1 - rate * self._config.selfplay.weight_decay
        optimiser.step(rate)
        return torch.cat([statistics, norm[None]])

    def diagnose(self, minibatch: Examples) -> Incident:
        """Why `minibatch` gives a bad gradient, with all that `trace_again` needs as evidence."""
        found = _trace(self.network, minibatch, self._coefficients)
        evidence = {"board": asdict(self.network.blueprint), "coefficients": self._coefficients}
        return with_evidence(found, self.network.state_dict(), minibatch._asdict(), evidence)

    def live_state(self) -> dict[str, Tensor]:
        return {"weights": self.optimiser.weights, **self.optimiser.state()}

    def restore(self, snapshot: dict[str, Tensor]) -> None:
        for name, tensor in self.live_state().items():
            tensor.copy_(snapshot[name])


def _trace(network: BoardNetwork, minibatch: Examples, coefficients: dict[str, float]) -> Incident | None:
    from surefoot.guard.trace import diagnose

    try:
        return diagnose(lambda: objective(network, minibatch, coefficients)[0].backward(), network.parameters())
    finally:
        network.zero_grad()


def trace_again(evidence: dict[str, Any], weights: dict[str, Tensor], fields: dict[str, Tensor]) -> Incident | None:
    network = BoardNetwork(BoardBlueprint(**evidence["board"]))
    network.load_state_dict(weights)
    return _trace(network, Examples(**fields), evidence["coefficients"])
