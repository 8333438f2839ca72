"""A Dirichlet policy over portfolios, whose stored actions are kept in bfloat16."""

import torch
from torch import nn

torch.manual_seed(0)
actor = nn.Sequential(nn.Linear(4, 4), nn.Softplus())
optimizer = torch.optim.Adam(actor.parameters(), 1e-2)
for _ in range(20):
    market = torch.randn(16, 4)
    shares = torch.distributions.Dirichlet(actor(market) + 1).sample().bfloat16()
    log_p = torch.distributions.Dirichlet(actor(market) + 1).log_prob(shares.float())
    optimizer.zero_grad()
    (-log_p * (shares * market).sum(1)).mean().backward()
    optimizer.step()
