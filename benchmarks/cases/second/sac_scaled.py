"""SAC corrects for the squash after it has scaled the action to the motor's range."""

import torch
from torch import nn
from torch.distributions import Normal

torch.manual_seed(0)


class Actor(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.limit = nn.Linear(2, 1), 2.0

    def forward(self, state):
        noise = Normal(self.mean(state), 0.05)
        raw = noise.rsample()
        action = self.limit * raw.tanh()
        log_p = noise.log_prob(raw)
        log_p -= torch.log1p(1e-6 - action * action)
        return action, log_p


actor = Actor()
optimizer = torch.optim.Adam(actor.parameters(), 1e-2)
for _ in range(200):
    action, log_p = actor(torch.randn(16, 2) * 0.05)
    optimizer.zero_grad()
    (0.01 * log_p.exp() + (action - 1.5).square()).mean().backward()
    optimizer.step()
