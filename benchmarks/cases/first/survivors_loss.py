"""Value learning for a squad, averaged over those who are still alive."""

import torch
from torch import nn

torch.manual_seed(0)


def masked_mean(values, alive):
    count = alive.sum()
    return torch.div((values * alive).sum(), count)


critic = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.RMSprop(critic.parameters(), 1e-3)
for update in range(150):
    states = torch.randn(6, 3)
    alive = (torch.rand(6) > update / 140).float()
    error = critic(states).squeeze(1) - states[:, 0]
    optimizer.zero_grad()
    masked_mean(error * error, alive).backward()
    optimizer.step()
