"""Soft actor-critic (Haarnoja et al. 2019), with exact expectations over choices and bits (Christodoulou 2019).

An action has P parts: each choice, each bit, and all its real numbers together. Each part has its own temperature.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from surefoot.algorithms.q_learning import td_target, temperature_loss
from surefoot.config.schema import Config
from surefoot.methods.off_policy.experience.windows import window_inputs
from surefoot.methods.off_policy.learner import ACTOR, VALUE_STATISTICS, QLearner, twins_of, value_statistics
from surefoot.policy.actions import MASKED
from surefoot.policy.heads import Squashed
from surefoot.policy.network import Inputs, Policy
from surefoot.training.algorithm import NEXT
from surefoot.updates.learner import MAIN, Fields, autocast

LOG_TEMPERATURES = (math.log(1e-8), math.log(100.0))
"""A target that the entropy cannot reach would drive the temperature to 0 or to infinity."""


class SoftAction(NamedTuple):
    action: Tensor  # [B, mask_size + reals] the chance of each option and bit, then a sample of the real numbers
    entropy: Tensor  # [P, B]
    target_entropy: Tensor  # [P, B]


def _mean(values: Tensor, minibatch: Fields) -> Tensor:
    """Of [B], in which the rows of windows have weights."""
    return (values * minibatch["weight"] if "weight" in minibatch else values).mean()


class Sac(QLearner):
    statistics = VALUE_STATISTICS | {ACTOR: ("policy_loss", "entropy", "temperature")}

    def __init__(self, policy: Policy, config: Config, learning_rate: float | list[tuple[int, float]]) -> None:
        super().__init__(policy, config, learning_rate)
        self.can_capture &= not policy.memory_size  # The length of the windows varies.
        layout = policy.actions.layout
        parts = len(layout.choices) + layout.bits + bool(layout.reals)
        first = torch.full((parts,), math.log(config.algorithm.temperature), device=config.device)
        self.network.log_temperature = nn.Parameter(first, requires_grad=config.algorithm.learn_temperature)
        # Adam scales each weight by itself, so the temperatures step as they would under an optimiser of their own.
        actor = [*policy.actor.parameters(), *policy.head.parameters(), self.log_temperature]
        self._optimise({MAIN: [*twins_of(policy).parameters()], ACTOR: actor}, followed=(MAIN,))
        self._plain_log_temperature = self.log_temperature.detach()
        self._options = (~policy.actions.padding).flatten().nonzero()[:, 0]
        self._largest_entropy = float(np.log(layout.choices).sum()) + layout.bits
        self._largest_entropy += layout.reals * max(1.0, -config.algorithm.target_entropy)

    @property
    def log_temperature(self) -> nn.Parameter:
        return self.network.get_parameter("log_temperature")

    def loss(self, name: str, minibatch: Fields, precision: str) -> tuple[Tensor, Tensor]:
        with autocast(minibatch["reward"].device, precision):
            return self._actor_loss(minibatch) if name == ACTOR else self._critic_loss(minibatch)

    def _inputs(self, minibatch: Fields, prefix: str = "") -> Inputs:
        return window_inputs(minibatch, self.policy.memory_size, prefix)

    def _soft_action(self, inputs: Inputs, noise: Tensor) -> SoftAction:
        distribution, share = self.policy.act(inputs)[0], self.algorithm.target_entropy_share
        assert isinstance(distribution, Squashed)
        parts = []
        if distribution.logits is not None:
            chances = distribution.probabilities.flatten(0, 1)[self._options].T
            allowed = (distribution.logits > MASKED).sum(1).clamp(min=1)  # A fixed target may be out of a mask's reach.
            parts.append((chances, distribution.choice_entropies(), share * allowed.log()))
        if distribution.bits is not None:
            free = distribution.bits.abs().T < -MASKED
            parts.append((distribution.bit_chances, distribution.bit_entropies().T, share * math.log(2) * free))
        if distribution.mean is not None:
            entropy = -distribution.log_density(noise)[None]
            target = torch.full_like(entropy, self.algorithm.target_entropy * noise.shape[1])
            parts.append((distribution.reals(noise), entropy, target))
        actions, entropies, targets = zip(*parts, strict=True)
        return SoftAction(torch.cat(actions, 1), torch.cat(entropies), torch.cat(targets))

    def _soft_value(self, values: Tensor, soft: SoftAction) -> Tensor:
        """[B] from the twins' `values` [2, B]."""
        return values.amin(0) + (self.log_temperature.detach().exp()[:, None] * soft.entropy).sum(0)

    def _critic_loss(self, minibatch: Fields) -> tuple[Tensor, Tensor]:
        critic, target_critic = twins_of(self.policy), twins_of(self.target)
        with torch.no_grad():
            after = self._inputs(minibatch, NEXT)
            soft = self._soft_action(after, minibatch["next_noise"])
            features = target_critic.features(after.observations, after.recurrence)
            next_value = self._soft_value(target_critic(features, soft.action), soft)
        now, taken = self._inputs(minibatch), self.policy.actions.one_hot(minibatch["action"])
        values = critic(critic.features(now.observations, now.recurrence), taken)
        errors = values - td_target(minibatch["reward"], minibatch["discount"], next_value)
        loss = 0.5 * _mean(errors.square().sum(0), minibatch)
        return loss, value_statistics(values, loss)

    def _actor_loss(self, minibatch: Fields) -> tuple[Tensor, Tensor]:
        now, critic = self._inputs(minibatch), twins_of(self.policy)
        with torch.no_grad():
            features = critic.features(now.observations, now.recurrence)
        soft = self._soft_action(now, minibatch["noise"])
        loss = -_mean(self._soft_value(critic(features, soft.action), soft), minibatch)
        entropy = _mean(soft.entropy.sum(0), minibatch)
        statistics = torch.stack([loss, entropy, self.log_temperature.exp().mean()]).detach()
        off_target = temperature_loss(self.log_temperature, soft.entropy, soft.target_entropy)
        return loss + _mean(off_target, minibatch), statistics

    def after_step(self) -> None:
        super().after_step()
        self._plain_log_temperature.clamp_(*LOG_TEMPERATURES)

    def _largest_gain(self) -> float:
        return super()._largest_gain() + float(self.log_temperature.detach().max().exp()) * self._largest_entropy
