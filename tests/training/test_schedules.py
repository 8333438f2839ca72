"""The learning rate decays over the run that is really made."""

import itertools
import random
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

import surefoot
from surefoot.training import loop
from tests.toys import Counter, metrics

SHORT = {"num_envs": 2, "rollout_steps": 16, "algorithm.minibatches": 2, "network.hidden": [8], "quiet": True}
UPDATE = 32


def shares_left(run):
    return [row["agent/learning_rate"] / 1e-3 for row in metrics(run)]


def test_resuming_to_more_steps_stretches_the_schedule(tmp_path):
    surefoot.train(Counter, tmp_path, steps=2 * UPDATE, **SHORT)
    run = surefoot.resume(tmp_path, steps=5 * UPDATE, quiet=True)
    assert shares_left(run) == pytest.approx([1 - 0.95 * done for done in (0, 1 / 2, 2 / 5, 3 / 5, 4 / 5)])


def test_minutes_alone_decay_by_the_clock(tmp_path, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(loop, "time", SimpleNamespace(perf_counter=lambda: next(ticks)))
    shares = shares_left(surefoot.train(Counter, tmp_path, minutes=1, **SHORT))
    assert shares == pytest.approx(np.linspace(1, 0.05, len(shares)), abs=0.05)


def test_a_run_without_an_end_does_not_decay(tmp_path):
    run = surefoot.train(Counter, tmp_path, target_return=6, **SHORT)
    assert set(shares_left(run)) == {1}


def test_the_seed_decides_an_envs_global_draws_and_the_callers_streams_are_given_back(tmp_path):
    def noisy():
        return gym.wrappers.TransformReward(Counter(), lambda _: random.random() + np.random.rand())

    random.seed(7), np.random.seed(7)
    settings = {"steps": 2 * UPDATE, **SHORT}
    plain, other = (surefoot.train(noisy, tmp_path / str(seed), seed=seed, **settings) for seed in (0, 1))
    evaluated = surefoot.train(noisy, tmp_path / "evaluated", eval={"every_steps": UPDATE, "episodes": 2}, **settings)
    assert plain.summary["return"] == evaluated.summary["return"] != other.summary["return"]
    assert (random.random(), np.random.rand()) == (random.Random(7).random(), np.random.RandomState(7).rand())
