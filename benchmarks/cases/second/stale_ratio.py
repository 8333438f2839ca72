"""PPO on 60 joints reuses old actions, and its ratio is clipped only after the exponential."""

import torch
from torch import exp, nn
from torch.distributions import Normal

torch.manual_seed(0)
actor = nn.Linear(4, 60)
optimizer = torch.optim.Adam(actor.parameters(), 1e-2)
for _ in range(20):
    states = torch.randn(32, 4)
    with torch.no_grad():
        actions = Normal(actor(states), 0.1).sample()
        old = Normal(actor(states), 0.1).log_prob(actions).sum(1)
    advantage = -actions.mean(1)
    for _ in range(10):
        gap = old - Normal(actor(states), 0.1).log_prob(actions).sum(1)
        drift = exp(gap)
        loss = (drift.clamp(0.8, 1.2) * advantage).mean() - (gap * (advantage < 0)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
