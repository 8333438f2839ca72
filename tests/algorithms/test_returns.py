import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer

from surefoot.algorithms.returns import Steps, explained_variance, lambda_returns, running_returns, standardise
from surefoot.algorithms.schedules import scheduled

NAN = float("nan")


def steps(reward, acting=None, terminated=(), truncated=(), cut=()):
    """One agent. The flags list the steps at which they are set."""
    time = torch.arange(len(reward))
    flags = (torch.isin(time, torch.tensor(at, dtype=int)) for at in (terminated, truncated, cut))
    acting = torch.tensor(acting or [1] * (len(reward) + 1), dtype=bool)
    return Steps(torch.tensor(reward, dtype=torch.float32), acting, *flags)


def returns(steps, value, final=None, gamma=0.5, lam=1.0):
    """The return of each step; None where there is none."""
    final = torch.tensor(final or [NAN] * len(steps.reward))
    found, valid = lambda_returns(steps, torch.tensor(value, dtype=torch.float32), final, gamma, lam)
    assert found.isfinite().all()
    return [x if ok else None for x, ok in zip(found.tolist(), valid.tolist(), strict=True)]


def test_lambda_blends_the_next_value_with_the_next_return():
    # G2 = 3 + .5 * 40; G1 = 2 + .5 * (.5 * 30 + .5 * 23); G0 = 1 + .5 * (.5 * 20 + .5 * 15.25)
    assert returns(steps([1, 2, 3]), [10, 20, 30, 40], lam=0.5) == [9.8125, 15.25, 23]


def test_nothing_flows_back_across_a_termination_not_even_a_nan():
    assert returns(steps([1, 2, 3], terminated=[1]), [0, 0, 30, 40]) == [2, 2, 23]


def test_a_time_limit_bootstraps_from_the_final_observation():
    assert returns(steps([1, 2, 3], truncated=[1]), [0, 0, 30, 40], [NAN, 8, NAN]) == [4, 6, 23]


def test_termination_wins_over_a_time_limit():
    assert returns(steps([1, 2], terminated=[1], truncated=[1]), [0, 0, 40], [NAN, 8]) == [2, 2]


def test_a_slow_agent_earns_all_rewards_until_it_acts_again_under_one_discount():
    assert returns(steps([1, 2, 4, 8], [1, 0, 0, 1, 1]), [0, NAN, NAN, 0, 16]) == [15, None, None, 16]


def test_a_decision_that_is_still_open_lends_its_value_and_has_no_return():
    assert returns(steps([1, 2, 4], [1, 1, 0, 0]), [0, 10, 99, 99]) == [6, None, None]


def test_a_cut_is_a_truncation_at_the_last_good_observation():
    assert returns(steps([1, NAN, 3], cut=[1]), [0, 10, 30, 40]) == [6, None, 23]


@pytest.mark.parametrize("seed", range(3))
def test_advantages_match_stable_baselines(seed):
    torch.manual_seed(seed)
    length, envs, gamma, lam = 40, 5, 0.97, 0.9
    reward, value, final = torch.randn(length, envs), torch.randn(length + 1, envs), torch.randn(length, envs)
    terminated, truncated = torch.rand(2, length, envs) < 0.1
    ended = (terminated | truncated).numpy()
    buffer = RolloutBuffer(length, spaces.Discrete(2), spaces.Discrete(2), "cpu", lam, gamma, envs)
    buffer.rewards[:] = reward + gamma * final * (truncated & ~terminated)  # As its collect_rollouts does.
    buffer.values[:], buffer.episode_starts[1:] = value[:-1], ended[:-1]
    buffer.compute_returns_and_advantage(value[-1], ended[-1])

    history = Steps(reward, torch.ones_like(value, dtype=bool), terminated, truncated, torch.zeros_like(terminated))
    ours, valid = lambda_returns(history, value, final, gamma, lam)
    assert valid.all()
    np.testing.assert_allclose(ours - value[:-1], buffer.advantages, atol=1e-5)


def test_running_returns_carry_over_rollouts_and_restart_with_episodes():
    carried = torch.tensor(4.0)
    assert running_returns(steps([1, 2, 8], terminated=[1]), carried, 0.5).tolist() == [5, 4.5, 8]
    assert carried == 4


def test_standardising_counts_valid_entries_only():
    x, valid = torch.tensor([1.0, 3.0, 5.0, 1e9]), torch.tensor([True, True, True, False])
    assert standardise(x, valid)[:3].tolist() == [-1, 0, 1]


@pytest.mark.parametrize(("valid", "expected"), [([1, 0], 2.0), ([1, 1], 0.0), ([0, 0], 2.0)])
def test_standardising_one_entry_or_equal_ones_gives_no_nan(valid, expected):
    assert standardise(torch.tensor([2.0, 2.0]), torch.tensor(valid, dtype=bool)).tolist() == [expected] * 2


def test_explained_variance_of_a_perfect_a_constant_and_a_harmful_critic():
    target, valid = torch.tensor([1.0, 2.0, 6.0]), torch.ones(3, dtype=bool)
    assert [explained_variance(v, target, valid) for v in (target, 0 * target, -target)] == [1, 0, -1]


def test_schedules_run_straight_between_points_and_flat_beyond():
    assert [scheduled([(100, 1.0), (200, 3.0)], step, 1) for step in (0, 150, 999)] == [1, 2, 3]
    assert [scheduled(2.0, step, horizon=100, left=0.5) for step in (0, 50, 999)] == [2, 1.5, 1]
