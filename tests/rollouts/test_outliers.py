"""Huge finite numbers ruin nothing, and large real ones are learned."""

import itertools

import gymnasium as gym
import numpy as np
import pytest

import surefoot
from surefoot.rollouts.levels import Level
from surefoot.runs.checkpoints import find_checkpoint
from tests.toys import Counter, causes, incidents, metrics

SHORT = {"num_envs": 8, "rollout_steps": 32, "network.hidden": [16], "quiet": True}
UPDATE = 256


class Sign(gym.Env):
    """Pays 1 for naming the sign of the first input, 20 times. `spoil` may change what a step hands over."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,)), gym.spaces.Discrete(2)

    def __init__(self, spoil, clock):
        self.spoil, self.clock = spoil, clock

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.growth = 0, None
        return self.show(), {}

    def show(self):
        self.x = self.np_random.uniform(-1, 1)
        return np.float32([self.x, 0])

    def step(self, action):
        self.time, reward = self.time + 1, float(action == (self.x > 0))
        return *self.spoil(self, next(self.clock), self.show(), reward), self.time == 20, False, {}


def train(folder, spoil, updates=12, **settings):
    clock = itertools.count(1)
    return surefoot.train(lambda: Sign(spoil, clock), folder, steps=updates * UPDATE, **SHORT | settings)


def blow_up(starts, factor, most=1e30):
    """From such a step to the end of its episode, the observation and the reward grow by `factor` in each step."""

    def spoil(env, step, observation, reward):
        if env.growth or starts(step):
            env.growth = min((env.growth or 1) * factor, most)
            return observation * env.growth, -env.growth
        return observation, reward

    return spoil


def spike(at, value):
    return lambda env, step, observation, reward: (observation, value if step == at else reward)


def accuracy(run):
    x = np.linspace(-1, 1, 100)
    return np.mean(surefoot.load(run).act(np.stack([x, 0 * x], 1)) == (x > 0))


def statistics(run):
    weights = find_checkpoint(run).weights("agent")
    size = (weights["reward_scaler.variance"] + weights["reward_scaler.mean"] ** 2).sqrt()
    return weights["normaliser.variance"][0].sqrt().item(), size.item()


@pytest.mark.parametrize(
    ("spoil", "settings"),
    [
        (blow_up(lambda step: step == 1300, 100), {}),
        (blow_up(lambda step: step == 1300, 2.5), {}),
        (blow_up(lambda step: step == 1300, 1e4, most=1e4), {}),
        (blow_up(lambda step: step == 9, 100), {}),
        (blow_up(lambda step: step == 9, 100), {"num_envs": 1, "rollout_steps": UPDATE}),
        (blow_up(lambda step: step % 400 == 3, 1e9), {}),
    ],
    ids=["fast", "slow", "stuck", "in the first rollout", "in the only env", "again and again"],
)
def test_a_blow_up_reaches_neither_the_statistics_nor_the_scores(spoil, settings, tmp_path):
    run = train(tmp_path, spoil, **settings)
    deviation, reward_scale = statistics(run)
    assert deviation == pytest.approx(3**-0.5, rel=0.2)
    assert 3 < reward_scale < 12
    assert causes(run) == ["huge-value"]
    assert all(0 <= row["return"] <= 20 for row in metrics(run))
    assert run.summary["outlying_episodes"] > 0 == run.summary["cut_episodes"]
    assert accuracy(run) > 0.9


def test_without_normalisers_a_blow_up_does_not_reach_the_critic(tmp_path):
    raw = {"network.normalize_observations": False, "network.activation": "relu", "algorithm.normalize_rewards": False}
    run = train(tmp_path, blow_up(lambda step: step == 1300, 1e6), **raw)
    assert causes(run) == ["huge-value"]
    assert max(row["agent/value_loss"] for row in metrics(run)) < 1e3
    assert accuracy(run) > 0.9


@pytest.mark.parametrize("value", [90, 1e4, 1e30])
def test_one_prize_meets_no_target_and_makes_no_checkpoint_the_best(value, tmp_path):
    def only_the_spike(env, step, observation, reward):
        return observation, value if step == 300 else 0.001

    run = train(tmp_path, only_the_spike, target_return=0.5, **{"checkpoint.every_seconds": 0})
    assert run.summary["steps"] == 12 * UPDATE
    assert find_checkpoint(run, "best").record["score"] < 0.1


def test_a_spike_leaves_the_later_returns_of_its_env_exact(tmp_path):
    run = train(tmp_path, lambda env, step, observation, reward: (observation, 1e30 if step == 9 else 1.0), updates=3)
    assert [row["return"] for row in metrics(run)] == [20 - 1 / 8, 20, 20]
    assert [each["evidence"]["field"] for each in incidents(run)] == ["reward"]


def test_a_spike_counts_for_nothing_in_an_evaluation(tmp_path):
    run = train(tmp_path, lambda env, step, seen, reward: (seen, 1e9 if step == 2 * UPDATE + 9 else 1.0), updates=2)
    result = surefoot.evaluate(run, episodes=2)
    assert (result["return"], result["outlying_episodes"], result["episodes"]) == (19.5, 1, 2)


def test_a_rare_prize_is_learned_and_scored(tmp_path):
    def lottery(env, step, observation, reward):
        return observation, 1e4 * (env.np_random.random() < 0.03) if reward else 0.01 * (step > 0)

    run = train(tmp_path, lottery, updates=30)
    assert accuracy(run) > 0.8
    assert run.summary["return"] > 1000
    assert run.summary["outlying_episodes"] <= 2


@pytest.mark.parametrize(("share", "num_envs"), [(1, 8), (0.1, 8), (1, 1)])
def test_an_input_that_comes_alive_late_gets_its_own_scale(share, num_envs, tmp_path):
    def wake(env, step, observation, reward):
        alive = step > 4 * UPDATE and env.np_random.random() < share
        observation[1] = env.np_random.normal(0, 1e5 if alive else 0.01)
        return observation, reward

    run = train(tmp_path, wake, num_envs=num_envs, rollout_steps=UPDATE // num_envs)
    deviation = find_checkpoint(run).weights("agent")["normaliser.variance"][1].sqrt().item()
    assert deviation == pytest.approx(1e5 * (share * 2 / 3) ** 0.5, rel=0.2)


def test_a_healthy_run_is_the_same_with_and_without_the_guard(tmp_path):
    runs = [train(tmp_path / str(on), spike(0, 0), updates=4, **{"guard.enabled": on}) for on in (True, False)]
    assert runs[0].summary["weights_sha256"] == runs[1].summary["weights_sha256"]


@pytest.mark.parametrize(
    ("sizes", "are_common", "trusted"),
    [
        ([500, 600], False, 1),
        ([500, 600, 900], False, 500),
        ([50, 5e3, 5e5], False, 1),
        ([1e9] * 9, False, 1),
        ([1e9] * 10, False, 1e9),
        ([1e20] * 20, False, 1),
        ([1e9] * 3, True, 1e9),
    ],
)
def test_a_level_is_trusted_once_three_episodes_agree_on_it(sizes, are_common, trusted):
    level = Level(1.0)
    for episode, size in enumerate(sizes):
        level.hear({str(episode): size}, 1.0, are_common)
        level.hear({str(episode): size}, 1.0, are_common)
    assert level.size == trusted


def test_a_feature_with_a_long_tail_of_small_numbers_is_taken_as_it_comes(tmp_path):
    def nearness(env, step, observation, reward):
        observation[1] = np.exp(-env.np_random.uniform(0, 300))
        return observation, reward

    run = train(tmp_path, nearness, updates=20)
    deviation = find_checkpoint(run).weights("agent")["normaliser.variance"][1].sqrt().item()
    assert deviation == pytest.approx(600**-0.5, rel=0.4)
    assert incidents(run) == []


def test_one_bad_tick_in_all_envs_at_once_is_not_trusted(tmp_path):
    run = train(tmp_path, lambda env, step, seen, reward: (seen, 1e6 if 640 < step <= 648 else reward))
    assert (run.summary["outlying_episodes"], causes(run)) == (8, ["huge-value"])
    assert max(row["return"] for row in metrics(run)) <= 20
    assert statistics(run)[1] < 12


def test_a_blow_up_that_keeps_coming_back_is_never_trusted(tmp_path):
    def ramp(env, step, observation, reward):
        env.growth = env.growth or (env.time == 1 and env.np_random.random() < 0.1)
        return observation, 10.0 ** (env.time - 14) if env.growth and env.time > 15 else reward

    run = train(tmp_path, ramp)
    assert run.summary["outlying_episodes"] > 5
    assert max(row["return"] for row in metrics(run)) <= 20


def test_a_blow_up_in_the_bad_episodes_does_not_raise_the_score(tmp_path):
    def bad_ones_blow_up(env, step, observation, reward):
        env.growth = env.np_random.random() < 0.2 if env.time == 1 else env.growth
        return observation, (-1e30 if env.time == 20 else 0.0) if env.growth else 1.0

    result = surefoot.evaluate(train(tmp_path, bad_ones_blow_up, updates=2))
    assert result["return"] == pytest.approx(20 * (1 - result["outlying_episodes"] / 100))
    assert result["outlying_episodes"] > 0


@pytest.mark.parametrize("value", [1e30, -1e30])
def test_the_agent_does_not_learn_to_blow_its_simulator_up(value, tmp_path):
    def risk(env, step, observation, reward):
        return observation, value if reward and env.np_random.random() < 0.05 else 1 + 0.1 * reward

    assert accuracy(train(tmp_path, risk, updates=30)) < 0.4


def test_a_prize_is_trusted_in_an_env_that_never_ends(tmp_path):
    def make():
        env = Sign(lambda env, step, seen, reward: (seen, 1e4 if step % 100 == 0 else 1.0), itertools.count(1))
        return gym.wrappers.TransformObservation(env, lambda seen: (setattr(env, "time", 0), seen)[1], None)

    run = surefoot.train(make, tmp_path, steps=12 * UPDATE, **SHORT | {"num_envs": 1, "rollout_steps": UPDATE})
    assert ["agent/bounded_rewards" in row for row in metrics(run)][::11] == [True, False]


def test_one_long_episode_of_usual_rewards_is_no_outlier(tmp_path):
    plain = surefoot.train(Counter, tmp_path / "plain", steps=UPDATE, env={"length": 10}, **SHORT)
    result = surefoot.evaluate(plain, episodes=1, env={"length": 45})
    assert (result["return"], result["outlying_episodes"]) == (sum(range(46)), 0)


def test_a_spike_below_a_clipping_wrapper_does_not_reach_the_scores(tmp_path):
    clock = itertools.count(1)
    run = surefoot.train(
        lambda: gym.wrappers.ClipReward(Sign(spike(300, 1e9), clock), -1, 1), tmp_path, steps=3 * UPDATE, **SHORT
    )
    assert (run.summary["outlying_episodes"], causes(run)) == (1, ["huge-value"])
    assert max(row["return"] for row in metrics(run)) <= 20


def test_a_prize_of_a_thousand_is_scored_from_the_first_time_and_is_no_incident(tmp_path):
    run = train(tmp_path, lambda env, step, seen, reward: (seen, 1000.0 if step == 9 else -0.01), updates=1)
    assert (run.summary["return"], incidents(run)) == (pytest.approx(1000.01 / 8 - 0.2), [])


def test_a_cost_of_a_billion_that_keeps_coming_is_real(tmp_path):
    def crash(env, step, observation, reward):
        return observation, -1e9 if env.time == 20 and env.np_random.random() < 0.3 else -1.0

    result = surefoot.evaluate(train(tmp_path, crash))
    assert (result["return"], result["outlying_episodes"]) == (pytest.approx(-3e8, rel=0.4), 0)


def test_one_lucky_episode_does_not_decide_the_best_evaluation(tmp_path):
    def luck(env, step, observation, reward):
        return observation, 4000.0 if step == UPDATE + 9 else 0.001

    run = train(tmp_path, luck, updates=1, eval={"every_steps": UPDATE, "episodes": 8})
    assert (run.summary["eval"]["return"] > 400, find_checkpoint(run).record["score"] < 0.1) == (True, True)
