"""SAC on an env that declares the whole of float32 as its action range."""

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import SAC

torch.manual_seed(0)
LIMIT = np.finfo(np.float32).max


class Puck(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gym.spaces.Box(-LIMIT, LIMIT, (1,), np.float32)

    def reset(self, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        place = np.tanh(action)
        return place, -float(place[0] ** 2), False, self.t == 20, {}


SAC("MlpPolicy", Puck(), learning_starts=30, batch_size=16, policy_kwargs={"net_arch": [16]}, seed=0).learn(80)
