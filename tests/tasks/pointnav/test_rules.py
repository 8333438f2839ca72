import math

import numpy as np
import pytest

from surefoot.tasks.pointnav import agent, trail
from surefoot.tasks.pointnav.agent import FORWARD, LEFT, RIGHT, STOP
from tests.tasks.pointnav.worlds import SHARED_MAPS, episode, episode_file, make, needs_shared_maps, ros_map, step


@pytest.fixture
def placed(tmp_path):
    def place(start, goal, degrees=0.0, free=None, cell=0.05, **options):
        ros_map(tmp_path, free, cell)
        return make(episodes=episode_file(tmp_path, episode("a", start, goal, degrees)), **options)

    return place


def position(env):
    return env.plans[0].to_world(env.s.pose[0, :2])


def seen(env):
    agent = env.groups[0]
    return {key: part[0] for key, part in agent.observation_layout.unflatten({"vector": agent.observation[0]}).items()}


def metrics(env):
    return {name: float(values[0]) for name, values in env.metrics.items()}


def test_a_stride_is_a_quarter_metre_and_a_turn_ten_degrees(placed):
    env = placed((1, 1), (3, 1))
    step(env, FORWARD, *[LEFT] * 10, RIGHT, FORWARD)
    np.testing.assert_allclose(position(env), [1.25, 1.25], atol=1e-9)
    assert seen(env)["last_step"].tolist() == [0, 1, 0, 0]


def test_the_goal_is_sensed_by_straight_distance_and_a_bearing_that_is_positive_on_the_left(placed):
    env = placed((3, 1), (6, 5))
    np.testing.assert_allclose(seen(env)["goal"], [5, math.atan2(4, 3)], atol=1e-6)
    step(env, LEFT)
    assert seen(env)["goal"][1] == pytest.approx(math.atan2(4, 3) - math.radians(10))


def test_the_reward_is_progress_less_slack_and_a_straight_walk_has_full_spl(placed):
    env = placed((1, 1), (3, 1))
    np.testing.assert_allclose(step(env, *[FORWARD] * 8, STOP), [0.24] * 8 + [2.49], atol=0.02)
    assert (env.terminated[0], env.truncated[0]) == (True, False)
    expected = {"success": 1, "spl": 1, "soft_spl": 1, "distance_to_goal": 0, "collisions": 0}
    assert metrics(env) == pytest.approx(expected, abs=1e-5)


def test_a_detour_lowers_spl_and_turning_does_not(placed):
    env = placed((1, 1), (3, 1))
    step(env, *[FORWARD] * 9, *[LEFT] * 18, FORWARD, STOP)
    assert metrics(env)["spl"] == pytest.approx(2 / 2.5, abs=0.01)


def test_an_early_stop_fails_and_earns_soft_spl(placed):
    env = placed((1, 1), (3, 1))
    assert step(env, *[FORWARD] * 7, STOP)[-1] == pytest.approx(-0.01)
    assert [metrics(env)[name] for name in ("success", "spl", "soft_spl")] == pytest.approx([0, 0, 7 / 8], abs=0.01)


def test_reaching_the_goal_without_stopping_is_a_truncated_failure(placed):
    env = placed((1, 1), (3, 1), episode_length=8)
    step(env, *[FORWARD] * 8)
    assert (env.terminated[0], env.truncated[0], metrics(env)["success"]) == (False, True, 0)


@pytest.mark.parametrize("cell", [0.025, 0.05, 0.1, 0.2])
def test_success_goes_by_the_way_round_the_wall_at_any_resolution(placed, cell):
    env = placed((3.8, 1), (4.4, 1), cell=cell, success_distance=1.0)
    step(env, STOP)
    taut_string = 2 * (math.hypot(0.2, 3) + 0.1 * math.pi / 2) + 0.2
    assert metrics(env)["success"] == 0
    assert metrics(env)["distance_to_goal"] == pytest.approx(taut_string, rel=0.04)


def test_the_agent_stops_a_radius_from_a_wall_and_slides_along_it(placed):
    env = placed((3.5, 1), (1, 1))
    step(env, *[FORWARD] * 3)
    np.testing.assert_allclose(position(env), [3.9, 1], atol=0.02)
    assert seen(env)["last_step"][0] == pytest.approx(1, abs=1e-3)
    step(env, *[LEFT] * 3, *[FORWARD] * 4)
    np.testing.assert_allclose(position(env), [3.9, 1 + math.sin(math.radians(30))], atol=0.02)


def test_the_agent_slides_along_a_slanted_wall_without_catching_on_its_cells(placed):
    y, x = (np.mgrid[:120, :240] + 0.5) * 0.05
    env = placed((1, 4.5), (1, 1), degrees=20, free=y < 5 - 0.2 * x)
    step(env, *[FORWARD] * 30)
    assert position(env)[0] > 6


@pytest.mark.parametrize("log_depth", [False, True])
def test_the_scan_runs_from_left_to_right_and_is_clipped(placed, log_depth):
    env = placed((1, 0.5), (3, 1), free=np.ones((120, 400), bool), log_depth=log_depth)
    sines = np.sin(np.radians(45 - (np.arange(32) + 0.5) * 90 / 32))
    expected = np.minimum(np.where(sines > 0, 5.5, -0.5) / sines, 10) / 10
    np.testing.assert_allclose(
        seen(env)["depth"], np.log1p(50 * expected) / np.log(51) if log_depth else expected, 1e-4
    )


def test_no_ray_passes_through_a_wall_or_stops_short_of_one():
    env = make(8, eval_maps=4, log_depth=False)
    for (x, y, heading), index, depths in zip(env.s.pose, env.s.episode, env.groups[0].observation, strict=True):
        plan = env.plans[env.setting[index, agent.MAP]]
        for turn, depth in zip(np.arctan2(*env.s.rays.T[::-1]), 10 * depths[0, agent.DEPTH :], strict=True):
            runs = np.append(np.linspace(0, depth - 1e-4, 2000), depth + 1e-5)
            rows, columns = (
                np.array([y + runs * np.sin(heading + turn), x + runs * np.cos(heading + turn)])
            ) / plan.cell_size
            free = plan.free[rows.astype(int), columns.astype(int)]
            assert free[:-1].all()
            assert depth == 10 or not free[-1]


def test_the_trail_counts_the_crumbs_near_each_probe(placed):
    env = placed((1, 1), (3, 1), free=np.ones((120, 400), bool), trail=True)
    crumbs = [position(env)]
    for action in [FORWARD] * 6 + [LEFT]:
        step(env, *[action] * trail.STEPS_PER_CRUMB)
        crumbs.append(position(env))
    here, facing = complex(*crumbs[-1]), np.exp(1j * np.radians(40))
    ring = np.exp(1j * np.radians(45) * np.arange(8))
    probes, reach = here + facing * np.r_[0, ring, 2.5 * ring], np.r_[0.7, [0.8] * 8, [1.5] * 8]
    distances = np.abs(probes - (np.array(crumbs) @ [1, 1j])[:, None])
    expected = np.log1p(np.maximum(1 - (distances / reach) ** 2, 0).sum(0))
    assert 3 < np.count_nonzero(expected) < 17
    np.testing.assert_allclose(seen(env)["trail"], expected, atol=1e-5)


def test_a_blind_agent_has_no_scan(placed):
    assert list(seen(placed((1, 1), (3, 1), blind=True))) == ["goal", "goal_features", "last_step"]


@pytest.mark.parametrize("radius", [0.05, 0.1, 0.25])
def test_blundering_through_clutter_never_enters_a_wall_or_jumps_in_distance(tmp_path, radius):
    rng = np.random.default_rng(0)
    free = rng.random((160, 160)) > 0.0002 / radius**2
    env = make(256, maps=ros_map(tmp_path, free), agent_radius=radius, blind=True, field_megabytes=1)
    walls = (np.argwhere(~env.plans[0].free)[:, ::-1] + 0.5) * 0.05
    for _ in range(400):
        env.groups[0].action[:, 0, 0] = rng.choice([FORWARD, LEFT, RIGHT], 256, p=[0.6, 0.3, 0.1])
        env.step()
        assert np.abs(env.groups[0].reward).max() < 0.6  # A stride, and the few spacings to which the lattice is true.
    gaps = np.linalg.norm(np.maximum(np.abs(env.s.pose[:, None, :2] - walls) - 0.025, 0), axis=-1).min(1)
    assert 0.8 * radius < gaps.min() < 1.1 * radius


@pytest.mark.parametrize(
    "options",
    [{"eval_maps": 8}, pytest.param({"maps": SHARED_MAPS / "ros", "field_megabytes": 20}, marks=needs_shared_maps)],
    ids=["generated", "real"],
)
def test_the_follower_always_arrives_by_nearly_the_shortest_path(options):
    env, spl = make(64, blind=True, **options), np.full(64, np.nan)
    while np.isnan(spl).any():
        env.play_scripted(env.groups[0])
        env.step()
        spl = np.where(np.isnan(spl) & (env.terminated | env.truncated), env.metrics["spl"], spl)
    assert spl.min() > 0.9
    assert spl.mean() > 0.99
