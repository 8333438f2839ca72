"""One small Gymnasium env, offered to the adapters in each of the forms that a user may give it."""

import contextlib

import gymnasium as gym
import numpy as np
import pettingzoo
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from surefoot.envs.contract import act_at_random
from surefoot.methods.choice import configure
from surefoot.sources.making import make_env

VECTORS = [f"sync {mode.name}" for mode in AutoresetMode] + ["async NEXT_STEP", "async SAME_STEP"]
GYMNASIUM = ["single", *VECTORS]
ALL = [*GYMNASIUM, "pettingzoo"]


class Scripted(gym.Env):
    """Episodes of `length` steps that pay 1 each. `twist(env, reply)` may change the reply of the second step."""

    def __init__(self, observations=None, actions=None, twist=None, length=4):
        self.observation_space = observations or spaces.Box(0, 1, (2,))
        self.action_space = actions or spaces.Discrete(3)
        self.twist, self.length, self.steps, self.level = twist, length, 0, 9

    def show(self):
        return self.observation_space.sample(), {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.first_level = 0, self.level
        return self.show()

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time, self.steps = self.time + 1, self.steps + 1
        observation, info = self.show()
        info = {**info, "level": self.first_level, "steps": self.steps, "is_int": type(self.first_level) is int}
        reply = [observation, 1.0, self.time == self.length, False, info]
        return tuple(self.twist(self, reply) if self.twist and self.steps == 2 else reply)


def replacing(position, value):
    return lambda env, reply: [*reply[:position], value, *reply[position + 1 :]]


class Solo(pettingzoo.ParallelEnv):
    metadata = {}

    def __init__(self, env, name="solo"):
        self.env, self.possible_agents = env, [name]

    @property
    def unwrapped(self):
        return self.env.unwrapped

    def observation_space(self, agent):
        return self.env.observation_space

    def action_space(self, agent):
        return self.env.action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return tuple({self.agents[0]: part} for part in self.env.reset(seed=seed))

    def step(self, actions):
        (name,) = self.agents
        reply = self.env.step(actions[name])
        return tuple({name: part} for part in reply)


def source(kind, make, around=lambda env: env):
    """`around` wraps the vector env."""
    if kind in VECTORS:
        vector, mode = SyncVectorEnv if kind.startswith("sync") else AsyncVectorEnv, AutoresetMode[kind.split()[1]]
        return lambda: around(vector([make] * 2, autoreset_mode=mode))
    return (lambda: Solo(make())) if kind == "pettingzoo" else lambda: make()


def opened(kind, make, around=lambda env: env, **settings):
    return contextlib.closing(make_env(configure(source(kind, make, around), {"num_envs": 2, **settings}), 0))


def play(env, steps):
    random = np.random.default_rng(0)
    for _ in range(steps):
        act_at_random(env, random)
        env.step()


def play_to_the_end(env):
    for _ in range(20):
        play(env, 1)
        if (env.terminated | env.truncated).all():
            return
    raise AssertionError("no episode ended")
