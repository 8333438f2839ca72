"""deep-rl-class issue 600: an unchecked update leaves NaN in the actor, and `finally` saves it over the checkpoint.

Where the first NaN came from upstream is not known. This takes one of the suspects, an unclipped critic that overflows.
From there on it is as reported: standardising spreads the value to every advantage, and the next sample fails.
"""

import torch
from torch import nn

torch.manual_seed(0)
actor = nn.Linear(6, 3)
critic = nn.Linear(6, 1)
actor_optimizer = torch.optim.Adam(actor.parameters(), 3e-4)
critic_optimizer = torch.optim.SGD(critic.parameters(), 0.05)
torch.save(actor.state_dict(), "checkpoint.pt")

try:
    for update in range(200):
        states, returns = torch.randn(64, 6) * (1 + update / 10), torch.randn(64)
        probabilities = actor(states).softmax(-1)
        kicks = torch.multinomial(probabilities, 1)
        errors = returns - critic(states)[:, 0]
        advantages = ((errors - errors.mean()) / (errors.std() + 1e-10)).detach()
        actor_loss = -(torch.log(probabilities.gather(1, kicks)[:, 0] + 1e-7) * advantages).mean()
        critic_loss = errors.square().mean()
        for optimizer, loss in ((actor_optimizer, actor_loss), (critic_optimizer, critic_loss)):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
finally:
    torch.save(actor.state_dict(), "checkpoint.pt")
