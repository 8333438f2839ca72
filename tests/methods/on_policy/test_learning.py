"""Short runs with a threshold, and the update against Stable-Baselines3's."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3
import torch
from stable_baselines3.common.logger import Logger

import surefoot
from examples.own_batch_env import Corridor
from examples.own_encoder import FourierFeatures
from examples.own_loss import kl_penalty
from surefoot.algorithms.schedules import Position
from surefoot.methods.choice import configure
from surefoot.methods.on_policy.batches import Batch
from surefoot.methods.on_policy.learner import PolicyLearner
from surefoot.policy.network import Policy, PolicySpec
from surefoot.updates.update import Updater
from tests.methods.off_policy.test_buffer import Turns
from tests.presets import PRESETS, small_run
from tests.toys import Counter, Echo, Masked, metrics


@pytest.mark.parametrize("name", ["ppo", "a2c"])
def test_an_update_moves_the_weights_as_stable_baselines_does(name):
    options = {"n_steps": 64, "ent_coef": 0.01, "learning_rate": 0.01, "normalize_advantage": False, "seed": 0}
    own = {"batch_size": 64, "n_epochs": 6} if name == "ppo" else {"use_rms_prop": False}
    model = getattr(stable_baselines3, name.upper())("MlpPolicy", "CartPole-v1", device="cpu", **options, **own)
    model.policy.optimizer.param_groups[0]["eps"] = 1e-5
    model.set_logger(Logger(None, []))
    model.collect_rollouts(model.env, model._setup_learn(64)[1], model.rollout_buffer, 64)

    settings = {"name": name, "entropy_coef": 0.01, "learning_rate": 0.01, "minibatches": 1}
    config = configure("cartpole", {"algorithm": settings | ({"epochs": 6} if name == "ppo" else {})})
    policy, theirs = Policy(PolicySpec(model.observation_space, model.action_space, config.network)), model.policy
    pairs = [(policy.actor.layers, theirs.mlp_extractor.policy_net), (policy.head, theirs.action_net)]
    pairs += [(policy.critic.layers, theirs.mlp_extractor.value_net), (policy.value_head, theirs.value_net)]
    for ours, other in pairs:
        ours.load_state_dict(other.state_dict())
    names = {"observation/vector": "observations", "action": "actions", "log_prob": "log_probs", "value": "values"}
    names |= {"returns": "returns", "advantage": "advantages"}
    fields = {key: torch.tensor(getattr(model.rollout_buffer, field))[None] for key, field in names.items()}
    fields["valid"] = fields["acting"] = torch.ones(1, 64, 1, dtype=bool)
    before = copy.deepcopy(policy.head.weight)

    learner = PolicyLearner(policy, config, 0.01)
    learner.set_coefficients(Position(0), 1.0)
    found = Updater(learner, config).update(Batch(fields | {"action": fields["action"].float()}))
    model.train()
    assert found["value_loss"] == pytest.approx(model.logger.name_to_value["train/value_loss"], rel=1e-4)
    assert (policy.head.weight - before).abs().max() > 0.005
    for ours, other in pairs:
        torch.testing.assert_close(ours.state_dict(), other.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("preset", PRESETS)
def test_the_first_ratio_of_every_update_is_one(preset, tmp_path):
    steps = 1280 if preset == "dialogue-text" else 768  # Its first two updates go to understanding.
    run = surefoot.train(
        preset, tmp_path, steps=steps, **small_run(preset) | {"algorithm.minibatches": 1, "imitation": None}
    )
    divergences = [value for row in metrics(run) for key, value in row.items() if key.endswith("/kl")]
    assert len(divergences) >= 3
    assert max(divergences) < 1e-9


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"fused": False},
        {"algorithm.name": "a2c", "rollout_steps": 32, "steps": 2e5, "algorithm.learning_rate": 0.003},
        {"algorithm.name": "reinforce", "rollout_steps": 128, "num_envs": 64, "steps": 3e5},
        {"algorithm.loss": kl_penalty},
        {"network.encoder": FourierFeatures, "network.shared": True},
    ],
    ids=["ppo", "autograd", "a2c", "reinforce", "own loss", "own encoder"],
)
def test_cartpole_is_learned(settings, tmp_path):
    run = surefoot.train("cartpole", tmp_path, quiet=True, **{"steps": 5e4, "num_envs": 32, **settings})
    assert surefoot.evaluate(run, episodes=16)["return"] > 200
    assert run.summary["incidents"] == 0
    assert not any("warnings" in row for row in metrics(run))


def test_taggers_learn_to_beat_random_ones(tmp_path):
    run = surefoot.train("tag", tmp_path, steps=4e4, schedule_steps=1e5, num_envs=32, quiet=True)
    assert surefoot.evaluate(run, episodes=32, opponent="random")["metrics"]["tagged"] > 14


def test_mixed_spaces_are_learned_and_the_loaded_policy_takes_raw_observations(tmp_path):
    run = surefoot.train(Echo, tmp_path, steps=6000, rollout_steps=32, quiet=True, algorithm={"learning_rate": 3e-3})
    agent, env = surefoot.load(run), Echo()
    assert np.mean([env.step(agent.act(env.reset(seed=seed)[0]))[1] for seed in range(50)]) > 3.8


def test_the_best_allowed_action_is_learned(tmp_path):
    run = surefoot.train(Masked, tmp_path, steps=6000, rollout_steps=32, quiet=True, algorithm={"gamma": 0})
    agent = surefoot.load(run)
    assert agent.act([[0], [0]], mask=[[1, 1, 0, 0, 1, 0], [1, 0, 1, 0, 0, 0]]).tolist() == [4, 2]
    with pytest.raises(surefoot.NumericalFault, match="no action"):
        agent.act([0], mask=[0] * 6)


def test_a_users_batch_env_is_learned(tmp_path):
    run = surefoot.train(Corridor, tmp_path, steps=8000, quiet=True)
    assert surefoot.evaluate(run, episodes=20)["metrics"] == {"arrived": 1}


@pytest.mark.parametrize(("ending", "value"), [("terminated", 1.0), ("truncated", 2.0)])
def test_the_critic_tells_a_time_limit_from_an_end(ending, value, tmp_path):
    def make():
        env = Counter(1, ending)
        return gym.wrappers.TransformObservation(env, np.zeros_like, env.observation_space)

    algorithm = {"gamma": 0.5, "normalize_rewards": False, "learning_rate": 0.01}
    run = surefoot.train(make, tmp_path, steps=1280, rollout_steps=4, algorithm=algorithm, quiet=True)
    assert metrics(run)[-1]["agent/value"] == pytest.approx(value, abs=0.05)


def test_an_update_stops_at_its_kl_target(tmp_path):
    settings = {"steps": 256, **small_run("cartpole"), "algorithm.epochs": 50, "algorithm.learning_rate": 0.01}
    stopped = surefoot.train("cartpole", tmp_path, **settings, **{"algorithm.target_kl": 1e-3})
    assert 1 <= metrics(stopped)[0]["agent/gradient_steps"] < 20


def test_frozen_policies_stay_as_they_were_given(tmp_path):
    first = surefoot.train("tag-grid", tmp_path / "first", steps=256, **small_run("tag-grid"))
    settings = {"init_from": first, "policies.taggers.train": False, "seed": 1, **small_run("tag-grid")}
    second = surefoot.train("tag-grid", tmp_path / "second", steps=256, **settings)
    for group, same in (("taggers", True), ("runners", False)):
        before, after = (surefoot.load(run, group=group)._policy.state_dict() for run in (first, second))
        assert all(torch.equal(before[name], after[name]) for name in before) == same
    assert (first.summary["agent_steps"], second.summary["agent_steps"]) == (5 * 256, 256)


def test_rewards_that_come_only_while_an_agent_waits_are_scaled_too(tmp_path):
    class PaidLater(Turns):
        def step(self):
            super().step()
            self.pair.reward[:] = self.pair.acting

    run = surefoot.train(
        PaidLater, tmp_path, steps=1, num_envs=1, rollout_steps=16, quiet=True, **{"algorithm.gamma": 0}
    )
    assert metrics(run)[-1]["pair/value_loss"] < 100
