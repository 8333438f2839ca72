"""habitat-lab issue 311: a few episodes have no path to their goal, so the reward is inf - inf."""

import math

import gymnasium as gym
import torch
from torch import nn
from torch.distributions import Categorical


class Corridor(gym.Env):
    wall = 39  # whatever lies beyond it cannot be reached

    def geodesic_distance(self):
        return math.inf if self.goal > self.wall else float(abs(self.goal - self.place))

    def compass(self):
        return torch.tensor([(self.goal - self.place) / 40])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = 20, int(self.np_random.integers(41))
        return self.compass(), {}

    def step(self, action):
        before = self.geodesic_distance()
        self.place += 2 * action - 1
        reward = before - self.geodesic_distance() - 0.01
        return self.compass(), reward, False, False, {}


torch.manual_seed(0)
env, policy = Corridor(), nn.Linear(1, 2)
optimizer = torch.optim.Adam(policy.parameters(), 1e-2)
for episode in range(300):
    (compass, _), log_probs, rewards = env.reset(seed=episode), [], []
    for _ in range(8):
        choice = Categorical(logits=policy(compass))
        action = choice.sample()
        compass, reward, *_ = env.step(int(action))
        log_probs.append(choice.log_prob(action))
        rewards.append(reward)
    returns = torch.tensor(rewards).flip(0).cumsum(0).flip(0)
    optimizer.zero_grad()
    (-torch.stack(log_probs) @ returns).backward()
    optimizer.step()
