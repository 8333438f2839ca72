"""Small maps and episode files, written without the project's own writers."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from surefoot.envs.batch import Setup
from surefoot.tasks.pointnav.env import PointNav
from surefoot.tasks.pointnav.options import PointNavOptions

SHARED_MAPS = Path(__file__).parents[4] / "shared" / "data" / "maps"
needs_shared_maps = pytest.mark.skipif(not SHARED_MAPS.exists(), reason="the real maps are not at ../shared/data/maps")


def house(cell=0.05):
    """12 x 6 m, row 0 at the bottom. A wall at x = 4..4.2 ends at y = 4, and one at x = 8..8.2 seals off a room."""
    y, x = (np.mgrid[: round(6 / cell), : round(12 / cell)] + 0.5) * cell
    return ~((x > 4) & (x < 4.2) & (y < 4)) & ~((x > 8) & (x < 8.2))


def ros_map(folder, free=None, cell=0.05, name="house", origin=(0, 0, 0)):
    free = house(cell) if free is None else free
    folder.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.where(free[::-1], 254, 0).astype(np.uint8)).save(folder / f"{name}.pgm")
    path = folder / f"{name}.yaml"
    path.write_text(f"image: {name}.pgm\nresolution: {cell}\norigin: {list(origin)}\nnegate: 0\nfree_thresh: 0.196\n")
    return path


def episode(name, start, goal, degrees=0.0, scene="data/scene_datasets/test/house.glb"):
    """Points are the map's (x, y), and `degrees` is the heading from its x axis."""
    yaw = math.radians(degrees - 90)
    return {
        "episode_id": name,
        "scene_id": scene,
        "start_position": [start[0], 0.2, -start[1]],
        "start_rotation": [0, math.sin(yaw / 2), 0, math.cos(yaw / 2)],
        "goals": [{"position": [goal[0], 0.2, -goal[1]], "radius": None}],
        "info": {"geodesic_distance": 1.0},
    }


def episode_file(folder, *episodes):
    path = folder / "val.json"
    path.write_text(json.dumps({"episodes": episodes}))
    return path


def make(num_envs=1, seed=0, evaluation=True, **options):
    env = PointNav(PointNavOptions(**options), Setup(num_envs, seed, evaluation=evaluation))
    env.reset()
    return env


def step(env, *actions):
    """Play actions in every env, and return the first env's rewards."""
    rewards = []
    for action in actions:
        env.groups[0].action[:] = action
        env.step()
        rewards.append(float(env.groups[0].reward[0, 0]))
    return rewards
