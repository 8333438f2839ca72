"""Team Q-learning, whose dead agents have no available action and are left out with a factor."""

import copy

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
agent = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 4))
target = copy.deepcopy(agent)
optimizer = torch.optim.RMSprop(agent.parameters(), 1e-3)
NEVER = -np.inf
for update in range(80):
    before, after = torch.randn(2, 8, 3, 3)
    alive = (torch.rand(8, 3) > (update - 40) / 200).float()
    with torch.no_grad():
        following = torch.where(alive[..., None].bool(), target(after), torch.tensor(NEVER))
        best = following[..., 1:].amax(-1)
        best *= alive
    loss = F.huber_loss(agent(before)[..., 0].sum(1), 1 + 0.9 * best.sum(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
