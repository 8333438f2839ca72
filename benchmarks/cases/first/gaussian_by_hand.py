"""PPO with a hand-written Gaussian whose spread is a layer's raw output."""

import math

import torch
from torch import nn

torch.manual_seed(0)
mean_head, spread_head = nn.Linear(2, 1), nn.Linear(2, 1)
nn.init.constant_(spread_head.bias, 2.0)
optimizer = torch.optim.Adam([*mean_head.parameters(), *spread_head.parameters()], 3e-2)


def log_density(action, mean, spread):
    z = (action - mean) / spread
    normaliser = torch.log(spread) + 0.5 * math.log(2 * math.pi)
    return -0.5 * z * z - normaliser


for _ in range(300):
    goal = torch.rand(64, 2)
    mean = mean_head(goal)
    spread = spread_head(goal)
    action = (mean + spread * torch.randn_like(mean)).detach()
    reward = -(action - goal[:, :1]).abs()
    log_p = log_density(action, mean, spread)
    optimizer.zero_grad()
    (-(log_p - log_p.detach()).exp() * (reward - reward.mean())).mean().backward()
    optimizer.step()
