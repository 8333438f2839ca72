"""surefoot beside its peers, on equal work and one core: python benchmarks/compare.py REJAX_PYTHON

Each trainer runs as its own process, in turn, for three seeds. Needs Linux and a quiet machine.
"""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import gymnasium
from peers import tally

PEERS = Path(__file__).with_name("peers")
SEEDS = range(3)
EQUAL_WORK = {
    "threads": 1,
    "num_envs": tally.ENVS,
    "rollout_steps": tally.ROLLOUT_STEPS,
    "algorithm.epochs": tally.EPOCHS,
    "algorithm.minibatches": tally.MINIBATCHES,
    "algorithm.learning_rate": tally.LEARNING_RATE,
    "algorithm.gamma": tally.GAMMA,
    "network.hidden": tally.HIDDEN,
    "network.activation": "tanh",
    "network.shared": False,
    "schedule_steps": tally.STEPS,
}


class Result(NamedTuple):
    steps_per_second: float
    solved_after: float  # Seconds from the start of the process; infinite if it never was.
    megabytes: float


def run(command: list, **variables: str) -> tuple[str, float]:
    """The output, and the peak memory in MB."""
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | variables)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {command}")
    return output, usage.ru_maxrss * 1024 / 1e6


def peer(python: str, script: str, seed: int) -> Result:
    start = time.time()
    output, megabytes = run([python, PEERS / script, str(seed)])
    told = json.loads(output.splitlines()[-1])
    return Result(told["steps_per_second"], (told["solved_at"] or math.inf) - start, megabytes)


def ours(source: str, seed: int, *words: str, first_start: bool = False) -> Result:
    """One command runs until the task is solved, and is timed to its exit. A second one goes on, for the rate."""
    with tempfile.TemporaryDirectory() as folder:
        out, variables = Path(folder, "run"), {"NUMBA_CACHE_DIR": folder} if first_start else {}
        command = [Path(sys.executable).with_name("surefoot"), "train", source, "--out", out, "--resume", *words]
        command += [f"seed={seed}", *(f"{key}={value}" for key, value in EQUAL_WORK.items())]
        start = time.time()
        _, megabytes = run([*command, f"target_return={tally.SOLVED}", f"steps={tally.MOST_STEPS}"], **variables)
        seconds, solved = time.time() - start, json.loads((out / "summary.json").read_text())["return"] >= tally.SOLVED
        run([*command, f"steps={tally.STEPS}"], **variables)
        rate = json.loads((out / "summary.json").read_text())["steps_per_second"]
    return Result(rate, seconds if solved else math.inf, megabytes)


def env_alone(seed: int) -> float:
    """Steps a second of Gymnasium's envs with no trainer, which no trainer of them can pass."""
    envs, seconds = [gymnasium.make("CartPole-v1") for _ in range(tally.ENVS)], 0.0
    for _ in range(50):
        for env in envs:
            env.reset(seed=seed)
        start = time.perf_counter()
        for action in (0, 1) * 4:  # No episode ends so soon.
            for env in envs:
                env.step(action)
        seconds += time.perf_counter() - start
    return 50 * 8 * len(envs) / seconds


def spread(values: tuple[float, ...], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def main(rejax_python: str) -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    trainers = {
        "surefoot": lambda seed: ours("cartpole", seed),
        "surefoot, first start": lambda seed: ours("cartpole", seed, first_start=True),
        "rejax": lambda seed: peer(rejax_python, "rejax_ppo.py", seed),
        "surefoot, gym:CartPole-v1": lambda seed: ours("gym:CartPole-v1", seed),
        "Stable-Baselines3": lambda seed: peer(sys.executable, "sb3_ppo.py", seed),
    }
    trainers["surefoot"](0)  # Fills the caches of Numba and Python.
    results: dict[str, list[Result]] = {name: [] for name in trainers}
    alone = []
    for seed in SEEDS:
        alone.append(env_alone(seed))
        for name, train in trainers.items():
            results[name].append(train(seed))
            print(name, results[name][-1], file=sys.stderr)
    print("| trainer | steps/s | solved after, s | peak MB |\n|---|---|---|---|")
    rates = {}
    for name, own in results.items():
        rate, seconds, megabytes = zip(*own, strict=True)
        rates[name] = statistics.median(rate)
        print(f"| {name} | {spread(rate, ',.0f')} | {spread(seconds, '.1f')} | {max(megabytes):,.0f} |")
    for one, other in (("surefoot", "rejax"), ("surefoot, gym:CartPole-v1", "Stable-Baselines3")):
        print(f"{one}: {rates[one] / rates[other]:.2f} times {other}")
    print(f"Gymnasium's envs alone: {spread(tuple(alone), ',.0f')} steps/s")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
