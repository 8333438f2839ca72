"""GRPO, where a group's answers end up all being right."""

import torch
from torch import nn
from torch.distributions import Categorical

torch.manual_seed(0)
table = nn.Embedding(4, 3)
optimizer = torch.optim.Adam(table.parameters(), 0.1)
for _ in range(200):
    questions = torch.randint(4, (2, 1)).expand(2, 24)
    choice = Categorical(logits=0.3 * table(questions))
    answers = choice.sample()
    score = (answers == questions % 3).float()
    variance, mean = torch.var_mean(score, dim=1, keepdim=True)
    advantage = (score - mean) * variance.rsqrt()
    optimizer.zero_grad()
    (-choice.log_prob(answers) * advantage).mean().backward()
    optimizer.step()
