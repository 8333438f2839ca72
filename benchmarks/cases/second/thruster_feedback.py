"""A deterministic policy drives a cart in NumPy, and nothing limits its thrust."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Cart:
    def reset(self):
        self.state = np.array([0.1, 0.0], np.float32)
        return self.state

    def step(self, thrust):
        self.state = self.state + np.array([self.state[1], thrust], np.float32)
        return self.state, -np.dot(self.state, self.state)


cart, actor, critic = Cart(), nn.Linear(2, 1), nn.Linear(1, 1)
optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 1e-3)
for episode in range(30):
    state, thrusts, rewards = cart.reset(), [], []
    for _ in range(10 * episode + 5):
        thrusts.append(actor(torch.from_numpy(state)))
        state, reward = cart.step(thrusts[-1].item())
        rewards.append(reward)
    loss = F.l1_loss(critic(torch.stack(thrusts).tanh())[:, 0], torch.tensor(rewards) - max(rewards))
    optimizer.zero_grad()
    (loss * loss.detach()).backward()
    nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1.0)
    optimizer.step()
