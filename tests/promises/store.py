"""Stores a tiny example of every format, as today's code writes it: python -m tests.promises.store NEW_FOLDER"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import surefoot
from tests.games import SMALL as SMALL_GAME
from tests.processes import COMMAND, ROOT

TINY = {"num_envs": 2, "rollout_steps": 8, "network.hidden": [4], "algorithm.minibatches": 1, "threads": 1}
TINY |= {"steps": 32, "checkpoint.keep": 1, "eval.episodes": 2, "eval.max_steps": 20}
RUNS = {
    "cartpole": TINY | {"imitation": {"scripted_steps": 64, "epochs": 1, "warmup_steps": 16, "pull": 0.1}, "steps": 96},
    "tag": TINY | {"env.num_runners": 2, "env.num_taggers": 2, "env.num_other_agents_observed": 1, "workers": 2},
    "soccer": TINY | {"league": {"save_steps": 16, "swap_steps": 16, "team_change": 32}},
    "pointnav": TINY | {"network.memory_size": 4, "network.sequence_length": 4, "env.num_maps": 1, "env.eval_maps": 1},
    "dialogue": TINY | {"imitation": None, "network.hidden": [1]},
    "go5": SMALL_GAME | {"num_envs": 2, "network.blocks": 1, "network.channels": 4, "threads": 1, "steps": 160},
    "gym:Pendulum-v1": TINY | {"algorithm.learning_rate": 1e6, "steps": 160},
}
SWEEP = ["cartpole", "algorithm.gamma=0.9,0.99", "steps=0", "num_envs=4", "network.hidden=[]", "eval.episodes=2"]
SETTINGS = "source: cartpole\nnum_envs: 4\nalgorithm:\n  learning_rate: [[0, 3e-4], [1e5, 0]]\n"


def folder_of(source):
    return source.removeprefix("gym:")


def behaviour(run):
    """What a run's policy does with fixed inputs."""
    policy = surefoot.load(run)
    if hasattr(policy, "game"):
        return [policy.act(policy.game.start())]
    policy.observation_space.seed(0)
    return np.concatenate([np.ravel(policy.act(policy.observation_space.sample())) for _ in range(6)]).tolist()


def main(folder):
    folder.mkdir(parents=True)
    os.chdir(folder)
    for source, settings in RUNS.items():
        try:
            surefoot.train(source, folder_of(source), **{"quiet": True} | settings)
        except surefoot.NumericalFault:
            assert source == "gym:Pendulum-v1"
    Path("behaviour.json").write_text(json.dumps({name: behaviour(name) for name in map(folder_of, RUNS)}) + "\n")
    Path("settings.yaml").write_text(SETTINGS)
    np.savez("demonstrations.npz", format=1, observations=np.eye(40, 4), actions=np.arange(40) % 2)
    subprocess.run([COMMAND, "sweep", *SWEEP, "--out", "sweep"], check=True)
    subprocess.run([COMMAND, "watch", "--out", "watched", ROOT / "examples" / "reports" / "go.py"], check=False)
    for path in list(Path().rglob("*")):
        if path.suffix in (".lock", ".log") or path.name.startswith(("events.", ".lock")):
            path.unlink()
        elif path.name == "incident.json":
            path.write_text(path.read_text().replace(f"{ROOT}{os.sep}", ""))
    for run in map(folder_of, RUNS):
        for earlier in sorted(Path(run, "checkpoints").glob("[0-9]*"))[:-1]:
            shutil.rmtree(earlier)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
