"""Scores and the reward scale from other env options do not carry over."""

import gymnasium as gym
import pytest

import surefoot
from surefoot.methods.on_policy.trainer import OnPolicy
from surefoot.rollouts.episodes import EpisodeLog
from surefoot.runs.checkpoints import find_checkpoint
from tests.toys import Counter

SHORT = {"num_envs": 8, "rollout_steps": 48, "network.hidden": [8], "checkpoint.every_seconds": 0, "quiet": True}
UPDATE = 384


def paying(factor):
    return gym.wrappers.TransformReward(Counter(), lambda reward: factor * reward)


def reward_scale(run):
    weights = find_checkpoint(run).weights("agent")
    return (weights["reward_scaler.variance"] + weights["reward_scaler.mean"] ** 2).sqrt().item()


def test_after_a_resume_with_other_options_the_old_scores_decide_nothing(tmp_path):
    before = reward_scale(surefoot.train(paying, tmp_path, steps=UPDATE, env={"factor": 1000}, **SHORT))
    run = surefoot.resume(tmp_path, steps=3 * UPDATE, target_return=100, env={"factor": 1}, quiet=True)
    assert (run.summary["steps"], run.summary["return"]) == (3 * UPDATE, 6)
    assert find_checkpoint(run, "best").record["score"] == 6
    assert reward_scale(run) == pytest.approx(before / 1000)


def test_init_from_takes_no_reward_scale(tmp_path):
    first = surefoot.train(paying, tmp_path / "first", steps=UPDATE, env={"factor": 1000}, **SHORT)
    run = surefoot.train(paying, tmp_path / "run", steps=UPDATE, env={"factor": 1}, init_from=first.path, **SHORT)
    assert reward_scale(run) == pytest.approx(reward_scale(first) / 1000)


def test_the_first_releases_scores_in_clipped_rewards_do_not_decide_the_best(tmp_path, monkeypatch):
    def clipped():
        return gym.wrappers.ClipReward(paying(-10), -1, 1)

    state_dict = OnPolicy.state_dict
    with monkeypatch.context() as patch:
        patch.setattr(EpisodeLog, "_in_own_reward", lambda log, episodes, scores: episodes)
        older = lambda *given: {k: v for k, v in state_dict(*given).items() if k not in ("scores", "screens")}  # noqa: E731
        patch.setattr(OnPolicy, "state_dict", older)
        assert surefoot.train(clipped, tmp_path, steps=UPDATE, **SHORT).summary["return"] == -3
    run = surefoot.resume(tmp_path, steps=2 * UPDATE, quiet=True)
    assert find_checkpoint(run, "best").record["score"] == -60
