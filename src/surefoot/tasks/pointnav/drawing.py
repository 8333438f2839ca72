"""A picture of the map, with the path that the agent takes beside the shortest one."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from surefoot.envs.canvas import BRIGHT, CORAL, DIM, GOLD, TEAL, Canvas, Colour
from surefoot.tasks.pointnav import agent, rules, scan
from surefoot.tasks.pointnav.maps import FloorPlan
from surefoot.tasks.pointnav.terrain import NO_NODE

WIDTH, SHAPE = 560, np.array([1.0, 0.75])
FREE = (48, 60, 78)
SURROUNDINGS = 8.0
"""Metres that are shown around the shortest path, on a map that is larger than that."""
NEIGHBOURS = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y])


def shortest_path(s: rules.Arrays, o: rules.Constants, episode: int) -> np.ndarray:
    """[K, 2] from the start to the goal: downhill in the goal's distance field, then pulled taut. Empty if none."""
    m, route = s.setting[episode, agent.MAP], s.route[episode]
    start, goal = route[[agent.X, agent.Y]], route[[agent.GOAL_X, agent.GOAL_Y]]
    if rules.geodesic(s, o, episode, *start) == math.inf:
        return np.empty((0, 2))

    def distance(points: np.ndarray) -> np.ndarray:
        """From lattice points [K, 2] to the goal."""
        nodes = s.node_at[s.layout[m, rules.FIRST_POINT] + points @ (1, s.layout[m, rules.POINT_COLUMNS])]
        return np.where(nodes == NO_NODE, np.inf, s.fields[s.setting[episode, agent.FIELD] + nodes])

    def in_sight(point: np.ndarray, other: np.ndarray) -> bool:
        between = np.linspace(point, other, 2 * np.abs(other - point).max() + 1)
        return bool(np.isfinite(distance(between.round().astype(int))).all())

    around = (start / o.spacing).astype(int) + np.append(NEIGHBOURS, [[0, 0]], 0)
    walk = [around[distance(around).argmin()]]
    while (lower := (left := distance(walk[-1] + NEIGHBOURS)) < distance(walk[-1])).any():
        walk.append(walk[-1] + NEIGHBOURS[np.where(lower, left + o.spacing * np.hypot(*NEIGHBOURS.T), np.inf).argmin()])
    corners = walk[:1]
    for before, point in itertools.pairwise(walk):
        if not in_sight(corners[-1], point):
            corners.append(before)
    return np.array([start, *((corner + 0.5) * o.spacing for corner in corners[1:]), goal])


def map_around(plan: FloorPlan, points: np.ndarray, width: int, layers: Sequence[tuple[np.ndarray, Colour]]) -> Canvas:
    """The part of `plan` around `points` [K, 2], with the true cells of each of the `layers` in its colour."""
    cells = np.array(plan.free.shape[::-1])
    low = np.maximum(points.min(0) - SURROUNDINGS, 0)
    high = np.minimum(points.max(0) + SURROUNDINGS, cells * plan.cell_size)
    half = SHAPE * ((high - low) / SHAPE).max() / 2
    low, high = (low + high) / 2 - half, (low + high) / 2 + half
    canvas = Canvas(low, high, width)
    first, last = (np.round(corner / plan.cell_size).astype(int).clip(0, cells) for corner in (low, high))
    for layer, colour in layers:
        shown = layer[first[1] : last[1], first[0] : last[0]]
        canvas.stencil(shown, first * plan.cell_size, last * plan.cell_size, colour)
    return canvas


def mark_route(canvas: Canvas, start: np.ndarray, goal: np.ndarray, shortest: np.ndarray) -> None:
    if len(shortest):
        canvas.line(shortest, GOLD, 2)
    canvas.ring(start, 5, TEAL, 2)
    canvas.ring(goal, 8, GOLD, 1.5)
    canvas.disc(goal, 4, GOLD)


def finish(canvas: Canvas, s: agent.Arrays, path: list[np.ndarray], shortest: float) -> np.ndarray:
    """The picture, with the first env's agent at the end of its `path`, and how it is doing."""
    canvas.line(path, TEAL, 2.5)
    corners = s.pose[0, agent.HEADING] + np.array([0.0, 2.4, -2.4])
    canvas.polygon(path[-1] + np.column_stack([np.cos(corners), np.sin(corners)]) * 8 / canvas.scale, BRIGHT)
    length = f"shortest {shortest:.1f} m" if shortest < math.inf else "no path"
    legend = [(length, GOLD), (f"taken {s.travelled[0]:.1f} m", TEAL)]
    if not (s.time[0] and (s.env_terminated[0] or s.env_truncated[0])):
        return canvas.finish(legend, f"step {s.time[0]}", DIM)
    if s.success[0]:
        return canvas.finish(legend, f"arrived, SPL {s.spl[0]:.2f}", BRIGHT)
    return canvas.finish(legend, "stopped too far away" if s.env_terminated[0] else "out of time", CORAL)


class Drawing:
    def __init__(self, s: rules.Arrays, o: rules.Constants, plans: Sequence[FloorPlan]) -> None:
        self._s, self._o, self._plans = s, o, plans
        self._path: list[np.ndarray] = []

    def _begin(self) -> None:
        s, episode = self._s, int(self._s.episode[0])
        self._plan, self._path = self._plans[s.setting[episode, agent.MAP]], []
        start, goal = s.route[episode, [[agent.X, agent.Y], [agent.GOAL_X, agent.GOAL_Y]]]
        shortest = shortest_path(s, self._o, episode)
        self._shortest = rules.geodesic(s, self._o, episode, *start)
        self._map = map_around(self._plan, np.array([start, goal, *shortest]), WIDTH, [(self._plan.free, FREE)])
        mark_route(self._map, start, goal, shortest)

    def __call__(self) -> np.ndarray:
        s = self._s
        if s.time[0] == 0 or not self._path:
            self._begin()
        canvas, place = self._map.copy(), s.pose[0, : agent.HEADING].copy()
        self._path.append(place)
        reach = np.minimum(s.flight[0, scan.RUN] * self._plan.cell_size, self._o.max_depth)
        canvas.polygon([place, *(place + s.flight[0, : scan.RUN].T * reach[:, None])], BRIGHT, 0.12)
        return finish(canvas, s, self._path, self._shortest)
