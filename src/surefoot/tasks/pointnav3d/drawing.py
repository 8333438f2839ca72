"""A picture of what the agent sees, beside a plan of its storey with its path and the shortest one."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from surefoot.envs.canvas import BACKGROUND, BRIGHT, FLOOR, HEADER, LINE, MARGIN, Canvas
from surefoot.tasks.pointnav import agent
from surefoot.tasks.pointnav.drawing import FREE, finish, map_around, mark_route
from surefoot.tasks.pointnav.maps import FloorPlan
from surefoot.tasks.pointnav3d import rules
from surefoot.tasks.pointnav3d.scenes.scene import Scene
from surefoot.tasks.pointnav3d.scenes.spans import NONE

PLAN_WIDTH = 424
"""With the view beside it, the picture is just narrow enough for a GIF to take it as it is."""
STOREY = 1.0
"""Metres above and below the agent that the plan shows. It is drawn again once the agent has climbed half of that."""
STEP = 0.08
"""Metres. Ground that is further above or below most of the storey is drawn lighter."""
RAISED = (72, 90, 116)
SHADES = 32
"""Of depth, so that a GIF's palette has colours left for the plan."""
SIGHT = 1.5
"""Metres: the length of the wedge that shows the field of view."""


def shortest_path(s: rules.Arrays, o: rules.Constants, scene: Scene, episode: int) -> np.ndarray:
    """[K, 2] from the start to the goal: downhill in the goal's distance field, then pulled taut. Empty if none."""
    if rules.shortest(s, o, episode) == math.inf:
        return np.empty((0, 2))
    field, first = s.fields[s.setting[episode, agent.FIELD] :], rules.first_node(s, episode)
    start, goal = s.route[episode, [[agent.X, agent.Y], [agent.GOAL_X, agent.GOAL_Y]]]

    def lowest_beside(node: int) -> int:
        return min((other for other in scene.ground.links[node] if other != NONE), key=field.__getitem__, default=node)

    def in_sight(node: int, other: int) -> bool:
        here, there = scene.position(np.array([node, other]))
        return bool(rules.walk(s, o, first, node, *here, *(there - here)) == other)

    walk = [s.ends[episode, rules.START]]
    while field[lower := lowest_beside(walk[-1])] < field[walk[-1]]:
        walk.append(lower)
    corners = walk[:1]
    for before, node in itertools.pairwise(walk[::2]):
        if not in_sight(corners[-1], node):
            corners.append(before)
    return np.array([start, *scene.position(np.array(corners[1:], int)), goal])


def _plan(scene: Scene, height: float, points: np.ndarray) -> Canvas:
    """The storey at a `height`, around `points` [K, 2]."""
    cell, heights = scene.ground.cell, scene.ground.height
    on_storey = np.abs(heights - height) <= STOREY
    on_a_step = on_storey & (np.abs(heights - np.median(heights[on_storey])) > STEP)
    free, raised = np.zeros((2, *cell.max(0)[::-1] + 2), bool)
    free[cell[on_storey, 1], cell[on_storey, 0]] = raised[cell[on_a_step, 1], cell[on_a_step, 0]] = True
    return map_around(
        FloorPlan(scene.name, free, scene.cell_size), points, PLAN_WIDTH, [(free, FREE), (raised, RAISED)]
    )


def _view(depth: np.ndarray, side: int) -> np.ndarray:
    """[side, side, 3] the pixels that the agent gets: bright if near, and as the background where nothing is hit."""
    far = np.round(np.log1p(20 * depth) / math.log(21) * SHADES) / SHADES
    colours = np.stack(
        [np.interp(far, (0, 0.8, 1), shades) for shades in zip(BRIGHT, LINE, FLOOR, strict=True)], axis=-1
    )
    colours[depth == 0] = BACKGROUND
    return np.asarray(Image.fromarray(colours.astype(np.uint8)).resize((side, side), Image.Resampling.NEAREST))


class Drawing:
    def __init__(self, s: rules.Arrays, o: rules.Constants, scenes: Sequence[Scene], *, is_blind: bool) -> None:
        self._s, self._o, self._scenes, self._is_blind = s, o, scenes, is_blind
        self._path: list[np.ndarray] = []
        self._height = math.inf

    def _begin(self) -> None:
        s, episode = self._s, int(self._s.episode[0])
        self._scene, self._path, self._height = self._scenes[s.setting[episode, agent.MAP]], [], math.inf
        self._ends = s.route[episode, [[agent.X, agent.Y], [agent.GOAL_X, agent.GOAL_Y]]]
        self._shortest = shortest_path(s, self._o, self._scene, episode)

    def __call__(self) -> np.ndarray:
        s, o = self._s, self._o
        if s.time[0] == 0 or not self._path:
            self._begin()
        if abs(rules.feet(s, 0) - self._height) > STOREY / 2:
            self._height = rules.feet(s, 0)
            self._map = _plan(self._scene, self._height, np.array([*self._ends, *self._shortest]))
            mark_route(self._map, self._ends[0], self._ends[1], self._shortest)
        canvas, place, heading = self._map.copy(), s.pose[0, : agent.HEADING].copy(), s.pose[0, agent.HEADING]
        self._path.append(place)
        if not self._is_blind:
            angles = heading + np.linspace(-1, 1, 9) * math.atan(s.depth.shape[3] / 2 / o.focal_length)
            canvas.polygon([place, *(place + SIGHT * np.column_stack([np.cos(angles), np.sin(angles)]))], BRIGHT, 0.12)
        plan = finish(canvas, s, self._path, rules.shortest(s, o, int(s.episode[0])))
        if self._is_blind:
            return plan
        side = len(plan) - 2 * MARGIN - HEADER
        beside = np.full((len(plan), MARGIN + side, 3), BACKGROUND, np.uint8)
        beside[MARGIN + HEADER : -MARGIN, MARGIN:] = _view(s.depth[0, 0, :, :, 0], side)
        return np.hstack([beside, plan])
