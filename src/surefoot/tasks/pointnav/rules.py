"""How the agent moves on a flat map, and how far it is from its goal. `agent.py` has the rest of the rules.

Axes: N envs, M maps, E episodes. The grids of all maps lie end to end in flat arrays; `terrain.py` explains them.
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

FIRST_CELL, CELL_COLUMNS, FIRST_POINT, POINT_COLUMNS = range(4)


class Arrays(NamedTuple):
    # The world, which never changes.
    layout: Array  # [M, 4] where a map's cells and lattice points start, and the lengths of their rows
    cell_size: Array  # [M]
    squares: Array  # [quadrants * cells]
    clearance: Array  # [lattice points]
    node_at: Array  # [lattice points] an index into a field, or -1
    fields: Array  # [goals * nodes] geodesic distances, inf where there is no path
    route: Array  # [E, 5] start and goal
    setting: Array  # [E, 2] the map, and where the goal's field starts
    rays: Array  # [rays, 2] the cosine and sine of each ray's angle to the heading
    probes: Array  # [3, probes] where the trail is read
    # The state, which is always finite.
    episode: Array  # [N]
    begun: Array  # [N] episodes so far
    pose: Array  # [N, 3]
    time: Array  # [N]
    travelled: Array  # [N]
    bumps: Array  # [N]
    crumbs: Array  # [N, crumbs, 2] the trail
    stepped: Array  # [N, 2] the episode and time of the last step, which outlive a reset
    streams: Array
    # Room for the scan to work in.
    flight: Array  # [N, rows, rays]
    square_at: Array  # [N, rays] an index into `squares`
    side: Array  # [N, rays]
    # The contract.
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
    agent_radius: float
    spacing: float
    episode_length: int
    success_distance: float
    success_reward: float
    slack: float
    max_depth: float
    log_depth: bool
    in_order: bool


def locate(s: Arrays, o: Constants, m: int, x: float, y: float) -> tuple[int, float, float]:
    """The lattice point below and left of (x, y) on map `m`, and the way from it to the next, 0 to 1, on each axis."""
    u, v = max(x / o.spacing - 0.5, 0.0), max(y / o.spacing - 0.5, 0.0)
    return s.layout[m, FIRST_POINT] + int(v) * s.layout[m, POINT_COLUMNS] + int(u), u - int(u), v - int(v)


def geodesic(s: Arrays, o: Constants, episode: int, x: float, y: float) -> float:
    """The length of the shortest path from (x, y) to the goal, or inf."""
    m = s.setting[episode, MAP]
    point, u, v = locate(s, o, m, x, y)
    blend = weights = 0.0
    for up in range(2):
        for right in range(2):
            node = s.node_at[point + up * s.layout[m, POINT_COLUMNS] + right]
            weight = (1 - abs(right - u)) * (1 - abs(up - v))
            if node >= 0 and weight > 0:  # 0 * inf would be NaN.
                blend += weight * float(s.fields[s.setting[episode, FIELD] + node])
                weights += weight
    if weights == 0:
        return math.inf
    if blend < 2 * o.spacing * weights:  # Blending would round off the tip of the cone.
        return math.hypot(s.route[episode, GOAL_X] - x, s.route[episode, GOAL_Y] - y)
    return blend / weights


def push_out(s: Arrays, o: Constants, m: int, x: float, y: float) -> tuple[float, float, bool]:
    """The nearest place to (x, y) at which the agent overlaps no wall, and whether there is one."""
    above = s.layout[m, POINT_COLUMNS]
    for _ in range(6):
        point, u, v = locate(s, o, m, x, y)
        low, high = s.clearance[point], s.clearance[point + above]
        low_slope, high_slope = s.clearance[point + 1] - low, s.clearance[point + above + 1] - high
        along_x = low_slope + v * (high_slope - low_slope)
        along_y = high + u * high_slope - (low + u * low_slope)
        overlap = o.agent_radius - (low + u * low_slope + v * along_y)
        if overlap < TOUCHING:
            return x, y, True
        steepness = along_x * along_x + along_y * along_y
        if steepness <= overlap * overlap:  # No way out within one spacing; on level ground it would be 1 / 0.
            break
        x += along_x * overlap * o.spacing / steepness
        y += along_y * overlap * o.spacing / steepness
    return x, y, False


def share_a_node(s: Arrays, m: int, point: int, other: int) -> bool:
    """Whether two squares of the lattice have a corner in common that the agent can stand on."""
    above = s.layout[m, POINT_COLUMNS]
    for corner in (point, point + 1, point + above, point + above + 1):
        if s.node_at[corner] >= 0 and (0 <= corner - other <= 1 or 0 <= corner - other - above <= 1):
            return True
    return False


def joined(s: Arrays, m: int, point: int, other: int) -> bool:
    """Whether two squares share a node, with each other or with a square between them."""
    if share_a_node(s, m, point, other):
        return True
    above = s.layout[m, POINT_COLUMNS]
    for between in (point - 1, point + 1, point - above, point + above):
        if share_a_node(s, m, point, between) and share_a_node(s, m, other, between):
            return True
    return False


def slide(s: Arrays, o: Constants, m: int, x: float, y: float, heading: float) -> tuple[float, float]:
    """Where one stride ends. The part of it that points into a wall is lost, and the part along the wall is kept."""
    pieces = int(2 * STRIDE / o.spacing + 0.99)
    piece = STRIDE / pieces
    dx, dy = piece * math.cos(heading), piece * math.sin(heading)
    from_x, from_y = x, y
    for _ in range(pieces):
        new_x, new_y, fits = push_out(s, o, m, x + dx, y + dy)
        if not fits or (new_x - from_x) ** 2 + (new_y - from_y) ** 2 > (STRIDE + TOUCHING) ** 2:
            break
        # Hopping over a gap that is too narrow could land where the distance to the goal is inf.
        if not joined(s, m, locate(s, o, m, x, y)[0], locate(s, o, m, new_x, new_y)[0]):
            break
        x, y = new_x, new_y
    return x, y


def act(s: Arrays, o: Constants, e: int) -> None:
    episode, x, y = s.episode[e], s.pose[e, X], s.pose[e, Y]
    before = after = geodesic(s, o, episode, x, y)
    turn(s, e)
    if s.action[e, 0, 0] == FORWARD and before < math.inf:  # From inside a wall, a stride could leave the map.
        x, y = slide(s, o, s.setting[episode, MAP], x, y, s.pose[e, HEADING])
        stride_to(s, e, x, y)
        after = geodesic(s, o, episode, x, y)
    if reward(s, o, e, before, after):
        score(s, o, e, geodesic(s, o, episode, s.route[episode, X], s.route[episode, Y]), after)


def follow(s: Arrays, o: Constants, e: int) -> None:
    """The scripted player, which knows the map: face the way in which a stride gains most, and take it."""
    episode, x, y = s.episode[e], s.pose[e, X], s.pose[e, Y]
    here = geodesic(s, o, episode, x, y)
    action, best = STOP, 0.0
    if o.success_distance <= here < math.inf:
        for attempt in range(HEADINGS):
            turns = turns_of(attempt)
            new_x, new_y = slide(s, o, s.setting[episode, MAP], x, y, s.pose[e, HEADING] + turns * TURN)
            action, best = prefer(action, best, turns, here - geodesic(s, o, episode, new_x, new_y))
            if best > 0.98 * STRIDE:
                break
    s.action[e, 0, 0] = action
