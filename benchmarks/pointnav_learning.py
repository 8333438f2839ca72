"""Scores a PointNav run on unseen generated plans and on real maps, beside the follower that knows the map.

surefoot train pointnav minutes=30 --out runs/pointnav
python benchmarks/pointnav_learning.py runs/pointnav [MAP ...]
"""

import sys
from pathlib import Path

import numpy as np

import surefoot
from surefoot.methods.choice import configure
from surefoot.rollouts.evaluation import evaluation_env
from surefoot.tasks.pointnav import rules

EPISODES = 1000


def follower(settings):
    """Its mean success and SPL, and the episodes' mean length and median ratio of that to the straight line."""
    env = evaluation_env(configure("pointnav", {**settings, "num_envs": EPISODES, "env.blind": True}))
    env.reset()
    scores = np.full((EPISODES, 2), np.nan)
    while (waiting := np.isnan(scores[:, 0])).any():
        env.play_scripted(env.groups[0])
        env.step()
        ended = waiting & (env.terminated | env.truncated)
        scores[ended] = np.column_stack([env.metrics["success"], env.metrics["spl"]])[ended]
    routes = env.route[:EPISODES]
    lengths = np.array([rules.geodesic(env.s, env.o, i, *route[:2]) for i, route in enumerate(routes)])
    return *scores.mean(0), lengths.mean(), np.median(lengths / np.hypot(*(routes[:, :2] - routes[:, 3:]).T))


def main(run, *maps):
    rows = {"generated": {}} | {Path(path).stem: {"env.maps": path, "env.max_distance": 10} for path in maps}
    print("| maps | mean path | path / straight line | success | SPL | SoftSPL | follower: success, SPL |")
    for name, settings in rows.items():
        scores = surefoot.evaluate(run, episodes=EPISODES, **settings)["metrics"]
        success, spl, length, ratio = follower(settings)
        policy = " | ".join(f"{scores[metric]:.3f}" for metric in ("success", "spl", "soft_spl"))
        print(f"| {name} | {length:.1f} m | {ratio:.2f} | {policy} | {success:.3f}, {spl:.3f} |")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
