import numpy as np
import pytest
from scipy.sparse import csgraph, lil_array

from surefoot.tasks.pointnav import grids
from surefoot.tasks.pointnav.episodes import read_scenario
from surefoot.tasks.pointnav.maps import read_movingai
from tests.tasks.pointnav.worlds import SHARED_MAPS, needs_shared_maps


def from_cell(passable, row, column, any_angle):
    return grids.distances(passable, np.array([row * passable.shape[1] + column]), np.zeros(1), any_angle=any_angle)


def clutter(seed):
    passable = np.pad(np.random.default_rng(seed).random((20, 25)) > 0.3, 1)
    passable[10, 10] = True
    return passable


@pytest.mark.parametrize("seed", range(5))
def test_grid_distances_are_those_of_scipy_on_the_same_graph(seed):
    passable = clutter(seed)
    index = np.arange(passable.size).reshape(passable.shape)
    graph = lil_array((passable.size, passable.size))
    for r, c in np.argwhere(passable):
        for dr, dc in ((0, 1), (1, 0), (1, 1), (1, -1)):
            if passable[r + dr, c + dc] and passable[r + dr, c] and passable[r, c + dc]:
                graph[index[r, c], index[r + dr, c + dc]] = np.hypot(dr, dc)
    expected = csgraph.dijkstra(graph.tocsr(), directed=False, indices=index[10, 10]).reshape(passable.shape)
    np.testing.assert_allclose(from_cell(passable, 10, 10, any_angle=False), expected)
    any_angle = from_cell(passable, 10, 10, any_angle=True)
    assert (np.isinf(any_angle) == np.isinf(expected)).all()
    assert (any_angle <= expected + 1e-9).all()


def test_any_angle_distances_are_within_a_percent_of_the_straight_line():
    found = from_cell(np.pad(np.ones((201, 201), bool), 1), 101, 101, any_angle=True)[1:-1, 1:-1]
    straight = np.hypot(*np.mgrid[-100:101, -100:101])
    assert (found >= straight - 1e-9).all()
    assert (found <= 1.01 * straight)[straight > 30].all()


def test_clearance_is_the_distance_to_the_nearest_wall_square():
    free = np.pad(np.random.default_rng(0).random((30, 30)) > 0.01, 1)
    found = np.empty((20, 20), np.float32)
    grids.measure_clearance(grids.free_squares(free), 1.6, 3.5, found)
    points = (np.moveaxis(np.mgrid[:20, :20], 0, -1)[:, :, None] + 0.5) * 1.6
    gaps = np.maximum(np.abs(points - (np.argwhere(~free) + 0.5)) - 0.5, 0)
    np.testing.assert_allclose(found, np.linalg.norm(gaps, axis=-1).min(-1).clip(max=3.5), atol=1e-5)


@needs_shared_maps
@pytest.mark.parametrize(("name", "count"), [("arena.map", 160), ("Berlin_0_256.map", 930)])
def test_grid_distances_match_every_optimal_length_of_movingai(name, count):
    passable = np.pad(read_movingai(SHARED_MAPS / "movingai" / name, 1.0).free[::-1], 1)
    problems = read_scenario(SHARED_MAPS / "movingai" / f"{name}.scen")
    found = [from_cell(passable, p.goal[1] + 1, p.goal[0] + 1, False)[p.start[1] + 1, p.start[0] + 1] for p in problems]
    assert len(found) == count
    np.testing.assert_allclose(found, [problem.optimal_length for problem in problems], atol=1e-4, rtol=0)
