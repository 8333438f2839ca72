"""The rules that the flat task and the 3D one share: Habitat's actions, goal sensor, reward and scores.

They are after Savva et al. 2019. Lengths are in metres, and angles run anticlockwise.
"""

import math
from typing import Any

from surefoot.envs.kernels.streams import below

Arrays = Any
"""Those of either task. These rules read only the fields that both have."""
Constants = Any

STOP, FORWARD, LEFT, RIGHT = range(4)
STRIDE = 0.25
HEADINGS = 36
TURN = math.tau / HEADINGS

X, Y, HEADING, GOAL_X, GOAL_Y = range(5)
"""The columns of `pose` (the first three) and of `route`."""
MAP, FIELD = range(2)
"""The first columns of `setting`."""
# The columns of an observation.
DISTANCE, BEARING, BEARING_COS, BEARING_SIN, LOG_DISTANCE, NEARNESS, BLOCKED, LAST_ACTION = range(8)
DEPTH = LAST_ACTION + 3

TOUCHING = 1e-4
"""Lengths that differ by less count as equal."""
LOG_SPAN = 50.0
"""A range from 0 to 1 is given to a network as log(1 + LOG_SPAN * range), scaled to the same bounds."""


def begin(s: Arrays, o: Constants, e: int) -> None:
    """Evaluation deals the episodes out in turn, so that it repeats none before it has played all."""
    episodes = s.route.shape[0]
    episode = (e + s.begun[e] * s.begun.shape[0]) % episodes if o.in_order else below(s.streams, e, episodes)
    s.episode[e] = episode
    s.begun[e] += 1
    s.time[e] = s.bumps[e] = 0
    s.travelled[e] = 0.0
    for i in range(3):
        s.pose[e, i] = s.route[episode, i]
    for i in range(BLOCKED, DEPTH):
        s.observation[e, 0, i] = 0.0


def turn(s: Arrays, e: int) -> None:
    """The first part of every step. A stride, if there is one, comes next."""
    action = s.action[e, 0, 0]
    if action >= LEFT:
        s.pose[e, HEADING] += TURN if action == LEFT else -TURN
    s.observation[e, 0, BLOCKED] = 0.0
    for i in range(3):
        s.observation[e, 0, LAST_ACTION + i] = 1.0 if action == FORWARD + i else 0.0


def stride_to(s: Arrays, e: int, x: float, y: float) -> None:
    moved = math.hypot(x - s.pose[e, X], y - s.pose[e, Y])
    s.pose[e, X], s.pose[e, Y] = x, y
    s.travelled[e] += moved
    if moved < STRIDE - TOUCHING:
        s.observation[e, 0, BLOCKED] = 1 - moved / STRIDE
        s.bumps[e] += 1


def succeeds(s: Arrays, o: Constants, e: int, distance: float) -> float:
    return 1.0 if s.action[e, 0, 0] == STOP and distance < o.success_distance else 0.0


def reward(s: Arrays, o: Constants, e: int, before: float, after: float) -> bool:
    """Pay for a step between two geodesic distances to the goal, and say whether it ends the episode."""
    stops = s.action[e, 0, 0] == STOP
    s.time[e] += 1
    s.stepped[e, 0], s.stepped[e, 1] = s.episode[e], s.time[e]
    success = succeeds(s, o, e, after)
    # With no path to the goal this is inf - inf. It is left so, for the guard to report.
    s.reward[e, 0] = before - after - o.slack + success * o.success_reward
    s.terminated[e, 0] = s.env_terminated[e] = stops
    s.truncated[e, 0] = s.env_truncated[e] = not stops and s.time[e] >= o.episode_length
    return s.env_terminated[e] or s.env_truncated[e]


def score(s: Arrays, o: Constants, e: int, shortest: float, distance: float) -> None:
    """SPL (Anderson et al. 2018), and SoftSPL, which puts progress in the place of success."""
    success = succeeds(s, o, e, distance)
    s.success[e] = success
    s.collisions[e] = s.bumps[e]
    s.distance_to_goal[e] = distance if distance < math.inf else math.nan
    s.spl[e] = s.soft_spl[e] = math.nan  # An episode of zero or infinite length has no such figure.
    if 0 < shortest < math.inf:
        efficiency = shortest / max(shortest, s.travelled[e])
        s.spl[e] = success * efficiency
        s.soft_spl[e] = max(0.0, 1 - distance / shortest) * efficiency


def observe(s: Arrays, o: Constants, e: int) -> None:
    episode, x, y = s.episode[e], s.pose[e, X], s.pose[e, Y]
    cos, sin = math.cos(s.pose[e, HEADING]), math.sin(s.pose[e, HEADING])
    dx, dy = s.route[episode, GOAL_X] - x, s.route[episode, GOAL_Y] - y
    distance, bearing = math.hypot(dx, dy), math.atan2(dy * cos - dx * sin, dx * cos + dy * sin)
    s.observation[e, 0, DISTANCE] = distance
    s.observation[e, 0, BEARING] = bearing
    s.observation[e, 0, BEARING_COS] = math.cos(bearing)
    s.observation[e, 0, BEARING_SIN] = math.sin(bearing)
    s.observation[e, 0, LOG_DISTANCE] = math.log(1 + distance)
    s.observation[e, 0, NEARNESS] = math.exp(-distance / STRIDE)


def turns_of(attempt: int) -> int:
    """The order in which a scripted player tries the headings: 0, 1, -1, 2, -2 and so on, in turns to the left."""
    return (attempt + 1) // 2 * (1 if attempt % 2 else -1)


def prefer(action: int, best: float, turns: int, gain: float) -> tuple[int, float]:
    """A scripted player's choice so far and its gain, once it has tried a stride after so many `turns`."""
    # A turn costs a step, so it must be worth a little.
    if gain > best + (0.0 if action == STOP else 0.02 * best):
        return FORWARD if turns == 0 else LEFT if turns > 0 else RIGHT, gain
    return action, best
