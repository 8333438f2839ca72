"""rsl_rl's runner on batched point masses. The fault: the direction of a velocity that is exactly 0."""

import hashlib
import sys

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

torch.manual_seed(0)
EPSILON = 0.0 if "--fault" in sys.argv else 1e-6


class Masses(VecEnv):
    num_envs, num_actions, max_episode_length, device, cfg = 16, 2, 40, "cpu", None

    def __init__(self):
        self.velocity, self.episode_length_buf = torch.ones(16, 2), torch.zeros(16, dtype=torch.long)

    def get_observations(self):
        heading = self.velocity / (self.velocity.norm(dim=1, keepdim=True) + EPSILON)
        return TensorDict({"policy": heading}, batch_size=[16])

    def step(self, actions):
        self.episode_length_buf = (self.episode_length_buf + 1) % 40
        ended = self.episode_length_buf == 0
        self.velocity = (0.9 * self.velocity + 0.1 * actions) * ~ended[:, None]
        return self.get_observations(), self.velocity[:, 0], ended, {}


model = {"class_name": "MLPModel", "hidden_dims": [32], "obs_normalization": True}
settings = {
    "num_steps_per_env": 16,
    "save_interval": 100,
    "check_for_nan": False,
    "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
    "algorithm": {"class_name": "PPO"},
    "actor": {**model, "distribution_cfg": {"class_name": "GaussianDistribution"}},
    "critic": model,
}
runner = OnPolicyRunner(Masses(), settings)
runner.learn(4)
net = runner.alg.actor
print("digest", hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in net.parameters())).hexdigest())
