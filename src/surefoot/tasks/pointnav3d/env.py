"""The spaces and arrays of PointNav in 3D."""

import math
from pathlib import Path

import numpy as np
from gymnasium import spaces

from surefoot.envs.batch import Setup
from surefoot.errors import import_extra
from surefoot.tasks.pointnav import agent, trail
from surefoot.tasks.pointnav.base import STATE, Navigation, starts
from surefoot.tasks.pointnav.episodes import Listed
from surefoot.tasks.pointnav3d import camera, ranges, rules
from surefoot.tasks.pointnav3d.drawing import Drawing
from surefoot.tasks.pointnav3d.meshes.files import CONFIG, StageConfig
from surefoot.tasks.pointnav3d.options import PointNav3DOptions
from surefoot.tasks.pointnav3d.scenes.tree import MAX_DEPTH
from surefoot.tasks.pointnav3d.world import MeshWorld

GPU_TILE = 8
"""The pixels along a side of the tile that one thread draws."""
PIXELS_PER_ROW_COST = 32


class PointNav3D(Navigation):
    Options = PointNav3DOptions
    scripted_phases = (rules.follow,)
    options: PointNav3DOptions

    def __init__(self, options: PointNav3DOptions, setup: Setup) -> None:
        super().__init__(options, setup, _sight(options))
        sees, pixels = not options.blind, options.resolution
        has_ranges = sees and options.ranges
        senses = (agent.observe, *[camera.draw] * sees, *[ranges.sense_ranges] * has_ranges)
        senses += (trail.sense_trail,) * options.trail
        self.step_phases = (rules.act, *senses)
        self.reset_phases = (agent.begin, rules.stand, *[ranges.forget] * has_ranges, *senses)
        self.row_cost = 8 + sees * pixels**2 // PIXELS_PER_ROW_COST

        world = MeshWorld(options, setup)
        self.scenes = world.terrains
        constant = _scene_tables(world)
        self.ends = np.column_stack(self._deal(world, constant["links"])).astype(np.int64)
        images = [self.everyone.observations[key] for key in self.everyone.observation_layout.images.values()]
        tiles = 1 if self.device is None else math.ceil(pixels / GPU_TILE)
        cell_size = options.body.cell_size
        arrays = rules.Arrays(
            **{name: self.to_device(array) for name, array in constant.items()},
            **self._shared_arrays(),
            ends=self.to_device(self.ends),
            node=self.zeros(dtype=np.int64),
            marks=self.zeros(*[ranges.MARKS if has_ranges else 1] * 2, dtype=np.uint8),
            reached=self.zeros(math.ceil(agent.STRIDE / cell_size + 4) ** 2, dtype=np.int32),
            tiles=self.zeros(1, tiles, tiles, dtype=np.int32),
            waiting=self.zeros(tiles, tiles, MAX_DEPTH, dtype=np.int32),
            depth=images[0] if images else self.zeros(1, pixels, pixels, 1),
        )
        constants = rules.Constants(
            **options.model_dump(include=set(rules.Constants._fields) - {"cell_size"}),
            cell_size=cell_size,
            focal_length=pixels / 2 / math.tan(math.radians(options.field_of_view) / 2),
            head_height=options.agent_height,
            step_height=options.max_climb,
            in_order=setup.evaluation,
        )
        self.bind(arrays, constants, saved=(*STATE, "node", "marks"))

    def drawing(self) -> Drawing:
        return Drawing(self.s, self.o, self.scenes, is_blind=self.options.blind)

    def write_generated(self, terrain: int, folder: Path) -> Path:
        """With z up, as Habitat takes a GLB file, and with a stage config that says so."""
        trimesh, scene = import_extra("trimesh", "meshes"), self.scenes[terrain]
        corners = scene.tree.triangles.reshape(-1, 3) + scene.origin
        file = folder / "scenes" / f"{scene.name}.glb"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(trimesh.Trimesh(corners, np.arange(len(corners)).reshape(-1, 3)).export(file_type="glb"))
        config = StageConfig(render_asset=file.name, up=(0, 0, 1), front=(0, 1, 0))
        file.with_name(scene.name + CONFIG).write_text(config.model_dump_json(exclude_none=True))
        return file

    def listed(self, episode: int) -> Listed:
        scene, route = self.scenes[self.setting[episode, agent.MAP]], self.route[episode]
        start, goal = (route[[[agent.X, agent.Y], [agent.GOAL_X, agent.GOAL_Y]]] + scene.origin[:2]).tolist()
        heights = tuple((scene.ground.height[self.ends[episode]] + scene.origin[2:]).tolist())
        return Listed(
            str(self.ids[episode]), scene.name, tuple(start), float(route[agent.HEADING]), tuple(goal), heights
        )

    def shortest(self, episode: int) -> float:
        return rules.shortest(self.s, self.o, episode)


def _sight(options: PointNav3DOptions) -> dict[str, spaces.Box]:
    """In the order of the columns in `ranges.py`."""
    pixels = options.resolution
    shapes: dict[str, tuple[int, ...]] = {"depth": (pixels, pixels, 1)} if options.image else {}
    if options.ranges:
        shapes |= {"obstacles": (pixels,), "horizon": (pixels,), "around": (ranges.BEARINGS,)}
    return {name: spaces.Box(0, 1, shape, np.float32) for name, shape in shapes.items()}


def _scene_tables(world: MeshWorld) -> dict[str, np.ndarray]:
    scenes = world.terrains
    parts = {name: [getattr(scene.ground, name) for scene in scenes] for name in ("cell", "height", "links")}
    parts |= {name: [getattr(scene.tree, name) for scene in scenes] for name in ("boxes", "branches", "triangles")}
    layout = [starts([len(part) for part in parts[name]]) for name in ("links", "boxes", "triangles")]
    tables = {name: np.concatenate(arrays) if len(arrays) > 1 else arrays[0] for name, arrays in parts.items()}
    return tables | {"layout": np.column_stack(layout).astype(np.int64), "fields": world.fields}
