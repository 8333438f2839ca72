"""Gymnasium envs as a `BatchEnv`: a list of single ones, stepped here, or a `VectorEnv` in any autoreset mode."""

import contextlib
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from surefoot.envs.batch import Array, BatchEnv, Group
from surefoot.envs.spaces import MASK_KEY, VECTOR
from surefoot.envs.suspects import Suspects
from surefoot.errors import EnvError, UsageError

MAX_METRICS = 100


def _mask_in(observation: Any, info: Mapping[str, Any]) -> Any:
    in_observation = observation.get(MASK_KEY) if isinstance(observation, Mapping) else None
    return info.get(MASK_KEY) if in_observation is None else in_observation


def _mask_method(env: gymnasium.Env) -> Callable[[], Any] | None:
    return env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None


def record_metrics(env: BatchEnv, index: int, info: Mapping[str, Any]) -> None:
    """Make the numbers in an episode's last `info` its metrics."""
    for array in env.metrics.values():
        array[index] = np.nan
    for key, value in info.items():
        number = value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value
        if isinstance(number, numbers.Real | np.bool_):
            if str(key) not in env.metrics and len(env.metrics) < MAX_METRICS:
                env.metrics[str(key)] = np.full(env.num_envs, np.nan, np.float32)
            if str(key) in env.metrics:
                env.metrics[str(key)][index] = number


def set_attributes(envs: Sequence[Any], options: Mapping[str, float]) -> None:
    """A Python env's options are the attributes of the env inside all its wrappers."""
    for env, name in ((env.unwrapped, name) for env in envs for name in options):
        if not hasattr(env, name):
            raise UsageError(f"curriculum.{name}: {type(env).__name__} has no attribute {name} to set.")
        setattr(env, name, options[name])


def picture_of(env: Any) -> Any:
    """What a Gymnasium or PettingZoo env renders, as pixels or else as text, whichever mode it was made with."""
    inner, listed = env.unwrapped, env.metadata.get("render_modes") or ["rgb_array"]
    if mode := next((mode for mode in ("rgb_array", "ansi") if mode in listed), None):
        if getattr(inner, "render_mode", None) != mode:
            inner.render_mode = mode
        with contextlib.suppress(NotImplementedError):
            return env.render()
    raise UsageError(
        f"{type(inner).__name__} does not render to a picture or to text. Give it a method render() that returns "
        'a NumPy array of uint8 [height, width, 3], and metadata["render_modes"] = ["rgb_array"].'
    )


class _SingleAgent(BatchEnv):
    def __init__(self, num_envs: int, observations: spaces.Space, actions: spaces.Space, masked: bool) -> None:
        self.agent = Group("agent", 1, observations, actions, masked)
        super().__init__(num_envs, [self.agent])
        self.agent.terminated, self.agent.truncated = self.terminated[:, None], self.truncated[:, None]
        self._is_vector = isinstance(observations, spaces.Box) and len(observations.shape) == 1

    def _write(self, arrays: dict[str, Array], where: Any, observation: Any) -> None:
        if self._is_vector:
            arrays[VECTOR][where, 0] = observation
        else:
            for key, value in self.agent.observation_layout.encode(observation).items():
                arrays[key][where, 0] = value[0] if isinstance(where, int) else value

    def _write_mask(self, index: int, mask: Any) -> None:
        layout = self.agent.action_layout
        allowed = np.ones(layout.mask_size, bool) if mask is None else layout.encode_mask(mask)
        if layout.bits and len(allowed) == layout.mask_size + layout.bits:  # sb3-contrib's (off, on) pair for each bit.
            allowed = np.concatenate([allowed[: sum(layout.choices)], allowed[sum(layout.choices) + 1 :: 2]])
        if len(allowed) != layout.mask_size:
            raise EnvError(f"The action mask has {len(allowed)} entries, but {layout.space} needs {layout.mask_size}.")
        self.agent.action_mask[index, 0] = allowed


class GymEnvs(_SingleAgent):
    """Masks come from `observation["action_mask"]`, `info["action_mask"]` or a method `action_masks()`."""

    def __init__(self, envs: Sequence[gymnasium.Env], seeds: Sequence[int]) -> None:
        self.envs = list(envs)
        self._mask_methods = [_mask_method(env) for env in envs]
        self._fresh = {index: env.reset(seed=seed) for index, (env, seed) in enumerate(zip(envs, seeds, strict=True))}
        masked = self._mask_methods[0] is not None or _mask_in(*self._fresh[0]) is not None
        super().__init__(len(envs), envs[0].observation_space, envs[0].action_space, masked)
        self._plain_choice = isinstance(self.agent.action_space, spaces.Discrete)
        self._suspects = Suspects()
        self.render_fps = envs[0].metadata.get("render_fps")

    def _observe(self, index: int, observation: Any, info: dict[str, Any]) -> None:
        self._write(self.agent.observations, index, observation)
        if self.agent.masked:
            method = self._mask_methods[index]
            self._write_mask(index, method() if method else _mask_in(observation, info))

    def reset(self, mask: Array = None) -> None:
        for index in range(self.num_envs) if mask is None else np.flatnonzero(mask).tolist():
            self._suspects.env = index
            self._observe(index, *(self._fresh.pop(index, None) or self.envs[index].reset()))

    def _actions(self) -> Sequence[Any]:
        rows, layout = self.agent.action[:, 0], self.agent.action_layout
        if self._plain_choice:
            return layout.decode(rows).tolist()
        return layout.decode(rows) if () in layout.leaves else [layout.decode(row) for row in rows]

    def step(self) -> None:
        with self._suspects.watching():
            self._step()

    def suspect_line(self, index: int) -> tuple[str, int] | None:
        return self._suspects.lines.get(index)

    def _step(self) -> None:
        reward = self.agent.reward[:, 0]
        vectors = self.agent.observation[:, 0] if self._is_vector and not self.agent.masked else None
        self.terminated[:] = self.truncated[:] = any_ended = False
        for index, (env, action) in enumerate(zip(self.envs, self._actions(), strict=True)):
            self._suspects.env = index
            observation, earned, terminated, truncated, info = env.step(action)
            reward[index] = earned.item() if isinstance(earned, np.ndarray) else earned  # None becomes NaN.
            if terminated or truncated:
                self.terminated[index], self.truncated[index] = terminated, truncated
                self._write(self.agent.final_observations, index, observation)
                record_metrics(self, index, info)
                any_ended = True
            elif vectors is not None:  # The usual case, without the calls.
                vectors[index] = observation
            else:
                self._observe(index, observation, info)
        if any_ended:
            self.reset(self.terminated | self.truncated)

    def render(self) -> Any:
        return picture_of(self.envs[0])

    def set_options(self, options: dict[str, float]) -> None:
        set_attributes(self.envs, options)

    def close(self) -> None:
        for env in self.envs:
            env.close()


def _info_of(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    """One env's share of a vector env's `info`, in which `_key` says who has `key`."""
    arrays = {key: value for key, value in info.items() if isinstance(value, np.ndarray) and value.ndim}
    own = (key for key in arrays if not str(key).startswith("_") and len(arrays[key]) > index)
    return {key: arrays[key][index] for key in own if f"_{key}" not in arrays or arrays[f"_{key}"][index]}


class GymVectorEnv(_SingleAgent):
    """In NEXT_STEP mode an env spends a step on its reset. Its agent does not act in that step, which then counts
    for nothing. Likewise, an env that cannot be reset alone sits out the rest of its episode.
    """

    def __init__(self, env: VectorEnv, seed: int) -> None:
        self.env = env
        # Up to Gymnasium 1.3, `metadata` is shared by all vector envs of a class, so the attribute comes first.
        self.mode = AutoresetMode(
            getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode", "NextStep")
        )
        self._resets_alone = self.mode == AutoresetMode.DISABLED or isinstance(
            env.unwrapped, SyncVectorEnv | AsyncVectorEnv
        )
        self._fresh: tuple[Any, dict[str, Any]] | None = env.reset(seed=seed)
        masked = _mask_in(*self._fresh) is not None
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space, masked)
        self._sitting_out = np.zeros(env.num_envs, bool)
        self.render_fps = env.metadata.get("render_fps")

    def _observe(self, observation: Any, info: dict[str, Any], where: np.ndarray) -> None:
        masks = _mask_in(observation, info) if self.agent.masked else None
        for key, value in self.agent.observation_layout.encode(observation).items():
            self.agent.observations[key][where, 0] = value[where]
        if masks is not None:
            for index in np.flatnonzero(where).tolist():
                self._write_mask(index, masks[index])
        self.agent.acting[where] = True

    def reset(self, mask: Array = None) -> None:
        if mask is None or mask.all():
            self._sitting_out[:] = False
            self._observe(*(self._fresh or self.env.reset()), ~self._sitting_out)
            self._fresh = None
        elif self._resets_alone:
            self._observe(*self.env.reset(options={"reset_mask": mask.copy()}), mask)
        else:
            self._sitting_out |= mask & self.agent.acting[:, 0]
            self.agent.acting[mask] = False
            for array in self.agent.observations.values():
                array[mask] = 0

    def step(self) -> None:
        acted = self.agent.acting[:, 0].copy()
        actions = self.agent.action_layout.decode(self.agent.action[:, 0])
        observation, reward, terminated, truncated, info = self.env.step(actions)
        ended = np.asarray(terminated, bool) | np.asarray(truncated, bool)
        self.agent.reward[:, 0] = np.where(acted, reward, 0)
        self.terminated[:], self.truncated[:] = np.logical_and(acted, terminated), np.logical_and(acted, truncated)
        same_step = self.mode == AutoresetMode.SAME_STEP
        self._observe(observation, info, ~self._sitting_out | (ended & same_step))
        self._sitting_out &= ~ended
        for index in np.flatnonzero(ended & acted).tolist():
            record_metrics(self, index, _info_of(info.get("final_info", info) if same_step else info, index))
            if same_step:
                self._write(self.agent.final_observations, index, info["final_obs"][index])
            else:
                for key, array in self.agent.final_observations.items():
                    array[index] = self.agent.observations[key][index]
        if self.mode == AutoresetMode.NEXT_STEP:
            self.agent.acting[ended] = False
        elif self.mode == AutoresetMode.DISABLED and ended.any():
            self.reset(ended)

    def render(self) -> Any:
        if isinstance(inner := self.env.unwrapped, SyncVectorEnv):
            return picture_of(inner.envs[0])
        pictures = picture_of(self.env)
        return None if pictures is None else pictures[0]

    def close(self) -> None:
        self.env.close()
