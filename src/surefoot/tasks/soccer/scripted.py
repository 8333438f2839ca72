"""A hand-coded team. The player better placed for the ball lines up behind it and shoots; the other guards the goal."""

import math

from surefoot.tasks.soccer.pitch import BACK_NET, HALF_LENGTH, HALF_WIDTH, TINY, length, sign
from surefoot.tasks.soccer.rules import (
    BACK,
    BALL,
    FORWARD,
    PLAYER_DRAG,
    PLAYER_RADIUS,
    RUN,
    SIDESTEP,
    STEP_LEFT,
    STEP_RIGHT,
    TICK,
    TICKS_PER_STEP,
    TURN,
    TURN_LEFT,
    TURN_PER_TICK,
    TURN_RIGHT,
    Arrays,
    Constants,
    attack_sign,
    own_frame,
    push,
    teammate,
    to_ball,
)

COAST = 1 / PLAYER_DRAG - TICK
"""A player that stops pushing slides on for its speed times this."""
LEAD = 0.2
"""Seconds by which the ball's motion is anticipated."""
RUN_UP = 2.5
"""How far behind the ball the striker lines up."""
BERTH = 2.2
"""How wide it passes the ball on its way back, so as not to score an own goal."""
SHOT_WIDTH = 0.8
"""It charges when its course passes this close to the spot that it wants to hit."""
GOAL_SIDE = 0.5
"""The cosine of the widest angle to the goal at which it shoots."""
GUARD_SHARE = 0.25
"""How far out the keeper stands, as a share of the way from its goal to the ball."""
CLEARING_RANGE = 5.0
WRONG_SIDE_COST = 8.0


def cost_to_strike(s: Arrays, e: int, a: int) -> float:
    beyond_ball = attack_sign(a) * (s.x[e, a] - s.x[e, BALL]) > 0
    return to_ball(s, e, a) + (WRONG_SIDE_COST if beyond_ball else 0.0)


def turn_toward(s: Arrays, e: int, a: int, x: float, z: float) -> None:
    ahead, left = own_frame(s, e, a, x, z)
    angle = math.atan2(left, ahead)
    close_enough = abs(angle) < TURN_PER_TICK * TICKS_PER_STEP / 2
    s.action[e, a, TURN] = 0 if close_enough else TURN_LEFT if angle > 0 else TURN_RIGHT


def go_to(s: Arrays, e: int, a: int, x: float, z: float) -> None:
    """Choose the push after which the player would slide to rest nearest to (x, z)."""
    z = sign(z) * min(abs(z), HALF_WIDTH - PLAYER_RADIUS)
    ahead, left = own_frame(s, e, a, x - s.x[e, a] - s.vx[e, a] * COAST, z - s.z[e, a] - s.vz[e, a] * COAST)
    run = FORWARD if ahead > 0 else BACK
    sidestep = STEP_LEFT if left > 0 else STEP_RIGHT
    slide = TICKS_PER_STEP * COAST
    after_run = length(ahead - push(run, 0)[0] * slide, left)
    after_sidestep = length(ahead, left - push(0, sidestep)[1] * slide)
    best = min(length(ahead, left), min(after_run, after_sidestep))  # CUDA's min takes only two numbers.
    s.action[e, a, RUN] = run if after_run == best else 0
    s.action[e, a, SIDESTEP] = sidestep if after_sidestep == best and after_run != best else 0


def charge(s: Arrays, e: int, a: int, dx: float, dz: float) -> None:
    """Run at the spot (dx, dz) from the player if it is straight ahead, and else sidestep until it is."""
    ahead, left = own_frame(s, e, a, dx - s.vx[e, a] * LEAD, dz - s.vz[e, a] * LEAD)
    turn_toward(s, e, a, dx, dz)
    on_course = abs(left) < SHOT_WIDTH + 0.25 * max(0.0, ahead)
    s.action[e, a, RUN] = FORWARD
    s.action[e, a, SIDESTEP] = 0 if on_course else STEP_LEFT if left > 0 else STEP_RIGHT


def play_scripted(s: Arrays, o: Constants, e: int, a: int) -> None:
    side = attack_sign(a)
    ball_x, ball_z = s.x[e, BALL] + s.vx[e, BALL] * LEAD, s.z[e, BALL] + s.vz[e, BALL] * LEAD
    ball_x, ball_z = sign(ball_x) * min(abs(ball_x), HALF_LENGTH + 1), sign(ball_z) * min(abs(ball_z), HALF_WIDTH - 0.6)
    to_goal = length(side * BACK_NET - ball_x, ball_z)
    aim_x, aim_z = (side * BACK_NET - ball_x) / to_goal, -ball_z / to_goal
    dx, dz = ball_x - s.x[e, a], ball_z - s.z[e, a]
    distance = length(dx, dz) + TINY
    behind_ball = (dx * aim_x + dz * aim_z) / distance
    facing_ball = own_frame(s, e, a, dx, dz)[0] / distance > GOAL_SIDE
    own_cost, mate_cost = cost_to_strike(s, e, a), cost_to_strike(s, e, teammate(a))
    is_striker = own_cost < mate_cost or (own_cost == mate_cost and a < teammate(a))

    if behind_ball > GOAL_SIDE and facing_ball and (is_striker or distance < CLEARING_RANGE):
        charge(s, e, a, dx - aim_x * PLAYER_RADIUS, dz - aim_z * PLAYER_RADIUS)
        return
    turn_toward(s, e, a, dx if behind_ball > 0 else aim_x, dz if behind_ball > 0 else aim_z)
    if is_striker:
        x, z = ball_x - aim_x * RUN_UP, ball_z - aim_z * RUN_UP
    else:
        x, z = -side * HALF_LENGTH + GUARD_SHARE * (ball_x + side * HALF_LENGTH), GUARD_SHARE * ball_z
    if behind_ball < 0 and abs(dz) < BERTH:  # The way back leads through the ball, so go round it.
        near_side = ball_z - sign(dz) * BERTH
        z = near_side if abs(near_side) < HALF_WIDTH else ball_z + sign(dz) * BERTH
        if abs(dz) < BERTH / 2:
            x = s.x[e, a]
    go_to(s, e, a, x, z)
