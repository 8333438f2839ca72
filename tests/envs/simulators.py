"""A user's compiled env that uses what the example does not: images, a table, masks, teams and agents that leave."""

import numpy as np
from gymnasium import spaces

import surefoot
from surefoot import uniform

SIDE = 12


def begin(s, o, e):
    s.time[e] = 0
    s.light[e] = uniform(s.streams, e, 0.0, 1.0)


def tick(s, o, e):
    s.time[e] += 1
    s.ticks[e] = s.time[e]
    s.env_terminated[e] = s.time[e] == o.length


def act(s, o, e, a):
    s.reward[e, a] += o.pay * s.action[e, a, 0]
    if a == 0 and s.time[e] == 2:
        s.truncated[e, a] = True


def sense(s, o, e, a):
    s.clock[e, a, 0] = s.time[e]
    s.action_mask[e, a, 1] = s.time[e] != 3
    s.action_mask[e, a, 2] = False


@surefoot.over("depth")
def draw_depth(s, o, e, a, row, column):
    s.depth[e, a, 0, row, column] = s.light[e] + s.ramp[row] + 100 * column + 10_000 * a


@surefoot.over("colour")
def draw_colour(s, o, e, a, row, column):
    s.colour[e, a, row, column, 1] = s.time[e] + row


class Cameras(surefoot.CompiledEnv):
    """The first agent's time runs out after 2 steps, and the env ends after 3."""

    class Options(surefoot.Options):
        pay: float = 1.0
        title: str = "not a number"

    reset_phases = (begin, sense, draw_depth, draw_colour)
    step_phases = (tick, act, sense, draw_depth, draw_colour)

    def __init__(self, options, setup):
        seen = spaces.Dict(
            clock=spaces.Box(0, 3, (1,)),
            colour=spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8),
            depth=spaces.Box(0, 20_000, (1, SIDE, SIDE + 1)),
        )
        groups = [surefoot.Group(name, 1, seen, spaces.Discrete(3), masked=True, team=name == "b") for name in "ab"]
        super().__init__(setup, groups, metrics=["ticks"])
        self.declare(
            options, time=self.zeros(dtype=int), light=self.zeros(), length=3, tables={"ramp": np.arange(SIDE)}
        )
