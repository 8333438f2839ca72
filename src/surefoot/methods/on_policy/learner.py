"""What one policy minimises: passes over a batch of its own play."""

import math
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from surefoot.algorithms.returns import explained_variance, masked_mean
from surefoot.algorithms.schedules import Position, scheduled
from surefoot.config.schema import Config
from surefoot.envs.spaces import VECTOR
from surefoot.fused.coverage import fusion
from surefoot.fused.operations import kernels_for
from surefoot.methods.on_policy.batches import Batch
from surefoot.methods.on_policy.fused_gradient import FusedUpdate
from surefoot.methods.on_policy.losses import LOSSES, PLAIN, STATISTICS, Coefficients, Objective
from surefoot.methods.on_policy.own_loss import OwnLoss, WithLoss
from surefoot.methods.on_policy.variants import METHOD
from surefoot.policy.network import Policy
from surefoot.policy.normalisers import OBSERVATION_BOUND
from surefoot.rollouts.buffers import Rollout
from surefoot.runtime.ranks import ALONE, Ranks
from surefoot.updates.adam import FlatAdam
from surefoot.updates.learner import MAIN, Fields, Gradient, Learner, Numbers
from surefoot.updates.muon import FlatMuon

KL_MARGIN = 1.5
_KL = STATISTICS.index("kl")


class PolicyLearner(Learner):
    statistics = {MAIN: STATISTICS}

    def __init__(
        self,
        policy: Policy,
        config: Config,
        learning_rate: float | list[tuple[int, float]],
        ranks: Ranks = ALONE,
        is_first: bool = False,
    ) -> None:
        """Of several learners, only one that `is_first` may train a user's module in place."""
        super().__init__()
        self._policy = (policy,)  # In a tuple, it is no second submodule beside `network`.
        self._config, self._schedule, self._ranks, algorithm = config, learning_rate, ranks, config.algorithm
        self.own_loss = OwnLoss(algorithm.loss, policy, config.seed, in_place=is_first) if algorithm.loss else None
        module = self.own_loss.module if self.own_loss else None
        network: Any = policy if module is None else WithLoss(policy, module)
        if module is not None:
            ranks.align(module.state_dict().values())
        self.network = network
        self.optimiser = FlatMuon(network) if algorithm.optimizer == "muon" else FlatAdam(network.parameters())
        self._settings = torch.zeros(len(Coefficients._fields), device=config.device)
        self.coefficients = Coefficients(*self._settings)
        self.learning_rate = self.coefficients.learning_rate
        self.has_training_mode = bool(config.network.encoder) or module is not None
        self.can_capture = not (algorithm.loss or config.network.encoder or algorithm.target_kl)
        self._fused = FusedUpdate(policy, self.optimiser, config) if fusion(policy, config).updates else None
        if not algorithm.loss:  # It may differentiate twice.
            self.kernels = kernels_for([policy], config)
        self.loss_name, self.objective = PLAIN, Objective(policy, algorithm, self.own_loss)

    @property
    def policy(self) -> Policy:
        return self._policy[0]

    def loss_weights(self) -> dict[str, Tensor]:
        """Those of a user's loss that is a module. They share its memory."""
        return dict(self.network.loss.state_dict()) if isinstance(self.network, WithLoss) else {}

    def use_loss(self, name: str) -> None:
        if name != self.loss_name:
            self.loss_name, self.objective = name, LOSSES[name](self.policy, self._config.algorithm, self.own_loss)

    def optimisers(self) -> dict[str, FlatAdam]:
        return {MAIN: self.optimiser}

    def set_coefficients(self, at: Position, learning_rate_scale: float) -> dict[str, float]:
        algorithm = self._config.algorithm
        values = {
            "learning_rate": scheduled(self._schedule, *at, algorithm.decay.learning_rate) * learning_rate_scale,
            "clip_range": scheduled(algorithm.clip_range, *at, algorithm.decay.clip_range),
            "value_coef": scheduled(algorithm.value_coef, *at),
            "entropy_coef": scheduled(algorithm.entropy_coef, *at, algorithm.decay.entropy_coef),
        }
        self.load_coefficients(values)
        return values

    def load_coefficients(self, values: dict[str, float]) -> None:
        self._settings.copy_(torch.tensor([values[name] for name in Coefficients._fields]))

    def minibatches(self, batch: Batch) -> Iterator[Tensor]:
        algorithm = self._config.algorithm
        if self.own_loss:
            self.own_loss.logbook.clear()
        for _ in range(algorithm.epochs):
            order = torch.randperm(batch.sequences, device=self._settings.device)
            yield from order.tensor_split(min(algorithm.minibatches, batch.sequences))

    def take(self, batch: Batch, indices: Tensor) -> Fields:
        return batch.take(indices).fields

    def take_into(self, batch: Batch, indices: Tensor, held: Fields) -> None:
        for name, field in held.items():
            torch.index_select(batch.fields[name], 1, indices, out=field)

    def samples(self, batch: Batch, indices: Tensor) -> Numbers:
        valid = batch.fields["valid"]
        if valid.is_cpu:  # In under half of torch's time.
            return np.count_nonzero(valid.numpy().take(indices.numpy(), 1))
        return valid.index_select(1, indices).sum()

    def capture_key(self, batch: Batch) -> Hashable:
        return self.objective, *batch.fields

    def loss(self, name: str, minibatch: Fields, precision: str) -> tuple[Tensor, Tensor]:
        return self.objective(Batch(minibatch), self.coefficients, precision)

    def fast_gradient(self, name: str, batch: Batch) -> Gradient | None:
        if self._fused is None or self.loss_name != PLAIN:
            return None
        self._fused.begin(batch, self.objective, self.coefficients)
        return self._fused

    def has_moved_enough(self, statistics: Numbers) -> bool:
        target = self._config.algorithm.target_kl
        return target is not None and bool(statistics[_KL] > KL_MARGIN * target)

    def summarise(self, batch: Batch, means: dict[str, float]) -> dict[str, float]:
        value, valid, vector = batch["value"], batch["valid"], batch.inputs().observations[VECTOR]
        extras = {
            "explained_variance": explained_variance(value, batch["returns"], valid),
            "value": masked_mean(value, valid),
        }
        if self.policy.normaliser is not None and vector.numel():
            sample = vector[:: math.ceil(len(vector) / 256)]
            extras["bounded_observations"] = (sample.abs() >= OBSERVATION_BOUND).float().mean()
        averaged = self._ranks.total(torch.stack([*extras.values()])) / self._ranks.size
        logged = self.own_loss.logbook.means() if self.own_loss else {}
        return dict(zip(extras, averaged.tolist(), strict=True)) | means | logged

    def description(self) -> dict[str, Any]:
        return {
            "method": METHOD,
            "blueprint": self.policy.spec.to_json(),
            "algorithm": self._config.algorithm.model_dump(mode="json"),
            "loss": self.loss_name,
            "coefficients": {name: float(value) for name, value in self.coefficients._asdict().items()},
        }

    def update_normalisers(self, rollouts: list[Rollout]) -> None:
        """Done after the update, so that it sees observations as the sampler did and its first ratio is 1."""
        policy, total = self.policy, self._ranks.total
        for rollout in rollouts:
            acting, outliers = rollout.outcomes.acting[:-1], rollout.outliers
            if policy.normaliser is not None:
                counted = acting if outliers.observations is None else acting & ~outliers.observations
                policy.normaliser.update(rollout.observations[VECTOR].flatten(0, 2), counted.flatten(), total)
            if policy.state_normaliser is not None and rollout.state is not None:
                counted = acting.any(-1) if outliers.states is None else acting.any(-1) & ~outliers.states
                policy.state_normaliser.update(rollout.state.flatten(0, 1), counted.flatten(), total)
