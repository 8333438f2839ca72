"""What a peer's script tells `benchmarks/speed.py`: when it solved CartPole, and how fast it ran once it was warm."""

import json
import time
from collections import deque
from collections.abc import Iterable

ENVS, ROLLOUT_STEPS, EPOCHS, MINIBATCHES = 256, 32, 4, 4
LEARNING_RATE, GAMMA, HIDDEN = 0.01, 0.98, [64, 64]
SOLVED, EPISODES = 475, 100
STEPS, MOST_STEPS = 500_000, 3_000_000
"""A peer runs until it has solved the task and taken STEPS."""


class Tally:
    def __init__(self) -> None:
        self.returns: deque[float] = deque(maxlen=EPISODES)
        self.times: list[float] = []
        self.solved_at: float | None = None

    def add_update(self, returns: Iterable[float]) -> None:
        self.returns.extend(returns)
        self.times.append(time.time())
        if self.solved_at is None and sum(self.returns) >= SOLVED * EPISODES:
            self.solved_at = self.times[-1]

    def goes_on(self) -> bool:
        return len(self.times) * ENVS * ROLLOUT_STEPS < (STEPS if self.solved_at else MOST_STEPS)

    def print(self) -> None:
        warm = self.times[1:]  # rejax compiles in each of its first two updates.
        rate = (len(warm) - 1) * ENVS * ROLLOUT_STEPS / (warm[-1] - warm[0])
        print(json.dumps({"steps_per_second": rate, "solved_at": self.solved_at}))
