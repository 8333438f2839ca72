"""A differentiable steering task whose cost is the angle to the goal."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
steer = nn.Linear(2, 2)
optimizer = torch.optim.Adam(steer.parameters(), 2e-2)
for _ in range(400):
    goal = F.normalize(torch.randn(32, 2), dim=1)
    alignment = F.cosine_similarity(steer(goal), goal).clamp(-1, 1)
    angle = alignment.arccos()
    optimizer.zero_grad()
    angle.mean().backward()
    optimizer.step()
