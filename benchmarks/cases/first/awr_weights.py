"""Advantage-weighted regression, with the weights worked out in NumPy."""

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
rng = np.random.default_rng(0)
actor = nn.Linear(3, 1)
optimizer = torch.optim.Adam(actor.parameters(), 1e-2)
for update in range(100):
    states, actions = rng.normal(size=(2, 32, 3)).astype(np.float32)
    advantages = actions[:, 0] * (1 + update / 20)
    weights = np.exp(advantages / 0.1)
    weights = weights / weights.sum()
    error = actor(torch.Tensor(states))[:, 0] - torch.Tensor(actions[:, 0])
    optimizer.zero_grad()
    (torch.Tensor(weights) * error**2).sum().backward()
    optimizer.step()
