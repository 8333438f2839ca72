import numpy as np
import pytest

from surefoot import UsageError
from surefoot.envs.batch import Setup
from surefoot.envs.contract import act_at_random
from surefoot.tasks.tag.continuous import Tag, TagOptions
from surefoot.tasks.tag.grid import GridTag, GridTagOptions
from tests.presets import small_env
from tests.tasks.tag.plain import PlainGridTag, PlainTag


def assert_same_games(env, make_plain, random):
    env.reset()
    for _ in range(4):
        plain, over = make_plain(), False
        np.testing.assert_allclose(env.everyone.observation[0], plain.observe(), atol=1e-5)
        while not over:
            act_at_random(env, random)
            observations, rewards, over = plain.step(env.everyone.action[0])
            env.step()
            assert env.terminated[0] == over
            shown = env.everyone.final_observation if over else env.everyone.observation
            np.testing.assert_allclose(shown[0], observations, atol=1e-5)
            np.testing.assert_allclose(env.everyone.reward[0], rewards, atol=1e-5)


@pytest.mark.parametrize("seed", range(24))
def test_continuous_tag_follows_the_plain_rules(seed):
    random = np.random.default_rng(seed)
    rewards = [name for name in TagOptions.model_fields if "_for_" in name]
    options = TagOptions(
        **{name: random.normal() for name in rewards},
        **{name: random.uniform(0.5, 2) for name in ("max_speed", "skill_level_tagger", "skill_level_runner")},
        **{name: int(random.integers(1, 8)) for name in TagOptions.model_fields if name.startswith("num_")},
        **{
            f"{end}_{name}": sign * random.random()
            for end, sign in (("min", -1), ("max", 1))
            for name in ("turn", "acceleration")
        },
        grid_length=random.uniform(3, 20),
        episode_length=20,
        edge_hit_penalty=-random.random(),
        tagging_distance=random.uniform(0.02, 0.3),
        frame=["arena", "own"][seed % 2],
        use_full_observation=seed % 4 < 2,
        runner_exits_game_after_tagged=seed % 3 > 0,
    )
    env = Tag(options, Setup(num_envs=2, seed=seed))
    assert_same_games(env, lambda: PlainTag(options, env.s.x[0], env.s.y[0], env.s.heading[0]), random)


def test_a_crowd_is_observed_by_the_plain_rules_too():
    options = TagOptions(num_runners=55, num_other_agents_observed=23, use_full_observation=False, episode_length=3)
    env = Tag(options, Setup(num_envs=1))
    assert_same_games(
        env, lambda: PlainTag(options, env.s.x[0], env.s.y[0], env.s.heading[0]), np.random.default_rng(0)
    )


@pytest.mark.parametrize("seed", range(8))
def test_grid_tag_follows_the_plain_rules(seed):
    options = GridTagOptions(num_taggers=1 + seed, grid_length=4, episode_length=15, use_full_observation=seed % 2)
    env = GridTag(options, Setup(num_envs=2, seed=seed))
    assert_same_games(env, lambda: PlainGridTag(options, env.s.x[0], env.s.y[0]), np.random.default_rng(seed))


def mean_tags(preset, *scripted, envs=200, **settings):
    env, random, tags = small_env(preset, envs, **settings), np.random.default_rng(0), np.full(envs, np.nan)
    env.reset()
    while np.isnan(tags).any():
        act_at_random(env, random)
        for team in scripted:
            env.play_scripted(env.groups[team])
        env.step()
        tags = np.where(np.isnan(tags) & env.terminated, env.metrics["tagged"], tags)
    return tags.mean()


def test_random_taggers_catch_what_they_did_in_the_report():
    assert mean_tags("tag-warpdrive", envs=400) == pytest.approx(9.05, abs=0.4)


def test_scripted_players_do_better_than_random_ones():
    assert mean_tags("tag", 0) > 17
    assert mean_tags("tag", 1) < 7
    nobody, both, taggers = (mean_tags("tag-grid", *teams, env={"grid_length": 100}) for teams in ((), (0, 1), (0,)))
    assert nobody < 0.2 < both < taggers


@pytest.mark.parametrize("preset", ["tag", "tag-grid"])
def test_starts_differ_between_envs_and_episodes(preset):
    env, starts = small_env(preset), set()
    for _ in range(3):
        env.reset()
        starts |= {row.tobytes() for row in env.s.x}
    assert len(starts) == 9


def test_starts_can_be_fixed():
    env = Tag(TagOptions(num_runners=1, starting_location_x=[1, 2], starting_directions=[0, 3]), Setup(num_envs=2))
    env.reset()
    assert (env.s.x.tolist(), env.s.heading.tolist()) == ([[1, 2]] * 2, [[0, 3]] * 2)
    grid = GridTag(GridTagOptions(num_taggers=2, grid_length=7, random_start=False), Setup())
    grid.reset()
    assert grid.s.x.tolist() == grid.s.y.tolist() == [[3, 3, 0]]


@pytest.mark.parametrize(
    ("key", "value"), [("edge_hit_penalty", 1), ("starting_location_x", [1]), ("min_turn", 3), ("num_runners", 0)]
)
def test_bad_options_are_refused_by_name(key, value):
    with pytest.raises(UsageError, match=key):
        small_env("tag", env={key: value})
