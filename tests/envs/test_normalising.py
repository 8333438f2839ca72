import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import surefoot
from surefoot.errors import UsageError
from surefoot.policy.network import PolicySpec
from tests.envs.kinds import GYMNASIUM, Scripted, opened, play, play_to_the_end

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")


class Far(Scripted):
    """Shows 100 or 101, and pays 70 for naming which."""

    def __init__(self, length=4):
        super().__init__(spaces.Box(0, 200, (1,), np.float64), spaces.Discrete(2), length=length)

    def show(self):
        self.bit = int(self.np_random.integers(2))
        return np.array([100.0 + self.bit]), {}

    def step(self, action):
        reward = 70.0 * (self.length > 1 or action == self.bit)
        observation, _, *rest = super().step(action)
        return observation, reward, *rest


def clean_rl(env):
    env = wrappers.NormalizeObservation(wrappers.RecordEpisodeStatistics(env))
    env = wrappers.TransformObservation(env, lambda seen: np.clip(seen, -10, 10), spaces.Box(-10, 10, (1,)))
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda reward: np.clip(reward, -10, 10))


def clean_rl_on_vectors(env):
    env = wrappers.vector.TransformObservation(wrappers.vector.NormalizeObservation(env), lambda x: np.clip(x, -10, 10))
    return wrappers.vector.RecordEpisodeStatistics(
        wrappers.vector.ClipReward(wrappers.vector.NormalizeReward(env), -9, 9)
    )


@pytest.mark.parametrize(
    ("kind", "make", "around"),
    [
        *((kind, lambda: wrappers.FrameStackObservation(clean_rl(Far()), 2), lambda env: env) for kind in GYMNASIUM),
        ("sync NEXT_STEP", Far, clean_rl_on_vectors),
    ],
)
def test_raw_values_come_through_the_wrappers_and_their_clips(kind, make, around):
    with opened(kind, make, around) as env:
        env.reset()
        play(env, 1)
        env.reset(np.array([True, False]))
        env.reset()
        play_to_the_end(env)
        assert np.isin(env.agent.final_observation, (100, 101)).all()
        assert (env.agent.reward.ravel().tolist(), env.score.tolist()) == ([70, 70], [280, 280])
        assert (env.agent.standardised, env.agent.rewards_scaled, env.failures) == (True, True, [])


def test_a_policy_trained_behind_the_wrappers_plays_the_raw_env(tmp_path):
    settings = {"network.normalize_observations": False, "algorithm.normalize_rewards": False, "quiet": True}
    run = surefoot.train(lambda: clean_rl(Far(1)), tmp_path, steps=2048, num_envs=8, rollout_steps=32, **settings)
    assert surefoot.evaluate(run, episodes=20)["return"] == 70
    assert surefoot.load(run).act(np.array([[100.0], [101.0]])).tolist() == [0, 1]
    assert surefoot.resume(run, steps=2304, quiet=True).summary["return"] > 60


class Clipping(gym.Wrapper):
    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        return observation.clip(-5, 5), info


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: wrappers.TransformObservation(wrappers.NormalizeObservation(Far()), np.tanh, None), "Observation"),
        (lambda: Clipping(wrappers.NormalizeObservation(Far())), "Observation"),
        (lambda: wrappers.TransformReward(wrappers.NormalizeReward(Far()), lambda reward: reward + 1), "Reward"),
    ],
)
def test_a_wrapper_that_needs_standardised_values_is_refused(make, named):
    with pytest.raises(UsageError, match=f"that Normalize{named} gives it"), opened("single", make):
        pass


def test_frozen_statistics_belong_to_the_env():
    def make():
        env = wrappers.NormalizeObservation(Far())
        env.obs_rms.mean[:], env.update_running_mean = 100, False
        return env

    with opened("single", make) as env:
        env.reset()
        assert (env.agent.observation.max() <= 1, env.agent.standardised) == (True, False)


def test_images_keep_the_bounds_that_scale_them():
    pixels = spaces.Box(0, 255, (16, 16, 3), np.uint8)
    with opened("single", lambda: wrappers.NormalizeObservation(Scripted(pixels))) as env:
        assert env.agent.observation_space == spaces.Box(0, 255, pixels.shape, np.float32)


class Lives(gym.Wrapper):
    """Ends an episode after each second step, but resets only once the game is over."""

    over = True

    def step(self, action):
        observation, reward, self.over, truncated, info = self.env.step(action)
        return observation, reward, self.unwrapped.time % 2 == 0, truncated, info

    def reset(self, **arguments):
        return self.env.reset(**arguments) if self.over else self.unwrapped.show()


@pytest.mark.parametrize("kind", GYMNASIUM)
@pytest.mark.parametrize(
    ("wrap", "scores"),
    [(lambda env: env, [280, 280]), (Lives, [np.nan, 280]), (lambda env: wrappers.TimeLimit(env, 3), [210, 210])],
)
def test_scores_are_the_recorders_whatever_comes_after_it(kind, wrap, scores):
    with opened(kind, lambda: wrap(wrappers.ClipReward(wrappers.RecordEpisodeStatistics(Far()), 0, 1))) as env:
        env.reset()
        for score in scores:
            play_to_the_end(env)
            np.testing.assert_equal([env.agent.reward[0, 0], env.score[0]], [1, score])


@pytest.mark.parametrize("kind", GYMNASIUM[1:4])
def test_a_recorder_around_a_vector_env_gives_scores(kind):
    def around(env):
        return wrappers.vector.ClipReward(wrappers.vector.RecordEpisodeStatistics(env), 0, 1)

    with opened(kind, Far, around) as env:
        env.reset()
        for _ in range(2):
            play_to_the_end(env)
            assert env.score.tolist() == [280, 280]


def test_a_clip_alone_does_not_change_the_score():
    with opened("single", lambda: wrappers.ClipReward(Far(), 0, 1)) as env:
        env.reset()
        play_to_the_end(env)
        assert env.score.tolist() == [280, 280]


def test_scores_come_back_from_workers():
    with opened("single", lambda: clean_rl(Far()), env_workers=1) as env:
        env.reset()
        play_to_the_end(env)
        assert (env.score.tolist(), env.groups[0].standardised) == ([280, 280], True)


def test_a_policy_of_the_first_release_gets_the_statistics_that_were_not_saved(tmp_path, monkeypatch, caplog):
    def make():
        env = Far(length=1)
        if is_upgraded:
            return wrappers.NormalizeObservation(env)
        return wrappers.TransformObservation(env, lambda x: 2 * (x - 100.5), spaces.Box(-np.inf, np.inf, (1,)))

    is_upgraded, to_json = False, PolicySpec.to_json
    with monkeypatch.context() as patch:
        patch.setattr(PolicySpec, "to_json", lambda x: {k: v for k, v in to_json(x).items() if k != "standardised"})
        run = surefoot.train(make, tmp_path, steps=1024, num_envs=8, rollout_steps=32, quiet=True)
    is_upgraded = True
    assert surefoot.evaluate(run, episodes=20)["return"] == 70
    assert "estimated by random play" in caplog.text
    surefoot.resume(run, steps=1280, quiet=True)
    assert surefoot.load(run).act(np.array([[100.0], [101.0]])).tolist() == [0, 1]
