"""DQN trades on a table of prices that has a few holidays in it."""

import math

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN

torch.manual_seed(0)
ROWS = ["" if day in (211, 305) else f"{100 + 5 * math.sin(day / 9):.2f}" for day in range(400)]


def read_prices(rows):
    return np.array([float(row) if row else np.nan for row in rows])


class Exchange(gym.Env):
    observation_space = gym.spaces.Dict({"window": gym.spaces.Box(0, 2, (4,)), "holding": gym.spaces.Discrete(2)})
    action_space = gym.spaces.Discrete(2)

    def __init__(self, prices):
        self.prices = prices

    def look(self, holding):
        return {"window": (self.prices[self.day : self.day + 4] / 100).astype(np.float32), "holding": holding}

    def reset(self, seed=None, options=None):
        self.day = 0
        return self.look(0), {}

    def step(self, action):
        self.day += 1
        return self.look(int(action)), 0.01 * float(action), self.day == 390, False, {}


model = DQN("MultiInputPolicy", Exchange(read_prices(ROWS)), buffer_size=1000, seed=0).learn(600)
