"""PointNav's spaces and arrays."""

import logging
import math
import zlib
from typing import Any

import numpy as np
from gymnasium import spaces

from surefoot.envs.batch import Group, Setup
from surefoot.envs.kernels.compiled import CompiledEnv
from surefoot.tasks.pointnav import rules, scan, trail
from surefoot.tasks.pointnav.drawing import Drawing
from surefoot.tasks.pointnav.episodes import Listed
from surefoot.tasks.pointnav.options import PointNavOptions
from surefoot.tasks.pointnav.terrain import node_spacing
from surefoot.tasks.pointnav.world import World

METRICS = ("success", "spl", "soft_spl", "distance_to_goal", "collisions")
STATE = ("episode", "begun", "pose", "time", "travelled", "bumps", "crumbs", "stepped")


def observation_space(options: PointNavOptions) -> spaces.Dict:
    """In the order of the columns in `rules`."""

    def box(low: list[float], high: list[float]) -> spaces.Box:
        return spaces.Box(np.array(low, np.float32), np.array(high, np.float32))

    parts: list[tuple[str, spaces.Space]] = [
        ("goal", box([0, -math.pi], [math.inf, math.pi])),
        ("goal_features", box([-1, -1, 0, 0], [1, 1, math.inf, 1])),
        ("last_step", box([0] * 4, [1] * 4)),
    ]
    if not options.blind:
        parts.append(("depth", box([0] * options.rays, [1] * options.rays)))
    if options.trail:
        parts.append(("trail", box([0] * len(trail.PROBES), [math.log(2 + trail.CRUMBS)] * len(trail.PROBES))))
    return spaces.Dict(parts)


class PointNav(CompiledEnv):
    Options = PointNavOptions
    scripted_phases = (rules.follow,)
    row_cost = 8
    render_fps = 16

    def __init__(self, options: PointNavOptions, setup: Setup) -> None:
        super().__init__(setup, [Group("agent", 1, observation_space(options), spaces.Discrete(4))], metrics=METRICS)
        self.options = options
        senses = (rules.observe, *[scan.scan] * (not options.blind), *[trail.sense_trail] * options.trail)
        self.step_phases, self.reset_phases = (rules.act, *senses), (rules.begin, *senses)
        world = World(options, setup)
        self.left_out = world.left_out
        """A line for each map of a folder, and each episode of a file, that is not played, with the reason."""
        self.plans = [terrain.plan for terrain in world.terrains]
        # Shuffled, so that the first few episodes of an evaluation are a fair sample of all.
        order = world.rng.permutation(sum(len(some.ids) for some in world.episodes))
        self.ids = np.concatenate([some.ids for some in world.episodes])[order]
        self.route, self.setting = (table[order] for table in _episode_tables(world))
        constant = _map_tables(world) | {"route": self.route, "setting": self.setting, "rays": _rays(options)}
        self._checksum = zlib.crc32(constant["clearance"].data, zlib.crc32(self.route.data))
        agent = self.everyone
        arrays = rules.Arrays(
            **{name: self.to_device(array) for name, array in constant.items()},
            **{name: self.zeros(dtype=np.int64) for name in ("episode", "begun", "time", "bumps")},
            **{name: getattr(agent, name) for name in ("action", "observation", "reward", "terminated", "truncated")},
            **self.metrics,
            pose=self.zeros(3, dtype=np.float64),
            travelled=self.zeros(dtype=np.float64),
            crumbs=self.zeros(trail.CRUMBS, 2),
            probes=self.to_device(trail.PROBES.T.copy()),
            stepped=self.zeros(2, dtype=np.int64),
            flight=self.zeros(scan.FLIGHT_ROWS, options.rays, dtype=np.float64),
            square_at=self.zeros(options.rays, dtype=np.int32),
            side=self.zeros(options.rays, dtype=np.int32),
            streams=self.streams,
            env_terminated=self.terminated,
            env_truncated=self.truncated,
        )
        constants = rules.Constants(
            **options.model_dump(include=set(rules.Constants._fields)),
            spacing=node_spacing(options.agent_radius),
            in_order=setup.evaluation,
        )
        self.bind(arrays, constants, saved=STATE)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"world": np.array([self._checksum], np.int64)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if int(state["world"][0]) == self._checksum:
            return super().load_state_dict(state)
        # A saved pose could lie off the new map, and the rules check no index.
        logging.getLogger("surefoot").warning("The maps or episodes have changed, so those under way start afresh.")
        self.reset()

    def drawing(self) -> Drawing:
        return Drawing(self.s, self.o, self.plans)

    def listed(self, episode: int) -> Listed:
        """An episode in the world's frame, as a file would give it."""
        plan, route = self.plans[self.setting[episode, rules.MAP]], self.route[episode]
        start, goal = plan.to_world(route[[[rules.X, rules.Y], [rules.GOAL_X, rules.GOAL_Y]]]).tolist()
        heading = float(route[rules.HEADING] + plan.origin[2])
        return Listed(str(self.ids[episode]), plan.name, tuple(start), heading, tuple(goal))

    def describe(self, index: int) -> dict[str, Any]:
        episode, step = self.s.stepped[index].tolist()
        listed = self.listed(episode)
        start, goal = np.round([listed.start, listed.goal], 3).tolist()
        return {"episode_id": listed.id, "map": listed.scene, "step": step, "start": start, "goal": goal}


def _starts(sizes: list[int]) -> np.ndarray:
    return np.cumsum([0, *sizes[:-1]])


def _map_tables(world: World) -> dict[str, np.ndarray]:
    terrains = world.terrains
    layout = (
        _starts([terrain.squares.shape[1] for terrain in terrains]),
        [terrain.plan.free.shape[1] for terrain in terrains],
        _starts([terrain.clearance.size for terrain in terrains]),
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


def _episode_tables(world: World) -> tuple[np.ndarray, np.ndarray]:
    routes, settings, first = [], [], 0
    for index, (terrain, some) in enumerate(zip(world.terrains, world.episodes, strict=True)):
        routes.append(np.column_stack([some.start, some.goals[some.goal]]))
        settings.append(np.column_stack([np.full(len(some.goal), index), first + some.goal * np.int64(len(terrain))]))
        first += len(some.goals) * len(terrain)
    return np.concatenate(routes), np.concatenate(settings).astype(np.int64)


def _rays(options: PointNavOptions) -> np.ndarray:
    """From left to right, each in the middle of an equal slice of the field of view."""
    angles = math.radians(options.field_of_view) * (0.5 - (np.arange(options.rays) + 0.5) / options.rays)
    return np.column_stack([np.cos(angles), np.sin(angles)])
