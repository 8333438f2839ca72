"""Learning from pixels on an outside Gymnasium env: MiniGrid's lava gap, as the agent's own 56 x 56 RGB view.

    python benchmarks/pixels.py [SEED]

The gap moves from episode to episode, and lava ends one with nothing. The control is the same policy shown black.
"""

import sys
import tempfile

import gymnasium
import numpy as np
from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper

import surefoot

EPISODES = 100


def make():
    return ImgObsWrapper(RGBImgPartialObsWrapper(gymnasium.make("MiniGrid-LavaGapS5-v0")))


def score(choose):
    env, returns = make(), np.zeros(EPISODES)
    for episode in range(EPISODES):
        (image, _), over = env.reset(seed=episode), False
        while not over:
            image, reward, terminated, truncated, _ = env.step(choose(image))
            returns[episode] += reward
            over = terminated or truncated
    return f"success {np.mean(returns > 0):.2f}, return {returns.mean():.2f}"


def main(seed=0):
    with tempfile.TemporaryDirectory() as folder:
        run = surefoot.train(
            make,
            folder,
            steps=120_000,
            seed=int(seed),
            threads=1,
            quiet=True,
            rollout_steps=32,
            network={"shared": True, "hidden": [64], "activation": "relu"},
            algorithm={"epochs": 3, "minibatches": 4, "entropy_coef": 0.01, "learning_rate": 7e-4},
        )
        agent = surefoot.load(run)
    rng = np.random.default_rng(0)
    print(f"trained on {run.summary['steps']:,} steps in {run.summary['seconds']:.0f} s: {score(agent.act)}")
    print(f"the same, shown black: {score(lambda image: agent.act(0 * image, greedy=False))}")
    print(f"random actions: {score(lambda image: rng.integers(agent.action_space.n))}")


if __name__ == "__main__":
    main(*sys.argv[1:])
