"""SAC on Pendulum with normalised observations, saved and loaded half way."""

import hashlib

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

torch.manual_seed(0)
env = VecNormalize(make_vec_env("Pendulum-v1", seed=0))
SAC("MlpPolicy", env, batch_size=32, policy_kwargs={"net_arch": [32]}, seed=0).learn(150).save("half")
net = SAC.load("half", env).learn(150).policy
print("digest", hashlib.sha256(b"".join(p.detach().float().numpy().tobytes() for p in net.parameters())).hexdigest())
