"""A card player masks after the softmax, and grows sure of a card that it may not hold."""

import torch
from torch import nn
from torch.distributions import Categorical

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(4, 4), nn.Softmax(-1))
optimizer = torch.optim.Adam(policy.parameters(), 1e-2)
for game in range(200):
    hand = (torch.rand(8, 4) < 1 - game / 250).float()
    choice = Categorical(probs=policy(hand) * hand, validate_args=False)
    card = choice.sample()
    optimizer.zero_grad()
    (-choice.log_prob(card) * (card == 0)).mean().backward()
    optimizer.step()
