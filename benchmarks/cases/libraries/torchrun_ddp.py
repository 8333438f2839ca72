"""Two ranks under DistributedDataParallel. The fault: one rank's scores are too large for exp."""

import hashlib
import os
import sys
from pathlib import Path

import torch
from torch import nn

torch.manual_seed(0)
rank = int(os.environ["RANK"])
torch.distributed.init_process_group("gloo", Path("ranks").absolute().as_uri(), rank=rank, world_size=2)
net = nn.parallel.DistributedDataParallel(nn.Linear(3, 1))
optimizer = torch.optim.Adam(net.parameters(), 1e-2)
for update in range(20):
    scores = torch.randn(8, 1) * (200 if "--fault" in sys.argv and (rank, update) == (1, 10) else 1)
    weights = scores.exp()
    optimizer.zero_grad()
    (weights * net(torch.randn(8, 3)).square()).mean().backward()
    optimizer.step()
torch.distributed.destroy_process_group()
if rank == 0:
    print("digest", hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in net.parameters())).hexdigest())
