"""Switches are flipped at random, by a head that lacks its sigmoid."""

import torch
from torch import nn

torch.manual_seed(0)
head = nn.Linear(2, 3)
nn.init.zeros_(head.weight)
nn.init.constant_(head.bias, 0.5)
optimizer = torch.optim.Adam(head.parameters(), 1e-2)
for _ in range(300):
    chances = head(torch.randn(16, 2))
    flips = chances.detach().bernoulli()
    optimizer.zero_grad()
    (-(2 * flips - 1) * chances * flips.sum(1, keepdim=True)).mean().backward()
    optimizer.step()
