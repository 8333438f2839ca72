"""Soft Q-learning picks jobs with a softmax written in NumPy, until one day none fits."""

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
rng = np.random.default_rng(0)
q = nn.Linear(4, 4)
optimizer = torch.optim.Adam(q.parameters(), 1e-2)


def softmax(scores):
    shares = np.exp(scores - np.max(scores))
    return shares / np.sum(shares)


for day in range(300):
    lengths = rng.uniform(size=4).astype(np.float32)
    values = q(torch.from_numpy(lengths))
    allowed = np.where(lengths < 1 - day / 300, values.detach().numpy(), -np.inf)
    job = rng.choice(4, p=softmax(allowed))
    optimizer.zero_grad()
    (values[job] - float(lengths[job])).square().backward()
    optimizer.step()
