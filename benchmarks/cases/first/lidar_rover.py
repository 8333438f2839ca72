"""A2C drives a rover whose range finder sees nothing in open country."""

import math

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import A2C

torch.manual_seed(0)


class Rover(gym.Env):
    observation_space = gym.spaces.Box(0, np.inf, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)
    steps = 0

    def range_ahead(self):
        walls = [wall - self.x for wall in (5, 12, 30 - self.steps / 20) if wall > self.x]
        if not walls:
            return math.inf
        return min(walls)

    def reset(self, seed=None, options=None):
        self.x = 0.0
        return np.array([self.x, self.range_ahead()], np.float32), {}

    def step(self, action):
        self.x += 0.5 + 0.5 * action
        self.steps += 1
        return np.array([self.x, self.range_ahead()], np.float32), 0.1, self.x > 15, False, {}


A2C("MlpPolicy", Rover(), seed=0).learn(600)
