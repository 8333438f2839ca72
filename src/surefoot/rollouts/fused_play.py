"""The fast path of a rollout: one group's decisions, made by `fused.sampling` on NumPy views of its buffers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from surefoot.envs.spaces import VECTOR
from surefoot.fused.poca import Teams
from surefoot.fused.sampling import FusedSampler, Rows
from surefoot.guard.incidents import Incident
from surefoot.rollouts.buffers import GroupBuffers, Rollout


def _by_step(stored: Tensor) -> np.ndarray:
    """[T, N, A, ...] as [T, B, ...]."""
    return stored.flatten(1, 2).numpy()


def _flat(shown: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(shown.reshape(-1, shown.shape[-1]))


class FusedPlay:
    """Each method answers False if the numbers stayed invalid. Torch then takes that step over, and finds the cause."""

    def __init__(
        self,
        sampler: FusedSampler,
        buffers: GroupBuffers,
        rollout: Rollout | None,
        report: Callable[[Incident, str], None] | None,
    ) -> None:
        """`rollout` is None for an actor that does not learn, and `report` while the guard is off."""
        self.sampler, self._seat, self._report = sampler, buffers, report
        self._observation = buffers.observations[VECTOR].numpy()
        self._final_observation = buffers.final_observations[VECTOR].numpy()
        self._mask = None if buffers.mask is None else buffers.mask.numpy()
        self._action = buffers.action.numpy()
        self._truncated = buffers.outcomes.truncated.numpy()
        self._rollout, self._noise = rollout, np.zeros((0, 0, 0), np.float32)
        if rollout is not None:
            self._final_value, self._last_value = rollout.final_value.numpy(), _by_step(rollout.value)[-1]
            stored = {"observation": rollout.observations[VECTOR], "mask": rollout.mask, "action": rollout.action}
            stored |= {"log_prob": rollout.log_prob, "value": rollout.value if sampler.has_value else None}
            self._stored = {name: _by_step(tensor) for name, tensor in stored.items() if tensor is not None}

    def decide(self, t: int) -> bool:
        """Write the group's actions, and step `t` of the rollout, which already holds what the group shows."""
        if t == 0:
            shape = self._truncated.shape
            self._noise = self.sampler.noise(math.prod(shape)).reshape(shape[0], shape[1] * shape[2], -1)
        noise = self._noise[t]
        if self._rollout is not None:
            rows = Rows(noise=noise, **{name: steps[t] for name, steps in self._stored.items()})
        else:
            rows = Rows(_flat(self._observation), noise=noise, action=np.empty_like(noise))
            rows = rows if self._mask is None else rows._replace(mask=_flat(self._mask))
        if not self._run(rows):
            return False
        action = rows.action
        if self._seat.actions.layout.reals:
            action = self._seat.actions.to_env(torch.from_numpy(action)).numpy()
        self._action[:] = action.reshape(self._action.shape)
        return True

    def value_endings(self, t: int) -> bool:
        """The values of the true last observations of the agents that step `t` truncated."""
        if not self.sampler.has_value:
            return False
        agents = self._truncated[t].nonzero()
        rows = Rows(self._final_observation[agents], value=np.empty(len(agents[0]), np.float32))
        sound = self._run(rows)
        self._final_value[t][agents] = rows.value
        return sound

    def value_last(self) -> bool:
        """The values after the rollout's last step."""
        return self.sampler.has_value and self._run(Rows(_flat(self._observation), value=self._last_value))

    def value_team(self) -> bool:
        """POCA's values and baselines of all the rollout's steps."""
        poca, policy, rollout = self.sampler.poca, self.sampler.policy, self._rollout
        if poca is None or rollout is None or rollout.baseline is None:
            return False
        seen = policy.normalise(rollout.observations)[VECTOR]
        fields = (seen, rollout.outcomes.acting[:-1], rollout.value[:-1], rollout.baseline)
        observation, *others = (field.flatten(0, 2).numpy() for field in fields)
        taken = policy.actions.one_hot(rollout.action.flatten(0, 2)).contiguous().numpy()
        return self._twice(poca.estimate, Teams(observation, taken, *others))

    def _run(self, rows: Rows) -> bool:
        return self._twice(self.sampler, rows)

    def _twice(self, compute: Callable[[Any], bool], rows: Rows | Teams) -> bool:
        """A second try tells corrupted memory from bad weights."""
        if compute(rows) or self._report is None:
            return True
        self.sampler.refresh()
        if not compute(rows):
            return False
        message = (
            "The network's probabilities or value estimates were invalid, "
            "but valid when computed again from the same weights and inputs."
        )
        incident = Incident("transient-corruption", message, action="Used the recomputed ones and went on.")
        self._report(incident, "transient-corruption outputs")
        return True
