"""The flat task's world: ROS maps, MovingAI maps and scenarios, and generated plans."""

from pathlib import Path

import numpy as np

from surefoot.envs.batch import Setup
from surefoot.errors import UsageError
from surefoot.tasks.pointnav import episodes, floor_plans
from surefoot.tasks.pointnav.episodes import Episodes, Listed
from surefoot.tasks.pointnav.maps import find_maps, read_map
from surefoot.tasks.pointnav.options import PointNavOptions
from surefoot.tasks.pointnav.terrain import Terrain
from surefoot.tasks.pointnav.world import World


class FlatWorld(World[Terrain]):
    noun = "map"
    options: PointNavOptions

    def __init__(self, options: PointNavOptions, setup: Setup) -> None:
        self._sizes: dict[str, tuple[int, int]] = {}
        """The cells that a scenario expects of each of its maps."""
        for_training = options.num_maps or min(max(3 * setup.num_envs, 16), 768)
        super().__init__(options, setup, options.maps, options.eval_maps if setup.evaluation else for_training)

    def _load(self, files: Path | None, generated: int) -> None:
        if self.options.episodes or not files or files.suffix.lower() != ".scen":
            return super()._load(files, generated)
        problems = episodes.read_scenario(files)
        self._sizes = {problem.map: problem.size for problem in problems}
        self._take_listed([problem.as_episode(self.options.cell_size) for problem in problems], files, files.parent)

    def _find(self, path: Path) -> list[Path]:
        return find_maps(path)

    def _missing(self, stem: str) -> str:
        return f"a map named {stem}.yaml or {stem}.map"

    def _open(self, file: Path) -> Terrain:
        return Terrain(read_map(file, self.options.cell_size), self.options.agent_radius)

    def _generate(self, name: str, rng: np.random.Generator) -> Terrain:
        return Terrain(floor_plans.generate(name, rng), self.options.agent_radius)

    def _goal_nodes(self, terrain: Terrain) -> np.ndarray:
        return episodes.goal_nodes(terrain)

    def _goals_at(self, terrain: Terrain, nodes: np.ndarray) -> np.ndarray:
        return terrain.position(nodes)

    def _draw_starts(
        self, terrain: Terrain, goals: np.ndarray, fields: np.ndarray, count: int, limit: float
    ) -> Episodes:
        return episodes.draw_starts(terrain, goals, fields, count, limit, self.rng)[0]

    def _place(self, terrain: Terrain, listed: list[Listed]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if self._sizes and (size := self._sizes[listed[0].scene]) != terrain.file_cells:
            raise UsageError(
                f"{self.options.maps} is for a map of {size} cells, but {terrain.name} has {terrain.file_cells}."
            )
        return episodes.place(terrain, listed)

    def _start_nodes(self, terrain: Terrain, some: Episodes) -> np.ndarray:
        return terrain.settle(some.start[:, :2])[1]
