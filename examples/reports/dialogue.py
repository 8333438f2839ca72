"""ConvLab-2 issue 13: a policy gradient over dialogue acts ends with NaN weights.

Log-probabilities of shape [b, 1] meet returns of shape [b]. With a negative mean return, that loss falls without limit
as every act taken is made less likely, until a sigmoid is rounded to 0 or 1 and its log is taken.
"""

import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(40, 64), nn.ReLU(), nn.Linear(64, 20))
optimizer = torch.optim.RMSprop(policy.parameters(), 1e-3)


def log_prob(states, acts):
    on = torch.sigmoid(policy(states))
    return torch.log(torch.where(acts == 1, on, 1 - on)).sum(1, keepdim=True)


for _ in range(5):
    states = (torch.rand(32, 40) < 0.3).float()
    acts = (torch.rand(32, 20) < torch.sigmoid(policy(states))).float()
    returns = torch.randn(32) - 5
    for _ in range(160):
        loss = -(log_prob(states, acts) * returns).mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(policy.parameters(), 10)
        optimizer.step()
print("NaN weights" if policy[0].weight.isnan().any() else "finite weights")
