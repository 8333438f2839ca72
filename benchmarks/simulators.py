"""The Tag simulator alone, under random actions that are drawn in advance: python benchmarks/simulators.py"""

import time

import torch

from surefoot.methods.choice import configure
from surefoot.sources.making import make_env

REPORT = {"env.frame": "arena"}
SIZES = [
    ("5 + 20", {**REPORT, "num_envs": 512}),
    ("5 + 20, own frame", {"num_envs": 512}),
    ("10 + 100", {**REPORT, "num_envs": 128, "env.num_taggers": 10, "env.num_runners": 100, "env.grid_length": 20}),
    ("50 + 1,000", {**REPORT, "num_envs": 8, "env.num_taggers": 50, "env.num_runners": 1000, "env.grid_length": 60}),
]
STEPS = 300
"""Three whole episodes."""


def rate(settings: dict) -> float:
    """Env steps a second. Runners stay in the game when tagged, so that every agent is simulated throughout."""
    config = configure("tag", {**settings, "env.runner_exits_game_after_tagged": False})
    env = make_env(config, seed=0)
    action = torch.as_tensor(env.everyone.action)
    drawn = torch.randint(11, (16, *action.shape), device=action.device)
    env.prepare()
    env.reset()
    start = time.perf_counter()
    for step in range(STEPS):
        action.copy_(drawn[step % len(drawn)])
        env.step()
    float(env.everyone.reward.sum())  # Waits for a GPU.
    return STEPS * env.num_envs / (time.perf_counter() - start)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name, settings in SIZES:
        rates = ", ".join(f"{rate({**settings, 'threads': n}):,.0f} with {n} thread(s)" for n in (1, 2))
        print(f"{name} agents, 10 nearest observed, env steps/s: {rates}", flush=True)
