"""Recurrent PPO on two vectorised CartPoles."""

import hashlib

import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env

torch.manual_seed(0)
settings = {"n_steps": 32, "batch_size": 32, "n_epochs": 2, "policy_kwargs": {"lstm_hidden_size": 16}}
net = RecurrentPPO("MlpLstmPolicy", make_vec_env("CartPole-v1", 2, seed=0), seed=0, **settings).learn(256).policy
print("digest", hashlib.sha256(b"".join(p.detach().float().numpy().tobytes() for p in net.parameters())).hexdigest())
