"""PPO on Gymnasium's standard tasks, against the returns it should reach: python benchmarks/returns.py [NAME ...]

Each figure is the mean of 100 greedy episodes of the last checkpoint. A gate is judged by the median of three seeds.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import surefoot

TUNED = Path(__file__).parents[1] / "examples" / "gymnasium"
GATES = {
    "CartPole-v1": ("gym:CartPole-v1", 100_000, 475),
    "Acrobot-v1": ("gym:Acrobot-v1", 500_000, -100),
    "Pendulum-v1": (TUNED / "pendulum.yaml", 300_000, -200),
    "LunarLander-v3": (TUNED / "lunar-lander.yaml", 1_000_000, 200),
    "Hopper-v5": (TUNED / "hopper.yaml", 1_000_000, 2000),
    "HalfCheetah-v5": (TUNED / "half-cheetah.yaml", 1_000_000, 1400),
}


def score(source: str | Path, steps: int, seed: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        run = surefoot.train(source, out, steps=steps, seed=seed, threads=1, quiet=True)
        return surefoot.evaluate(run, episodes=100, threads=1)["return"]


def main(names: list[str]) -> int:
    missed = False
    for name in names:
        source, steps, gate = GATES[name]
        print(f"{name} at {steps:,} steps:", end=" ", flush=True)
        returns = []
        for seed in range(3):
            returns.append(score(source, steps, seed))
            print(f"{returns[-1]:,.1f}", end=" ", flush=True)
        median = statistics.median(returns)
        missed |= median < gate
        print(f"median {median:,.1f}, gate {gate:,}: {'reached' if median >= gate else 'MISSED'}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(GATES)))
