"""An env whose rules are compiled by Numba. The fault is inside them, so it is first seen where the env returns."""

import hashlib
import sys

import gymnasium as gym
import numba
import numpy as np
import torch
from torch import nn

torch.manual_seed(0)


@numba.njit
def advance(place, rng):
    pushes = np.asarray([1.0, 0.5]) * np.array([rng.random(), 1.0])
    return place - pushes.sum(), np.log(place) + 0 * np.random.choice(2)


class Slide(gym.Env):
    place = 30.0 if "--fault" in sys.argv else 300.0

    def step(self, action):
        self.place, reward = advance(self.place, self.np_random)
        return np.array([self.place], np.float32), reward, False, False, {}


env, net = Slide(), nn.Linear(1, 1)
env.reset(seed=0)
optimizer = torch.optim.Adam(net.parameters(), 1e-2)
for _ in range(60):
    state, reward, *_ = env.step(0)
    optimizer.zero_grad()
    (net(torch.from_numpy(state)) - reward).square().backward()
    optimizer.step()
print("digest", hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in net.parameters())).hexdigest())
