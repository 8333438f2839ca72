"""All the maps, episodes and distance fields of a run. They follow from the options and the seed, and are not saved."""

import contextlib
import os
from abc import ABC, abstractmethod
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

import numpy as np

from surefoot.envs.batch import Setup
from surefoot.errors import UsageError
from surefoot.tasks.pointnav import episodes, habitat
from surefoot.tasks.pointnav.episodes import Episodes, Listed, Walkable
from surefoot.tasks.pointnav.options import SharedOptions

GOALS_PER_MAP = 8
MIN_GOALS = 256
"""In all, so that a single map has many."""
USUAL_FIELD_BYTES = 250e6
"""More than GOALS_PER_MAP are drawn only while their fields stay below this, which bounds the time to load."""
STARTS_PER_GOAL = 64
MAX_TERRAIN_BYTES = 1.2e9
FIELD_TYPE = np.dtype(np.float32)

T = TypeVar("T", bound=Walkable)


def _on_one_line(error: UsageError) -> str:
    return " ".join(str(error).split())


class World(ABC, Generic[T]):
    """A geodesic distance is looked up in its goal's field, so no step and no reset searches a map.

    A subclass says what its terrains are: flat maps, or buildings.
    """

    noun: ClassVar[str]
    """What the user calls a terrain. `env.NOUNs` names their files."""

    def __init__(self, options: SharedOptions, setup: Setup, files: str | None, generated: int) -> None:
        """Play on a file or folder of `files`, or else on so many `generated` terrains."""
        self.options, self.setup = options, setup
        self.rng = np.random.default_rng([setup.seed, setup.evaluation])
        self.terrains: list[T] = []
        self.episodes: list[Episodes] = []
        """One for each terrain."""
        self.scene_ids: list[str] = []
        """What an episode file calls each terrain, unless they are generated."""
        self.left_out: list[str] = []
        self.is_generated = not (files or options.episodes)
        self._terrain_bytes = 0
        self._load(Path(files) if files else None, generated)

    @abstractmethod
    def _find(self, path: Path) -> list[Path]:
        """`path` itself, or the terrains' files under it."""

    @abstractmethod
    def _missing(self, stem: str) -> str:
        """The file that a scene of this name needs."""

    @abstractmethod
    def _open(self, file: Path) -> T: ...

    @abstractmethod
    def _generate(self, name: str, rng: np.random.Generator) -> T: ...

    @abstractmethod
    def _goal_nodes(self, terrain: T) -> np.ndarray:
        """Where a goal may be drawn. Raises a UsageError if that is nowhere."""

    @abstractmethod
    def _goals_at(self, terrain: T, nodes: np.ndarray) -> np.ndarray:
        """As `Episodes.goals` holds them."""

    @abstractmethod
    def _draw_starts(self, terrain: T, goals: np.ndarray, fields: np.ndarray, count: int, limit: float) -> Episodes: ...

    @abstractmethod
    def _place(self, terrain: T, listed: list[Listed]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The start and the goal of each episode, and why it cannot be played, or ""."""

    @abstractmethod
    def _start_nodes(self, terrain: T, some: Episodes) -> np.ndarray: ...

    def _load(self, files: Path | None, generated: int) -> None:
        if self.options.episodes:
            file = habitat.main_file(Path(self.options.episodes))
            self._take_listed(habitat.read_episodes(file), file, files or file.parent)
            return
        if files:
            self._take_files(files)
        else:
            self._take_generated(generated)
        self._draw_episodes()

    def _take_files(self, path: Path) -> None:
        """A folder also holds masks, test maps, props and leftovers. They do not keep the rest from being played."""
        files = self._find(path)
        for file in files:
            try:
                terrain = self._open(file)
                self._goal_nodes(terrain)
            except UsageError as error:
                if len(files) == 1:
                    raise
                self.left_out.append(f"{self.noun} {os.path.relpath(file, path)} is left out: {_on_one_line(error)}")
            else:
                self._add(terrain)
                self.scene_ids.append(episodes.scene_id(file, files))
        if not self.terrains:
            summary = f"None of the {len(files)} {self.noun}s in {path} can be played."
            raise UsageError("\n  ".join([summary, *self.left_out[:10]]))

    def _add(self, terrain: T) -> T:
        self._terrain_bytes += terrain.nbytes
        if self._terrain_bytes > (limit := self._most_bytes()):
            raise UsageError(
                f"The first {len(self.terrains) + 1} {self.noun}s take over {limit / 1e9} GB, the limit. Use fewer."
            )
        self.terrains.append(terrain)
        return terrain

    def _most_bytes(self) -> float:
        return MAX_TERRAIN_BYTES

    def _take_generated(self, count: int) -> None:
        """Those of evaluation are the same for every seed, and no seed trains on one of them."""
        name, key = ("eval", [1, 0]) if self.setup.evaluation else ("train", [2, self.setup.seed])
        for index in range(count):
            rng = np.random.default_rng([index, *key])
            for _ in range(20):  # A wide agent does not fit in every plan.
                terrain = self._generate(f"{name}-{index}", rng)
                with contextlib.suppress(UsageError):
                    self._goal_nodes(terrain)
                    break
            self._add(terrain)

    def _draw_episodes(self) -> None:
        one_each = sum(map(len, self.terrains)) * FIELD_TYPE.itemsize
        wanted = max(GOALS_PER_MAP, min(MIN_GOALS // len(self.terrains), int(USUAL_FIELD_BYTES / one_each)))
        count = min(wanted, int(self.options.field_megabytes * 1e6 / one_each))
        if not count:
            raise UsageError(f"One goal on each {self.noun} needs env.field_megabytes={one_each // 10**6 + 1} or more.")
        goals = [
            self._goals_at(terrain, self.rng.choice(self._goal_nodes(terrain), count)) for terrain in self.terrains
        ]
        limit = self.options.max_distance or episodes.MAX_DISTANCE
        self.episodes = [
            self._draw_starts(terrain, points, fields, count * STARTS_PER_GOAL, limit)
            for terrain, points, fields in zip(self.terrains, goals, self._measure(goals), strict=True)
        ]

    def _measure(self, goals: list[np.ndarray]) -> list[np.ndarray]:
        """Fill `self.fields`, and return each terrain's part of it, [G, nodes]."""
        sizes = [len(points) * len(terrain) for terrain, points in zip(self.terrains, goals, strict=True)]
        self.fields = np.empty(sum(sizes), FIELD_TYPE)
        parts = np.split(self.fields, np.cumsum(sizes)[:-1])
        parts = [part.reshape(-1, len(terrain)) for part, terrain in zip(parts, self.terrains, strict=True)]

        with ThreadPoolExecutor(min(self.setup.threads, 4)) as pool:
            for terrain, points, part in zip(self.terrains, goals, parts, strict=True):
                self._fill(terrain, points, part, pool)
        return parts

    def _fill(self, terrain: T, goals: np.ndarray, fields: np.ndarray, pool: Executor) -> None:
        def fill(goal: int) -> None:
            fields[goal] = terrain.distances_to(goals[goal])

        list(pool.map(fill, range(len(goals))))

    def _take_listed(self, listed: list[Listed], file: Path, maps: Path) -> None:
        if not listed:
            raise UsageError(f"{file} lists no episodes.")
        found = self._find(maps)
        files = episodes.find_scenes(
            {episode.scene for episode in listed},
            found,
            lambda stem: f"{self._missing(stem)}, and {maps} has none",
            f"env.{self.noun}s",
        )
        by_map: dict[Path, list[Listed]] = {}
        for episode in listed:
            by_map.setdefault(files[episode.scene], []).append(episode)
        for map_file, some in by_map.items():
            try:
                terrain = self._open(map_file)
            except UsageError as error:
                if len(by_map) == 1:
                    raise
                self.left_out += [f"episode {episode.id} on {map_file.name}: {_on_one_line(error)}" for episode in some]
                continue
            self.episodes.append(self._playable(self._add(terrain), some))
            self.scene_ids.append(episodes.scene_id(map_file, found))
        self._fit_fields()
        fields = self._measure([some.goals for some in self.episodes]) if self.terrains else []
        if limit := self.options.max_distance:
            for terrain, kept, field in zip(self.terrains, self.episodes, fields, strict=True):
                length = field[kept.goal, self._start_nodes(terrain, kept)]
                kept.keep((length <= limit) | np.isinf(length))
        if not any(len(some.goal) for some in self.episodes):
            reasons = self.left_out[:10] + [f"The rest are longer than env.max_distance={limit}."] * bool(limit)
            raise UsageError("\n  ".join([f"None of the {len(listed)} episodes of {file} can be played.", *reasons]))

    def _playable(self, terrain: T, listed: list[Listed]) -> Episodes:
        start, goal, faults = self._place(terrain, listed)
        good = (faults == "") | (not self.options.check_episodes)
        self.left_out += [f"episode {listed[i].id} on {terrain.name}: {faults[i]}" for i in np.flatnonzero(~good)]
        goals, index = np.unique(goal[good], axis=0, return_inverse=True)
        return Episodes(start[good], index.ravel(), goals, np.array([episode.id for episode in listed])[good])

    def _fit_fields(self) -> None:
        """Where a file has more goals than there is memory for, keep a random share of each map's, and say so."""
        pairs = list(zip(self.terrains, self.episodes, strict=True))
        needed = sum(len(terrain) * len(some.goals) for terrain, some in pairs) * FIELD_TYPE.itemsize / 1e6
        if needed <= self.options.field_megabytes:
            return
        for terrain, some in pairs:
            count = int(len(some.goals) * self.options.field_megabytes / needed)
            chosen = np.sort(self.rng.choice(len(some.goals), count, replace=False))
            kept = np.isin(some.goal, chosen)
            reason = f"no memory for its distance field (all would fit with env.field_megabytes={needed + 1:.0f})"
            self.left_out += [f"episode {name} on {terrain.name}: {reason}" for name in some.ids[~kept]]
            some.keep(kept)
            some.goal, some.goals = np.searchsorted(chosen, some.goal), some.goals[chosen]
