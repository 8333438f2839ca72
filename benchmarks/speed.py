"""What training costs, as ratios within one run: python benchmarks/speed.py [PART ...]

The parts are guard, matrices, threads, envs and presets. Each figure is a median over runs that take turns.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable

import torch

import surefoot
from surefoot.methods.choice import configure
from surefoot.runtime.devices import keep_freed_memory

ROUNDS = 5


def train(source: str, seconds: float = 2, **settings: object) -> dict:
    with tempfile.TemporaryDirectory() as out:
        return surefoot.train(source, out, minutes=seconds / 60, quiet=True, **{"threads": 1, **settings}).summary


def rate(source: str, seconds: float = 2, **settings: object) -> Callable[[], float]:
    return lambda: train(source, seconds, **settings)["steps_per_second"]


def in_turns(*measures: Callable[[], float], rounds: int = ROUNDS) -> list[float]:
    rows = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*rows, strict=True)]


def guard() -> None:
    for source in ("cartpole", "tag"):
        on, off = rate(source, 0.5), rate(source, 0.5, **{"guard.enabled": False})
        # The machine drifts by more than the guard costs, so only neighbours are compared, in both orders.
        costs = [1 - (on() / off() / off() * on()) ** 0.5 for _ in range(13)]
        low, middle, high = statistics.quantiles(costs)
        print(f"{source}: the guard costs {middle:.1%} (quartiles {low:.1%} and {high:.1%})", flush=True)


def matrix_rate() -> float:
    """FLOP/s of torch's product on one thread, at the size of a minibatch times a layer of 256."""
    torch.set_num_threads(1)
    a, b, c = torch.randn(2048, 256), torch.randn(256, 256), torch.empty(2048, 256)
    start = time.perf_counter()
    for _ in range(200):
        torch.mm(a, b, out=c)
    return 200 * 2 * a.numel() * 256 / (time.perf_counter() - start)


def matrices() -> None:
    """A step costs one forward pass, and three passes' worth in each epoch, less the first layer's input gradient."""
    epochs = configure("cartpole", {}).algorithm.epochs
    for width in (64, 256):
        first, rest = 2 * 4 * width, 2 * width * width + 3 * width
        work = 2 * (first + rest + epochs * (2 * first + 3 * rest))
        steps, limit = in_turns(rate("cartpole", **{"network.hidden": [width, width]}), matrix_rate, rounds=3)
        share = f"{steps * work / 1e9:.0f} of torch's {limit / 1e9:.0f} GFLOP/s, {steps * work / limit:.0%}"
        print(f"{width} x {width}: {steps:,.0f} steps/s, {share}")


def threads() -> None:
    one, two = in_turns(rate("tag"), rate("tag", threads=2))
    print(f"tag: two threads give {two / one:.2f} times one ({two:,.0f} and {one:,.0f} steps/s)")


def envs() -> None:
    for source, count in (("cartpole", 256), ("tag", 128)):
        few, many = in_turns(rate(source, num_envs=count), rate(source, 4, num_envs=10 * count), rounds=3)
        print(f"{source}: a step takes {few / many:.2f} times as long with {10 * count:,} envs as with {count}")


def presets() -> None:
    print("| preset | steps/s | with `fused=false` | agent steps/s | env | policy | learning |\n" + "|---" * 7 + "|")
    for source in ("cartpole", "tag", "tag-grid", "tag-warpdrive", "soccer", "pointnav", "gym:CartPole-v1"):
        fast, slow = train(source, 5), train(source, 5, fused=False)
        steps = fast["steps_per_second"]
        rates = (steps, slow["steps_per_second"], steps * fast["agent_steps"] / fast["steps"])
        shares = (f"{fast['time_shares'][part]:.0%}" for part in ("env", "policy", "learn"))
        print("", f"`{source}`", *(f"{each:,.0f}" for each in rates), *shares, "", sep=" | ", flush=True)


PARTS = {part.__name__: part for part in (guard, matrices, threads, envs, presets)}

if __name__ == "__main__":
    keep_freed_memory()  # As the command does.
    for name in sys.argv[1:] or PARTS:
        if name not in PARTS:
            sys.exit(__doc__)
        PARTS[name]()
