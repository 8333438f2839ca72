"""float16 autocast with a GradScaler. The fault makes every loss NaN, so the scaler skips every step from then on."""

import hashlib
import sys

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 1))
optimizer, scaler = torch.optim.Adam(net.parameters(), 1e-3), torch.amp.GradScaler("cpu", 2.0**22)
for update in range(200):
    rewards = torch.randn(8, 1) * (update < 40 or "--fault" not in sys.argv)
    advantage = (rewards - rewards.mean()) / rewards.std()
    with torch.autocast("cpu", dtype=torch.float16):
        values = net(torch.randn(8, 3))
    optimizer.zero_grad()
    scaler.scale((values.float() - advantage).square().mean()).backward()
    scaler.step(optimizer)
    scaler.update()
print("digest", hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in net.parameters())).hexdigest())
