"""A scripted module and a traced one. The fault is inside the scripted one."""

import hashlib
import sys

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Weighted(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 1)

    def forward(self, states: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        return torch.mean(torch.exp(scores) * F.relu(self.layer(states)).pow(2))


net = torch.jit.script(Weighted())
squash = torch.jit.trace(lambda x: torch.tanh(x) / x.exp().sum(), torch.randn(8, 3))
optimizer = torch.optim.Adam(net.parameters(), 1e-2)
for update in range(20):
    scores = torch.randn(8, 1) * (200 if "--fault" in sys.argv and update == 10 else 1)
    optimizer.zero_grad()
    net(squash(torch.randn(8, 3)), scores).backward()
    optimizer.step()
print("digest", hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in net.parameters())).hexdigest())
