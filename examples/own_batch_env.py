"""Your own simulator as a `BatchEnv`: every copy is stepped at once, in NumPy.

surefoot train examples/own_batch_env.py:Corridor steps=5e4
"""

import numpy as np
from gymnasium import spaces

import surefoot


class Corridor(surefoot.BatchEnv):
    """Walk to the right end. Each step costs a little, and an episode is cut short after `patience` steps."""

    def __init__(self, num_envs: int, seed: int, length: int = 10, patience: int = 50) -> None:
        self.walker = surefoot.Group("walker", 1, spaces.Box(0, 1, (1,)), spaces.Discrete(2))
        super().__init__(num_envs, [self.walker], metrics=["arrived"])
        self.length, self.patience = length, patience
        self.random = np.random.default_rng(seed)
        self.place, self.time = self.zeros(dtype=int), self.zeros(dtype=int)

    def reset(self, mask: np.ndarray | None = None) -> None:
        mask = np.ones(self.num_envs, bool) if mask is None else mask
        self.place[mask] = self.random.integers(self.length // 2, size=mask.sum())
        self.time[mask] = 0
        self.walker.observation[:, 0, 0] = self.place / self.length

    def step(self) -> None:
        walker = self.walker
        self.place[:] = np.maximum(0, self.place + 2 * walker.action[:, 0, 0] - 1)
        self.time += 1
        self.terminated[:] = walker.terminated[:, 0] = self.metrics["arrived"][:] = self.place == self.length
        self.truncated[:] = walker.truncated[:, 0] = self.time == self.patience
        walker.reward[:, 0] = np.where(self.terminated, 1.0, -0.01)
        walker.final_observation[:, 0, 0] = self.place / self.length
        self.reset(self.terminated | self.truncated)


if __name__ == "__main__":
    surefoot.check_env(lambda: Corridor(num_envs=4, seed=0))
    print("Corridor keeps the contract.")
