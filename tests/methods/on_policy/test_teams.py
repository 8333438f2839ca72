"""Credit for an agent that has left, on paper and on a task with a known answer."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import surefoot
from surefoot.algorithms import poca
from surefoot.algorithms.returns import Steps, lambda_returns
from surefoot.envs.batch import BatchEnv, Group
from surefoot.policy.network import Inputs

GAMMA, COST, LENGTH = 0.9, 0.1, 3
SCOUT, CARRIER = np.eye(LENGTH + 2, dtype=np.float32)[:2]


class Sacrifice(BatchEnv):
    """The scout has one decision and then leaves. At a cost to itself, it may open a gate.

    If it does, the team earns 1 when the carrier gets there, two steps later. So opening is worth 0.81 - 0.1 to the
    team, and -0.1 to a learner that credits the scout only with what was earned while it played.
    """

    def __init__(self, num_envs):
        self.team = Group("team", 2, spaces.Box(0, 1, (LENGTH + 2,)), spaces.Discrete(2), team_rewarded=True)
        super().__init__(num_envs, [self.team])
        self.time, self.opened = 0, self.zeros(dtype=bool)

    def reset(self, mask=None):
        self.time, self.team.acting[:], self.team.observation[:] = 0, True, [SCOUT, CARRIER]

    def step(self):
        team, first, last = self.team, self.time == 0, self.time == LENGTH - 1
        if first:
            self.opened[:] = team.action[:, 0, 0] == 1
        self.time += 1
        team.reward[:, 0], team.team_reward[:] = -COST * self.opened * first, self.opened * last
        team.terminated[:], team.acting[:, 0], self.terminated[:] = [first, last], False, last
        team.observation[:, 1] = np.eye(LENGTH + 2)[self.time + 1]
        team.observation[:, 1, -1] = self.opened
        if last:
            self.reset()


def test_a_member_that_has_left_shares_the_teams_later_return():
    def flags(*rows):
        return torch.tensor(rows, dtype=torch.bool)[:, None]

    steps = Steps(
        reward=torch.tensor([[-COST, 0], [0, 0], [0, 0]])[:, None],
        acting=flags([1, 1], [0, 1], [0, 1], [1, 1]),
        terminated=flags([1, 0], [0, 0], [0, 1]),
        truncated=flags([0, 0], [0, 0], [0, 0]),
        cut=flags([0, 0], [0, 0], [0, 0]),
    )
    together = poca.as_team(steps, torch.tensor([[0.0], [0], [1]]), flags(0, 0, 1), flags(0, 0, 0))
    returns, _ = lambda_returns(together, torch.zeros(4, 1, 1), torch.zeros(3, 1, 1), GAMMA, 1.0)
    assert returns.flatten().tolist() == pytest.approx([0.71, 0.9, 1])


@pytest.mark.parametrize(("name", "opens", "value"), [("poca", 1, GAMMA**2 - COST), ("ppo", 0, 0.0)])
def test_only_poca_teaches_the_scout_to_open_the_gate(tmp_path, name, opens, value):
    algorithm = {"name": name, "gamma": GAMMA, "learning_rate": 0.01, "epochs": 2, "minibatches": 2}
    run = surefoot.train(
        Sacrifice,
        tmp_path,
        quiet=True,
        threads=1,
        steps=15_000,
        num_envs=64,
        rollout_steps=6,
        algorithm=algorithm | {"normalize_rewards": False},
        network={"hidden": [16], "normalize_observations": False},
    )
    policy = surefoot.load(run)._policy
    at_the_start = policy(Inputs({"vector": torch.tensor(np.stack([SCOUT, CARRIER]))}, present=torch.ones(2).bool()))
    assert at_the_start.distribution.probabilities[0, opens, 0] > 0.95
    assert at_the_start.value[0].item() == pytest.approx(value, abs=0.05)


@pytest.mark.parametrize("name", ["mappo", "poca"])
def test_team_critics_train_on_pettingzoo_with_teams_that_differ(tmp_path, name):
    pytest.importorskip("mpe2")
    settings = {"steps": 200, "num_envs": 2, "rollout_steps": 50, "threads": 1, "algorithm.name": name}
    league = {"team_change": 100, "save_steps": 100}
    env = {"teams": ["adversary", "agent"]}
    run = surefoot.train("mpe2:simple_tag_v4.parallel_env", tmp_path, quiet=True, env=env, league=league, **settings)
    assert run.summary["agent_steps"] == 100 * 3 + 100 * 1
    assert surefoot.load(run, group="adversary")._policy.spec.state_size == (62 if name == "mappo" else 0)
    assert surefoot.evaluate(run, episodes=2, opponent="random", group="agent", threads=1)["length"] == 25
