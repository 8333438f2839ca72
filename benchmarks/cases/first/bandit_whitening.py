"""A policy gradient on a bandit, with the returns whitened in NumPy."""

import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

torch.manual_seed(0)


def whiten(returns):
    returns -= np.mean(returns)
    spread = np.std(returns)
    returns /= spread
    return returns


preferences = nn.Parameter(torch.zeros(4))
optimizer = torch.optim.SGD([preferences], 0.5)
for _ in range(200):
    choice = Categorical(logits=preferences)
    arms = choice.sample((12,))
    advantage = torch.from_numpy(whiten((arms == 2).double().numpy()))
    optimizer.zero_grad()
    (-choice.log_prob(arms) * advantage).mean().backward()
    optimizer.step()
