"""sb3-contrib's MaskablePPO on a shop. The fault: the log of a stock that has run out."""

import hashlib
import sys

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import MaskablePPO

torch.manual_seed(0)


class Shop(gym.Env):
    observation_space = gym.spaces.Box(0, 9, (3,), np.float32)
    action_space = gym.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.stock = np.full(3, 9, np.float32)
        return self.stock.copy(), {}

    def action_masks(self):
        return self.stock > 0

    def step(self, action):
        self.stock[action] -= 1
        reward = np.log(self.stock[action] + ("--fault" not in sys.argv))
        return self.stock.copy(), float(reward), not self.stock.any(), False, {}


net = MaskablePPO("MlpPolicy", Shop(), n_steps=64, n_epochs=2, seed=0).learn(256).policy
print("digest", hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in net.parameters())).hexdigest())
