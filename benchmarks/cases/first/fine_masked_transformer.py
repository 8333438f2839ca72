"""A small transformer policy with a causal mask and a logged action mask."""

import hashlib
import math

import torch
from torch import nn
from torch.distributions import Categorical

torch.manual_seed(0)
net = nn.ModuleList([nn.Linear(3, 16), nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True), nn.Linear(16, 4)])
optimizer = torch.optim.AdamW(net.parameters(), 1e-3)
causal = torch.full((5, 5), -math.inf).triu(1)
for _ in range(40):
    states, legal = torch.randn(8, 5, 3), (torch.rand(8, 5, 4) < 0.6).float()
    legal[..., 0] = 1
    with torch.no_grad():
        actions = Categorical(logits=net[2](net[1].eval()(net[0](states), causal)) + legal.log()).sample()
    choice = Categorical(logits=net[2](net[1].train()(net[0](states), causal)) + legal.log())
    optimizer.zero_grad()
    (-choice.log_prob(actions) * (actions == 1) - 0.01 * choice.entropy()).mean().backward()
    optimizer.step()
print("digest", hashlib.sha256(b"".join(p.detach().float().numpy().tobytes() for p in net.parameters())).hexdigest())
