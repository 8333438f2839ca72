"""A learner in a forked process updates shared weights. The fault: a softmax that is too sharp for its log."""

import hashlib
import multiprocessing
import sys

import torch
from torch import nn

torch.manual_seed(0)


def learn(net, sharpness):
    optimizer = torch.optim.SGD(net.parameters(), 1e-3)
    for update in range(30):
        shares = (net(torch.randn(8, 3)) * sharpness**update).softmax(1)
        optimizer.zero_grad()
        (shares * shares.log()).sum().backward()
        optimizer.step()


net = nn.Linear(3, 4).share_memory()
worker = multiprocessing.get_context("fork").Process(target=learn, args=(net, 1.5 if "--fault" in sys.argv else 1.0))
worker.start()
worker.join()
print("digest", hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in net.parameters())).hexdigest())
