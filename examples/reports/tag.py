"""warp-drive issue 74: a softmax's output is negative, although the weights are sound.

Upstream, a backward kernel in a second CUDA context most likely wrote into memory that torch had already reused.
A race cannot be staged on demand, so here the late write is made through a NumPy alias, which torch does not see.
"""

import torch
from torch import nn
from torch.distributions import Categorical

torch.manual_seed(0)
runner, tagger = nn.Linear(8, 11), nn.Linear(8, 11)
optimizer = torch.optim.Adam([*runner.parameters(), *tagger.parameters()], 1e-3)


def policy_loss(probabilities):
    choice = Categorical(probabilities)
    return -(choice.log_prob(choice.sample()) * torch.randn(len(probabilities))).mean()


for iteration in range(10):
    optimizer.zero_grad()
    policy_loss(runner(torch.randn(8, 8)).softmax(-1)).backward()
    probabilities = tagger(torch.randn(8, 8)).softmax(-1)
    if iteration == 4:
        probabilities.detach().numpy()[:] = runner.weight.grad.T  # the runner's gradient lands late
    policy_loss(probabilities).backward()
    optimizer.step()
