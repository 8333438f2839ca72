import math
import multiprocessing.connection
import os
import random
import signal
import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import surefoot
from surefoot.errors import EnvError, UsageError
from surefoot.methods.choice import configure
from surefoot.sources.making import make_env
from tests.envs.kinds import ALL, GYMNASIUM, Scripted, opened, play, play_to_the_end, replacing, source

pytestmark = pytest.mark.filterwarnings("ignore:.*ERROR", "ignore:.*WARN")
IMAGE = spaces.Box(0, 255, (3, 16, 16), np.uint8)


def all_finite(env):
    return all(np.isfinite(array).all() for array in env.arrays().values())


def take_log_of_zero(env, reply):
    return math.log(0)


@pytest.mark.parametrize("kind", ALL)
def test_an_env_that_raises_is_made_again_with_its_options(kind):
    with opened(kind, lambda: Scripted(twist=take_log_of_zero)) as env:
        env.set_options({"level": 2})
        env.reset()
        play(env, 2)
        assert [(failure.env, failure.cause) for failure in env.failures] == [(0, "env-error"), (1, "env-error")]
        failure = env.failures[0]
        assert failure.message.startswith("step() raised ValueError")
        assert failure.line == (__file__, take_log_of_zero.__code__.co_firstlineno + 1)
        assert "math.log(0)" in failure.traceback
        assert all_finite(env)

        env.failures.clear()
        env.reset(np.ones(2, bool))
        env.set_options({"twist": None})
        play_to_the_end(env)
        assert not env.failures
        assert (env.metrics["steps"].tolist(), env.metrics["level"].tolist()) == ([4, 4], [2, 2])


def test_the_other_copies_go_on_and_the_new_one_has_another_seed():
    made = []

    def make():
        made.append(Scripted(twist=None if made else take_log_of_zero))
        return made[-1]

    with opened("single", make) as env:
        env.reset()
        play(env, 2)
        assert env.agent.reward[:, 0].tolist() == [0, 1]
        env.reset(np.array([True, False]))
        assert env.envs == [made[2], made[1]]
        assert len({each.np_random_seed for each in made}) == 3


def test_a_worker_that_dies_is_started_again():
    with opened("single", lambda: Scripted(twist=lambda *_: os._exit(9)), env_workers=1) as env:
        env.set_options({"level": 2})
        env.reset()
        play(env, 2)
        assert [(failure.env, "status 9" in failure.message) for failure in env.failures] == [(0, True), (1, True)]
        env.failures.clear()
        env.reset(np.ones(2, bool))
        env.set_options({"twist": None})
        play_to_the_end(env)
        assert (env.failures, env.metrics["level"].tolist()) == ([], [2, 2])


@pytest.mark.parametrize(("kind", "workers"), [("single", 1), ("async NEXT_STEP", 0)])
def test_processes_that_hang_are_ended_on_closing(kind, workers, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("surefoot.envs.adapters.workers.CLOSE_SECONDS", 0.5)
    before, handler = set(multiprocessing.active_children()), signal.signal(signal.SIGALRM, interrupt)
    with opened(kind, lambda: Scripted(twist=lambda *_: time.sleep(3600)), env_workers=workers) as env:
        env.reset()
        play(env, 1)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            play(env, 1)
        children = set(multiprocessing.active_children()) - before
    signal.signal(signal.SIGALRM, handler)
    assert children
    assert all(multiprocessing.connection.wait([child.sentinel], 60) for child in children)


@pytest.mark.parametrize("kind", ["single", "sync SAME_STEP", "async NEXT_STEP", "pettingzoo"])
@pytest.mark.parametrize(
    ("space", "value", "seen"),
    [
        (IMAGE, np.full(IMAGE.shape, np.nan), "observation[0] was NaN"),
        (IMAGE, np.full(IMAGE.shape, 0.5), "was 0.5"),
        (IMAGE, np.full(IMAGE.shape, 256), "was 256"),
        (spaces.Discrete(3, start=1), 0, "observation was 0"),
        (spaces.MultiDiscrete([2, 3]), [1, 3], "observation[1] was 3"),
        (spaces.Dict(a=spaces.MultiBinary(2)), {"a": [0, 2]}, "observation.a[1] was 2"),
        (spaces.Box(0, 9, (1,), np.int32), [None], "was NaN"),
        (spaces.Box(-np.inf, np.inf, (1,), np.float64), np.array([1e39]), "1e+39, which is too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_value_that_the_arrays_cannot_hold_is_a_failure(kind, space, value, seen):
    with opened(kind, lambda: Scripted(space, twist=replacing(0, value))) as env:
        env.reset()
        play(env, 2)
        assert [(each.cause, each.harmless, seen in each.message) for each in env.failures] == [
            ("bad-observation", False, True)
        ] * 2
        assert all_finite(env)


@pytest.mark.parametrize("kind", ALL)
def test_a_value_beyond_its_bounds_is_kept_and_reported_once(kind):
    with opened(kind, lambda: Scripted(twist=replacing(0, np.float32([0, 7])))) as env:
        env.reset()
        play(env, 2)
        assert env.groups[0].observation[:, 0, 1].tolist() == [7, 7]
        assert [(each.harmless, each.message[:20]) for each in env.failures] == [(True, "observation[1] was 7")]


@pytest.mark.parametrize("kind", ["single", "sync NEXT_STEP", "pettingzoo"])
def test_a_reward_beyond_float32_is_a_failure(kind):
    with opened(kind, lambda: Scripted(twist=replacing(1, 1e200))) as env:
        env.reset()
        play(env, 2)
        assert [each.cause for each in env.failures] == ["bad-reward"] * 2
        assert all_finite(env)


@pytest.mark.parametrize("kind", ["single", "sync DISABLED", "async NEXT_STEP", "pettingzoo"])
@pytest.mark.parametrize(
    ("space", "twist", "seen"),
    [
        (None, replacing(0, np.zeros(1, np.float32)), r"shape \(1,\), but its space needs \(2,\)"),
        (IMAGE, replacing(0, np.zeros((16, 16, 3), np.uint8)), r"shape \(16, 16, 3\)"),
        (None, replacing(0, ["1", "2"]), "should hold real numbers"),
        (spaces.Dict(a=spaces.Discrete(2)), replacing(0, {"b": 1}), r"keys \['b'\]"),
        (spaces.Tuple([spaces.Discrete(2)]), replacing(0, (1, 1)), "Tuple of 1"),
        (None, replacing(1, [1.0, 2.0]), "should be one number"),
        (None, replacing(2, "False"), "terminated is the str"),
        (None, lambda env, reply: [*reply[:3], reply[4]], "must return .observation, reward, terminated, truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_reply_names_the_users_method(kind, space, twist, seen):
    with opened(kind, lambda: Scripted(space, twist=twist)) as env:
        env.reset()
        with pytest.raises(EnvError, match=rf"Scripted.step\(\).*{seen}"):
            play(env, 2)


class OldReset(Scripted):
    def reset(self, seed=None, options=None):
        return np.zeros(2, np.float32)


class Unseeded(Scripted):
    def reset(self):
        return super().reset()


@pytest.mark.parametrize("kind", ["single", "sync NEXT_STEP"])
@pytest.mark.parametrize("make", [OldReset, Unseeded, lambda: gym.wrappers.FlattenObservation(OldReset())])
def test_a_reset_of_the_old_api_is_explained(kind, make):
    with opened(kind, make) as env, pytest.raises(EnvError, match=r"reset\(\).*\(observation, info\)"):
        env.reset()


def test_an_old_step_is_explained_from_inside_a_wrapper():
    with opened("single", lambda: gym.wrappers.TimeLimit(Scripted(twist=lambda env, reply: reply[:4]), 9)) as env:
        env.reset()
        with pytest.raises(EnvError, match=r"Scripted.step\(\).*`done`"):
            play(env, 2)


def test_check_env_does_not_pass_over_a_failure():
    with pytest.raises(EnvError, match="raised ValueError"):
        surefoot.check_env(lambda: make_env(configure(lambda: Scripted(twist=take_log_of_zero), {"num_envs": 2}), 0))


@pytest.mark.parametrize("kind", ALL)
def test_options_hold_from_the_first_episode_and_keep_their_type(kind):
    with opened(kind, lambda: gym.wrappers.TimeLimit(Scripted(), 9)) as env:
        env.set_options({"level": 1, "_max_episode_steps": 3})
        with pytest.raises(UsageError, match="no attribute levl"):
            env.set_options({"levl": 1})
        env.reset()
        play_to_the_end(env)
        assert {name: array[0] for name, array in env.metrics.items()} == {"level": 1, "steps": 3, "is_int": 1}


def test_each_env_and_wrapper_gets_its_own_options():
    taken = []

    def make(config):
        taken.append(config.pop("prize"))
        return Scripted()

    config = configure(make, {"num_envs": 3, "env.config": {"prize": 5}})
    make_env(config, 0).close()
    assert (taken, config.env) == ([5, 5, 5], {"config": {"prize": 5}})


@pytest.mark.parametrize(("kind", "workers"), [("single", 2), ("async NEXT_STEP", 0)])
def test_each_process_has_its_own_seeded_global_generators(kind, workers):
    def draws():
        twist = lambda env, reply: [np.float32([random.random(), np.random.rand()]), *reply[1:]]  # noqa: E731
        with opened(kind, lambda: Scripted(twist=twist), env_workers=workers) as env:
            env.reset()
            play(env, 2)
            return env.groups[0].observation.ravel().tolist()

    first = draws()
    assert (draws(), len(set(first))) == (first, 4)


class Still(surefoot.BatchEnv):
    def __init__(self):
        super().__init__(2, [surefoot.Group("agent", 1, spaces.Box(0, 1, (1,)), spaces.Discrete(2))])

    def reset(self, mask=None):
        pass

    def step(self):
        self.groups[0].reward = np.ones((2, 1), np.float32)


@pytest.mark.parametrize(
    ("shared", "wrap"),
    [
        (Scripted, lambda env: gym.wrappers.TimeLimit(env, 5)),
        (Scripted, lambda env: gym.vector.SyncVectorEnv([lambda: env])),
        (lambda: gym.vector.SyncVectorEnv([Scripted]), lambda env: env),
        (Still, lambda env: env),
    ],
)
def test_an_env_in_use_is_not_handed_out_again(shared, wrap):
    inner = shared()
    config = configure(lambda: wrap(inner), {"num_envs": 1})
    training = make_env(config, 0)
    with pytest.raises(UsageError, match="training already uses"):
        make_env(config, 1, evaluation=True)
    training.close()
    make_env(config, 1, evaluation=True).close()


def test_a_batch_env_may_not_replace_its_arrays_in_training(tmp_path):
    with pytest.raises(EnvError, match="replaced agent/reward"):
        surefoot.train(Still, tmp_path, steps=64, rollout_steps=8, quiet=True)


def test_a_new_batch_env_stands_in_for_one_that_has_raised(tmp_path):
    made = []

    class Wearing(Still):
        """The first one breaks for good. Episodes last a step, and pay 1 more with each new env."""

        steps = 0

        def step(self):
            self.steps += 1
            assert len(made) > 1 or self.steps < 100
            self.groups[0].reward[:], self.groups[0].terminated[:], self.terminated[:] = len(made), True, True

    def make():
        made.append(Wearing())
        return made[-1]

    summary = surefoot.train(make, tmp_path, steps=512, rollout_steps=64, quiet=True).summary
    assert (summary["faults"], summary["return"], len(made)) == ({"env-error": 1}, 2, 2)


@pytest.mark.parametrize("kind", ALL)
def test_a_run_survives_an_env_that_raises_once(kind, tmp_path):
    flag = tmp_path / "raised"

    def raise_once(env, reply):
        if not flag.exists():
            flag.touch()
            raise ValueError("once")
        return reply

    make = source(kind, lambda: Scripted(twist=raise_once))
    summary = surefoot.train(make, tmp_path / "run", steps=128, num_envs=2, rollout_steps=32, quiet=True).summary
    assert (summary["status"], list(summary["faults"])) == ("done", ["env-error"])


@pytest.mark.parametrize("kind", GYMNASIUM)
def test_any_key_of_info_becomes_a_metric(kind):
    info = {7: 1.0, "a/b": 2.0, "_hidden": 3.0, "\x1b[2J": 4.0, "large": 1e300}
    with opened(kind, lambda: Scripted(twist=replacing(4, info), length=2)) as env:
        env.reset()
        play(env, 2)
        assert {name: array[0] for name, array in env.metrics.items()} == {str(k): v for k, v in info.items()}


def test_metrics_beyond_the_limit_are_told_of_once(caplog):
    info = {f"key{number}": 1.0 for number in range(1002)}
    with opened("single", lambda: Scripted(twist=replacing(4, info), length=2)) as env:
        env.reset()
        play(env, 2)
        assert len(env.metrics) == 1000
    assert ["'key1000'" in record.getMessage() for record in caplog.records] == [True]


@pytest.mark.parametrize(
    ("name", "hint"),
    [("ALE/Pong-v5", "gym:ale_py:ALE/Pong-v5"), ("highway-v0", "gym:highway_env:"), ("Maze-v0", "gym:module:ID")],
)
def test_an_id_whose_package_is_not_imported_gets_a_hint(name, hint):
    with pytest.raises(UsageError, match=hint):
        make_env(configure(f"gym:{name}", {}), 0)
