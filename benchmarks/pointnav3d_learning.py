"""Scores a run of `pointnav3d` on unseen generated buildings and on meshes, beside the follower that knows them.

surefoot train pointnav3d threads=1 --out runs/nav3d
python benchmarks/pointnav3d_learning.py runs/nav3d [MESH ...]
"""

import sys
from pathlib import Path

import numpy as np

import surefoot
from surefoot.methods.choice import configure
from surefoot.rollouts.evaluation import evaluation_env

EPISODES = 1000


def follower(settings):
    """Its mean success and SPL, and the episodes' mean length and median ratio of that to the straight line."""
    env = evaluation_env(configure("pointnav3d", {**settings, "num_envs": EPISODES, "env.blind": True}))
    env.reset()
    scores = np.full((EPISODES, 2), np.nan)
    while (waiting := np.isnan(scores[:, 0])).any():
        env.play_scripted(env.groups[0])
        env.step()
        ended = waiting & (env.terminated | env.truncated)
        scores[ended] = np.column_stack([env.metrics["success"], env.metrics["spl"]])[ended]
    routes, lengths = env.route[:EPISODES], np.array([env.shortest(episode) for episode in range(EPISODES)])
    return *scores.mean(0), lengths.mean(), np.median(lengths / np.hypot(*(routes[:, :2] - routes[:, 3:]).T))


def main(run, *meshes):
    on_a_mesh = {"env.max_distance": 10, "env.add_floor": True}
    rows = {"generated": {}} | {Path(path).name: {"env.scenes": path, **on_a_mesh} for path in meshes}
    print("| scenes | mean path | path / straight line | success | SPL | SoftSPL | follower: success, SPL |")
    for name, settings in rows.items():
        scores = surefoot.evaluate(run, episodes=EPISODES, **settings)["metrics"]
        success, spl, length, ratio = follower(settings)
        policy = " | ".join(f"{scores[metric]:.3f}" for metric in ("success", "spl", "soft_spl"))
        print(f"| {name} | {length:.1f} m | {ratio:.2f} | {policy} | {success:.3f}, {spl:.3f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
