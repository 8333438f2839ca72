import math

import numpy as np
import pytest

from surefoot.envs.kernels.launcher import CpuLauncher
from surefoot.tasks.pointnav.agent import DEPTH, FORWARD, LEFT, LOG_SPAN
from surefoot.tasks.pointnav3d import ranges
from tests.tasks.pointnav.worlds import step
from tests.tasks.pointnav3d.buildings import (
    SHARED_MESHES,
    box,
    episode,
    house,
    in_building,
    joined,
    make,
    needs_shared_meshes,
    place,
    triangles,
    write_ply,
)


def embree_depth(env, index, building):
    """In metres along the optical axis, by rays through the middle of each pixel, and 0 where they hit nothing."""
    from embreex import mesh_construction, rtcore_scene

    scene = rtcore_scene.EmbreeScene()
    mesh_construction.TriangleMesh(scene, building.astype(np.float32))
    pixels, heading = env.options.resolution, env.s.pose[index, 2]
    offsets = ((np.arange(pixels) + 0.5) / pixels * 2 - 1) * math.tan(math.radians(env.options.field_of_view) / 2)
    right, down = (grid.reshape(-1, 1) for grid in np.meshgrid(offsets, offsets))
    cos, sin = math.cos(heading), math.sin(heading)
    rays = np.array([cos, sin, 0]) + right * (sin, -cos, 0) + down * (0, 0, -1)
    eye = np.tile(np.add(place(env, index), (0, 0, env.options.camera_height)), (len(rays), 1))
    lengths = scene.run(eye.astype(np.float32), rays.astype(np.float32), query="DISTANCE")
    return np.where(lengths < 1e30, lengths, 0).reshape(pixels, pixels)


def share_within_a_centimetre(env, building=None):
    pytest.importorskip("embreex", reason="embreex has no wheel for this machine")
    errors = []
    for index in range(env.num_envs):
        scene = env.scenes[env.setting[env.s.episode[index], 0]]
        expected = embree_depth(env, index, scene.tree.triangles + scene.origin if building is None else building)
        seen = env.s.depth[index, 0, :, :, 0] * env.options.max_depth
        errors.append(np.abs(seen - np.minimum(expected, env.options.max_depth)))
    return np.mean(np.array(errors) <= 0.01)


@pytest.mark.parametrize(
    "options", [{}, {"resolution": 37, "field_of_view": 120, "camera_height": 0.4, "max_depth": 50}]
)
def test_depth_is_embrees_in_generated_buildings(options):
    assert share_within_a_centimetre(make(24, eval_buildings=6, **{"resolution": 64} | options)) > 0.9999


def test_depth_is_embrees_among_slivers_and_triangles_that_pass_behind_the_camera(tmp_path):
    random = np.random.default_rng(0)
    sizes = np.exp(random.uniform(-5, 1, (3000, 1, 3)))
    litter = random.uniform((0, 0, 1.6), (12, 6, 4), (3000, 1, 3)) + sizes * random.uniform(0, 1, (3000, 3, 3))
    without_area = np.array([[(1, 1, 2)] * 3] * 40 + [[(1, 1, 2), (2, 2, 2), (3, 3, 2)]], float)
    building = joined(triangles(house()), litter, without_area)
    env = make(16, scenes=write_ply(tmp_path / "litter.ply", building), up="z", resolution=64, cell_size=0.1)
    assert share_within_a_centimetre(env, building) > 0.9999


@needs_shared_meshes
@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["bookstore.glb", "hospital_two_floors.glb", "small_warehouse.glb", "willowgarage_collision.dae"]
)
def test_depth_is_embrees_in_real_buildings(name):
    env = make(8, scenes=SHARED_MESHES / name, add_floor=True, resolution=64, field_megabytes=10)
    assert share_within_a_centimetre(env) > 0.9999


def test_depth_follows_habitats_conventions(tmp_path):
    post_on_the_left = box((3, 3.1), (4.5, 4.7), (0, 2))
    env = in_building(tmp_path, house(post_on_the_left), episode("a", (2, 4, 0), (1, 1, 0)), max_depth=5, resolution=64)
    depth = env.groups[0].observations["image:depth"][0, 0, :, :, 0]
    assert depth[32, 40:] == pytest.approx(2.01 / 5, abs=1e-4)  # A flat wall is equally deep all across.
    assert depth[32, 12] == pytest.approx(1 / 5, abs=1e-4)
    assert depth[32, 30] == 1  # A wall 7 m away.
    assert depth[0, 30] == 0  # The sky.
    assert depth[63, 30] == pytest.approx(1.25 * 64 / 63 / 5)  # The floor.


def test_no_pixel_falls_through_the_seam_of_two_triangles(tmp_path):
    cube = box((0, 5), (0, 5), (0, 2.5))
    env = in_building(tmp_path, cube, episode("a", (2.5, 2.5, 0), (1, 1, 0)), resolution=33, up="z")
    for _ in range(36):
        assert env.s.depth.min() > 0.1
        step(env, LEFT)


def test_the_tiles_of_a_gpu_give_the_same_image():
    env = make(8, eval_buildings=3, resolution=37)
    whole, tiles = env.s.depth.copy(), np.zeros((8, 1, 5, 5), np.int32)
    tiled = env.s._replace(
        tiles=tiles, waiting=np.zeros((8, 5, 5, env.s.waiting.shape[3]), np.int32), begun=0 * env.s.begun
    )
    env.s.depth[:] = np.nan
    CpuLauncher(tiled, 1).run(env.reset_phases, env.o, np.ones(8, bool), range(1))
    np.testing.assert_allclose(env.s.depth, whole, atol=1e-6)
    assert tiles.min() > 0


def test_what_lies_behind_a_wall_is_not_drawn(tmp_path):
    grit = [
        box((x, x + 0.02), (y, y + 0.02), (0, 0.02)) for x in np.arange(9.5, 11.5, 0.1) for y in np.arange(1, 5, 0.1)
    ]
    env = in_building(tmp_path, house(*grit), episode("a", (6, 3, 0), (5, 1, 0)))
    assert len(env.s.triangles) > 9000
    assert env.s.tiles[0].sum() < 150


def metres(env):
    """The ranges to the obstacles in each column, those at eye level, and those all round."""
    shares = np.expm1(env.groups[0].observation[0, 0, DEPTH:] * math.log(1 + LOG_SPAN)) / LOG_SPAN
    return 10 * shares[:32], 10 * shares[32:64], ranges.READ_WITHIN * shares[64 : 64 + ranges.BEARINGS]


@pytest.mark.parametrize(
    ("thing", "ahead", "at_eye_level"),
    [
        pytest.param(box((7, 8), (2, 4), (0.7, 0.74)), 2, 4.01, id="a table top"),
        pytest.param(box((7, 8), (2, 4), (0, 0.3)), 2, 4.01, id="a low crate"),
        pytest.param(box((7, 8), (2, 4), (0, 0.15)), 4.01, 4.01, id="a step"),
        pytest.param(
            joined(box((6.5, 9), (2, 4), (0, 0.15)), box((7.5, 9), (2, 4), (0, 0.3))), 4.01, 4.01, id="two steps"
        ),
        pytest.param(box((7, 8), (2, 4), (1.6, 1.9)), 4.01, 4.01, id="a high beam"),
        pytest.param(box((7, 8), (2, 4), (1.3, 1.9)), 2, 4.01, id="a low beam"),
    ],
)
def test_ranges_tell_what_would_stop_the_agent(thing, ahead, at_eye_level, tmp_path):
    obstacles, horizon, _ = metres(in_building(tmp_path, house(thing), episode("a", (5, 3, 0), (5, 1, 0))))
    assert obstacles[16] == pytest.approx(ahead, abs=0.35)
    assert horizon[16] == pytest.approx(at_eye_level, abs=0.01)


def test_the_edge_of_the_floor_is_an_obstacle(tmp_path):
    env = in_building(tmp_path, box((0, 7), (0, 6), (-0.1, 0)), episode("a", (5, 3, 0), (1, 1, 0)))
    obstacles, horizon, _ = metres(env)
    assert (obstacles[16], horizon[16]) == pytest.approx((2, 10), abs=0.15)


def test_a_low_obstacle_is_remembered_once_it_is_out_of_view_until_the_episode_ends(tmp_path):
    env = in_building(tmp_path, house(box((7, 7.3), (2.5, 3.5), (0, 0.3))), episode("a", (5, 3, 0), (5, 1, 0)))
    step(env, *[FORWARD] * 6, *[LEFT] * 9)
    around = metres(env)[2]
    assert (around[27], around[9]) == pytest.approx((0.5, 2), abs=0.11)
    marked = np.count_nonzero(env.s.marks)
    env.reset()
    assert np.count_nonzero(env.s.marks) < marked / 2
