"""The 3D task's world: meshes from files, or generated buildings."""

import logging
from concurrent.futures import Executor
from pathlib import Path

import numpy as np

from surefoot.envs.batch import Setup
from surefoot.errors import UsageError
from surefoot.tasks.pointnav import episodes
from surefoot.tasks.pointnav.episodes import ZERO_LENGTH, Episodes, Listed
from surefoot.tasks.pointnav.world import World
from surefoot.tasks.pointnav3d.generation import buildings
from surefoot.tasks.pointnav3d.meshes.files import find_stages
from surefoot.tasks.pointnav3d.meshes.opening import open_scene
from surefoot.tasks.pointnav3d.options import PointNav3DOptions
from surefoot.tasks.pointnav3d.scenes import cache
from surefoot.tasks.pointnav3d.scenes.scene import Scene

ONE_FLOOR = 0.5
"""Metres. As in Habitat, a drawn start is no further above or below its goal."""
FAR_MOVE = 0.5
"""Metres. A file made for the mesh, as it is read here, has its points nearer than this to the walkable area."""
MAX_SCENE_BYTES = 4e9
GOAL_NODE, START_NODE = 2, 3
"""The columns of `Episodes.goals` and `Episodes.start`."""


class MeshWorld(World[Scene]):
    noun = "scene"
    options: PointNav3DOptions

    def __init__(self, options: PointNav3DOptions, setup: Setup) -> None:
        for_training = options.num_buildings or min(max(setup.num_envs, 4), 512)
        super().__init__(options, setup, options.scenes, options.eval_buildings if setup.evaluation else for_training)

    def _most_bytes(self) -> float:
        return MAX_SCENE_BYTES

    def _find(self, path: Path) -> list[Path]:
        self._stages = find_stages(path)
        return list(self._stages)

    def _missing(self, stem: str) -> str:
        return f"a mesh named {stem}.glb, .obj, .ply or .dae"

    def _open(self, file: Path) -> Scene:
        scene = open_scene(self._stages[file], self.options)
        for note in scene.notes:
            logging.getLogger("surefoot").warning("%s: %s", scene.name, note)
        return scene if self.options.episodes else scene.on_floors()

    def _generate(self, name: str, rng: np.random.Generator) -> Scene:
        return Scene.build(name, buildings.generate(rng), self.options.body).on_floors()

    def _goal_nodes(self, terrain: Scene) -> np.ndarray:
        if not len(nodes := terrain.floor_nodes()):
            raise UsageError(
                f"{terrain.name} has no room for an episode: no floor that the agent can walk is 3 m across. "
                "Check env.agent_radius and env.agent_height."
            )
        return nodes

    def _goals_at(self, terrain: Scene, nodes: np.ndarray) -> np.ndarray:
        return np.column_stack([terrain.position(nodes), nodes])

    def _draw_starts(self, terrain: Scene, goals: np.ndarray, fields: np.ndarray, count: int, limit: float) -> Episodes:
        height = terrain.ground.height
        on_one_floor = fields.copy()
        for field, node in zip(on_one_floor, goals[:, GOAL_NODE].astype(int), strict=True):
            field[np.abs(height - height[node]) > ONE_FLOOR] = np.inf
        drawn, nodes = episodes.draw_starts(terrain, goals, on_one_floor, count, limit, self.rng)
        drawn.start = np.column_stack([drawn.start, nodes])
        return drawn

    def _fill(self, terrain: Scene, goals: np.ndarray, fields: np.ndarray, pool: Executor) -> None:
        if terrain.key is None:
            return super()._fill(terrain, goals, fields, pool)
        key = cache.key_of(goals.tobytes(), terrain.key)
        if found := cache.load(key):
            fields[:] = found[0]["fields"]
        else:
            super()._fill(terrain, goals, fields, pool)
            cache.store(key, {"fields": fields})

    def _place(self, terrain: Scene, listed: list[Listed]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        given = np.array([[(*one.start, one.heights[0]), (*one.goal, one.heights[1])] for one in listed])
        given = given.reshape(-1, 3) - terrain.origin
        points, nodes, is_near = terrain.snap(given)
        _tell_of_moves(terrain, (np.column_stack([points, terrain.ground.height[nodes]]) - given)[is_near])
        (start, goal), (start_node, goal_node) = (points[::2], points[1::2]), (nodes[::2], nodes[1::2])
        island, far = terrain.ground.island, "more than 2 m beside, or 4 m above or below, where the agent can walk"
        faults = {
            f"starts {far}": ~is_near[::2],
            f"unreachable: the goal is {far}": ~is_near[1::2],
            "unreachable: no path joins the start and the goal": island[start_node] != island[goal_node],
            "zero length: it starts at its goal": (start_node == goal_node)
            & (np.hypot(*(start - goal).T) < ZERO_LENGTH),
        }
        return (
            np.column_stack([start, [one.heading for one in listed], start_node]),
            np.column_stack([goal, goal_node]),
            np.select(list(faults.values()), list(faults), ""),
        )

    def _fit_fields(self) -> None:
        """First drop the islands that no episode of the file is on."""
        for index, (scene, some) in enumerate(zip(self.terrains, self.episodes, strict=True)):
            starts, goals = some.start[:, START_NODE].astype(int), some.goals[:, GOAL_NODE].astype(int)
            if len(starts):
                kept = np.isin(scene.ground.island, scene.ground.island[np.append(starts, goals)])
                renumbered = np.cumsum(kept) - 1
                some.start[:, START_NODE], some.goals[:, GOAL_NODE] = renumbered[starts], renumbered[goals]
                self.terrains[index] = scene.only(kept)
        super()._fit_fields()

    def _start_nodes(self, terrain: Scene, some: Episodes) -> np.ndarray:
        return some.start[:, START_NODE].astype(int)


def _tell_of_moves(scene: Scene, moves: np.ndarray) -> None:
    """`moves` [P, 3] brought the starts and goals of a file onto the walkable area."""
    lengths = np.linalg.norm(moves, axis=1)
    if far := int((lengths > FAR_MOVE).sum()):
        message = (
            "%s: %d of %d starts and goals are moved by over %.1f m, and up to %.1f m, to where the agent can walk. "
            "If the episodes were made for this mesh, check env.up and env.units."
        )
        logging.getLogger("surefoot").warning(message, scene.name, far, len(lengths), FAR_MOVE, lengths.max())
