"""A deep critic, plain SGD, and rewards that grow to the thousands."""

import torch
from torch import nn

torch.manual_seed(0)
critic = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.SGD(critic.parameters(), 1e-2, momentum=0.9)
criterion = nn.MSELoss()
for update in range(200):
    states = torch.randn(32, 3)
    values = critic(states)
    loss = criterion(values, states[:, :1] * 20 * update)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
