"""Stores a tiny example of every format, as today's code writes it: python -m tests.promises.store NEW_FOLDER

A run remembers where it was made. So make the folder at a place that says nothing about you, and move it into `stored`.
"""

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
from tests.tasks.dialogue.encoders import write_encoder
from tests.tasks.go.published import katago_bytes, leela_bytes, saved

TINY = {"num_envs": 2, "rollout_steps": 8, "network.hidden": [4], "algorithm.minibatches": 1, "threads": 1}
TINY |= {"steps": 32, "checkpoint.keep": 1, "eval.episodes": 2, "eval.max_steps": 20}
MEMORY = {"network.memory_size": 4, "network.sequence_length": 4}
REPLAY = {key: value for key, value in TINY.items() if key != "algorithm.minibatches"}
REPLAY |= {"algorithm.learning_starts": 8, "algorithm.batch_size": 8}
GAME = {key: value for key, value in SMALL_GAME.items() if not key.startswith(("network", "quiet"))}
GAME |= {"num_envs": 2, "threads": 1, "checkpoint.keep": 1}
RUNS = {
    "cartpole": TINY | {"imitation": {"scripted_steps": 64, "epochs": 1, "warmup_steps": 16, "pull": 0.1}, "steps": 96},
    "tag": TINY | {"env.num_runners": 2, "env.num_taggers": 2, "env.num_other_agents_observed": 1, "workers": 2},
    "soccer": TINY | {"league": {"save_steps": 16, "swap_steps": 16, "team_change": 32}},
    "pointnav": TINY | MEMORY | {"env.num_maps": 1, "env.eval_maps": 1},
    "pointnav3d": TINY | MEMORY | {"env.num_buildings": 1, "env.eval_buildings": 1},
    "dialogue": TINY | {"imitation": None, "network.hidden": [1]},
    "dialogue-text": TINY | {"network.hidden": [1], "steps": 512},
    "go5": GAME | {"network.blocks": 1, "network.channels": 4, "steps": 160},
    "Pendulum-v1": TINY | {"source": "gym:Pendulum-v1", "algorithm.learning_rate": 1e6, "steps": 160},
    "sac": REPLAY | {"source": "gym:Pendulum-v1", "algorithm.name": "sac"},
    "td3": REPLAY | {"source": "gym:Pendulum-v1", "algorithm.name": "td3"},
    "dqn": REPLAY | {"source": "cartpole", "algorithm.name": "dqn"},
    "bonuses": TINY | {"source": "cartpole", "cloning": {"demonstrations": "scripted", "scripted_steps": 64}},
}
"""By folder, which is also the source if they name none."""
RUNS["dialogue-text"]["env"] = {"encoder": "encoder", "understanding_steps": 2, "rule_dialogues": 4}
RUNS["bonuses"]["rewards"] = {name: {"hidden": [4]} for name in ("rnd", "curiosity", "gail")}
RUNS["bonuses"]["rewards"]["gail"] |= {"demonstrations": "scripted", "scripted_steps": 64}
IMPORTS = {"katago": lambda: katago_bytes(15), "leela": lambda: leela_bytes(2, size=5, hidden=4, channels=2)}
SWEEP = ["cartpole", "algorithm.gamma=0.9,0.99", "steps=0", "num_envs=4", "network.hidden=[]", "eval.episodes=2"]
SETTINGS = "source: cartpole\nnum_envs: 4\nalgorithm:\n  learning_rate: [[0, 3e-4], [1e5, 0]]\n"


def behaviour(run):
    """What a run's policy does with fixed inputs."""
    policy = surefoot.load(run)
    if hasattr(policy, "game"):
        return [policy.act(policy.game.start())]
    policy.observation_space.seed(0)
    return np.concatenate([np.ravel(policy.act(policy.observation_space.sample())) for _ in range(6)]).tolist()


def make_runs():
    write_encoder("encoder", width=2)
    for name, settings in RUNS.items():
        own = {"quiet": True} | settings
        try:
            surefoot.train(own.pop("source", name), name, **own)
        except surefoot.NumericalFault:
            assert name == "Pendulum-v1"
    shutil.rmtree("encoder")
    for name, content in IMPORTS.items():
        surefoot.import_network(file := saved(Path("network.gz"), content()), name, **GAME | {"env.size": 5})
        file.unlink()
    return [*RUNS, *IMPORTS]


def main(folder):
    folder.mkdir(parents=True)
    os.chdir(folder)
    runs = make_runs()
    Path("behaviour.json").write_text(json.dumps({run: behaviour(run) for run in runs}) + "\n")
    Path("settings.yaml").write_text(SETTINGS)
    np.savez("demonstrations.npz", format=1, observations=np.eye(40, 4), actions=np.arange(40) % 2)
    subprocess.run([COMMAND, "sweep", *SWEEP, "--out", "sweep"], check=True)
    subprocess.run([COMMAND, "watch", "--out", "watched", ROOT / "examples" / "reports" / "go.py"], check=False)
    for path in list(Path().rglob("*")):
        if path.suffix in (".lock", ".log") or path.name.startswith(("events.", ".lock")):
            path.unlink()
        elif path.name == "incident.json":
            path.write_text(path.read_text().replace(f"{ROOT}{os.sep}", ""))
    for run in runs:
        for earlier in sorted(Path(run, "checkpoints").glob("[0-9]*"))[:-1]:
            shutil.rmtree(earlier)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
