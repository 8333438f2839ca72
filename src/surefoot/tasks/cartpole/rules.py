"""A pole on a cart (Barto, Sutton and Anderson 1983), with the constants and Euler step of Gymnasium's CartPole-v1."""

import math
from typing import NamedTuple

from surefoot.envs.batch import Array
from surefoot.envs.kernels.streams import uniform

GRAVITY = 9.8
POLE_MASS = 0.1
TOTAL_MASS = 1.0 + POLE_MASS
HALF_POLE = 0.5
FORCE = 10.0
TICK = 0.02
MAX_POSITION = 2.4
MAX_ANGLE = math.radians(12)
START_SPREAD = 0.05
LEFT, RIGHT = range(2)
POSITION, VELOCITY, ANGLE, SPIN = range(4)


class Arrays(NamedTuple):
    cart: Array  # [N, 4] float64, as in Gymnasium
    time: Array  # [N]
    streams: Array
    action: Array
    observation: Array
    reward: Array
    terminated: Array
    truncated: Array
    env_terminated: Array
    env_truncated: Array


class Constants(NamedTuple):
    episode_length: int


def place(s: Arrays, o: Constants, e: int) -> None:
    s.time[e] = 0
    for i in range(4):
        s.cart[e, i] = uniform(s.streams, e, -START_SPREAD, START_SPREAD)


def push(s: Arrays, o: Constants, e: int) -> None:
    force = FORCE if s.action[e, 0, 0] == RIGHT else -FORCE
    sin, cos, spin = math.sin(s.cart[e, ANGLE]), math.cos(s.cart[e, ANGLE]), s.cart[e, SPIN]
    drive = (force + POLE_MASS * HALF_POLE * (spin * spin) * sin) / TOTAL_MASS
    swing = (GRAVITY * sin - cos * drive) / (HALF_POLE * (4 / 3 - POLE_MASS * (cos * cos) / TOTAL_MASS))
    s.cart[e, POSITION] += TICK * s.cart[e, VELOCITY]
    s.cart[e, VELOCITY] += TICK * (drive - POLE_MASS * HALF_POLE * swing * cos / TOTAL_MASS)
    s.cart[e, ANGLE] += TICK * spin
    s.cart[e, SPIN] += TICK * swing


def judge(s: Arrays, o: Constants, e: int) -> None:
    s.time[e] += 1
    s.reward[e, 0] = 1.0
    fallen = abs(s.cart[e, POSITION]) > MAX_POSITION or abs(s.cart[e, ANGLE]) > MAX_ANGLE
    s.terminated[e, 0] = s.env_terminated[e] = fallen
    s.truncated[e, 0] = s.env_truncated[e] = s.time[e] >= o.episode_length


def observe(s: Arrays, o: Constants, e: int) -> None:
    for i in range(4):
        s.observation[e, 0, i] = s.cart[e, i]


def balance(s: Arrays, o: Constants, e: int) -> None:
    """The scripted player: push under the pole, and lean gently toward the middle."""
    lean = s.cart[e, ANGLE] + 0.3 * s.cart[e, SPIN] + 0.02 * s.cart[e, POSITION] + 0.05 * s.cart[e, VELOCITY]
    s.action[e, 0, 0] = RIGHT if lean > 0 else LEFT
