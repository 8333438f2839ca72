"""ELF issue 95: after one step on self-play games, all 82 move probabilities are NaN.

With one rollout, the search may do no more than expand the root. No move is visited, the visit shares go to the
learner as bytes that are all 0, and it divides them by their sum.
"""

import numpy as np
import torch
from torch import nn

MOVES = 82
torch.manual_seed(0)
rng = np.random.default_rng(0)
net = nn.Sequential(nn.Linear(81, 64), nn.ReLU(), nn.Linear(64, MOVES))
optimizer = torch.optim.SGD(net.parameters(), 1e-2)


def search(board, rollouts):
    prior = net(board).softmax(0)
    visits = np.zeros(MOVES)
    root_is_new = rng.random() < 0.02
    for _ in range(rollouts - root_is_new):  # the first rollout at a new root only expands it
        visits[torch.multinomial(prior, 1).item()] += 1
    return np.array([int(share) if share > 0 else 0 for share in 255 * visits / visits.sum()], np.uint8)


for generation in range(5):
    boards = torch.randint(-1, 2, (64, 81)).float()
    with torch.no_grad():
        records = torch.tensor(np.stack([search(board, rollouts=1) for board in boards])).float()
    targets = records / records.sum(1, keepdim=True)
    optimizer.zero_grad()
    nn.functional.cross_entropy(net(boards), targets).backward()
    optimizer.step()
    torch.save(net.state_dict(), f"save-{generation + 1}.bin")
