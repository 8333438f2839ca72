"""An actor with a hand-written entropy bonus; late in training some bids are ruled out."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
actor = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 5))
optimizer = torch.optim.Adam(actor.parameters(), 1e-2)
for update in range(60):
    budget = torch.rand(16, 3) + 5 - update / 25
    logits = actor(budget)
    logits[torch.arange(5) > budget[:, :1]] = -float("inf")
    log_p = F.log_softmax(logits, dim=1)
    bids = log_p.exp().multinomial(1)
    entropy = -torch.sum(log_p.exp().mul(log_p), dim=1)
    loss = -(log_p.gather(1, bids) * (bids == 2)).mean() - 0.01 * entropy.mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
