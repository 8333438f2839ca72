"""REINFORCE in mazes, rewarded for getting closer to a goal that is sometimes walled in."""

import random

import torch
from torch import nn
from torch.distributions import Categorical

torch.manual_seed(0)
random.seed(0)


def distance(cell, goal, walls):
    if goal in walls:
        return float("inf")
    return float(abs(goal - cell))


policy = nn.Linear(2, 2)
optimizer = torch.optim.Adam(policy.parameters(), 1e-2)
for _ in range(80):
    cell, goal, walls = 0, random.randrange(1, 30), {17}
    log_probs, rewards = [], []
    for _ in range(6):
        choice = Categorical(logits=policy(torch.tensor([cell / 30, goal / 30])))
        action = choice.sample()
        before = distance(cell, goal, walls)
        cell += 2 * action.item() - 1
        gain = before - distance(cell, goal, walls)
        rewards.append(gain)
        log_probs.append(choice.log_prob(action))
    returns = torch.FloatTensor(rewards).flip(0).cumsum(0).flip(0)
    optimizer.zero_grad()
    (-(torch.stack(log_probs) * returns).sum()).backward()
    optimizer.step()
