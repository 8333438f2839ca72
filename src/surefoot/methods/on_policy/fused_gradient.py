"""The fast path of an update: the gradient and Adam's step from `fused.learning`, on NumPy views of the learner."""

import numpy as np
import torch
from torch import Tensor

from surefoot.config.schema import Config
from surefoot.envs.spaces import VECTOR
from surefoot.fused.coverage import fuses_attention, fusion
from surefoot.fused.learning import VALUE_LOSS, FusedGradient, Loss, Samples
from surefoot.fused.poca import FusedPoca, Teams
from surefoot.methods.on_policy.batches import Batch
from surefoot.methods.on_policy.losses import Coefficients, Objective
from surefoot.methods.on_policy.variants import VARIANTS
from surefoot.policy.network import Policy
from surefoot.updates.adam import FlatAdam
from surefoot.updates.fused_step import FusedStep


class FusedUpdate(FusedStep):
    def __init__(self, policy: Policy, optimiser: FlatAdam, config: Config) -> None:
        super().__init__(optimiser)
        self._algorithm, self._optimiser = config.algorithm, optimiser
        self._kernels = FusedGradient(policy, self._weights, self._gradient, config.threads or 1)
        self._poca = FusedPoca(policy, config.threads or 1) if fuses_attention(policy) else None
        self._one_hot = policy.actions.one_hot
        # Autograd gives the part of the gradient for any other critic of a team.
        own = set(policy.critic.parameters()) if policy.critic and not fusion(policy, config).leaves_torch_idle else ()
        views = zip(optimiser.parameters, optimiser.views(optimiser.gradient), strict=True)
        self._team_critic = {parameter: view for parameter, view in views if parameter in own}

    def begin(self, batch: Batch, objective: Objective, coefficients: Coefficients) -> None:
        self._batch, self._objective, self._coefficients = batch, objective, coefficients
        mask = batch.get("mask")
        fields = [batch.inputs().observations[VECTOR], batch["valid"][:0, None] if mask is None else mask]
        fields += [batch[name] for name in Samples._fields[2:]]
        self._samples = Samples(*(field.contiguous().numpy() for field in fields))
        if self._poca:
            s, more = self._samples, (self._one_hot(batch["action"]), batch["acting"], batch["baseline"])
            taken, present, baseline = (field.contiguous().numpy() for field in more)
            self._teams = Teams(s.observation, taken, present, s.value, baseline, s.returns, s.valid)
        self.learning_rate = float(coefficients.learning_rate)
        weights = map(float, (coefficients.clip_range, coefficients.value_coef, coefficients.entropy_coef))
        self._loss = Loss(VARIANTS[self._algorithm.name].clips, self._algorithm.clip_value, *weights)

    def compute(self, indices: Tensor) -> list[float]:
        """Write the gradient of the minibatch of these sequences, and give its statistics."""
        rows, agents = indices.numpy(), self._batch.fields["valid"].shape[2]
        if agents > 1:
            rows = (rows[:, None] * agents + np.arange(agents)).ravel()
        statistics = self._kernels(self._samples, rows, self._loss).tolist()
        if self._poca:
            self._poca.load(self._weights)
            statistics[VALUE_LOSS] = self._poca.differentiate(self._teams, indices.numpy(), self._loss, self._gradient)
        elif self._team_critic:
            loss = self._objective.critic_loss(self._batch.take(indices), self._coefficients)
            parts = torch.autograd.grad(self._loss.value_coef * loss, [*self._team_critic], materialize_grads=True)
            for view, part in zip(self._team_critic.values(), parts, strict=True):
                view.copy_(part)
            statistics[VALUE_LOSS] = loss.item()
        return [*statistics, sum(statistics)]  # The sum is finite only if the loss is.

    def apply(self, factor: float) -> None:
        if self._algorithm.optimizer == "adam":
            super().apply(factor)
        else:
            self._gradient *= factor
            self._optimiser.step(self._coefficients.learning_rate)
