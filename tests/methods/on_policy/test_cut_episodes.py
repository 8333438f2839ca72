"""A fault never pays: not in a score, and not in what the agent learns."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import surefoot
from surefoot.algorithms.returns import Steps, decisions_to_cut
from surefoot.envs.batch import BatchEnv, Group
from surefoot.rollouts.scores import Scorer
from tests.toys import metrics

SHORT = {"num_envs": 8, "rollout_steps": 64, "network.hidden": [16], "quiet": True}
UPDATE = 512
TIMES = np.linspace(0, 0.9, 500)[:, None]


class Risky(gym.Env):
    """Ten steps. Action 0 pays `pay` and action 1 `bonus` more, and each may cause a fault `delay` steps later."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, risks=(0, 0.06), pay=-1.0, bonus=0.5, delay=0, raises=False):
        self.risks, self.pay, self.bonus, self.delay, self.raises = risks, pay, bonus, delay, raises

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.fails_at = 0, np.inf
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        if self.np_random.random() < self.risks[action]:
            self.fails_at = min(self.fails_at, self.time + self.delay)
        fails = self.time == self.fails_at
        if fails and self.raises:
            raise OverflowError
        reward = np.nan if fails else self.pay + self.bonus * action
        return np.float32([self.time / 10]), reward, self.time == 10, False, {"is_success": True}


def risky_share(run):
    torch.manual_seed(0)
    return np.mean(surefoot.load(run).act(TIMES, greedy=False))


@pytest.mark.parametrize("options", [{}, {"pay": 1.0}, {"raises": True}, {"delay": 2}], ids=str)
def test_the_agent_does_not_learn_to_cause_faults(options, tmp_path):
    run = surefoot.train(Risky, tmp_path, steps=40 * UPDATE, env=options, **SHORT, **{"guard.max_fault_rate": 1})
    assert risky_share(run) < (0.6 if "delay" in options else 0.4)  # With a delay, the last two steps are safe.


@pytest.mark.parametrize("algorithm", ["ppo", "a2c"])
def test_faults_that_come_by_chance_leave_it_learning(algorithm, tmp_path):
    settings = {"steps": 30 * UPDATE, "algorithm.name": algorithm, "quiet": True}
    clean, faulty = (surefoot.train(Risky, tmp_path / str(p), env={"risks": (p, p)}, **settings) for p in (0, 0.02))
    assert risky_share(faulty) - 0.5 > 0.8 * (risky_share(clean) - 0.5) > 0.03
    assert faulty.summary["cut_episodes"] > 200


def test_a_cut_episode_raises_no_score(tmp_path):
    lessons = [{"value": 0.0, "until": {"threshold": -9.9, "episodes": 5}}, 0.5]
    settings = {"env.risks": [0.03, 0.03], "curriculum.bonus": lessons, "eval.every_steps": UPDATE, **SHORT}
    run = surefoot.train(Risky, tmp_path, steps=4 * UPDATE, target_return=-9.9, **settings)
    rows, result = metrics(run), surefoot.evaluate(run)
    assert {(row["return"], row["eval/return"], row["curriculum/bonus/lesson"]) for row in rows} == {(-10, -10, 0)}
    assert (len(rows), run.summary["return"], result["return"], result["length"]) == (4, -10, -10, 10)
    assert result["metrics"]["is_success"] == pytest.approx(1 - result["cut_episodes"] / 100)
    assert result["cut_episodes"] > 0


@pytest.mark.parametrize(
    ("returns", "cut", "is_priced", "scores"),
    [
        ([-100, -90, -3], [0, 0, 1], False, [-100, -90, -100]),
        ([100, 90, 3], [0, 0, 1], False, [100, 90, 3]),
        ([-3, 5], [1, 1], False, [np.nan, np.nan]),
        ([-3, 5], [1, 1], True, [-3, 5]),
        ([-100, -13], [0, 1], True, [-100, -100]),
        ([5, 6, 7, -1e9, 1e9], [0, 0, 0, 1, 1], False, [5, 6, 7, 5, 5]),
    ],
)
def test_a_cut_episode_counts_as_the_worst_whole_one(returns, cut, is_priced, scores):
    scorer, returns, cut = Scorer(is_doubted=True), np.array(returns, float), np.array(cut, bool)
    assert not scorer.is_beyond(returns, cut).any()
    np.testing.assert_array_equal(scorer.judge(returns, cut, cut & is_priced), scores)


def test_decisions_are_counted_back_from_a_cut_within_the_episode():
    def flags(*steps, length=6):
        return torch.tensor([t in steps for t in range(length)])

    steps = Steps(torch.zeros(6), ~flags(3, length=7), terminated=flags(0), truncated=flags(), cut=flags(4))
    assert decisions_to_cut(steps).tolist() == [0, 3, 2, 0, 1, 0]


class Duel(BatchEnv):
    """Of two games that last one step each, left wins the first, and the second ends in a fault."""

    def __init__(self):
        spaces = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
        super().__init__(2, [Group("left", 1, *spaces, team=0), Group("right", 1, *spaces, team=1)])

    def reset(self, mask=None):
        pass

    def step(self):
        self.terminated[:] = True
        for group, rewards in zip(self.groups, ([1, np.nan], [0, 0]), strict=True):
            group.reward[:, 0], group.terminated[:] = rewards, True


def test_a_cut_game_is_a_loss_that_nobody_wins(tmp_path):
    settings = {"league": {}, "guard.max_fault_rate": 1, "rollout_steps": 16, "quiet": True}
    run = surefoot.train(Duel, tmp_path, steps=32, **settings)
    (row,) = metrics(run)
    assert row["left/elo"] == pytest.approx(1200, abs=0.5)
    assert row["right/elo"] == pytest.approx(1200 - 8, abs=0.5)
    rates = surefoot.evaluate(run, episodes=10)["metrics"]
    assert rates == {"win_rate": 0.5, "draw_rate": 0, "loss_rate": 0.5}


def test_a_choice_long_before_a_fault_is_blamed(tmp_path):
    class Overdrive(Risky):
        def step(self, action):
            self.time += 1
            self.is_on = action == 1 if self.time == 1 else self.is_on
            reward = np.nan if self.is_on and self.time == 35 else 0.5 * self.is_on + self.np_random.normal(0, 0.1)
            return np.float32([0.5 + 0.5 * self.is_on]), reward, self.time == 40, False, {}

    run = surefoot.train(Overdrive, tmp_path, steps=30_000, quiet=True)
    assert surefoot.evaluate(run, episodes=8)["cut_episodes"] == 0


def test_an_evaluation_without_a_whole_episode_has_no_return(tmp_path):
    run = surefoot.train(Risky, tmp_path, steps=UPDATE, **SHORT)
    assert surefoot.evaluate(run, episodes=4, env={"risks": [1, 1], "delay": 2})["return"] is None
