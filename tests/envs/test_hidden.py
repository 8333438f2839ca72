import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FilterObservation, FlattenObservation, RecordEpisodeStatistics, TimeLimit

import surefoot
from tests.envs.kinds import GYMNASIUM, Scripted, opened, play, source
from tests.projects import TINY


class Masked(Scripted):
    """Allows the one action that is the time, modulo 3."""

    def __init__(self):
        super().__init__(spaces.Dict(seen=spaces.Box(0, 1, (2,)), action_mask=spaces.MultiBinary(3)))

    def show(self):
        return {"seen": np.zeros(2, np.float32), "action_mask": np.int8(np.arange(3) == self.time % 3)}, {}

    def step(self, action):
        assert action == self.time % 3
        return super().step(action)


def require_obeyed(opening):
    with opening as env:
        env.reset()
        play(env, 12)
        assert (env.groups[0].masked, env.failures) == (True, [])


@pytest.mark.parametrize("kind", GYMNASIUM)
@pytest.mark.parametrize(
    "hide",
    [
        FlattenObservation,
        lambda env: FilterObservation(env, ["seen"]),
        lambda env: TimeLimit(FlattenObservation(RecordEpisodeStatistics(env)), 3),
    ],
)
def test_a_mask_behind_a_wrapper_is_obeyed(kind, hide):
    require_obeyed(opened(kind, lambda: hide(Masked())))


@pytest.mark.parametrize("kind", ["sync NEXT_STEP", "sync DISABLED", "async NEXT_STEP"])
def test_a_mask_behind_a_vector_wrapper_is_obeyed(kind):
    require_obeyed(opened(kind, Masked, gym.wrappers.vector.FlattenObservation))


def test_a_hidden_mask_of_bits_means_what_it_would_in_the_observation():
    def make():
        env = Masked()
        env.action_space = spaces.MultiBinary(3)
        return FlattenObservation(env)

    with opened("single", make) as env:
        env.reset()
        assert env.groups[0].action_mask[0, 0].tolist() == [True, False, False, True, True, True]


@pytest.mark.parametrize(("kind", "inside"), [("single", True), ("async NEXT_STEP", True), ("sync NEXT_STEP", False)])
def test_another_order_of_flattened_keys_is_refused(kind, inside, tmp_path):
    def make(order):
        def one():
            return Scripted(spaces.Dict([(key, spaces.Box(0, 1, (1,))) for key in order]))

        if inside:
            return source(kind, lambda: FlattenObservation(one()))()
        return source(kind, one, gym.wrappers.vector.FlattenObservation)()

    run = surefoot.train(make, tmp_path, env={"order": "ab"}, quiet=True, **TINY)
    assert surefoot.evaluate(run)["return"] == 4
    with pytest.raises(surefoot.UsageError, match=r"keys \['a', 'b'\] there and \['b', 'a'\] here"):
        surefoot.evaluate(run, env={"order": "ba"})
