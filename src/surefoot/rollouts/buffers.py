"""A `GroupBuffers` joins one group of an env to whoever plays it, and a `Rollout` holds what the group did."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from surefoot.config.schema import Config
from surefoot.envs.batch import BatchEnv, Group
from surefoot.policy.actions import Actions
from surefoot.policy.encoding.encoders import Observations
from surefoot.policy.memory import Recurrence
from surefoot.policy.network import Inputs, Policy
from surefoot.policy.normalisers import wide_float


@dataclass(frozen=True)
class Exploration:
    """Other randomness than a fresh sample in each step."""

    correlation: float = 0.0
    """Of an agent's noise in one step with its noise in the next."""
    at_random: bool = False
    """Whether the network is ignored."""


@dataclass(frozen=True)
class Actor:
    policy: Policy | Literal["random", "scripted"]
    learns: bool = False
    greedy: bool = False
    exploration: Exploration | None = None


PolicyMap = dict[str, Actor]
"""Who plays each group."""


def _view(array: Any) -> Any:
    return None if array is None else torch.as_tensor(array)


class Tape:
    """Copies arrays [...] into step t of arrays [T, ...]. On a CPU, NumPy does that in a tenth of torch's time."""

    def __init__(self, *pairs: tuple[Tensor | None, Any]) -> None:
        self._pairs: list[tuple[Any, Any]] = []
        for steps, shown in ((steps, _view(array)) for steps, array in pairs):
            if steps is not None and shown is not None:
                self._pairs.append((steps.numpy(), shown.numpy()) if steps.is_cpu and shown.is_cpu else (steps, shown))

    def record(self, t: int) -> None:
        for steps, shown in self._pairs:
            steps[t] = shown


class GroupBuffers:
    """The group's arrays as tensors that share their memory, and the state of its agents between steps."""

    def __init__(self, env: BatchEnv, group: Group, memory_size: int, steps: int, device: torch.device) -> None:
        self.group, self.device = group, device
        self.shape = (env.num_envs, group.agents)
        self.observations: Observations = {key: _view(array) for key, array in group.observations.items()}
        self.final_observations: Observations = {key: _view(array) for key, array in group.final_observations.items()}
        self.action, self.mask, self.acting = _view(group.action), _view(group.action_mask), _view(group.acting)
        self.reward, self.team_reward = _view(group.reward), _view(group.team_reward)
        self.terminated, self.truncated = _view(group.terminated), _view(group.truncated)
        self.state, self.final_state = _view(env.state), _view(env.final_state)
        self.actions = Actions(group.action_layout).to(self.action.device)
        self.random_play = Actions(group.action_layout).to(device)
        """Like `actions`, which is where the env's arrays are, but on the networks' device."""
        self.memory = torch.zeros(*self.shape, memory_size, device=device)
        self.discounted = torch.zeros(self.shape, dtype=wide_float(device), device=device)
        """Each agent's discounted return so far, from which rewards get their scale."""
        self.noise: Tensor | None = None
        """[N * A, size] standard normal, if it carries over from step to step."""
        self.outcomes = outcomes = Outcomes(steps, self.shape, device)
        self.before_step = Tape((outcomes.acting, self.acting))
        names = ("reward", "team_reward", "terminated", "truncated")
        self.after_step = Tape(*((getattr(outcomes, name), getattr(self, name)) for name in names))

    def stuck(self) -> Tensor:
        """[N, A, K] the choices in which an agent must act but may not."""
        return self.actions.empty_choices(self.mask) & self.acting[..., None]

    def inputs(self, policy: Policy, observations: Observations, present: Tensor, state: Tensor | None) -> Inputs:
        """Arrays [N, A, ...] as the flat batch that `policy` takes, without a mask or memory."""
        flat = {key: array.to(self.device).flatten(0, 1) for key, array in observations.items()}
        state = policy.normalise_state(None if state is None else state.to(self.device))
        return Inputs(policy.normalise(flat), present=present.flatten(), state=state)

    def recurrence(self, envs: Tensor | slice = slice(None)) -> Recurrence | None:
        return Recurrence(self.memory[envs].flatten(0, 1)) if self.memory.shape[-1] else None

    def forget(self, t: int, ended_envs: Tensor) -> None:
        """Clear the memory of the agents that step `t` ended, and of all in the `ended_envs` [N]."""
        ended = self.outcomes.terminated[t] | self.outcomes.truncated[t] | ended_envs[:, None]
        if self.memory.is_cpu:  # NumPy touches only the few rows that have ended.
            self.memory.numpy()[ended.numpy()] = 0
        else:
            self.memory.masked_fill_(ended[..., None], 0)

    def next_noise(self, correlation: float) -> Tensor | None:
        """An Ornstein-Uhlenbeck process with a variance of 1, so that each single action is sampled as usual."""
        if self.noise is None:
            return None
        return self.noise.mul_(correlation).add_(torch.randn_like(self.noise), alpha=math.sqrt(1 - correlation**2))

    def live_state(self) -> dict[str, Tensor]:
        """The tensors that carry over from one rollout to the next."""
        own = {"memory": self.memory, "discounted": self.discounted, "noise": self.noise}
        shown = {"acting": self.acting, "mask": self.mask, "state": self.state, **self.observations}
        return {name: tensor for name, tensor in (own | shown).items() if tensor is not None}


class Outcomes:
    """What the env made of each step, [T, N, A]. Kept for every group, whether it learns or not."""

    def __init__(self, steps: int, shape: tuple[int, int], device: torch.device) -> None:
        self.reward = torch.zeros(steps, *shape, device=device)
        self.team_reward = torch.zeros(steps, shape[0], device=device)
        self.acting = torch.zeros(steps + 1, *shape, dtype=torch.bool, device=device)
        self.terminated = torch.zeros(steps, *shape, dtype=torch.bool, device=device)
        self.truncated = torch.zeros_like(self.terminated)


@dataclass
class Outliers:
    """What one rollout must not be learned from as it stands. None means that there is nothing of that kind."""

    reward_bound: float | None = None
    """Larger rewards count as this large, and stay out of the reward scale."""
    huge_rewards: Tensor | None = None
    """[T, N] steps whose rewards count toward no return."""
    blow_ups: Tensor | None = None
    """[T, N] steps whose rewards can only come from a failing simulator. They count as faults, and pay nothing."""
    observations: Tensor | None = None
    """[T, N, A] rows that stay out of the normaliser. The network sees them at its bound."""
    states: Tensor | None = None
    """[T, N] likewise, for a central critic's view."""
    inputs: Tensor | None = None
    """[T, N, A] decisions on huge inputs that no normaliser bounds. They are not learned from."""
    next_values: Tensor | None = None
    """[T, N, A] decisions that led to such inputs, so that their return is not known."""
    counts: dict[str, int] = field(default_factory=dict)
    """For the metrics."""


class Rollout:
    """What a learning group saw and decided, [T, N, A, ...]. Observations are raw, and actions as sampled."""

    def __init__(self, buffers: GroupBuffers, steps: int, sequence_length: int, keeps_endings: bool = False) -> None:
        def stacked(like: Tensor, length: int = steps, dtype: torch.dtype | None = None) -> Tensor:
            return torch.zeros(length, *like.shape, dtype=dtype or like.dtype, device=buffers.device)

        self.buffers, self.outcomes, self.sequence_length = buffers, buffers.outcomes, sequence_length
        self.observations = {key: stacked(array) for key, array in buffers.observations.items()}
        self.mask = None if buffers.mask is None else stacked(buffers.mask)
        self.state = None if buffers.state is None else stacked(buffers.state)
        self.action = stacked(buffers.action, dtype=torch.float32)
        self.log_prob = stacked(buffers.reward)
        self.value = stacked(buffers.reward, steps + 1)
        self.final_value = stacked(buffers.reward)
        self.baseline: Tensor | None = None
        """POCA's, for which the team's critic makes the same pass as for `value`."""
        self.memory = stacked(buffers.memory, steps // sequence_length)
        """[T / sequence_length, N, A, M] before each sequence."""
        self.outliers = Outliers()
        seen = ((self.observations[key], array) for key, array in buffers.observations.items())
        self.before_step = Tape(*seen, (self.mask, buffers.mask), (self.state, buffers.state))
        endings = buffers.final_observations.items() if keeps_endings else ()
        self.final_observations = {key: stacked(array) for key, array in endings}
        """Only if the collector `keeps_endings`, and meaningful only where an agent's episode ended."""
        self.final_mask = stacked(buffers.mask) if keeps_endings and buffers.mask is not None else None
        last_seen = ((self.final_observations[key], array) for key, array in endings)
        self.after_step = Tape(*last_seen, (self.final_mask, buffers.group.final_action_mask))


def training_bytes(group: Group, num_envs: int, config: Config) -> int:
    """Roughly what one group's rollout, its normalised copy and one minibatch's activations take."""
    observation = sum(math.prod(shape) * dtype(0).itemsize for shape, dtype in group.observation_layout.arrays.values())
    activations = 4 * 6 * (sum(config.network.hidden) + group.action_layout.mask_size) / config.algorithm.minibatches
    return int(config.rollout_steps * num_envs * group.agents * (2 * observation + activations + 100))
