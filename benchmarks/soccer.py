"""Soccer's speed and learning: python benchmarks/soccer.py simulator | training [TRAINER_FILE] | learning

Each part takes KEY=VALUE settings too, such as threads=1.
"""

import sys
import tempfile
import time

import numpy as np

import surefoot
from surefoot.config.text import parse_overrides
from surefoot.methods.choice import configure
from surefoot.sources.making import make_env

STEPS = 1000
"""A whole game that ends in a draw."""
GAMES = 400


def simulator(settings: dict) -> None:
    """Random actions that are drawn in advance, with the resets."""
    for observation in ("compact", "rays"):
        config = configure("soccer", {"threads": 1, **settings, "env.observation": observation})
        env = make_env(config, seed=0)
        drawn = np.random.default_rng(0).integers(3, size=(STEPS, *env.everyone.action.shape))
        env.prepare()
        env.reset()
        start = time.perf_counter()
        for actions in drawn:
            env.everyone.action[:] = actions
            env.step()
        rate = STEPS * env.num_envs / (time.perf_counter() - start)
        print(f"{observation}: {rate:,.0f} env steps/s, {env.num_envs} envs, {config.threads} thread(s)", flush=True)


def training(settings: dict, source: str = "soccer") -> None:
    with tempfile.TemporaryDirectory() as out:
        summary = surefoot.train(source, out, quiet=True, **{"minutes": 1, **settings}).summary
    rate = summary["steps_per_second"] * summary["agent_steps"] / summary["steps"]
    print(f"{source}: {rate:,.0f} learning agents' steps/s, over {summary['updates']} updates")


def learning(settings: dict) -> None:
    for name in ("poca", "mappo"):
        for seed in (0, 1):
            with tempfile.TemporaryDirectory() as out:
                run = surefoot.train("soccer", out, quiet=True, seed=seed, **{"algorithm.name": name, **settings})
                print(f"{name}, seed {seed}: {run.summary['steps']:,} steps in {run.summary['seconds'] / 60:.1f} min")
                for opponent in ("random", "scripted"):
                    rates = surefoot.evaluate(run, episodes=GAMES, opponent=opponent)["metrics"]
                    outcomes = ", ".join(f"{kind} {rates[f'{kind}_rate']:.1%}" for kind in ("win", "draw", "loss"))
                    print(f"  against {opponent}: {outcomes}", flush=True)


if __name__ == "__main__":
    part, *words = sys.argv[1:] or [""]
    parts = {"simulator": simulator, "training": training, "learning": learning}
    if part not in parts:
        sys.exit(__doc__)
    parts[part](parse_overrides(word for word in words if "=" in word), *(word for word in words if "=" not in word))
