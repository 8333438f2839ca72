"""Off-policy TD on a star of states, with the weights updated by hand."""

import torch

torch.manual_seed(0)
features = torch.cat([2 * torch.eye(6), torch.ones(6, 1)], 1)
hub = torch.tensor([0.0, 0, 0, 0, 0, 1, 8])
weights = torch.ones(7, requires_grad=True)
for _ in range(900):
    error = 0.99 * (hub @ weights).detach() - features @ weights
    loss = (error * error).mean()
    loss.backward()
    with torch.no_grad():
        weights -= 0.1 * weights.grad
    weights.grad = None
