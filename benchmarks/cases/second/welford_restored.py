"""A normaliser forgets old samples by subtracting them, and its sum of squares dips below zero."""

from collections import deque

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

torch.manual_seed(0)
rng = np.random.default_rng(0)


class Whitener(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.window, self.mean, self.squares = deque(), np.zeros(4), np.full(4, 1e-3)

    def observation(self, raw):
        self.window.append(raw)
        self.mean += (raw - self.mean) / len(self.window)
        self.squares += (raw - self.mean) ** 2
        if len(self.window) > 50:
            self.squares -= (self.window.popleft() - self.mean) ** 2
        deviation = np.sqrt(self.squares / len(self.window))
        return ((raw - self.mean) / deviation).astype(np.float32)


env, policy = Whitener(gym.make("CartPole-v1")), nn.Linear(4, 2)
optimizer = torch.optim.Adam(policy.parameters(), 1e-3)
state, _ = env.reset(seed=0)
for _ in range(1500):
    choice = Categorical(logits=policy(torch.Tensor(state)))
    action = choice.sample()
    state, reward, terminated, truncated, _ = env.step(action.item())
    optimizer.zero_grad()
    (-choice.log_prob(action) * (reward - 5 * terminated)).backward()
    optimizer.step()
    if terminated or truncated:
        state, _ = env.reset()
