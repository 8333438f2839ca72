"""TRPO, which takes second derivatives and sets the actor's weights by hand."""

import hashlib

import torch
from sb3_contrib import TRPO

torch.manual_seed(0)
net = TRPO("MlpPolicy", "Pendulum-v1", n_steps=128, batch_size=128, seed=0).learn(384).policy
print("digest", hashlib.sha256(b"".join(p.detach().float().numpy().tobytes() for p in net.parameters())).hexdigest())
