"""The dialogue task's figures. DATA is a MultiWOZ folder with a val split; OUT takes the runs.

python benchmarks/dialogue.py DATA OUT [simulator] [rule] [imitation] [reinforce] [ppo] [minutes]

A quarter of the val split is held out: neither its turns nor its goals are seen in training.
`minutes` is the preset for ten minutes, and needs a quiet machine. The other runs take a set number of steps.
"""

import json
import logging
import re
import resource
import shutil
import sys
import time
from pathlib import Path
from random import Random

import surefoot
from surefoot.methods.choice import configure
from surefoot.sources.making import make_env
from surefoot.tasks.dialogue.corpora import files

EPISODES, SEEDS = 1000, (0, 1, 2)
COLUMNS = (
    "success",
    "complete",
    "book_rate",
    "inform_precision",
    "inform_recall",
    "inform_f1",
    "turns",
    "acts_per_turn",
)


def hold_out(data, folder):
    """A copy of `data` whose train and test splits share out its val split."""
    dialogues = files.read_json(files.find_split(data, "val"), files.MAX_SPLIT_BYTES)
    names = Random(0).sample(sorted(dialogues), len(dialogues))
    (folder / "db").mkdir(parents=True, exist_ok=True)
    for path in (data / "db").glob("*.json"):
        shutil.copyfile(path, folder / "db" / path.name)
    for split, some in (("test", names[: len(names) // 4]), ("train", names[len(names) // 4 :])):
        (folder / f"{split}.json").write_text(json.dumps({name: dialogues[name] for name in some}))
    return folder


def simulator(data, steps=400):
    """Turns a second of CPU time, with the rule policy's own time counted in."""
    env = make_env(configure("dialogue", {"env.data": data}), seed=0)
    env.reset()
    start = time.process_time()
    for _ in range(steps):
        env.play_scripted(env.groups[0])
        env.step()
    return steps * env.num_envs / (time.process_time() - start)


def main(data, out, *parts):
    data, out = Path(data), Path(out)
    parts = parts or ("simulator", "rule", "imitation", "reinforce", "ppo", "minutes")
    held = hold_out(data, out / "data")

    def row(name, evaluation=None, **settings):
        """Train, then score on the held-out goals."""
        start, folder = time.process_time(), out / re.sub(r"\W+", "-", name.lower())
        run = surefoot.train("dialogue", folder, force=True, quiet=True, env={"data": held}, **settings)
        seconds = time.process_time() - start
        result = surefoot.evaluate(run, episodes=EPISODES, **{"env.split": "test", "threads": 1} | (evaluation or {}))
        cells = [name, *(f"{result['metrics'][column]:.3f}" for column in COLUMNS)]
        cells += [f"{run.summary['steps']:,}", f"{seconds:.0f}", str(run.summary["incidents"])]
        print("|", " | ".join(cells), "|", flush=True)

    if "simulator" in parts:
        print(f"The simulator: {simulator(data):,.0f} turns a second")
    print("| policy |", " | ".join(COLUMNS), "| steps | CPU seconds | incidents |")
    if "rule" in parts:
        scripted = {"policies.system.player": "scripted"}
        row("rule", scripted, steps=0)
        row("rule, all of val", scripted | {"env.data": data, "env.split": "val"}, steps=0)
    if "imitation" in parts:
        for seed in SEEDS:
            row(f"imitation, seed {seed}", seed=seed, algorithm={"name": "imitation"})
    if "reinforce" in parts:
        for seed in SEEDS:
            row(f"REINFORCE, seed {seed}", seed=seed, steps=400_000, algorithm={"name": "reinforce"})
    if "ppo" in parts:
        row("PPO")
    if "minutes" in parts:
        row("PPO, 10 minutes", minutes=10)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")  # Linux counts in kB.


if __name__ == "__main__":
    logging.getLogger("surefoot").setLevel(logging.ERROR)
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
