"""Q-learning that explores in proportion to its values, which begin optimistic."""

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
np.random.seed(0)
q = nn.Linear(1, 3)
nn.init.constant_(q.bias, 3.0)
optimizer = torch.optim.SGD(q.parameters(), 0.1)
for _ in range(400):
    values = q(torch.ones(1))
    scores = values.detach().numpy()
    arm = np.random.choice(3, p=scores / scores.sum())
    optimizer.zero_grad()
    (values[arm] - (2.0 * arm - 1.5)).square().backward()
    optimizer.step()
