import math

import numpy as np
import pytest

from surefoot.tasks.pointnav.agent import FORWARD, LEFT, STOP
from surefoot.tasks.pointnav3d.drawing import shortest_path
from tests.tasks.pointnav.worlds import step
from tests.tasks.pointnav3d.buildings import (
    box,
    episode,
    follow,
    house,
    in_building,
    joined,
    make,
    place,
    triangles,
    two_storeys,
    write_glb,
)

ACROSS = episode("across", (5, 3, 0), (8.5, 3, 0))
HERE = episode("here", (5, 3, 0), (5, 1, 0))


def ramp(degrees):
    """A ridge across the middle room, 2 m wide."""
    top = math.tan(math.radians(degrees))
    return np.array([[(x, 0, 0), (x, 6, 0), (7, 6, top), (7, 0, top)] for x in (6, 8)])


def test_reward_success_and_spl_are_habitats(tmp_path):
    env = in_building(tmp_path, house(), episode("a", (5, 3, 0), (6.1, 3, 0)))
    assert env.groups[0].observation[0, 0, :2] == pytest.approx([1.1, 0], abs=1e-6)
    assert step(env, *[FORWARD] * 5) == pytest.approx([0.24] * 4 + [-0.06], abs=0.02)
    assert step(env, STOP) == pytest.approx([2.49])
    assert (env.metrics["success"][0], env.metrics["spl"][0]) == pytest.approx((1, 1.1 / 1.25), abs=0.01)
    step(env, LEFT)
    assert env.groups[0].observation[0, 0, 1] == pytest.approx(-math.radians(10))
    assert step(env, STOP) == pytest.approx([-0.01])
    assert env.metrics["success"][0] == 0


def test_distances_are_straight_in_the_open_and_go_round_walls(tmp_path):
    angles = np.arange(0, 90, 7.5)
    straight = [
        episode(f"{a}", (4.6, 1, 0), (4.6 + 4 * math.cos(math.radians(a)), 1 + 4 * math.sin(math.radians(a)), 0))
        for a in angles
    ]
    env = in_building(tmp_path, house(), *straight, episode("round", (2, 1, 0), (6.2, 1, 0)))
    lengths = {name: env.shortest(index) for index, name in enumerate(env.ids)}
    assert lengths.pop("round") == pytest.approx(2 * math.hypot(2 - 0.08, 3.05) + 0.4, rel=0.02)
    assert list(lengths.values()) == pytest.approx([4] * len(angles), rel=0.01)


@pytest.mark.parametrize(
    ("barrier", "can_pass"),
    [
        pytest.param(box((6, 7), (0, 6), (0, 0.2)), True, id="a step of 0.2 m"),
        pytest.param(box((6, 7), (0, 6), (0, 0.23)), False, id="a higher step"),
        pytest.param(box((6.02, 6.03), (0, 6), (0, 0.1)), True, id="a thin sill"),
        pytest.param(box((6, 7), (0, 6), (0.7, 0.72)), False, id="a table top"),
        pytest.param(box((6, 7), (0, 6), (1.52, 2)), True, id="a beam overhead"),
        pytest.param(box((6, 7), (0, 6), (1.48, 2)), False, id="a lower beam"),
        pytest.param(box((6.02, 6.02), (0, 6), (0, 2)), False, id="a wall without thickness"),
        pytest.param(
            joined(box((6, 6.1), (0, 2.82), (0, 2)), box((6, 6.1), (3.18, 6), (0, 2))), True, id="a gap of 0.36 m"
        ),
        pytest.param(
            joined(box((6, 6.1), (0, 2.91), (0, 2)), box((6, 6.1), (3.1, 6), (0, 2))), False, id="a gap of 0.19 m"
        ),
        pytest.param(ramp(40), True, id="a slope of 40 degrees"),
        pytest.param(ramp(50), False, id="a slope of 50 degrees"),
    ],
)
def test_what_the_agent_can_pass(barrier, can_pass, tmp_path):
    env = in_building(tmp_path, house(barrier), ACROSS, check_episodes=False)
    assert (env.shortest(0) < math.inf) == can_pass
    step(env, *[FORWARD] * 14)
    assert (place(env)[0] > 8.4) == can_pass


def test_the_agents_size_decides_what_it_can_pass(tmp_path):
    table = house(box((6, 7), (0, 6), (0.7, 0.72)))
    assert in_building(tmp_path, table, ACROSS, agent_height=0.6, camera_height=0.5).shortest(0) == pytest.approx(
        3.5, rel=0.01
    )
    round_the_wall = episode("round", (2, 1, 0), (6, 1, 0))
    assert in_building(tmp_path, house(), round_the_wall, HERE, agent_radius=0.9).left_out == []
    assert "no path" in in_building(tmp_path, house(), round_the_wall, HERE, agent_radius=1).left_out[0]


@pytest.mark.parametrize("turned", [0, 17, 45])
def test_the_agent_slides_along_a_wall_at_any_angle_to_the_grid(turned, tmp_path):
    cos, sin = math.cos(math.radians(turned)), math.sin(math.radians(turned))
    turn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    env = in_building(tmp_path, house() @ turn, episode("a", (0.5, 5.8, 0) @ turn, (1, 1, 0) @ turn, turned + 45))
    step(env, *[FORWARD] * 20)
    x, y, _ = place(env) @ turn.T
    assert x - 0.5 == pytest.approx(20 * 0.25 * math.cos(math.radians(45)), rel=0.25)
    assert 5.78 < y <= 5.9
    assert env.s.bumps[0] >= 19


def test_stairs_join_storeys_and_a_goal_overhead_is_far_away(tmp_path):
    env = in_building(tmp_path, two_storeys(), episode("up", (9, 4, 0), (9, 4, 2.8)))
    assert env.shortest(0) == pytest.approx(math.hypot(6.1, 3) + 4.9 + math.hypot(1.4, 3), rel=0.05)
    path = shortest_path(env.s, env.o, env.scenes[0], 0)
    assert np.hypot(*np.diff(path, axis=0).T).sum() == pytest.approx(env.shortest(0), rel=0.03)
    step(env, STOP)
    assert env.metrics["success"][0] == 0
    heights, pictures = [], []
    while not heights or not env.terminated[0]:
        heights.append(place(env)[2])
        pictures += [env.render()] * (len(heights) % 40 == 1)
        env.play_scripted(env.groups[0])
        env.step()
    assert env.metrics["spl"][0] > 0.97
    assert heights[-1] == pytest.approx(2.8)
    assert np.abs(np.diff(heights)).max() < 0.36
    assert len({picture.shape for picture in pictures}) == 1


def test_stairs_that_are_too_steep_join_nothing(tmp_path):
    episodes = episode("up", (9, 4, 0), (9, 4, 3.68)), HERE
    assert len(in_building(tmp_path, two_storeys(0.23), *episodes).left_out) == 1
    assert in_building(tmp_path, two_storeys(0.23), *episodes, max_climb=0.25).left_out == []


def test_episodes_are_drawn_on_every_storey_and_never_on_a_roof_or_on_furniture(tmp_path):
    long_table, crate = box((1, 5), (3, 4), (0.7, 0.75)), box((6, 9.5), (4, 4.8), (0, 2))
    env = make(scenes=write_glb(tmp_path / "a.glb", triangles(joined(two_storeys(), long_table, crate))), cell_size=0.1)
    listed = [env.listed(index) for index in range(2000)]
    heights, points = np.array([one.heights for one in listed]), np.array([one.goal for one in listed])
    assert np.abs(np.diff(heights)).max() <= 0.5
    assert heights.max() == pytest.approx(2.8)
    assert 0.1 < (heights[:, 1] < 0.01).mean() < 0.9
    assert not ((heights[:, 1] < 2.7) & (points[:, 1] > 1.5) & (heights[:, 1] > 0.01)).any()
    assert not ((heights[:, 1] < 0.01) & (np.abs(points - (7.75, 4.4)) < (1.75, 0.4)).all(1)).any()
    assert 1 <= min(map(env.shortest, range(2000))) <= max(map(env.shortest, range(2000))) <= 30


def test_the_follower_always_arrives():
    scores = follow(make(96, eval_buildings=8))
    assert scores[:, 0].all()
    assert scores[:, 1].mean() > 0.99


@pytest.mark.parametrize("cell_size", [0.03, 0.1, 0.25])
def test_a_random_walk_stays_on_its_node_and_its_rewards_stay_small(cell_size):
    env, random = (
        make(48, eval_buildings=1 + (cell_size > 0.05) * 3, cell_size=cell_size, field_megabytes=3, resolution=12),
        np.random.default_rng(0),
    )
    for _ in range(150):
        before = env.s.pose[:, :2].copy()
        env.groups[0].action[:] = random.choice([1, 1, 1, 2, 3], (48, 1, 1))
        env.step()
        at = env.s.layout[env.setting[env.s.episode, 0], 0] + env.s.node
        assert np.abs(env.s.pose[:, :2] / cell_size - env.s.cell[at] - 0.5).max() <= 0.5 + 1e-9
        assert np.hypot(*(env.s.pose[:, :2] - before).T).max() < 0.2502
        assert np.abs(env.groups[0].reward).max() < 0.3 + cell_size
    assert env.s.bumps.sum() > 500


def test_generated_buildings_hold_what_a_flat_scan_would_miss_and_evaluation_has_its_own():
    def shapes(env):
        return {scene.tree.triangles.tobytes() for scene in env.scenes}

    held_out = make(eval_buildings=8)
    assert shapes(make(seed=5, eval_buildings=2)) < shapes(held_out)
    assert not shapes(make(evaluation=False)) & shapes(held_out)
    heights = np.concatenate([scene.tree.triangles[:, :, 2] + scene.origin[2] for scene in held_out.scenes])
    levels = heights[np.ptp(heights, axis=1) == 0, 0]
    assert all(((low < levels) & (levels < high)).sum() > 10 for low, high in [(0.01, 0.2), (0.22, 0.4), (0.6, 1.1)])
    assert any(np.ptp(scene.ground.height) > 0.25 for scene in held_out.scenes)
