"""`BatchEnv`, the one contract for simulators. Axes: N envs, A agents of a group."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from surefoot.envs.matching import key_order
from surefoot.envs.perception import Perception
from surefoot.envs.room import free_bytes
from surefoot.envs.spaces import VECTOR, ActionLayout, ObservationLayout
from surefoot.errors import UsageError

Array = Any
"""A NumPy array, or a torch tensor on the env's device."""
DRAW = -1


@dataclass(eq=False)
class Group:
    """Agents that have the same spaces, are on the same team and are played by the same policy.

    The `BatchEnv` allocates the arrays. The trainer writes `action`; the env writes all the others, in place.
    """

    name: str
    agents: int
    observation_space: spaces.Space
    action_space: spaces.Space
    masked: bool = False
    team: int = 0
    """Groups on different teams are opponents."""
    team_rewarded: bool = False
    policy: str = ""
    """Groups that name the same policy share one network. The default is the group's own name."""
    forces_bits: bool = False
    """Whether the mask ends with one more entry for each bit, which says whether it may be clear."""

    observations: dict[str, Array] = field(init=False, repr=False)
    """[N, A, ...] as `ObservationLayout` arranges them. Finite also for agents that do not act."""
    final_observations: dict[str, Array] = field(init=False, repr=False)
    """[N, A, ...] what an agent saw when its episode ended in this step, before the env reset."""
    action: Array = field(init=False, repr=False)
    """[N, A, size] as `ActionLayout` arranges it. Rows of agents that do not act are to be ignored."""
    action_mask: Array = field(init=False, repr=False, default=None)
    """[N, A, mask_size] true means allowed. None unless `masked`."""
    final_action_mask: Array = field(init=False, repr=False, default=None)
    """The mask that goes with `final_observations` at a truncation. It stays all false if the env does not say."""
    reward: Array = field(init=False, repr=False)
    """[N, A] earned in this step. It counts toward the agent's latest decision."""
    team_reward: Array = field(init=False, repr=False, default=None)
    """[N] earned by the group as a whole. None unless `team_rewarded`."""
    acting: Array = field(init=False, repr=False)
    """[N, A] who decides in the next step. All true unless the env writes it."""
    terminated: Array = field(init=False, repr=False)
    """[N, A] the agent's episode ended in this step, and nothing more can be earned."""
    truncated: Array = field(init=False, repr=False)
    """[N, A] the agent's episode was cut short in this step, as by a time limit."""

    def __post_init__(self) -> None:
        self.policy = self.policy or self.name
        self.observation_layout = ObservationLayout(self.observation_space)
        self.action_layout = ActionLayout(self.action_space)

    @property
    def mask_size(self) -> int | None:
        """The entries of one agent's `action_mask`, if there is one."""
        if not self.masked:
            return None
        return self.action_layout.full_mask_size if self.forces_bits else self.action_layout.mask_size

    def order_keys(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        """Arrange the arrays for a policy that has this group's spaces, perhaps with their keys in another order."""
        for ours, theirs in (self.observation_space, observation_space), (self.action_space, action_space):
            if key_order(ours) != key_order(theirs):
                raise UsageError(
                    f"The policy was made for the keys {key_order(theirs)}, and {self.name} has {key_order(ours)}. "
                    "A BatchEnv writes its arrays in the order of its keys, so that order must stay the same."
                )

    @property
    def observation(self) -> Array:
        """[N, A, D] float32: the whole observation, unless it has images."""
        return self.observations[VECTOR]

    @property
    def final_observation(self) -> Array:
        return self.final_observations[VECTOR]


@dataclass(frozen=True)
class Setup:
    """What the trainer decides about an env, as against the task's own options."""

    num_envs: int = 1
    seed: int = 0
    device: str = "cpu"
    threads: int = 1
    evaluation: bool = False
    """True when the env scores a policy: use held-out levels and no reward shaping."""
    needs_state: bool = False
    """Whether anything will read `BatchEnv.state`."""


@dataclass(frozen=True)
class Failure:
    """A fault of one env that leaves no trace in the arrays: it raised, or gave a value that they cannot hold."""

    env: int
    cause: str
    """`env-error` for an exception, or else `bad-observation`, `bad-reward` or `empty-action-mask`."""
    message: str
    """Without the env's number or a full stop, such as "step() raised ValueError: math domain error"."""
    in_reset: bool = False
    """It arose at the start of an episode, so the step before it is sound."""
    harmless: bool = False
    """The value was stored as it came, as one beyond the bounds of a Box is. It is reported, and nothing is cut."""
    line: tuple[str, int] | None = None
    """The file and line in the user's code."""
    traceback: str = ""
    bystander: bool = False
    """The env only went down with another one, whose failure is the one that counts."""

    def spread(self, starting: Mapping[int, bool]) -> list["Failure"]:
        """As one fault that takes down several envs. `starting` says of each whether it is between episodes."""
        counted = min(starting, key=starting.__getitem__, default=None)
        return [replace(self, env=env, in_reset=starts, bystander=env != counted) for env, starts in starting.items()]


@dataclass(frozen=True)
class Demonstrations:
    """B decisions to imitate, arranged like a `Group`'s arrays. Those of one episode are adjacent and in order."""

    observations: dict[str, np.ndarray]  # [B, ...]
    action: np.ndarray  # [B, size]
    episode: np.ndarray  # [B] changes where a new episode starts
    mask: np.ndarray | None = None  # [B, mask_size]
    notes: Sequence[str] = ()
    """Lines that tell the user where they come from, and what was left out."""
    reward: np.ndarray | None = None  # [B] A replay buffer needs this and `terminated`.
    terminated: np.ndarray | None = None  # [B]
    next_observations: dict[str, np.ndarray] | None = None  # [B, ...]


class BatchEnv(ABC):
    """Many copies of one environment, stepped together through preallocated arrays.

    A subclass calls `__init__` with its groups and implements `reset` and `step`. `surefoot.check_env` tests it.
    """

    left_out: Sequence[str] = ()
    """Lines that tell the user which parts of their data the env could not use."""
    one_group_at_a_time = False
    """Whether just one group plays each episode, so that the others have no return in it."""
    perception: Perception | None = None
    """Only a preset can have one."""

    def __init__(
        self,
        num_envs: int,
        groups: Sequence[Group],
        *,
        device: str | None = None,
        metrics: Sequence[str] = (),
        state_size: int = 0,
        names_winner: bool = False,
    ) -> None:
        """Arrays are NumPy's, or torch tensors if `device` is given."""
        self.num_envs = num_envs
        self.groups = list(groups)
        self.device = device
        self.terminated = self.zeros(dtype=bool)
        """[N] the env's episode ended in this step. Each agent still in it is flagged too."""
        self.truncated = self.zeros(dtype=bool)
        self.metrics = {name: self.zeros() for name in metrics}
        """[N] each, read where an episode ended. NaN means that the episode has no such figure."""
        self.state: Array = self.zeros(state_size) if state_size else None
        """[N, S] a view of the whole env, for a central critic."""
        self.final_state: Array = self.zeros(state_size) if state_size else None
        self.winner: Array = self.zeros(dtype=np.int64) if names_winner else None
        """[N] the winning team or DRAW, read where an episode ended. Without it the higher return wins."""
        self.failures: list[Failure] = []
        """The guard takes these out after each `step` and `reset`, then cuts and resets the envs that they name."""
        self.score: Array = None
        """[N] float64, read where an episode ended: its return in the env's own reward, if a wrapper changes that.

        NaN means that the ending is not that of a whole episode, as when only a life was lost.
        """
        for group in self.groups:
            self.allocate(group)

    @abstractmethod
    def reset(self, mask: Array = None) -> None:
        """Start new episodes where `mask` [N] is true, or everywhere. Write observations, masks and `acting`."""

    @abstractmethod
    def step(self) -> None:
        """Apply each group's `action`. An env whose episode ends stores its final observations and resets at once."""

    def state_dict(self) -> dict[str, Any] | None:
        """Arrays and JSON values that, with `arrays()`, decide the future. None if episodes must restart on resume."""
        return None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go back to a `state_dict`, whose arrays arrive as torch tensors."""
        raise NotImplementedError(f"{type(self).__name__} has state_dict but no load_state_dict")

    def play_scripted(self, group: Group) -> None:
        """Write the task's own hand-coded actions into `group.action`."""
        raise UsageError("This env has no scripted player. Use `random`, or a run folder.")

    def demonstrations(self, group: Group) -> Demonstrations | None:
        """The task's own recordings of how to play `group`, if it has any."""
        return None

    def keep_transcripts(self) -> list[list[str]]:
        """A list for each env, to which it appends each episode that ends from now on, as text."""
        raise UsageError("This env cannot give its episodes as transcripts.")

    def set_options(self, options: dict[str, Any]) -> None:
        """Change options in all envs, from the next step on. `curriculum` calls this between updates."""
        raise UsageError(f"curriculum: {type(self).__name__} has no method set_options.")

    def describe(self, index: int) -> dict[str, Any]:
        """JSON values that help to find a fault in the last step of one env, such as the level's id."""
        return {}

    def suspect_line(self, index: int) -> tuple[str, int] | None:
        """The file and line at which one env's arithmetic overflowed or was undefined in the last step, if known."""
        return None

    def prepare(self) -> None:  # noqa: B027
        """Do slow one-off work, such as compiling, before the clock starts."""

    def capture_key(self) -> Hashable:
        """Not None if `step` can go into a CUDA graph, which is then captured again whenever this value changes."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release processes, windows and files."""

    @property
    def teams(self) -> list[int]:
        return sorted({group.team for group in self.groups})

    def usual_agents(self, group: Group) -> float:
        """How many of a group's agents are in one env, on average."""
        return group.agents

    def arrays(self) -> dict[str, Array]:
        """Every array that the env writes, apart from the metrics, by name."""
        found = {name: getattr(self, name) for name in ("terminated", "truncated", "state", "final_state", "winner")}
        for group in self.groups:
            for name in ("action_mask", "reward", "team_reward", "acting", "terminated", "truncated"):
                found[f"{group.name}/{name}"] = getattr(group, name)
            for name in ("observations", "final_observations"):
                found |= {f"{group.name}/{name}/{key}": array for key, array in getattr(group, name).items()}
        return {name: array for name, array in found.items() if array is not None}

    def zeros(self, *shape: int, dtype: Any = np.float32) -> Array:
        """A new array [N, *shape] of this env's kind."""
        require_memory(self.num_envs * math.prod(shape) * np.dtype(dtype).itemsize, self.num_envs, self.device)
        return self.to_device(np.zeros((self.num_envs, *shape), dtype))

    def to_device(self, array: np.ndarray) -> Array:
        if self.device is None:
            return array
        import torch  # Env processes start sooner without it.

        return torch.as_tensor(array, device=self.device)

    def allocate(self, group: Group) -> None:
        agents, actions = group.agents, group.action_layout
        shapes = group.observation_layout.arrays.items()
        group.observations = {key: self.zeros(agents, *shape, dtype=dtype) for key, (shape, dtype) in shapes}
        group.final_observations = {key: self.zeros(agents, *shape, dtype=dtype) for key, (shape, dtype) in shapes}
        group.action = self.zeros(agents, actions.size, dtype=actions.dtype)
        group.action_mask = None if group.mask_size is None else ~self.zeros(agents, group.mask_size, dtype=bool)
        group.final_action_mask = None if group.action_mask is None else ~group.action_mask
        group.reward = self.zeros(agents)
        group.team_reward = self.zeros() if group.team_rewarded else None
        group.acting = ~self.zeros(agents, dtype=bool)
        group.terminated = self.zeros(agents, dtype=bool)
        group.truncated = self.zeros(agents, dtype=bool)


def require_memory(size: int, num_envs: int, device: str | None) -> None:
    """Refuse buffers of `size` bytes that would take more than half of the free memory, and say what would fit."""
    free = free_bytes(device)
    if size > free / 2:
        fitting = 2 ** int(math.log2(max(1, num_envs * free / 8 / size)))
        raise UsageError(
            f"num_envs={num_envs} needs at least {size / 1e9:,.1f} GB of buffers, and {free / 1e9:,.1f} GB is free. "
            f"Try num_envs={fitting}, or fewer rollout_steps."
        )
