"""Small envs with known answers, and ways to look into a run."""

import json
import os
from pathlib import Path

import gymnasium as gym
import numpy as np
import safetensors.torch
from gymnasium import spaces

HERE = Path(__file__)


class Faulty(gym.Wrapper):
    """CartPole, with something wrong on one step in `every`."""

    def __init__(self, fault="reward", every=1000):
        super().__init__(gym.make("CartPole-v1"))
        self.fault, self.every, self.steps = fault, every, 0

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.steps += 1
        if self.steps % self.every == 0:
            if self.fault == "observation":
                observation[2] = np.inf
            elif self.fault == "reward":
                reward = np.float64(np.inf) - np.inf
            elif self.fault == "none":
                reward = None
            elif self.fault == "raise":
                raise RuntimeError("the simulator lost its licence")
            elif self.fault == "die":
                os._exit(9)
        return observation, reward, terminated, truncated, info


class Counter(gym.Env):
    """Shows and pays the number of the step. Ends after `length` steps, by a time limit or for good."""

    observation_space = spaces.Box(0, 100, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, ending="truncated"):
        self.length, self.ending = length, ending

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        flags = (over and self.ending == "terminated", over and self.ending == "truncated")
        info = {"score": 7, "solved": True, "name": "text"} if over else {}
        return np.full(1, self.time, np.float32), float(self.time), *flags, info


class Echo(gym.Env):
    """One step, in which each part of a mixed action earns up to 1 for echoing a part of a mixed observation."""

    observation_space = spaces.Dict(
        choice=spaces.Discrete(3, start=-1), rest=spaces.Tuple([spaces.MultiBinary(2), spaces.Box(10, 20, (1,))])
    )
    action_space = spaces.Dict(
        bits=spaces.MultiBinary(2),
        choice=spaces.Discrete(3, start=-1),
        pair=spaces.MultiDiscrete([2, 4]),
        real=spaces.Box(10, 20, (1,)),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        random = self.np_random
        rest = (random.integers(2, size=2, dtype=np.int8), random.uniform(10, 20, 1).astype(np.float32))
        self.shown = {"choice": int(random.integers(-1, 2)), "rest": rest}
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        bits, real = self.shown["rest"]
        reward = np.mean(action["bits"] == bits) + (action["choice"] == self.shown["choice"])
        reward += np.mean(action["pair"] == [bits[0], 3]) + 1 - abs(action["real"] - real)[0] / 10
        return self.shown, reward, True, False, {}


class Masked(gym.Env):
    """Pays the number of the action, of which a random half is allowed. `via` is how the mask is offered."""

    action_space = spaces.Discrete(6)

    def __init__(self, via="info", empty_every=0):
        self.via, self.empty_every, self.steps = via, empty_every, 0
        box = spaces.Box(0, 1, (1,))
        self.observation_space = spaces.Dict(action_mask=spaces.MultiBinary(6), x=box) if via == "observation" else box
        if via == "method":
            self.action_masks = lambda: self.mask

    def _show(self):
        self.mask = self.np_random.permutation([1, 1, 1, 0, 0, 0]).astype(np.int8)
        if self.empty_every and self.steps % self.empty_every == self.empty_every - 1:
            self.mask[:], self.steps = 0, self.steps + 1
        x = np.zeros(1, np.float32)
        observation = {"action_mask": self.mask, "x": x} if self.via == "observation" else x
        return observation, {"action_mask": self.mask} if self.via == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._show()

    def step(self, action):
        assert self.mask[action], "a forbidden action was taken"
        self.steps, self.time = self.steps + 1, self.time + 1
        observation, info = self._show()
        return observation, float(action), self.time == 4, False, info


def incidents(run):
    return [json.loads(path.read_text()) for path in sorted(Path(run).glob("incidents/*/incident.json"))]


def causes(run):
    return sorted({incident["cause"] for incident in incidents(run)})


def metrics(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


def assert_checkpoints_finite(run):
    files = list(Path(run).glob("checkpoints/*/*.safetensors"))
    assert files
    for file in files:
        for name, tensor in safetensors.torch.load_file(file).items():
            assert tensor.isfinite().all(), f"{file}: {name}"
