"""One copy of a `BatchEnv`, seen through PettingZoo's parallel API."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from surefoot.envs.batch import BatchEnv, Setup
from surefoot.envs.spaces import MASK_KEY
from surefoot.errors import UsageError


class ParallelView(ParallelEnv):
    """Agents are named GROUP_0, GROUP_1 and so on. Each one's reward is its own plus its team's."""

    render_mode = None

    def __init__(self, name: str, make: Callable[[Setup], BatchEnv]) -> None:
        self._make = make
        self._env = make(Setup(seed=int(np.random.SeedSequence().generate_state(1)[0])))
        groups = self._env.groups
        self._members = {f"{g.name}_{member}": (i, member) for i, g in enumerate(groups) for member in range(g.agents)}
        self.possible_agents = list(self._members)
        self.agents: list[str] = []
        # Copies, so that each agent's space has a random stream of its own.
        self.observation_spaces = {a: copy.deepcopy(groups[i].observation_space) for a, (i, _) in self._members.items()}
        self.action_spaces = {a: copy.deepcopy(groups[i].action_space) for a, (i, _) in self._members.items()}
        teams = [[group.name for group in groups if group.team == team] for team in self._env.teams]
        self.metadata = {"name": name, "render_modes": [], "teams": teams}

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def _locate(self, agent: str) -> tuple[Any, int]:
        index, member = self._members[agent]
        return self._env.groups[index], member

    def _observation(self, agent: str, final: bool) -> Any:
        group, member = self._locate(agent)
        arrays = group.final_observations if final else group.observations
        batch = group.observation_layout.unflatten({key: array[:, member].copy() for key, array in arrays.items()})
        return tuple(part[0] for part in batch) if isinstance(batch, tuple) else batch[0]

    def _info(self, agent: str) -> dict[str, Any]:
        group, member = self._locate(agent)
        return {MASK_KEY: group.action_mask[0, member].astype(np.int8)} if group.masked else {}

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self._env.close()
            self._env = self._make(Setup(seed=seed))
        self._env.reset()
        self.agents = list(self.possible_agents)
        return {a: self._observation(a, final=False) for a in self.agents}, {a: self._info(a) for a in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        env = self._env
        if not self.agents:
            raise UsageError("No episode is under way. Call reset() first.")
        for agent in self.agents:
            # Compiled rules use an action as an index, without checking it.
            if agent not in actions or not self.action_spaces[agent].contains(np.asarray(actions[agent])):
                raise UsageError(f"{agent} needs an action in {self.action_spaces[agent]}, not {actions.get(agent)}.")
            group, member = self._locate(agent)
            group.action[0, member] = group.action_layout.encode(actions[agent])
        env.step()
        over = bool(env.terminated[0] or env.truncated[0])
        metrics = {name: float(array[0]) for name, array in env.metrics.items()}
        observations, rewards, terminations, truncations, infos = {}, {}, {}, {}, {}
        for agent in self.agents:
            group, member = self._locate(agent)
            observations[agent] = self._observation(agent, final=over)
            rewards[agent] = float(group.reward[0, member] + (group.team_reward[0] if group.team_rewarded else 0))
            terminations[agent] = bool(group.terminated[0, member])
            truncations[agent] = bool(group.truncated[0, member])
            infos[agent] = dict(metrics) if over else self._info(agent)
        self.agents = [agent for agent in self.agents if not (terminations[agent] or truncations[agent])]
        return observations, rewards, terminations, truncations, infos

    def close(self) -> None:
        self._env.close()
