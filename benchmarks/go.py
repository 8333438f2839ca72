"""Go's targets. Run it from the repository's root; `rules` and `strength` need GNU Go.

python -m benchmarks.go rules                        1,000 random games beside GNU Go
python -m benchmarks.go search                       simulations per second on 9x9, on one thread
python -m benchmarks.go compute                      what each preset costs
python -m benchmarks.go strength RUN LEVEL [GAMES]   a run against random play, and against GNU Go at that level
"""

import contextlib
import statistics
import sys
import time
from collections import Counter

import numpy as np
import torch

import surefoot
from surefoot.envs.game import describe, random_opening
from surefoot.methods.alphazero.inference import Inference
from surefoot.methods.alphazero.networks import build_network
from surefoot.methods.choice import configure
from surefoot.runtime.devices import keep_freed_memory
from surefoot.search.searcher import Searcher
from surefoot.sources.making import make_game
from surefoot.tasks.go.gtp_client import Opponent
from tests.games import GNU_GO, go, indifferent
from tests.tasks.go.oracles import compare_with_gnu_go

BATCH, SIMULATIONS, ROUNDS = 128, 32, 9


def rules():
    """The comparison raises at the first difference."""
    random, sizes = np.random.default_rng(0), {5: 600, 7: 250, 9: 140, 13: 8, 19: 2}
    with contextlib.closing(Opponent(f"{GNU_GO} --mode gtp --positional-superko", 60)) as engine:
        moves = sum(compare_with_gnu_go(go(size), random, engine) for size in Counter(sizes).elements())
    print(f"GNU Go agrees on {moves:,} positions, from these numbers of games by size: {sizes}", flush=True)


def seconds(function, *arguments):
    """Of CPU time, which other work on the machine changes less than it does the clock's."""
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def midgames(game, count):
    """Positions from the start of a game to a full board."""
    random, states = np.random.default_rng(0), np.stack([game.start() for _ in range(count)])
    for state in states:
        random_opening(game, state, random.integers(game.size**2), random, game.legal)
    return states


def search():
    """The network alone gets the batch size at which it is fastest. Only positions that it evaluates count."""
    config = configure("go9", {"network.blocks": 4, "network.channels": 32, "search.considered": 16})
    game, random = make_game(config), np.random.default_rng(0)
    states = midgames(game, BATCH)
    for method in ("gumbel", "puct"):
        settings = config.search.model_copy(update={"method": method})
        bare = Searcher(game, indifferent(game), settings, SIMULATIONS)
        each = statistics.median(seconds(bare, states, random) for _ in range(ROUNDS))
        print(f"{method}, no network: {BATCH * SIMULATIONS / each:,.0f} simulations/s")
        network, sizes = Inference(build_network(game, config, None), "cpu", "float32"), []

        def counted(planes, network=network, sizes=sizes):
            sizes.append(len(planes))
            return network(planes)

        full, planes, rows = Searcher(game, counted, settings, SIMULATIONS), describe(game, states).planes, []
        for _ in range(ROUNDS):
            sizes.clear()
            each = seconds(full, states, random)
            batches = [np.tile(planes, (copies, 1, 1, 1)) for copies in (1, 8)]
            alone = [1024 / sum(seconds(network, part) for _ in range(1024 // len(part))) for part in batches]
            rows.append([BATCH * SIMULATIONS / each, sum(sizes) / each, *alone])
        simulations, positions, *alone = np.median(rows, 0)
        print(
            f"{method}, 4 x 32 in float32: {simulations:,.0f} simulations/s, {positions:,.0f} positions/s, "
            f"{positions / max(alone):.0%} of the network's {max(alone):,.0f}"
        )


def compute():
    """From the network's speed in search and in learning, which is nearly all of a run's time."""
    print("| preset | weights | steps for each CPU-second | CPU-hours |")
    for preset in ("go5", "go7", "go9", "go19"):
        config = configure(preset, {})
        game = make_game(config)
        network = build_network(game, config, None)
        planes = describe(game, midgames(game, 2 if preset == "go19" else BATCH)).planes
        inference = Inference(network, "cpu", config.search.precision)

        def learn(planes, network=network):
            sum(output.sum() for output in network(torch.from_numpy(planes))[:3]).backward()

        searching, learning = (
            statistics.median(seconds(work, planes) for _ in range(3)) for work in (inference, learn)
        )
        step = (searching * (config.search.simulations + 1) + learning * config.selfplay.reuse) / len(planes)
        weights = sum(map(torch.numel, network.parameters()))
        print(f"| {preset} | {weights:,} | {1 / step:,.2f} | {config.steps * step / 3600:,.2f} |")


def strength(run, level, games=40):
    gnu_go = f"gtp:{GNU_GO} --mode gtp --chinese-rules --level {level} --seed 1"
    for opponent, episodes in (("random", 400), (gnu_go, int(games))):
        result = surefoot.evaluate(run, opponent=opponent, episodes=episodes, threads=1)
        print(f"{opponent}, {episodes} games, {result['simulations']} simulations")
        for name, value in result["metrics"].items():
            print(f"  {name} {value:.3f}  {np.round(result['intervals'][name], 3)}", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rules, search, compute, strength)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    torch.set_num_threads(1)
    keep_freed_memory()
    parts[sys.argv[1]](*sys.argv[2:])
