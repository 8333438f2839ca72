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
        self._seats = {f"{g.name}_{seat}": (i, seat) for i, g in enumerate(groups) for seat in range(g.agents)}
        self.possible_agents = list(self._seats)
        self.agents: list[str] = []
        # Copies, so that each agent's space has a random stream of its own.
        self.observation_spaces = {a: copy.deepcopy(groups[i].observation_space) for a, (i, _) in self._seats.items()}
        self.action_spaces = {a: copy.deepcopy(groups[i].action_space) for a, (i, _) in self._seats.items()}
        teams = [[group.name for group in groups if group.team == team] for team in self._env.teams]
        self.metadata = {"name": name, "render_modes": [], "teams": teams}

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def _seat(self, agent: str) -> tuple[Any, int]:
        index, seat = self._seats[agent]
        return self._env.groups[index], seat

    def _observation(self, agent: str, final: bool) -> Any:
        group, seat = self._seat(agent)
        arrays = group.final_observations if final else group.observations
        batch = group.observation_layout.unflatten({key: array[:, seat].copy() for key, array in arrays.items()})
        return tuple(part[0] for part in batch) if isinstance(batch, tuple) else batch[0]

    def _info(self, agent: str) -> dict[str, Any]:
        group, seat = self._seat(agent)
        return {MASK_KEY: group.action_mask[0, seat].astype(np.int8)} if group.masked else {}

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
            group, seat = self._seat(agent)
            group.action[0, seat] = group.action_layout.encode(actions[agent])
        env.step()
        over = bool(env.terminated[0] or env.truncated[0])
        metrics = {name: float(array[0]) for name, array in env.metrics.items()}
        observations, rewards, terminations, truncations, infos = {}, {}, {}, {}, {}
        for agent in self.agents:
            group, seat = self._seat(agent)
            observations[agent] = self._observation(agent, final=over)
            rewards[agent] = float(group.reward[0, seat] + (group.team_reward[0] if group.team_rewarded else 0))
            terminations[agent], truncations[agent] = bool(group.terminated[0, seat]), bool(group.truncated[0, seat])
            infos[agent] = dict(metrics) if over else self._info(agent)
        self.agents = [agent for agent in self.agents if not (terminations[agent] or truncations[agent])]
        return observations, rewards, terminations, truncations, infos

    def close(self) -> None:
        self._env.close()
