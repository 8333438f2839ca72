"""How the agent moves through a building, and how far it is from its goal. The flat task's `agent.py` has the rest.

Axes: N envs, M scenes, E episodes. The arrays of all scenes lie end to end, and their indices count from the scene's
own start, which `layout` holds. Lengths are in metres and on the plan: the rise of a stair adds nothing.
"""

import math
from typing import NamedTuple

from surefoot.envs.batch import Array
from surefoot.tasks.pointnav.agent import (
    FIELD,
    FORWARD,
    GOAL_X,
    GOAL_Y,
    HEADING,
    HEADINGS,
    MAP,
    STOP,
    STRIDE,
    TOUCHING,
    TURN,
    X,
    Y,
    prefer,
    reward,
    score,
    stride_to,
    turn,
    turns_of,
)
from surefoot.tasks.pointnav3d.scenes.scene import INSIDE
from surefoot.tasks.pointnav3d.scenes.spans import NONE

FIRST_NODE, FIRST_BOX, FIRST_TRIANGLE = range(3)
START, GOAL = range(2)
EAST, NORTH, WEST, SOUTH = range(4)
"""The columns of `links`."""


class Arrays(NamedTuple):
    # The world, which never changes.
    layout: Array  # [M, 3] where a scene's nodes, boxes and triangles start
    cell: Array  # [nodes, 2]
    height: Array  # [nodes]
    links: Array  # [nodes, 4]
    boxes: Array  # [boxes, 2, 3]
    branches: Array  # [boxes, 2]
    triangles: Array  # [triangles, 3, 3]
    fields: Array  # [goals * nodes] geodesic distances, inf where there is no path
    route: Array  # [E, 5] start and goal
    setting: Array  # [E, 2] the scene, and where the goal's field starts
    ends: Array  # [E, 2] the nodes of the start and the goal
    probes: Array  # [3, probes] where the trail is read
    # The state, which is always finite.
    episode: Array  # [N]
    begun: Array  # [N] episodes so far
    pose: Array  # [N, 3]
    node: Array  # [N] the one in whose cell the agent stands
    time: Array  # [N]
    travelled: Array  # [N]
    bumps: Array  # [N]
    crumbs: Array  # [N, crumbs, 2] the trail
    marks: Array  # [N, side, side] the obstacles that were seen nearby
    stepped: Array  # [N, 2] the episode and time of the last step, which outlive a reset
    streams: Array
    # Room to work in.
    reached: Array  # [N, cells] the nodes that a blocked stride may end on
    tiles: Array  # [N, 1, tiles, tiles] how many triangles each tile of the image has had to look at
    waiting: Array  # [N, tiles, tiles, depth] the boxes that wait to be drawn there
    # The contract.
    depth: Array  # [N, 1, rows, columns, 1]
    action: Array
    observation: Array
    reward: Array
    terminated: Array
    truncated: Array
    env_terminated: Array
    env_truncated: Array
    success: Array
    spl: Array
    soft_spl: Array
    distance_to_goal: Array
    collisions: Array


class Constants(NamedTuple):
    cell_size: float
    episode_length: int
    success_distance: float
    success_reward: float
    slack: float
    max_depth: float
    camera_height: float
    focal_length: float  # in pixels
    head_height: float
    step_height: float
    in_order: bool


def first_node(s: Arrays, episode: int) -> int:
    return s.layout[s.setting[episode, MAP], FIRST_NODE]


def feet(s: Arrays, e: int) -> float:
    """The height of the ground under the agent."""
    return float(s.height[first_node(s, s.episode[e]) + s.node[e]])


def offset(s: Arrays, o: Constants, at: int, x: float, y: float) -> tuple[float, float]:
    """From the middle of the cell in row `at` to (x, y), in cells."""
    return x / o.cell_size - s.cell[at, X] - 0.5, y / o.cell_size - s.cell[at, Y] - 0.5


def rise(s: Arrays, field: int, at: int, node: int, side: int, cells: float) -> float:
    """By how much a field grows over so many `cells` from a node toward a `side`. They may be negative."""
    if cells < 0:
        side, cells = (side + 2) % 4, -cells
    ahead, behind, here = s.links[at, side], s.links[at, (side + 2) % 4], float(s.fields[field + node])
    if ahead != NONE:
        return cells * (float(s.fields[field + ahead]) - here)
    return 0.0 if behind == NONE else cells * (here - float(s.fields[field + behind]))


def geodesic(s: Arrays, o: Constants, episode: int, node: int, x: float, y: float) -> float:
    """The length of the shortest path to the goal from (x, y) in the cell of `node`, or inf."""
    field, at = s.setting[episode, FIELD], first_node(s, episode) + node
    here = float(s.fields[field + node])
    if here == math.inf:  # Its slope would be inf - inf.
        return math.inf
    if here < max(2 * o.cell_size, STRIDE):  # Interpolation would round off the tip of the cone.
        return math.hypot(s.route[episode, GOAL_X] - x, s.route[episode, GOAL_Y] - y)
    east, north = offset(s, o, at, x, y)
    return here + rise(s, field, at, node, EAST, east) + rise(s, field, at, node, NORTH, north)


def walk(s: Arrays, o: Constants, first: int, node: int, x: float, y: float, dx: float, dy: float) -> int:
    """The node at (x + dx, y + dy), or NONE if the straight line there leaves the walkable area."""
    while node != NONE:
        east, north = offset(s, o, first + node, x + dx, y + dy)
        # How far the line goes beyond this cell on each axis. A line along a cell's edge stays on its own side.
        over_x = east - 0.5 if dx > 0 else -east - 0.5
        over_y = north - 0.5 if dy > 0 else -north - 0.5
        if over_x <= 0 and over_y <= 0:
            break
        if over_y <= 0 or (over_x > 0 and over_x * abs(dy) > over_y * abs(dx)):
            node = int(s.links[first + node, EAST if dx > 0 else WEST])
        else:
            node = int(s.links[first + node, NORTH if dy > 0 else SOUTH])
    return node


def nearest_in(s: Arrays, o: Constants, at: int, x: float, y: float) -> tuple[float, float]:
    """The point of the cell in row `at` that is nearest to (x, y)."""
    east, north = offset(s, o, at, x, y)
    east, north = min(max(east, -INSIDE), INSIDE), min(max(north, -INSIDE), INSIDE)
    return (s.cell[at, X] + 0.5 + east) * o.cell_size, (s.cell[at, Y] + 0.5 + north) * o.cell_size


def is_reached(s: Arrays, e: int, count: int, node: int) -> bool:
    index = count - 1
    while index >= 0 and s.reached[e, index] != node:
        index -= 1
    return index >= 0


def slide(s: Arrays, o: Constants, e: int, heading: float) -> tuple[int, float, float]:
    """Where a stride ends. If it is blocked, that is the nearest point to its aim that the agent can get to.

    As in Detour, which Habitat uses, the search keeps to the circle that has the stride as its diameter. It goes
    one cell further, or a slanting wall's jagged edge would catch the agent.
    """
    first, node, x, y = first_node(s, s.episode[e]), int(s.node[e]), s.pose[e, X], s.pose[e, Y]
    dx, dy = STRIDE * math.cos(heading), STRIDE * math.sin(heading)
    end = walk(s, o, first, node, x, y, dx, dy)
    if end != NONE:
        return end, x + dx, y + dy
    end, end_x, end_y, least = node, x, y, STRIDE**2
    s.reached[e, 0], searched, count = node, 0, 1
    while searched < count:
        node, searched = int(s.reached[e, searched]), searched + 1
        near_x, near_y = nearest_in(s, o, first + node, x + dx, y + dy)
        short = (x + dx - near_x) ** 2 + (y + dy - near_y) ** 2
        if short < least and (near_x - x) ** 2 + (near_y - y) ** 2 <= (STRIDE + TOUCHING) ** 2:
            end, end_x, end_y, least = node, near_x, near_y, short
        for side in range(4):
            other = s.links[first + node, side]
            if other == NONE or count == s.reached.shape[1] or is_reached(s, e, count, other):
                continue
            near_x, near_y = nearest_in(s, o, first + other, x + dx / 2, y + dy / 2)
            if (x + dx / 2 - near_x) ** 2 + (y + dy / 2 - near_y) ** 2 <= (STRIDE / 2 + o.cell_size) ** 2:
                s.reached[e, count], count = other, count + 1
    return end, end_x, end_y


def stand(s: Arrays, o: Constants, e: int) -> None:
    s.node[e] = s.ends[s.episode[e], START]


def shortest(s: Arrays, o: Constants, episode: int) -> float:
    return geodesic(s, o, episode, s.ends[episode, START], s.route[episode, X], s.route[episode, Y])


def act(s: Arrays, o: Constants, e: int) -> None:
    episode = s.episode[e]
    before = after = geodesic(s, o, episode, s.node[e], s.pose[e, X], s.pose[e, Y])
    turn(s, e)
    if s.action[e, 0, 0] == FORWARD:
        s.node[e], x, y = slide(s, o, e, s.pose[e, HEADING])
        stride_to(s, e, x, y)
        after = geodesic(s, o, episode, s.node[e], x, y)
    if reward(s, o, e, before, after):
        score(s, o, e, shortest(s, o, episode), after)


def follow(s: Arrays, o: Constants, e: int) -> None:
    """The scripted player, which knows the building: face the way in which a stride gains most, and take it."""
    episode = s.episode[e]
    here = geodesic(s, o, episode, s.node[e], s.pose[e, X], s.pose[e, Y])
    action, best = STOP, 0.0
    attempts = HEADINGS if o.success_distance <= here < math.inf else 0
    for attempt in range(attempts):
        node, x, y = slide(s, o, e, s.pose[e, HEADING] + turns_of(attempt) * TURN)
        action, best = prefer(action, best, turns_of(attempt), here - geodesic(s, o, episode, node, x, y))
        if best > 0.98 * STRIDE:
            break
    s.action[e, 0, 0] = action
