"""The rules of soccer. Bodies 0 and 1 are blue and attack +x, 2 and 3 are purple, and body 4 is the ball."""

import math
from typing import NamedTuple

from surefoot.envs.batch import DRAW, Array
from surefoot.envs.kernels.streams import uniform
from surefoot.tasks.soccer.pitch import (
    BACK_NET,
    HALF_LENGTH,
    HALF_WIDTH,
    TINY,
    length,
    nearest_at_post,
    sign,
    touches_net,
)

BLUE, PURPLE = range(2)
TEAM_SIZE, PLAYERS, BALL, BODIES = 2, 4, 4, 5
RUN, SIDESTEP, TURN = range(3)
"""The action's branches. In each, 0 does nothing."""
FORWARD, BACK = 1, 2
STEP_RIGHT, STEP_LEFT = 1, 2
TURN_LEFT, TURN_RIGHT = 1, 2

TICK, TICKS_PER_STEP = 0.02, 5
PLAYER_RADIUS, PLAYER_MASS, PLAYER_DRAG = 0.5, 50.0, 3.0
BALL_RADIUS, BALL_MASS, BALL_DRAG = 0.624, 3.0, 1.0
BALL_BOUNCE = 0.8
CONTACT = 1e-6
"""A ball that a wall has just stopped lies at its radius from it, give or take this much rounding."""
RUN_PUSH, SIDESTEP_PUSH = 2.0, 0.6
TURN_PER_TICK = math.radians(2)
KICK_SPEED = 2000 * TICK / BALL_MASS
TOUCH_REWARD = 0.2
START_X, START_Z, PLAYER_SPREAD, BALL_SPREAD, HEADING_SPREAD = 8.19, 1.2, 5.0, 2.5, math.radians(10)


class Arrays(NamedTuple):
    x: Array  # [N, BODIES], like the next three
    z: Array
    vx: Array
    vz: Array
    heading: Array  # [N, PLAYERS] anticlockwise from +x
    cos: Array
    sin: Array
    touching: Array  # [N, PLAYERS] was in contact with the ball in the last tick
    ticks: Array  # [N]
    touches: Array  # [N] so far in this game
    rays: Array  # [rays, 2] cosine and sine of each ray's angle to the heading
    streams: Array
    action: Array
    observation: Array
    reward: Array
    team_reward: Array
    terminated: Array
    truncated: Array
    env_terminated: Array
    env_truncated: Array
    winner: Array
    touches_metric: Array


class Constants(NamedTuple):
    max_ticks: int
    ball_touch: float
    ball_progress: float
    ball_approach: float


def attack_sign(a: int) -> float:
    """The sign of x at the goal that player `a` attacks."""
    return 1.0 if a < TEAM_SIZE else -1.0


def teammate(a: int) -> int:
    return a ^ 1


def to_ball(s: Arrays, e: int, a: int) -> float:
    return length(s.x[e, BALL] - s.x[e, a], s.z[e, BALL] - s.z[e, a])


def own_frame(s: Arrays, e: int, a: int, x: float, z: float) -> tuple[float, float]:
    """A vector as its parts ahead of player `a` and to its left."""
    return x * s.cos[e, a] + z * s.sin[e, a], z * s.cos[e, a] - x * s.sin[e, a]


def face(s: Arrays, e: int, a: int, heading: float) -> None:
    s.heading[e, a], s.cos[e, a], s.sin[e, a] = heading, math.cos(heading), math.sin(heading)


def kick_off(s: Arrays, o: Constants, e: int) -> None:
    s.ticks[e], s.touches[e] = 0, 0
    for a in range(PLAYERS):
        s.x[e, a] = -attack_sign(a) * START_X + uniform(s.streams, e, -PLAYER_SPREAD, PLAYER_SPREAD)
        s.z[e, a] = attack_sign(a) * (START_Z if a % 2 == 0 else -START_Z)
        face(s, e, a, (0.0 if a < TEAM_SIZE else math.pi) + uniform(s.streams, e, -HEADING_SPREAD, HEADING_SPREAD))
        s.touching[e, a] = False
    s.x[e, BALL] = uniform(s.streams, e, -BALL_SPREAD, BALL_SPREAD)
    s.z[e, BALL] = uniform(s.streams, e, -BALL_SPREAD, BALL_SPREAD)
    for body in range(BODIES):
        s.vx[e, body], s.vz[e, body] = 0.0, 0.0


def push(run: int, sidestep: int) -> tuple[float, float]:
    """What a tick adds to a player's speed, ahead and to the left. A sidestep replaces the run."""
    if sidestep != 0:
        return 0.0, SIDESTEP_PUSH if sidestep == STEP_LEFT else -SIDESTEP_PUSH
    if run != 0:
        return RUN_PUSH if run == FORWARD else -RUN_PUSH, 0.0
    return 0.0, 0.0


def drive(s: Arrays, e: int, a: int) -> None:
    ahead, left = push(s.action[e, a, RUN], s.action[e, a, SIDESTEP])
    kept = 1 - PLAYER_DRAG * TICK
    s.vx[e, a] = (s.vx[e, a] + ahead * s.cos[e, a] - left * s.sin[e, a]) * kept
    s.vz[e, a] = (s.vz[e, a] + ahead * s.sin[e, a] + left * s.cos[e, a]) * kept
    if s.action[e, a, TURN] != 0:
        face(s, e, a, s.heading[e, a] + (TURN_PER_TICK if s.action[e, a, TURN] == TURN_LEFT else -TURN_PER_TICK))


def time_to_contact(s: Arrays, e: int, a: int, b: int, reach: float) -> float:
    """When two bodies come within `reach`. Testing only for overlap would let a fast ball pass through a player."""
    dx, dz, vx, vz = s.x[e, b] - s.x[e, a], s.z[e, b] - s.z[e, a], s.vx[e, b] - s.vx[e, a], s.vz[e, b] - s.vz[e, a]
    gap, closing = dx * dx + dz * dz - reach * reach, -(dx * vx + dz * vz)
    if gap <= 0:
        return 0.0
    discriminant = closing * closing - (vx * vx + vz * vz) * gap
    if closing <= 0 or discriminant <= 0:
        return math.inf
    return gap / (closing + math.sqrt(discriminant))


def deflect(s: Arrays, e: int, body: int, nx: float, nz: float, speed: float, shift: float, when: float) -> None:
    """Add `speed` along (nx, nz) at the time `when` into this tick, and move the body by `shift` that way."""
    s.vx[e, body] += speed * nx
    s.vz[e, body] += speed * nz
    # The whole tick is about to be run at the new velocity, so take back the part before the contact.
    s.x[e, body] += (shift - speed * when) * nx
    s.z[e, body] += (shift - speed * when) * nz


def collide(s: Arrays, e: int, a: int, b: int, kick: float) -> bool:
    """Bounce player `a` off body `b`, which also gains the speed `kick`, if they meet in this tick."""
    reach = PLAYER_RADIUS + (BALL_RADIUS if b == BALL else PLAYER_RADIUS)
    when = time_to_contact(s, e, a, b, reach)
    if when > TICK:
        return False
    vx, vz = s.vx[e, b] - s.vx[e, a], s.vz[e, b] - s.vz[e, a]
    dx, dz = s.x[e, b] - s.x[e, a] + vx * when, s.z[e, b] - s.z[e, a] + vz * when
    distance = length(dx, dz) + TINY
    nx, nz, overlap = dx / distance, dz / distance, max(0.0, reach - distance)
    rebound = max(0.0, -(vx * nx + vz * nz)) * (1 + BALL_BOUNCE if b == BALL else 1.0)
    share = PLAYER_MASS / (PLAYER_MASS + BALL_MASS) if b == BALL else 0.5
    deflect(s, e, b, nx, nz, share * rebound + kick, share * overlap, when)
    deflect(s, e, a, -nx, -nz, (1 - share) * rebound, (1 - share) * overlap, when)
    return True


def meet_ball(s: Arrays, o: Constants, e: int, a: int) -> None:
    kicks = s.action[e, a, RUN] == FORWARD and not s.touching[e, a]
    touching = collide(s, e, a, BALL, KICK_SPEED if kicks else 0.0)
    if touching and not s.touching[e, a]:
        s.reward[e, a] += TOUCH_REWARD * o.ball_touch
        s.touches[e] += 1
    s.touching[e, a] = touching


def meet_wall(s: Arrays, e: int, body: int, distance: float, nx: float, nz: float) -> None:
    """Keep a body off a wall that lies at `distance` from its centre along (nx, nz)."""
    overlap = (BALL_RADIUS if body == BALL else PLAYER_RADIUS) - distance
    if overlap > 0:
        speed = max(0.0, s.vx[e, body] * nx + s.vz[e, body] * nz)
        deflect(s, e, body, -nx, -nz, speed * (1 + BALL_BOUNCE if body == BALL else 1.0), overlap, 0.0)


def stay_on_pitch(s: Arrays, e: int, body: int) -> None:
    meet_wall(s, e, body, HALF_WIDTH - abs(s.z[e, body]), 0.0, sign(s.z[e, body]))
    meet_wall(s, e, body, BACK_NET - abs(s.x[e, body]), sign(s.x[e, body]), 0.0)
    distance, nx, nz = nearest_at_post(s.x[e, body], s.z[e, body])
    meet_wall(s, e, body, distance, nx, nz)


def tick(s: Arrays, o: Constants, e: int) -> bool:
    """Advance the physics by one tick, and say whether a goal was scored."""
    s.ticks[e] += 1
    s.vx[e, BALL] *= 1 - BALL_DRAG * TICK
    s.vz[e, BALL] *= 1 - BALL_DRAG * TICK
    for a in range(PLAYERS):
        drive(s, e, a)
        for b in range(a):
            collide(s, e, a, b, 0.0)
    for turn in range(PLAYERS):  # Whoever meets the ball last decides where it goes, so the teams take turns at that.
        meet_ball(s, o, e, (turn + TEAM_SIZE * s.ticks[e]) % PLAYERS)
    for body in range(BODIES):
        s.x[e, body] += s.vx[e, body] * TICK
        s.z[e, body] += s.vz[e, body] * TICK
        stay_on_pitch(s, e, body)
    # Only now: a fast ball overshoots into the cut corner, and for that moment lies beyond the goal line.
    return touches_net(s.x[e, BALL], s.z[e, BALL], BALL_RADIUS + CONTACT)


def potential(s: Arrays, o: Constants, e: int, team: int) -> float:
    """Shaping pays the change in this: the ball nearer the other goal than one's own, and a player near the ball."""
    first = team * TEAM_SIZE
    x, z = attack_sign(first) * s.x[e, BALL], s.z[e, BALL]
    progress = (length(BACK_NET + x, z) - length(BACK_NET - x, z)) / (2 * BACK_NET)
    nearest = min(to_ball(s, e, first), to_ball(s, e, teammate(first)))
    return o.ball_progress * progress - o.ball_approach * nearest / HALF_LENGTH


def play(s: Arrays, o: Constants, e: int) -> None:
    """One decision: five ticks of the same actions, or fewer if the game ends."""
    before = potential(s, o, e, BLUE), potential(s, o, e, PURPLE)
    for a in range(PLAYERS):
        s.reward[e, a] = 0.0
    scored = False
    for _ in range(min(TICKS_PER_STEP, max(1, o.max_ticks - s.ticks[e]))):
        scored = tick(s, o, e)
        if scored:
            break
    timed_out = not scored and s.ticks[e] >= o.max_ticks
    s.env_terminated[e], s.env_truncated[e] = scored, timed_out
    for a in range(PLAYERS):
        s.terminated[e, a], s.truncated[e, a] = scored, timed_out
    s.winner[e] = (BLUE if s.x[e, BALL] > 0 else PURPLE) if scored else DRAW
    s.touches_metric[e] = s.touches[e]
    for team in range(2):
        outcome = (1 - s.ticks[e] / o.max_ticks if s.winner[e] == team else -1.0) if scored else 0.0
        s.team_reward[e, team] = outcome + potential(s, o, e, team) - before[team]
