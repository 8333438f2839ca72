"""PointNav's simulator alone: steps a second, and the time and memory that maps take to load.

    python benchmarks/pointnav.py [--willow MAP.yaml] [--movingai FOLDER] [--threads N] [--device cuda]

Each row is measured in a process of its own. The steps are the follower's, recorded first, so that they move through
the maps as a trained agent's do.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from surefoot.envs.batch import Setup
from surefoot.methods.choice import configure
from surefoot.tasks.pointnav import grids
from surefoot.tasks.pointnav.agent import FIELD
from surefoot.tasks.pointnav.env import PointNav
from surefoot.tasks.pointnav.episodes import read_scenario
from surefoot.tasks.pointnav.maps import read_movingai, read_ros, write_ros
from surefoot.tasks.pointnav.options import PointNavOptions

STEPS = 500


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure(name, options, setup):
    PointNav(PointNavOptions(num_maps=1, eval_maps=1), setup).prepare()
    before, start = peak_megabytes(), time.perf_counter()
    env = PointNav(PointNavOptions(**configure("pointnav", {"env": options}).env), setup)
    load, memory = time.perf_counter() - start, peak_megabytes() - before
    agent, actions = env.groups[0], []
    env.reset()
    first = {key: torch.as_tensor(array).clone() for key, array in env.state_dict().items()}
    for _ in range(STEPS):
        env.play_scripted(agent)
        actions.append(agent.action + 0)
        env.step()
    env.load_state_dict(first)
    start, cpu = time.perf_counter(), time.process_time()
    for action in actions:
        agent.action[:] = action
        env.step()
    float(agent.reward.sum())  # Waits for a GPU.
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    steps, goals = STEPS * env.num_envs, len(np.unique(env.setting[:, FIELD]))
    print(
        f"{name:16} {steps / seconds:11,.0f} steps/s ({steps / cpu:9,.0f} a CPU second)   load {load:4.1f} s, "
        f"{memory:4.0f} MB at the peak, {env.s.fields.nbytes / 2**20:3.0f} MB in the fields of {goals:,} goals"
    )


def tenfold(willow, folder):
    """Ten copies of a map, joined by corridors so that each distance field covers them all."""
    plan = read_ros(willow)
    free = np.tile(plan.free, (2, 5))
    rows, columns = plan.free.shape
    for offset in range(10):
        free[rows // 2 + offset :: rows] = free[:, columns // 2 + offset :: columns] = True
    write_ros(replace(plan, free=free), folder / "tenfold.yaml")
    return folder / "tenfold.yaml"


def check_scenario(path):
    passable, problems = np.pad(read_movingai(path.with_suffix(""), 1.0).free[::-1], 1), read_scenario(path)
    errors = []
    for problem in problems:
        (x, y), (goal_x, goal_y) = np.add([problem.start, problem.goal], 1)
        found = grids.distances(passable, np.array([goal_y * passable.shape[1] + goal_x]), np.zeros(1), any_angle=False)
        errors.append(abs(found[y, x] - problem.optimal_length))
    print(
        f"{path.name}: {sum(e < 1e-4 for e in errors)} of {len(errors)} lengths match; largest error {max(errors):.0e}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--willow", type=Path, help="a ROS map, measured as it is and at ten times its area")
    parser.add_argument("--movingai", type=Path, help="a folder of NAME.map and NAME.map.scen files")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--num-envs", type=int, default=256)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    setup = Setup(arguments.num_envs, device=arguments.device, threads=arguments.threads)
    with tempfile.TemporaryDirectory() as folder:
        rows = {"generated": {}}
        if willow := arguments.willow:
            rows |= {"Willow": {"maps": willow}, "Willow x 10": {"maps": tenfold(willow, Path(folder))}}
        for name, options in rows.items():
            process = multiprocessing.get_context("spawn").Process(target=measure, args=(name, options, setup))
            process.start()
            process.join()
    if arguments.movingai:
        for scenario in sorted(arguments.movingai.glob("*.scen")):
            check_scenario(scenario)


if __name__ == "__main__":
    main()
