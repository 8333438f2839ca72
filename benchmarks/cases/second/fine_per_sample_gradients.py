"""Per-sample gradients through torch.func, a sparse embedding and a scripted squash."""

import hashlib
import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call, grad, vmap

torch.manual_seed(0)


@torch.jit.script
def squash(x: torch.Tensor) -> torch.Tensor:
    return torch.tanh(x) / torch.sqrt(1 + torch.exp(-F.softplus(x)))


net, table = nn.Linear(3, 2), nn.Embedding(10, 3, sparse=True)
optimizer = torch.optim.SGD([*net.parameters(), *table.parameters()], 0.1)


def surprise(weights, state):
    logits = functional_call(net, weights, state).masked_fill(torch.tensor([False, True]) & (state[0] > 1), -math.inf)
    return -logits.softmax(0)[0].log()


for _ in range(30):
    states = table(torch.randint(10, (8,)))
    spread = vmap(grad(surprise), (None, 0))(dict(net.named_parameters()), states.detach())["weight"].std()
    optimizer.zero_grad()
    (squash(net(states)).mean() / (1 + spread.detach())).backward()
    optimizer.step()
print("digest", hashlib.sha256(b"".join(p.detach().float().numpy().tobytes() for p in net.parameters())).hexdigest())
