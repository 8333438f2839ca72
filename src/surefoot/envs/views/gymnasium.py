"""One copy of a built-in task with a single agent, seen through Gymnasium's API."""

import copy
from typing import Any

import gymnasium
import numpy as np

from surefoot.envs.kernels.compiled import CompiledEnv
from surefoot.envs.kernels.streams import new_streams
from surefoot.errors import UsageError


class GymnasiumView(gymnasium.Env):
    """The `info` of an episode's last step holds the task's metrics."""

    def __init__(self, env: CompiledEnv) -> None:
        self._env = env
        (self._agent,) = env.groups
        self.observation_space = copy.deepcopy(self._agent.observation_space)
        self.action_space = copy.deepcopy(self._agent.action_space)
        self._initial = copy.deepcopy(env.state_dict())
        self._seeded = self._under_way = self._next_is_ready = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or not self._seeded:
            for name, array in self._env.state_dict().items():
                array[...] = self._initial[name]
            self._env.streams[...] = new_streams(int(self.np_random.integers(2**63)), 1)
            self._seeded, self._next_is_ready = True, False
        if not self._next_is_ready:  # A task resets in the step that ends its episode. Again would skip one.
            self._env.reset()
        self._under_way, self._next_is_ready = True, False
        return self._observation(self._agent.observations), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        env, agent = self._env, self._agent
        if not self._under_way:
            raise gymnasium.error.ResetNeeded("No episode is under way. Call reset() first.")
        if not self.action_space.contains(np.asarray(action)):  # Compiled rules do not check it.
            raise UsageError(f"The action {action!r} is not in {self.action_space}.")
        agent.action[0, 0] = agent.action_layout.encode(action)
        env.step()
        terminated, truncated = bool(env.terminated[0]), bool(env.truncated[0])
        over = terminated or truncated
        self._under_way, self._next_is_ready = not over, over
        info = {name: float(array[0]) for name, array in env.metrics.items()} if over else {}
        observation = self._observation(agent.final_observations if over else agent.observations)
        return observation, float(agent.reward[0, 0]), terminated, truncated, info

    def _observation(self, arrays: dict[str, np.ndarray]) -> Any:
        batch = self._agent.observation_layout.unflatten({key: array[:, 0].copy() for key, array in arrays.items()})
        return {key: part[0] for key, part in batch.items()} if isinstance(batch, dict) else batch[0]

    def close(self) -> None:
        self._env.close()
