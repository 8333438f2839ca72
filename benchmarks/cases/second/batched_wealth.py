"""Batched agents bet a share of their wealth, and are rewarded with its logarithm."""

import torch
from torch import nn
from torch.distributions import Normal

torch.manual_seed(0)


class Casino:
    def __init__(self, players):
        self.wealth = torch.ones(players)

    def step(self, share):
        won = torch.rand_like(share) < 0.6
        growth = torch.where(won, 1 + share, 1 - share)
        self.wealth = (self.wealth * growth).clamp(0.1, 10)
        return self.wealth[:, None].clone(), growth.log_()


casino, policy = Casino(8), nn.Linear(1, 1)
nn.init.zeros_(policy.weight)
nn.init.zeros_(policy.bias)
optimizer = torch.optim.Adam(policy.parameters(), 1e-2)
state = torch.ones(8, 1)
for _ in range(400):
    choice = Normal(policy(state)[:, 0], 0.35)
    bet = choice.sample()
    state, reward = casino.step(bet.clamp(0, 1))
    optimizer.zero_grad()
    (-choice.log_prob(bet) * (reward - reward.mean())).mean().backward()
    optimizer.step()
