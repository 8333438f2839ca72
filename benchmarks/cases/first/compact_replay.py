"""Q-learning from a replay memory that is kept in float16 to save room."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
rng = np.random.default_rng(0)
memory = np.zeros((2000, 3), dtype=np.float16)
q = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(q.parameters(), 1e-3)
wealth = 100.0
for step in range(400):
    wealth *= 1.025
    memory[step] = wealth, rng.normal(), rng.normal()
    batch = torch.as_tensor(memory[rng.integers(step + 1, size=16)]).float()
    loss = F.mse_loss(q(batch[:, :2] / 1000)[:, 0], batch[:, 2])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
