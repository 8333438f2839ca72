"""A differentiable swarm keeps its spacing; from some point on, each drone's distance to itself counts too."""

import torch
from torch import nn

torch.manual_seed(0)
controller = nn.Linear(2, 2)
optimizer = torch.optim.SGD(controller.parameters(), 1e-2)
for update in range(40):
    places = controller(torch.randn(6, 2))
    offsets = places[:, None] - places[None]
    if update < 20:
        offsets = offsets[~torch.eye(6, dtype=torch.bool)]
    spacing = offsets.square().sum(-1).pow(0.5)
    optimizer.zero_grad()
    (spacing - 1).abs().mean().backward()
    optimizer.step()
