"""SB3's PPO with its envs in worker processes. The fault: a division by 0 in a worker."""

import hashlib
import sys

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import SubprocVecEnv

torch.manual_seed(0)


class Tank(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, level):
        self.level = np.array([level], np.float32)

    def reset(self, seed=None, options=None):
        return self.level / 100, {}

    def step(self, action):
        self.level -= 1
        outflow = self.level / self.level
        return outflow, float(action), False, False, {}


if __name__ == "__main__":
    level = 50 if "--fault" in sys.argv else 500
    envs = SubprocVecEnv([lambda: Tank(level)] * 2, start_method="spawn")
    net = PPO("MlpPolicy", envs, n_steps=32, n_epochs=2, seed=0).learn(256).policy
    print("digest", hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in net.parameters())).hexdigest())
