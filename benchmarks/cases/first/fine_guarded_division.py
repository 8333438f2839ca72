"""Divisions by zero that the program expects, and a sampler's refusal that it catches."""

import hashlib

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
rng = np.random.default_rng(0)
net = nn.Linear(4, 4)
optimizer = torch.optim.Adam(net.parameters(), 1e-2)
for _ in range(80):
    visits, wins = rng.poisson(0.5, (2, 4)).astype(float)
    with np.errstate(divide="ignore", invalid="ignore"):
        rates = np.nan_to_num(wins / visits, posinf=1.0)
        try:
            arm = rng.choice(4, p=visits / visits.sum())
        except ValueError:
            arm = 0
    counts = torch.tensor(visits, dtype=torch.float32)
    bonus = torch.where(counts > 0, 1 / counts.sqrt(), 2.0)
    optimizer.zero_grad()
    (net(torch.tensor(rates, dtype=torch.float32))[arm] - bonus[arm]).square().backward()
    optimizer.step()
print("digest", hashlib.sha256(b"".join(p.detach().float().numpy().tobytes() for p in net.parameters())).hexdigest())
