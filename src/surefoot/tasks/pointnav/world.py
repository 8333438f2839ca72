"""All the maps, episodes and distance fields of a run. They follow from the options and the seed, and are not saved."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from surefoot.envs.batch import Setup
from surefoot.errors import UsageError
from surefoot.tasks.pointnav import episodes, floor_plans, habitat
from surefoot.tasks.pointnav.episodes import Episodes, Listed
from surefoot.tasks.pointnav.maps import find_maps, read_map
from surefoot.tasks.pointnav.options import PointNavOptions
from surefoot.tasks.pointnav.terrain import Terrain

GOALS_PER_MAP = 8
MIN_GOALS = 256
"""In all, so that a single map has many."""
USUAL_FIELD_BYTES = 250e6
"""More than GOALS_PER_MAP are drawn only while their fields stay below this, which bounds the time to load."""
STARTS_PER_GOAL = 64
MAX_TERRAIN_BYTES = 1.2e9
FIELD_TYPE = np.dtype(np.float32)


def _on_one_line(error: UsageError) -> str:
    return " ".join(str(error).split())


class World:
    """A geodesic distance is looked up in its goal's field, so no step and no reset searches a map."""

    def __init__(self, options: PointNavOptions, setup: Setup) -> None:
        self.options, self.setup = options, setup
        self.rng = np.random.default_rng([setup.seed, setup.evaluation])
        self.terrains: list[Terrain] = []
        self.episodes: list[Episodes] = []
        """One for each terrain."""
        self.left_out: list[str] = []
        self._terrain_bytes = 0
        maps = Path(options.maps) if options.maps else None
        if options.episodes:
            file = habitat.main_file(Path(options.episodes))
            self._take_listed(habitat.read_episodes(file), file, maps or file.parent)
        elif maps and maps.suffix.lower() == ".scen":
            problems = episodes.read_scenario(maps)
            sizes = {problem.map: problem.size for problem in problems}
            self._take_listed([problem.as_episode(options.cell_size) for problem in problems], maps, maps.parent, sizes)
        else:
            if maps:
                self._take_maps(maps)
            else:
                self._generate_plans()
            self._draw_episodes()

    def _take_maps(self, maps: Path) -> None:
        """A robot's folder also holds masks, test maps and leftovers. They do not keep the rest from being played."""
        files = find_maps(maps)
        for file in files:
            try:
                terrain = Terrain(read_map(file, self.options.cell_size), self.options.agent_radius)
                episodes.goal_nodes(terrain)
            except UsageError as error:
                if len(files) == 1:
                    raise
                self.left_out.append(f"map {file.relative_to(maps)} is left out: {_on_one_line(error)}")
            else:
                self._add(terrain)
        if not self.terrains:
            raise UsageError(
                "\n  ".join([f"None of the {len(files)} maps in {maps} can be played.", *self.left_out[:10]])
            )

    def _add(self, terrain: Terrain) -> Terrain:
        self._terrain_bytes += terrain.squares.nbytes + terrain.clearance.nbytes + terrain.node_at.nbytes
        if self._terrain_bytes > MAX_TERRAIN_BYTES:
            raise UsageError(
                f"The first {len(self.terrains) + 1} maps take over {MAX_TERRAIN_BYTES / 1e9} GB, the limit. Use fewer."
            )
        self.terrains.append(terrain)
        return terrain

    def _generate_plans(self) -> None:
        """The plans of evaluation are the same for every seed, and no seed trains on one of them."""
        name, key, count = "eval", [1, 0], self.options.eval_maps
        if not self.setup.evaluation:
            name, key = "train", [2, self.setup.seed]
            count = self.options.num_maps or min(max(3 * self.setup.num_envs, 16), 768)
        for index in range(count):
            rng = np.random.default_rng([index, *key])
            for _ in range(20):  # A wide agent does not fit in every plan.
                plan = floor_plans.generate(f"{name}-{index}", rng)
                terrain = self._add(Terrain(plan, self.options.agent_radius))
                if len(terrain.on_large_islands()):
                    break
                self.terrains.pop()

    def _draw_episodes(self) -> None:
        one_each = sum(map(len, self.terrains)) * FIELD_TYPE.itemsize
        wanted = max(GOALS_PER_MAP, min(MIN_GOALS // len(self.terrains), int(USUAL_FIELD_BYTES / one_each)))
        count = min(wanted, int(self.options.field_megabytes * 1e6 / one_each))
        if not count:
            raise UsageError(f"One goal on each map needs env.field_megabytes={one_each // 10**6 + 1} or more.")
        goals = [episodes.draw_goals(terrain, count, self.rng) for terrain in self.terrains]
        limit = self.options.max_distance or episodes.MAX_DISTANCE
        self.episodes = [
            episodes.draw_starts(terrain, points, fields, count * STARTS_PER_GOAL, limit, self.rng)
            for terrain, points, fields in zip(self.terrains, goals, self._measure(goals), strict=True)
        ]

    def _measure(self, goals: list[np.ndarray]) -> list[np.ndarray]:
        """Fill `self.fields`, and return each terrain's part of it, [G, nodes]."""
        sizes = [len(points) * len(terrain) for terrain, points in zip(self.terrains, goals, strict=True)]
        self.fields = np.empty(sum(sizes), FIELD_TYPE)
        parts = np.split(self.fields, np.cumsum(sizes)[:-1])
        parts = [part.reshape(-1, len(terrain)) for part, terrain in zip(parts, self.terrains, strict=True)]

        def fill(job: tuple[int, int]) -> None:
            terrain, goal = job
            parts[terrain][goal] = self.terrains[terrain].distances_to(goals[terrain][goal])

        with ThreadPoolExecutor(min(self.setup.threads, 4)) as pool:
            list(pool.map(fill, [(index, goal) for index, points in enumerate(goals) for goal in range(len(points))]))
        return parts

    def _take_listed(
        self, listed: list[Listed], file: Path, maps: Path, sizes: dict[str, tuple[int, int]] | None = None
    ) -> None:
        if not listed:
            raise UsageError(f"{file} lists no episodes.")
        files = episodes.find_scenes({episode.scene for episode in listed}, maps)
        by_map: dict[Path, list[Listed]] = {}
        for episode in listed:
            by_map.setdefault(files[episode.scene], []).append(episode)
        for map_file, some in by_map.items():
            try:
                plan = read_map(map_file, self.options.cell_size)
                terrain = Terrain(plan, self.options.agent_radius)
            except UsageError as error:
                if len(by_map) == 1:
                    raise
                self.left_out += [f"episode {episode.id} on {map_file.name}: {_on_one_line(error)}" for episode in some]
                continue
            if sizes and (size := sizes[some[0].scene]) != plan.free.shape[::-1]:
                raise UsageError(f"{file} is for a map of {size} cells, but {map_file} has {plan.free.shape[::-1]}.")
            self.episodes.append(self._playable(self._add(terrain), some))
        self._fit_fields()
        fields = self._measure([some.goals for some in self.episodes]) if self.terrains else []
        if limit := self.options.max_distance:
            for terrain, kept, field in zip(self.terrains, self.episodes, fields, strict=True):
                length = field[kept.goal, terrain.settle(kept.start[:, :2])[1]]
                kept.keep((length <= limit) | np.isinf(length))
        if not any(len(some.goal) for some in self.episodes):
            reasons = self.left_out[:10] + [f"The rest are longer than env.max_distance={limit}."] * bool(limit)
            raise UsageError("\n  ".join([f"None of the {len(listed)} episodes of {file} can be played.", *reasons]))

    def _playable(self, terrain: Terrain, listed: list[Listed]) -> Episodes:
        start, goal, faults = episodes.place(terrain, listed)
        good = (faults == "") | (not self.options.check_episodes)
        self.left_out += [f"episode {listed[i].id} on {terrain.plan.name}: {faults[i]}" for i in np.flatnonzero(~good)]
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
            self.left_out += [f"episode {name} on {terrain.plan.name}: {reason}" for name in some.ids[~kept]]
            some.keep(kept)
            some.goal, some.goals = np.searchsorted(chosen, some.goal), some.goals[chosen]
