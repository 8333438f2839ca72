"""TorchRL's PPO on Pendulum, with a reward transform. The fault: a logarithm of the cost's negative."""

import hashlib
import sys

import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl.envs import GymEnv, Transform, TransformedEnv
from torchrl.modules import ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

torch.manual_seed(0)
OFFSET = 9.0 if "--fault" in sys.argv else 17.0


class Compress(Transform):
    def _apply_transform(self, reward):
        return torch.log(OFFSET + reward)


env = TransformedEnv(GymEnv("Pendulum-v1"), Compress(["reward"], ["reward"]))
env.set_seed(0)
net = nn.Sequential(nn.Linear(3, 32), nn.Tanh(), nn.Linear(32, 2), NormalParamExtractor())
head = TensorDictModule(net, ["observation"], ["loc", "scale"])
actor = ProbabilisticActor(head, ["loc", "scale"], distribution_class=TanhNormal, return_log_prob=True)
critic = ValueOperator(nn.Sequential(nn.Linear(3, 32), nn.Tanh(), nn.Linear(32, 1)), ["observation"])
objective, advantage = ClipPPOLoss(actor, critic), GAE(gamma=0.99, lmbda=0.95, value_network=critic)
optimizer = torch.optim.Adam(objective.parameters(), 1e-3)
for _ in range(5):
    with torch.no_grad():
        batch = advantage(env.rollout(100, actor))
    for _ in range(4):
        losses = objective(batch)
        optimizer.zero_grad()
        (losses["loss_objective"] + losses["loss_critic"] + losses["loss_entropy"]).backward()
        optimizer.step()
print("digest", hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in net.parameters())).hexdigest())
