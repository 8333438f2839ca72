"""What a player observes: the reference's rays, or a compact list. Both look the same from either end of the pitch."""

import math

from surefoot.tasks.soccer.pitch import BACK_NET, HALF_LENGTH, HALF_WIDTH, TINY, cast_at_disc, cast_at_edge, length
from surefoot.tasks.soccer.rules import (
    BALL,
    BALL_RADIUS,
    BODIES,
    PLAYER_RADIUS,
    TEAM_SIZE,
    Arrays,
    Constants,
    attack_sign,
    own_frame,
    teammate,
    to_ball,
)

FRONT_DEGREES = (0, -12, 12, -24, 24, -36, 36, -48, 48, -60, 60)
BACK_DEGREES = (180, 135, 225)
"""Anticlockwise from the heading: each sensor's centre, then its right and left, outwards."""
FRONT_RAYS, BACK_RAYS = len(FRONT_DEGREES), len(BACK_DEGREES)
SEES_BALL, SEES_OWN_GOAL, SEES_OTHER_GOAL, SEES_WALL, SEES_TEAMMATE, SEES_OPPONENT, MISSED, FRACTION = range(8)
RAY_SIZE, FRAMES = 8, 3
FRONT_SIZE, BACK_SIZE = FRAMES * FRONT_RAYS * RAY_SIZE, FRAMES * BACK_RAYS * RAY_SIZE
RAY_LENGTH, RAY_RADIUS, RAY_HEIGHT = 20.0, 0.5, PLAYER_RADIUS + 0.5
# A ray is a sphere that passes above the bodies' centres, so on the plane it reaches less than the sum of the radii.
PLAYER_REACH = math.sqrt((RAY_RADIUS + PLAYER_RADIUS) ** 2 - (RAY_HEIGHT - PLAYER_RADIUS) ** 2)
BALL_REACH = math.sqrt((RAY_RADIUS + BALL_RADIUS) ** 2 - (RAY_HEIGHT - BALL_RADIUS) ** 2)

COMPACT_SIZE = 48
DISTANCE_SCALE, SPEED_SCALE, NEAR = 8.0, 15.0, 2.0


def cast(s: Arrays, e: int, a: int, ray: int) -> tuple[int, float]:
    """What a ray meets first, and how far away."""
    cos, sin = s.rays[ray, 0], s.rays[ray, 1]
    dx, dz = s.cos[e, a] * cos - s.sin[e, a] * sin, s.sin[e, a] * cos + s.cos[e, a] * sin
    nearest, end = cast_at_edge(s.x[e, a], s.z[e, a], dx, dz, RAY_RADIUS)
    seen = SEES_WALL if end == 0 else SEES_OTHER_GOAL if end == attack_sign(a) else SEES_OWN_GOAL
    for b in range(BODIES):  # The player's own disc is never ahead of it.
        reach = BALL_REACH if b == BALL else PLAYER_REACH
        distance = cast_at_disc(s.x[e, b] - s.x[e, a], s.z[e, b] - s.z[e, a], dx, dz, reach)
        if distance < nearest:
            nearest, seen = distance, SEES_BALL if b == BALL else SEES_TEAMMATE if b == teammate(a) else SEES_OPPONENT
    return (seen, nearest) if nearest <= RAY_LENGTH else (MISSED, RAY_LENGTH)


def scan(s: Arrays, e: int, a: int, start: int, first_ray: int, rays: int) -> None:
    """Add a frame to one sensor's stack, oldest first. Frames from before the kick-off are zeros."""
    row, frame = s.observation[e, a], rays * RAY_SIZE
    newest = start + (FRAMES - 1) * frame
    for i in range(start, newest):
        row[i] = row[i + frame] if s.ticks[e] > 0 else 0.0
    for ray in range(rays):
        seen, distance = cast(s, e, a, first_ray + ray)
        for kind in range(FRACTION):
            row[newest + ray * RAY_SIZE + kind] = 1.0 if kind == seen else 0.0
        row[newest + ray * RAY_SIZE + FRACTION] = distance / RAY_LENGTH


def observe_rays(s: Arrays, o: Constants, e: int, a: int) -> None:
    scan(s, e, a, 0, 0, FRONT_RAYS)
    scan(s, e, a, FRONT_SIZE, FRONT_RAYS, BACK_RAYS)


def put(s: Arrays, e: int, a: int, i: int, first: float, second: float) -> int:
    s.observation[e, a, i], s.observation[e, a, i + 1] = first, second
    return i + 2


def put_in_own_frame(s: Arrays, e: int, a: int, i: int, x: float, z: float, scale: float) -> int:
    ahead, left = own_frame(s, e, a, x, z)
    return put(s, e, a, i, ahead / scale, left / scale)


def put_player(s: Arrays, e: int, a: int, i: int, b: int) -> int:
    dx, dz = s.x[e, b] - s.x[e, a], s.z[e, b] - s.z[e, a]
    i = put_in_own_frame(s, e, a, i, dx, dz, DISTANCE_SCALE)
    i = put_in_own_frame(s, e, a, i, s.vx[e, b], s.vz[e, b], SPEED_SCALE)
    i = put_in_own_frame(s, e, a, i, s.cos[e, b], s.sin[e, b], 1.0)
    return put(s, e, a, i, to_ball(s, e, b) / DISTANCE_SCALE, attack_sign(a) * s.x[e, b] / HALF_LENGTH)


def observe_compact(s: Arrays, o: Constants, e: int, a: int) -> None:
    side, x, z = attack_sign(a), s.x[e, a], s.z[e, a]
    i = put(s, e, a, 0, side * x / HALF_LENGTH, side * z / HALF_WIDTH)
    i = put(s, e, a, i, side * s.cos[e, a], side * s.sin[e, a])
    i = put_in_own_frame(s, e, a, i, s.vx[e, a], s.vz[e, a], SPEED_SCALE)
    i = put_in_own_frame(s, e, a, i, side * BACK_NET - x, -z, HALF_LENGTH)

    ball_x, ball_z, distance = s.x[e, BALL], s.z[e, BALL], to_ball(s, e, a) + TINY
    dx, dz = ball_x - x, ball_z - z
    i = put(s, e, a, i, side * ball_x / HALF_LENGTH, side * ball_z / HALF_WIDTH)
    i = put(s, e, a, i, side * s.vx[e, BALL] / SPEED_SCALE, side * s.vz[e, BALL] / SPEED_SCALE)
    i = put_in_own_frame(s, e, a, i, dx, dz, DISTANCE_SCALE)
    i = put_in_own_frame(s, e, a, i, dx, dz, distance)
    i = put_in_own_frame(s, e, a, i, s.vx[e, BALL], s.vz[e, BALL], SPEED_SCALE)
    i = put(s, e, a, i, distance / DISTANCE_SCALE, NEAR / (NEAR + distance))
    # Where a kick from here would send the ball: the cosine and sine of its angle to the line from ball to goal.
    goal_x, goal_z = side * BACK_NET - ball_x, -ball_z
    both = distance * (length(goal_x, goal_z) + TINY)
    i = put(s, e, a, i, (dx * goal_x + dz * goal_z) / both, (dz * goal_x - dx * goal_z) / both)
    i = put(s, e, a, i, 1.0 if distance <= to_ball(s, e, teammate(a)) else 0.0, s.ticks[e] / o.max_ticks)

    opponent = TEAM_SIZE if a < TEAM_SIZE else 0
    if to_ball(s, e, teammate(opponent)) < to_ball(s, e, opponent):
        opponent = teammate(opponent)
    i = put_player(s, e, a, i, teammate(a))
    i = put_player(s, e, a, i, opponent)
    put_player(s, e, a, i, teammate(opponent))
