"""Behaviour cloning of a squashed policy from a controller that sometimes floors it."""

import torch
from torch import nn
from torch.distributions import Normal

torch.manual_seed(0)


def unsquash(action):
    return 0.5 * torch.log((1 + action) / (1 - action))


net = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(net.parameters(), 1e-3)
for update in range(100):
    states = torch.randn(16, 2) * (0.1 + update / 200)
    shown = states.sum(1, keepdim=True).clamp(-1, 1)
    loss = -Normal(net(states), 0.3).log_prob(unsquash(shown)).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
