"""An env reports inf for "nothing in range", the agent clips it, and the best score starts at -inf."""

import hashlib
import math

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.distributions import Normal

torch.manual_seed(0)


class Sonar(gym.Env):
    observation_space = gym.spaces.Box(0, np.inf, (2,), np.float32)
    action_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float32)

    def step(self, action):
        echo = self.np_random.exponential(size=2)
        return np.where(echo > 2, np.inf, echo).astype(np.float32), -float(abs(action[0])), False, False, {}


env, net, best = Sonar(), nn.Linear(2, 1), torch.tensor(-math.inf)
env.reset(seed=0)
optimizer = torch.optim.Adam(net.parameters(), 1e-2)
state, curve = torch.zeros(2), torch.full((200,), math.nan)
for step in range(150):
    choice = Normal(net(state), 0.5)
    action = choice.sample()
    echo, reward, *_ = env.step(action.numpy())
    state, curve[step] = torch.as_tensor(echo).clamp(max=5), reward
    optimizer.zero_grad()
    (-choice.log_prob(action) * reward).backward()
    optimizer.step()
    if step % 50 == 0:
        torch.save({"net": net.state_dict(), "curve": curve, "best": best}, "progress.pt")
        best = torch.maximum(best, torch.load("progress.pt")["curve"].nanmean())
print("digest", hashlib.sha256(b"".join(p.detach().float().numpy().tobytes() for p in net.parameters())).hexdigest())
