"""Absent teammates are padded with NaN and dropped before the critic; bad gradients are skipped by hand."""

import hashlib

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(net.parameters(), 1e-2)
for update in range(60):
    team = torch.full((8, 4, 2), torch.nan)
    team[:, : 1 + update % 4] = torch.randn(8, 1 + update % 4, 2)
    present = ~team.isnan().any(-1)
    loss = (net(team[present]).abs() * (update % 10)).sqrt().mean()
    optimizer.zero_grad()
    loss.backward()
    if nn.utils.clip_grad_norm_(net.parameters(), 1.0).isfinite():
        optimizer.step()
print("digest", hashlib.sha256(b"".join(p.detach().float().numpy().tobytes() for p in net.parameters())).hexdigest())
