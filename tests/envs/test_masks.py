import numpy as np
import pytest
from gymnasium import spaces

import surefoot
from surefoot.envs.checks.masks import MaskReader
from surefoot.envs.checks.values import BadValue, Malformed
from surefoot.envs.spaces import ActionLayout
from tests.envs.kinds import ALL, GYMNASIUM, Scripted, opened, play, source

BOX, BITS = spaces.Box(0, 1, (2,)), spaces.MultiBinary(3)
NESTED = spaces.Dict([("z", spaces.Tuple([BOX, spaces.Discrete(2)])), ("a", spaces.MultiDiscrete([2, 3]))])


def read(space, mask, own=None):
    return "".join(map(str, MaskReader(ActionLayout(space), BOX, own or space).read(mask).astype(int)))


@pytest.mark.parametrize(
    ("space", "mask", "full"),
    [
        (BITS, np.int8([0, 1, 2]), "011" + "101"),
        (BITS, np.array([1, 0, 0, 1, 1, 1], bool), "011" + "101"),
        (BITS, [False, True, True], "011" + "111"),
        (NESTED, {"a": ([1, 0], [0, 1, 1]), "z": (None, [0, 1])}, "01" + "10011"),
        (NESTED, {"z": (None, [0, 1])}, "01" + "11111"),
        (NESTED, [0, 1, 1, 0, 0, 1, 1], "01" + "10011"),
        (spaces.Tuple([BITS, spaces.Discrete(2)]), (np.int8([2, 1, 0]), np.int8([0, 1])), "01" + "110" + "101"),
    ],
)
def test_each_convention_gives_the_full_mask(space, mask, full):
    assert read(space, mask) == full


def test_a_flat_mask_follows_the_order_of_the_envs_own_keys():
    assert read(NESTED, np.array([1, 0, 0, 1, 1, 0, 1]), spaces.Dict(list(NESTED.items())[::-1])) == "01" + "10011"


@pytest.mark.parametrize(
    ("space", "mask", "error"),
    [
        (spaces.Discrete(2), np.array([np.nan, 1]), BadValue),
        (spaces.Discrete(2), [0, -np.inf], BadValue),
        (BITS, [0, 1, 3], BadValue),
        (spaces.Discrete(3), [0, 2], Malformed),
        (spaces.MultiDiscrete([2, 3]), ([1, 1, 1], [1, 1]), Malformed),
        (NESTED, {"y": [1, 1]}, Malformed),
    ],
)
def test_a_mask_that_means_nothing_is_not_guessed_at(space, mask, error):
    with pytest.raises(error):
        read(space, mask)


class Late(Scripted):
    """Only the second step of an episode has a mask, which allows action 2 alone."""

    def show(self):
        return super().show()[0], {"action_mask": np.int8([0, 0, 1])} if self.time == 1 else {}

    def step(self, action):
        assert self.time != 1 or action == 2
        return super().step(action)


class ByMethod(Late):
    def show(self):
        return Scripted.show(self)

    def action_masks(self):
        assert self.time < self.length
        return [self.time != 1, self.time != 1, True]


class Nested(Late):
    def __init__(self):
        super().__init__(spaces.Dict(me=spaces.Dict(action_mask=BITS)))

    def show(self):
        return {"me": {"action_mask": np.int8([self.time != 1, self.time != 1, 1])}}, {}


@pytest.mark.parametrize(
    ("kind", "make"), [*((kind, make) for kind in ALL for make in (Late, Nested)), *((k, ByMethod) for k in GYMNASIUM)]
)
def test_masks_are_obeyed_wherever_and_whenever_they_come(kind, make):
    with opened(kind, make) as env:
        env.reset()
        play(env, 1)
        assert env.groups[0].action_mask[:, 0].tolist() == [[False, False, True]] * 2
        play(env, 1)
        assert env.groups[0].action_mask.all()
        play(env, 12)
        assert not env.failures


class Forced(Scripted):
    MASK = np.int8([0, 1, 2])

    def __init__(self):
        super().__init__(actions=BITS)

    def show(self):
        return super().show()[0], {"action_mask": self.MASK}

    def step(self, action):
        assert action.tolist()[:2] == [0, 1]
        observation, _, *rest = super().step(action)
        return observation, float(action[2] - action[1]), *rest


@pytest.mark.parametrize("fused", [True, False])
def test_forced_bits_hold_in_training_and_in_use(fused, tmp_path):
    settings = {"steps": 1024, "num_envs": 4, "rollout_steps": 32, "fused": fused, "quiet": True}
    run = surefoot.train(source("single", Forced), tmp_path, **settings)
    assert run.summary["incidents"] == 0
    agent, seen = surefoot.load(run), np.zeros(2, np.float32)
    assert agent.act(seen, Forced.MASK).tolist() == [0, 1, 1]
    assert agent.act(seen, np.int8([1, 0, 0])).tolist() == [1, 0, 0]


def test_an_export_takes_the_masks_that_training_met(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    run = surefoot.train(source("single", Forced), tmp_path / "run", steps=64, num_envs=2, rollout_steps=32, quiet=True)
    session = runtime.InferenceSession(surefoot.export(run, tmp_path / "policy.onnx"))
    feed = {"action_mask": np.array([[False, True, False]]), "forced_bits": np.array([[False, True, False]])}
    actions = session.run(["action", "sampled_action"], {"observation": np.zeros((1, 2), np.float32), **feed})
    assert np.ravel(actions).tolist() == [0, 1, 0] * 2
