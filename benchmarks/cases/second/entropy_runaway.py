"""A2C with a large entropy bonus and nothing to lose by exploring."""

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import A2C

torch.manual_seed(0)


class Idle(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (2,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        return np.zeros(2, np.float32), 0.0, True, False, {}


model = A2C("MlpPolicy", Idle(), ent_coef=5.0, learning_rate=0.3, policy_kwargs={"net_arch": []}, seed=0).learn(1500)
