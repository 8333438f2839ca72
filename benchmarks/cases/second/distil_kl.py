"""A student policy is distilled from an ever sharper teacher."""

import math
from collections import deque

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
teacher, student = nn.Linear(6, 5).requires_grad_(False), nn.Linear(6, 5)
optimizer = torch.optim.Adam(student.parameters(), 1e-2)
memory = deque(maxlen=20)
for step in range(150):
    state = torch.randn(6)
    memory.append((state, F.softmax(teacher(state) * (1 + step), dim=0)))
    states, targets = (torch.stack(column) for column in zip(*memory, strict=False))
    surprise = torch.log2(targets) * math.log(2)
    divergence = (student(states).softmax(1) * (student(states).log_softmax(1) - surprise)).sum(1)
    optimizer.zero_grad()
    divergence.mean().backward()
    optimizer.step()
