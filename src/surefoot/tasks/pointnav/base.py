"""What the flat task's env and the 3D one share: the senses besides depth, the table of episodes, and their state."""

import logging
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from surefoot.envs.batch import Array, Group, Setup
from surefoot.envs.kernels.compiled import CompiledEnv
from surefoot.tasks.pointnav import trail
from surefoot.tasks.pointnav.episodes import Listed
from surefoot.tasks.pointnav.options import SharedOptions
from surefoot.tasks.pointnav.world import World

METRICS = ("success", "spl", "soft_spl", "distance_to_goal", "collisions")
STATE = ("episode", "begun", "pose", "time", "travelled", "bumps", "crumbs", "stepped")


def box(low: list[float], high: list[float]) -> spaces.Box:
    return spaces.Box(np.array(low, np.float32), np.array(high, np.float32))


def starts(sizes: list[int]) -> np.ndarray:
    """Where each of some arrays starts, once they lie end to end."""
    return np.cumsum([0, *sizes[:-1]])


def observation_space(options: SharedOptions, sight: dict[str, spaces.Box]) -> spaces.Dict:
    """In the order of the columns in `agent.py`."""
    parts: list[tuple[str, spaces.Space]] = [
        ("goal", box([0, -math.pi], [math.inf, math.pi])),
        ("goal_features", box([-1, -1, 0, 0], [1, 1, math.inf, 1])),
        ("last_step", box([0] * 4, [1] * 4)),
    ]
    if not options.blind:
        parts += sight.items()
    if options.trail:
        parts.append(("trail", box([0] * len(trail.PROBES), [math.log(2 + trail.CRUMBS)] * len(trail.PROBES))))
    return spaces.Dict(parts)


class Navigation(CompiledEnv):
    render_fps = 16
    _checksum: int

    def __init__(self, options: SharedOptions, setup: Setup, sight: dict[str, spaces.Box]) -> None:
        group = Group("agent", 1, observation_space(options, sight), spaces.Discrete(4))
        super().__init__(setup, [group], metrics=METRICS)
        self.options = options

    def _deal(self, world: World, terrain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take the world's episodes. Returns what their starts and their goals hold besides a pose and a point.

        `terrain` is an array that changes whenever the maps do.
        """
        self.is_generated, self.scene_ids = world.is_generated, world.scene_ids
        self.left_out = world.left_out
        """A line for each map of a folder, and each episode of a file, that is not played, with the reason."""
        # Shuffled, so that the first few episodes of an evaluation are a fair sample of all.
        order = world.rng.permutation(sum(len(some.ids) for some in world.episodes))
        self.ids = np.concatenate([some.ids for some in world.episodes])[order]
        start = np.concatenate([some.start for some in world.episodes])[order]
        goal = np.concatenate([some.goals[some.goal] for some in world.episodes])[order]
        self.route = np.column_stack([start[:, :3], goal[:, :2]])
        self.setting = _settings(world)[order]
        self._checksum = zlib.crc32(terrain.data, zlib.crc32(self.route.data))
        return start[:, 3:], goal[:, 2:]

    def _shared_arrays(self) -> dict[str, Array]:
        """Those that `agent.py` and `trail.py` use."""
        return {
            **{name: self.zeros(dtype=np.int64) for name in ("episode", "begun", "time", "bumps")},
            **{
                name: getattr(self.everyone, name)
                for name in ("action", "observation", "reward", "terminated", "truncated")
            },
            **self.metrics,
            "route": self.to_device(self.route),
            "setting": self.to_device(self.setting),
            "pose": self.zeros(3, dtype=np.float64),
            "travelled": self.zeros(dtype=np.float64),
            "crumbs": self.zeros(trail.CRUMBS, 2),
            "probes": self.to_device(trail.PROBES.T.copy()),
            "stepped": self.zeros(2, dtype=np.int64),
            "streams": self.streams,
            "env_terminated": self.terminated,
            "env_truncated": self.truncated,
        }

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"world": np.array([self._checksum], np.int64)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if int(state["world"][0]) == self._checksum:
            return super().load_state_dict(state)
        # A saved pose could lie off the new map, and the rules check no index.
        logging.getLogger("surefoot").warning("The maps or episodes have changed, so those under way start afresh.")
        self.reset()

    def listed(self, episode: int) -> Listed:
        """An episode in the world's frame, as a file would give it."""
        raise NotImplementedError

    def shortest(self, episode: int) -> float:
        """An episode's geodesic length. Only on the CPU."""
        raise NotImplementedError

    def write_generated(self, terrain: int, folder: Path) -> Path:
        """Write a generated terrain in a format that the env reads."""
        raise NotImplementedError

    def describe(self, index: int) -> dict[str, Any]:
        episode, step = self.s.stepped[index].tolist()
        listed = self.listed(episode)
        start, goal = np.round([listed.start, listed.goal], 3).tolist()
        return {"episode_id": listed.id, "map": listed.scene, "step": step, "start": start, "goal": goal}


def _settings(world: World) -> np.ndarray:
    """[E, 2] each episode's terrain, and where its goal's field starts."""
    settings, first = [], 0
    for index, (terrain, some) in enumerate(zip(world.terrains, world.episodes, strict=True)):
        settings.append(np.column_stack([np.full(len(some.goal), index), first + some.goal * np.int64(len(terrain))]))
        first += len(some.goals) * len(terrain)
    return np.concatenate(settings).astype(np.int64)
