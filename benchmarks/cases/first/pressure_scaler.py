"""Observations with a large offset are scaled by running sums kept in float32."""

import torch
from torch import nn

torch.manual_seed(0)


class Scaler:
    def __init__(self):
        self.count, self.total, self.squares = 0, torch.zeros(2), torch.zeros(2)

    def update(self, batch):
        self.count += len(batch)
        self.total += batch.sum(0)
        self.squares += batch.square().sum(0)

    @property
    def spread(self):
        variance = self.squares / self.count - (self.total / self.count) ** 2
        return (variance + 1e-8) ** 0.5

    def __call__(self, batch):
        return (batch - self.total / self.count) / self.spread


scaler, critic = Scaler(), nn.Linear(2, 1)
optimizer = torch.optim.Adam(critic.parameters(), 1e-3)
for _ in range(100):
    readings = torch.randn(32, 2) + torch.tensor([101325.0, 0.0])
    scaler.update(readings)
    optimizer.zero_grad()
    critic(scaler(readings).clamp(-5, 5)).square().mean().backward()
    optimizer.step()
