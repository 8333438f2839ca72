"""A network and its loss under torch.compile. The fault is inside the compiled part."""

import hashlib
import sys

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 4))
optimizer = torch.optim.Adam(net.parameters(), 1e-2)


@torch.compile(fullgraph=True)
def entropy(states, sharpness):
    shares = torch.softmax(net(states) * sharpness, dim=1)
    return -(shares * torch.log(shares)).sum(1).mean()


for update in range(20):
    optimizer.zero_grad()
    entropy(torch.randn(8, 3), torch.tensor(1e4 if "--fault" in sys.argv and update == 10 else 1.0)).backward()
    optimizer.step()
print("digest", hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in net.parameters())).hexdigest())
