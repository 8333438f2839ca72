"""A GAIL discriminator that soon tells the two apart perfectly."""

import torch
from torch import nn

torch.manual_seed(0)
judge = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 1), nn.Sigmoid())
optimizer = torch.optim.Adam(judge.parameters(), 5e-2)
for update in range(200):
    expert = torch.randn(32, 2) + 4
    learner = torch.randn(32, 2) - 4 + (8 if update > 120 else 0)
    real, fake = judge(expert), judge(learner)
    loss = -real.log().mean()
    loss -= torch.log(1 - fake).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
