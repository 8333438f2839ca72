"""Two workers beside one process: python benchmarks/scale.py ranks [PRESET ...] | learning | actors

Needs two quiet cores. `actors` starts a local Ray.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import surefoot
from surefoot.methods.choice import configure
from surefoot.runs.checkpoints import find_checkpoint

SUREFOOT = Path(sys.executable).with_name("surefoot")
LEARNING_STEPS, RANK_SECONDS = 2_000_000, 10
RANKED = dict.fromkeys(("cartpole", "tag", "tag-grid", "tag-warpdrive", "soccer", "dialogue"), ())
RANKED |= {"pointnav": ("env.num_maps=32",), "pointnav3d": ("env.num_buildings=16",)}
"""Fewer maps are made sooner, and take as long to play."""


def train(*commands: list[str]) -> list[dict]:
    """Runs at once. Each summary also has `megabytes`: those of each process, halfway through and at the end."""
    with tempfile.TemporaryDirectory() as folder:
        outs = [Path(folder, str(number)) for number in range(len(commands))]
        runs = [
            psutil.Popen([SUREFOOT, "train", *words, "threads=1", "--out", out], stdout=subprocess.DEVNULL)
            for words, out in zip(commands, outs, strict=True)
        ]
        seen: list[list] = [[] for _ in runs]
        while all(run.poll() is None for run in runs):
            for run, out, rows in zip(runs, outs, seen, strict=True):
                if (out / "summary.json").exists() and read(out)["status"] == "running":
                    rows.append(sorted(round(each.memory_info().rss / 1e6) for each in (run, *run.children(True))))
            time.sleep(1)
        if any(run.wait() for run in runs):
            sys.exit("A run failed.")
        return [
            read(out) | sizes(out) | {"megabytes": (rows[len(rows) // 2], rows[-1])}
            for out, rows in zip(outs, seen, strict=True)
        ]


def read(out: Path) -> dict:
    return json.loads((out / "summary.json").read_text())


def sizes(out: Path) -> dict:
    return {"weight_bytes": (find_checkpoint(out, "last").path / "policy.safetensors").stat().st_size}


def show(name: str, summary: dict) -> float:
    shares = ", ".join(f"{part} {share:.0%}" for part, share in summary["time_shares"].items())
    print(f"{name}: {summary['steps_per_second']:,.0f} steps/s; {shares}")
    print(f"  {summary['seconds'] / summary['updates']:.3f} s an update; {summary['weight_bytes']:,} bytes of weights")
    print("  MB of each process, halfway: {}, at the end: {}".format(*summary["megabytes"]), flush=True)
    return summary["steps_per_second"]


def ranks(*presets: str) -> None:
    """Of reinforcement learning alone: only rank 0 imitates."""
    for preset in presets or RANKED:
        run = [preset, f"minutes={RANK_SECONDS / 60}", "imitation=null", *RANKED[preset]]
        half = f"num_envs={configure(preset, {}).num_envs // 2}"
        train([*run, half])  # Compiles.
        apart = sum(show("half the envs", each) for each in train([*run, half], [*run, half, "seed=1"]))
        together = show("workers=2", *train([*run, "workers=2"]))
        print(f"{preset}: two ranks reach {together / apart:.0%} of two separate runs", flush=True)


def learning() -> None:
    for workers in (1, 2):
        with tempfile.TemporaryDirectory() as out:
            settings = {"steps": LEARNING_STEPS, "workers": workers, "threads": 1}
            scores = surefoot.evaluate(surefoot.train("pointnav", out, quiet=True, **settings), threads=1)["metrics"]
        print(f"workers={workers}: success {scores['success']:.3f}, SPL {scores['spl']:.3f}", flush=True)


def actors() -> None:
    run = ["go7", "minutes=1", "selfplay.replay_start=512"]
    alone, pool = show("one process", *train(run)), show("workers=2", *train([*run, "workers=2"]))
    print(f"two actors give {pool / alone:.2f} times one process")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (ranks, learning, actors)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]](*sys.argv[2:])
