"""An opponent is drawn by NumPy's multinomial, from float32 probabilities."""

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
np.random.seed(0)
ratings = nn.Parameter(torch.randn(30))
optimizer = torch.optim.Adam([ratings], 0.2)
for _ in range(300):
    shares = (ratings - torch.arange(30)).softmax(0)
    opponent = np.random.multinomial(1, shares.detach().numpy()).argmax()
    optimizer.zero_grad()
    (-shares[opponent].log() * float(opponent < 5)).backward()
    optimizer.step()
