"""A noisy layer sets its weights and forgets its bias; torch's deterministic mode fills new memory with NaN."""

import torch
from torch import nn

torch.manual_seed(0)
torch.use_deterministic_algorithms(True)


class Noisy(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(outputs, inputs))
        self.bias = nn.Parameter(torch.empty(outputs))
        nn.init.uniform_(self.weight, -0.1, 0.1)

    def forward(self, x):
        return x @ (self.weight + 0.01 * torch.randn_like(self.weight)).T + self.bias


q = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), Noisy(8, 2))
optimizer = torch.optim.Adam(q.parameters())
for _ in range(20):
    optimizer.zero_grad()
    q(torch.randn(8, 3)).square().mean().backward()
    optimizer.step()
