"""A critic under float16 autocast, with no scaler, meets ever larger returns."""

import torch
from torch import nn

torch.manual_seed(0)
critic = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(critic.parameters(), 1e-3)
for update in range(120):
    states = torch.randn(32, 2)
    with torch.autocast("cpu", dtype=torch.float16):
        values = critic(states).flatten()
        returns = (states[:, 0] * update).to(values.dtype)
        error = values - returns
        loss = (error * error).mean()
    optimizer.zero_grad()
    (loss.float() * loss.detach().sqrt() * 1e-3).backward()
    optimizer.step()
