import numpy as np
import pytest

import surefoot
from examples.own_batch_env import Corridor
from tests.presets import PRESETS, small_env
from tests.toys import HERE


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_keep_the_contract(preset):
    surefoot.check_env(lambda: small_env(preset), steps=120)


@pytest.mark.parametrize("source", ["gym:Pendulum-v1", "gym:Taxi-v4", f"{HERE}:Echo", f"{HERE}:Masked"])
def test_adapted_envs_keep_the_contract(source):
    surefoot.check_env(lambda: small_env(source), steps=210)


class ReplacesItsArray(Corridor):
    def step(self):
        super().step()
        self.walker.reward = self.walker.reward * 2


class GivesNan(Corridor):
    def step(self):
        super().step()
        self.walker.observation[2] = np.nan


class ForgetsItsAgent(Corridor):
    def step(self):
        super().step()
        self.walker.truncated[:] = False


class IgnoresTheMask(Corridor):
    def reset(self, mask=None):
        super().reset(None if mask is None or mask.any() else mask)


class SavesTooLittle(Corridor):
    def state_dict(self):
        return {"time": self.time}

    def load_state_dict(self, state):
        self.time[:] = state["time"].numpy()


@pytest.mark.parametrize(
    ("broken", "complaint"),
    [
        (ReplacesItsArray, "walker/reward was replaced"),
        (GivesNan, r"not finite \(first at index \[2, 0, 0\]"),
        (ForgetsItsAgent, "was not flagged"),
        (IgnoresTheMask, "resetting env 0 changed"),
        (SavesTooLittle, "misses some state"),
    ],
)
def test_each_breach_is_named(broken, complaint):
    with pytest.raises(surefoot.EnvError, match=complaint):
        surefoot.check_env(lambda: broken(num_envs=8, seed=0))
