"""A rollout store has a slot for the last value, which is set only if the episode goes on."""

import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
random.seed(0)


class Rollout:
    def __init__(self, steps):
        self.rewards = np.zeros(steps, np.float32)
        self.values = np.zeros(steps + 1, np.float32)
        self.values.fill(np.nan)

    def targets(self, ended):
        return self.rewards + 0.9 * self.values[1:] * (1 - ended)


critic = nn.Linear(1, 1)
optimizer = torch.optim.Adam(critic.parameters(), 1e-2)
for _ in range(100):
    rollout, states = Rollout(8), torch.randn(9, 1)
    ended = (np.arange(8) == 7) * float(random.random() < 0.05)
    values = critic(states)[:, 0]
    for t in range(8 if ended[-1] else 9):
        rollout.values[t] = values[t].item()
    loss = F.mse_loss(values[:8], torch.tensor(rollout.targets(ended), dtype=torch.float32))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
