"""A critic attends to the neighbours in sight, and the range of sight shrinks."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
embed, attend, head = nn.Linear(2, 16), nn.MultiheadAttention(16, 2, batch_first=True), nn.Linear(16, 1)
optimizer = torch.optim.Adam([*embed.parameters(), *attend.parameters(), *head.parameters()], 1e-3)
for update in range(100):
    others = torch.randn(16, 8, 2)
    hidden = others.norm(dim=-1) > 4 - update / 25
    tokens = embed(others)
    summary, _ = attend(tokens.mean(1, keepdim=True), tokens, tokens, key_padding_mask=hidden)
    loss = F.mse_loss(head(summary).flatten(), others.norm(dim=-1).amin(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
