"""PointNav's spaces and arrays."""

import math
from pathlib import Path

import numpy as np

from surefoot.envs.batch import Setup
from surefoot.tasks.pointnav import agent, rules, scan, trail
from surefoot.tasks.pointnav.base import STATE, Navigation, box, starts
from surefoot.tasks.pointnav.drawing import Drawing
from surefoot.tasks.pointnav.episodes import Listed
from surefoot.tasks.pointnav.flat_world import FlatWorld
from surefoot.tasks.pointnav.maps import write_ros
from surefoot.tasks.pointnav.options import PointNavOptions
from surefoot.tasks.pointnav.terrain import node_spacing


class PointNav(Navigation):
    Options = PointNavOptions
    scripted_phases = (rules.follow,)
    row_cost = 8

    def __init__(self, options: PointNavOptions, setup: Setup) -> None:
        super().__init__(options, setup, {"depth": box([0] * options.rays, [1] * options.rays)})
        senses = (agent.observe, *[scan.scan] * (not options.blind), *[trail.sense_trail] * options.trail)
        self.step_phases, self.reset_phases = (rules.act, *senses), (agent.begin, *senses)
        world = FlatWorld(options, setup)
        self.plans = [terrain.plan for terrain in world.terrains]
        constant = _map_tables(world) | {"rays": _rays(options)}
        self._deal(world, constant["clearance"])
        arrays = rules.Arrays(
            **{name: self.to_device(array) for name, array in constant.items()},
            **self._shared_arrays(),
            flight=self.zeros(scan.FLIGHT_ROWS, options.rays, dtype=np.float64),
            square_at=self.zeros(options.rays, dtype=np.int32),
            side=self.zeros(options.rays, dtype=np.int32),
        )
        constants = rules.Constants(
            **options.model_dump(include=set(rules.Constants._fields)),
            spacing=node_spacing(options.agent_radius),
            in_order=setup.evaluation,
        )
        self.bind(arrays, constants, saved=STATE)

    def drawing(self) -> Drawing:
        return Drawing(self.s, self.o, self.plans)

    def listed(self, episode: int) -> Listed:
        plan, route = self.plans[self.setting[episode, agent.MAP]], self.route[episode]
        start, goal = plan.to_world(route[[[agent.X, agent.Y], [agent.GOAL_X, agent.GOAL_Y]]]).tolist()
        heading = float(route[agent.HEADING] + plan.origin[2])
        return Listed(str(self.ids[episode]), plan.name, tuple(start), heading, tuple(goal))

    def shortest(self, episode: int) -> float:
        return rules.geodesic(self.s, self.o, episode, *self.route[episode, :2])

    def write_generated(self, terrain: int, folder: Path) -> Path:
        file = folder / "maps" / f"{self.plans[terrain].name}.yaml"
        file.parent.mkdir(parents=True, exist_ok=True)
        write_ros(self.plans[terrain], file)
        return file


def _map_tables(world: FlatWorld) -> dict[str, np.ndarray]:
    terrains = world.terrains
    layout = (
        starts([terrain.squares.shape[1] for terrain in terrains]),
        [terrain.plan.free.shape[1] for terrain in terrains],
        starts([terrain.clearance.size for terrain in terrains]),
        [terrain.clearance.shape[1] for terrain in terrains],
    )
    return {
        "layout": np.column_stack(layout).astype(np.int64),
        "cell_size": np.array([terrain.plan.cell_size for terrain in terrains]),
        "squares": np.concatenate([terrain.squares for terrain in terrains], axis=1).ravel(),
        "clearance": np.concatenate([terrain.clearance.ravel() for terrain in terrains]),
        "node_at": np.concatenate([terrain.node_at.ravel() for terrain in terrains]),
        "fields": world.fields,
    }


def _rays(options: PointNavOptions) -> np.ndarray:
    """From left to right, each in the middle of an equal slice of the field of view."""
    angles = math.radians(options.field_of_view) * (0.5 - (np.arange(options.rays) + 0.5) / options.rays)
    return np.column_stack([np.cos(angles), np.sin(angles)])
