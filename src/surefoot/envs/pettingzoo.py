"""PettingZoo parallel envs as a `BatchEnv`.

An agent's role is its name without the number at the end: `adversary_2` is an `adversary`. Agents that have the same
role and the same spaces share a policy, and those of them that are on the same team form a group.
"""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from surefoot.envs.batch import Array, BatchEnv, Group
from surefoot.envs.gym import picture_of, record_metrics, set_attributes
from surefoot.envs.spaces import MASK_KEY
from surefoot.errors import EnvError, UsageError, did_you_mean

MAX_STATE_SIZE = 10_000
"""A larger `state()` is a picture of the whole scene, which a central critic's dense layers could not use."""

Teams = Sequence[str | Sequence[str]]
"""Each team as a role, an agent, or a list of them."""


def _role(agent: Hashable) -> str:
    return re.sub(r"[_-]?\d+$", "", str(agent)) or "agent"


def _team_numbers(agents: list[Hashable], teams: Teams | None) -> dict[Hashable, int]:
    if teams is None:
        return dict.fromkeys(agents, 0)
    known = list(dict.fromkeys([*map(_role, agents), *map(str, agents)]))
    if not isinstance(teams, list | tuple):
        raise UsageError(f"env.teams={teams}: should be a list with an entry for each team, from {', '.join(known)}.")
    numbers: dict[Hashable, int] = {}
    for number, team in enumerate(teams):
        for name in map(str, team if isinstance(team, list | tuple) else [team]):
            if name not in known:
                raise UsageError(f"env.teams: there is no agent or role {name}.{did_you_mean(name, known)}")
            for agent in agents:
                if name in (str(agent), _role(agent)) and numbers.setdefault(agent, number) != number:
                    raise UsageError(f"env.teams puts {agent} on two teams.")
    if left_out := [str(agent) for agent in agents if agent not in numbers]:
        raise UsageError(f"env.teams leaves out {', '.join(left_out)}.")
    return numbers


def _mask_of(observation: Any, info: Any) -> Any:
    return next((x[MASK_KEY] for x in (observation, info) if isinstance(x, Mapping) and MASK_KEY in x), None)


def _form_groups(env: Any, teams: Teams | None, masked: bool) -> dict[Group, list[Hashable]]:
    agents = list(getattr(env, "possible_agents", None) or env.agents)
    numbers = _team_numbers(agents, env.metadata.get("teams") if teams is None else teams)
    kinds = [(_role(agent), env.observation_space(agent), env.action_space(agent)) for agent in agents]
    members: dict[tuple[int, int], list[Hashable]] = {}
    for agent, kind in zip(agents, kinds, strict=True):
        members.setdefault((kinds.index(kind), numbers[agent]), []).append(agent)
    groups_in_role = Counter(kinds[first][0] for first, _ in members)
    policies_in_role = Counter(kinds[first][0] for first in {first for first, _ in members})
    groups = {}
    for (first, team), these in members.items():
        role, observations, actions = kinds[first]
        name = role if groups_in_role[role] == 1 else str(these[0])
        policy = role if policies_in_role[role] == 1 else str(agents[first])
        has_mask = masked or (isinstance(observations, spaces.Dict) and MASK_KEY in observations.spaces)
        group = Group(name, len(these), observations, actions, team=team, policy=policy)
        group.masked = has_mask and group.action_layout.mask_size > 0
        groups[group] = these
    return groups


def _state(env: Any) -> np.ndarray:
    state = env.state()
    return spaces.flatten(env.state_space, state) if isinstance(state, Mapping | tuple) else np.ravel(state)  # type: ignore[return-value]


def _state_size(env: Any) -> int:
    try:
        size = len(_state(env))
    except NotImplementedError:
        return 0
    return size if size <= MAX_STATE_SIZE else 0


class PettingZooEnvs(BatchEnv):
    """Everyone is on one team, unless `teams` or the env's `metadata["teams"]` says otherwise."""

    def __init__(self, envs: Sequence[Any], seeds: Sequence[int], teams: Teams | None = None) -> None:
        self.envs = list(envs)
        self._fresh = {index: env.reset(seed=seed) for index, (env, seed) in enumerate(zip(envs, seeds, strict=True))}
        observations, infos = self._fresh[0]
        masked = any(_mask_of(observations.get(agent), infos.get(agent)) is not None for agent in envs[0].agents)
        groups = _form_groups(envs[0], teams, masked)
        super().__init__(len(envs), list(groups), state_size=_state_size(envs[0]))
        self._seats = {agent: (group, seat) for group, agents in groups.items() for seat, agent in enumerate(agents)}
        self.render_fps = envs[0].metadata.get("render_fps")

    def _seat(self, agent: Hashable) -> tuple[Group, int]:
        if agent not in self._seats:
            raise EnvError(f"{agent} joined the game. List every agent that can join in the env's possible_agents.")
        return self._seats[agent]

    def _write(self, index: int, agent: Hashable, observation: Any, final: bool) -> None:
        group, seat = self._seats[agent]
        for key, value in group.observation_layout.encode(observation).items():
            (group.final_observations if final else group.observations)[key][index, seat] = value[0]

    def _observe(self, index: int, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        for group in self.groups:
            group.acting[index] = False
        for agent in self.envs[index].agents:
            group, seat = self._seat(agent)
            if agent not in observations:  # It waits for its turn.
                continue
            group.acting[index, seat] = True
            self._write(index, agent, observations[agent], final=False)
            if group.masked:
                layout, mask = group.action_layout, _mask_of(observations[agent], infos.get(agent))
                allowed = np.ones(layout.mask_size, bool) if mask is None else layout.encode_mask(mask)
                if len(allowed) != layout.mask_size:
                    raise EnvError(f"{agent}'s action mask has {len(allowed)} entries, not {layout.mask_size}.")
                group.action_mask[index, seat] = allowed
        if self.state is not None:
            self.state[index] = _state(self.envs[index])

    def _restart(self, index: int) -> None:
        for group in self.groups:  # An agent that joins late must not keep a bad number from the last episode.
            for array in group.observations.values():
                array[index] = 0
        self._observe(index, *(self._fresh.pop(index, None) or self.envs[index].reset()))

    def reset(self, mask: Array = None) -> None:
        for index in range(self.num_envs) if mask is None else np.flatnonzero(mask).tolist():
            self._restart(index)

    def step(self) -> None:
        for group in self.groups:
            group.reward[:], group.terminated[:], group.truncated[:] = 0, False, False
        for index in range(self.num_envs):
            self._step_one(index)
        self.reset(self.terminated | self.truncated)

    def render(self) -> Any:
        return picture_of(self.envs[0])

    def _step_one(self, index: int) -> None:
        env = self.envs[index]
        actions = {
            agent: group.action_layout.decode(group.action[index, seat])
            for agent, (group, seat) in self._seats.items()
            if group.acting[index, seat]
        }
        observations, rewards, terminations, truncations, infos = env.step(actions)
        # An agent that has just ended is in these dicts but no longer in `env.agents`; other keys are not agents.
        cut_short = False
        for agent, (group, seat) in self._seats.items():
            reward = rewards.get(agent, 0)
            group.reward[index, seat] = reward.item() if isinstance(reward, np.ndarray) else reward
            terminated, truncated = bool(terminations.get(agent)), bool(truncations.get(agent))
            group.terminated[index, seat], group.truncated[index, seat] = terminated, truncated
            cut_short |= truncated and not terminated
            if (terminated or truncated) and agent in observations:
                self._write(index, agent, observations[agent], final=True)
        over = not env.agents
        self.terminated[index], self.truncated[index] = over and not cut_short, over and cut_short
        if self.state is not None and (over or cut_short):
            self.final_state[index] = _state(env)
        if over:
            last_infos = [info for info in infos.values() if isinstance(info, Mapping)]
            record_metrics(self, index, {key: value for info in last_infos for key, value in info.items()})
        else:
            self._observe(index, observations, infos)

    def set_options(self, options: dict[str, float]) -> None:
        set_attributes(self.envs, options)

    def close(self) -> None:
        for env in self.envs:
            env.close()
