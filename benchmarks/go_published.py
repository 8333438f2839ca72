"""A published Go network beside KataGo itself. Run it from the repository's root, with `katago` on the PATH.

FILE is a KataGo network, RUN any run of Go, and GAMES a folder or an archive of SGF files on a board of that SIZE.

python -m benchmarks.go_published outputs FILE GAMES SIZE [POSITIONS]   the largest differences from kata-raw-nn
python -m benchmarks.go_published visits FILE GAMES SIZE [VISITS]       visits for each CPU-second, ours and KataGo's
python -m benchmarks.go_published counts RUN GAMES SIZE [GAMES]         final_score beside the recorded results
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import torch

from surefoot.analysis import counting
from surefoot.analysis.analyst import open_analyst
from surefoot.config.schema import Config
from surefoot.envs.game import describe
from surefoot.methods.alphazero.inference import Inference
from surefoot.methods.alphazero.players import one_game_search
from surefoot.runtime.devices import keep_freed_memory
from surefoot.search.one_game import Limits
from surefoot.tasks.go.inputs import katago
from surefoot.tasks.go.playouts import likely_ownership
from surefoot.tasks.go.records.collection import sgf_files_in
from surefoot.tasks.go.records.sgf import record_of, trees_in
from surefoot.tasks.go.rule_sets import JAPANESE
from surefoot.tasks.go.table import COLOURS, Table
from tests.games import go
from tests.tasks.go import published

ROUNDS, BATCHES = 6, (4, 8, 32)


def records(games, size):
    found = (record_of(tree) for _, data in sorted(sgf_files_in(Path(games))) for tree in trees_in(data))
    return [record for record in found if record.size == size]


def positions(games, size, count):
    """Each from another game, from the opening to the end."""
    found, board = records(games, size), go(size).board
    for index in range(count):
        record = found[index * len(found) // count]
        table, stop = Table(board, record.komi), len(record.sgf.get_main_sequence()) * (index % ROUNDS + 0.5) / ROUNDS
        for number, _ in enumerate(record.replay(table)):
            if number >= stop:
                break
        yield table


def outputs(file, games, size, count=300):
    (network, game), differences, ladders = published.network_of(file, size), [], 0
    with tempfile.TemporaryDirectory() as folder, published.running_katago(file, folder) as engine:
        for table in positions(games, size, count):
            both = published.our_outputs(network, game, table), published.katagos_outputs(engine, table)
            differences.append([np.abs(ours - theirs).max() for ours, theirs in zip(*both, strict=True)])
            ladders += game.observe(table.position(table.turn))[katago.LADDERED].any()
    print(f"{count} positions, {ladders} of them with stones that a ladder takes. The largest differences:")
    for name, largest in zip(("policy", "win rate", "lead", "ownership"), np.max(differences, 0), strict=True):
        print(f"  {name} {largest:.1e}")


def timed(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def katagos_seconds(engine, table):
    for command in (*published.commands_for(table), "clear_cache"):
        engine.ask(command)
    process = psutil.Process(engine._process.pid)
    before = sum(process.cpu_times()[:2])
    engine.ask(f"genmove {COLOURS[table.turn]}")
    return sum(process.cpu_times()[:2]) - before


def visits(file, games, size, count=400):
    """Each position is searched from an empty tree and cache, by all in turn. Ours runs on one thread."""
    network, game = published.network_of(file, size)
    search, inference = one_game_search(game, network, Config(source="")), Inference(network, "cpu", "auto")
    search.analyse(game.start(), Limits(8))
    settings = {"maxVisits": count, "searchFactorAfterOnePass": 1, "searchFactorWhenWinning": 1}
    seconds, evaluations = [], search.evaluations
    with (
        tempfile.TemporaryDirectory() as folder,
        published.running_katago(file, folder, **settings) as alone,
        published.running_katago(file, tempfile.mkdtemp(dir=folder), **settings, numSearchThreads=4) as batched,
    ):
        for table in positions(games, size, ROUNDS):
            state, row = table.position(table.turn), []
            for batch in BATCHES:
                planes = describe(game, np.stack([state] * batch)).planes
                inference(planes)
                row.append(sum(timed(inference, planes) for _ in range(96 // batch)) * count / 96)
            row.append(timed(search.analyse, state, Limits(count - 1)))
            seconds.append([*row, katagos_seconds(alone, table), katagos_seconds(batched, table)])
    *batches, ours, one, four = ROUNDS * count / np.sum(seconds, 0)
    evaluated = ours * (search.evaluations - evaluations) / (ROUNDS * count)
    print(f"the network alone, in batches of {BATCHES}: {np.round(batches)} positions for each CPU-second")
    print(f"surefoot: {ours:.0f} visits and {evaluated:.0f} positions, {evaluated / max(batches):.0%} of the network's")
    print(f"KataGo: {one:.0f} visits with one thread, {four:.0f} with four; surefoot has {ours / max(one, four):.2f}x")


def counts(run, games, size, count=100):
    """Many records stop before the last ko or connection, so a point is beyond any count."""
    search = open_analyst(run, "last", {"threads": 1})[0].search_on(size)
    counted = [record for record in records(games, size) if record.lead is not None and np.isfinite(record.lead)]
    errors = []
    for record in counted[:: max(1, len(counted) // count)][:count]:
        table = Table(search.game.board, record.komi, JAPANESE)
        list(record.replay(table))
        played_out = likely_ownership(table.board, table.position(table.turn), counting.PLAYOUTS).ravel()
        leads = [table.count(counting.status_of(table, played_out).dead_points), table.count([])]
        errors.append(np.abs(np.subtract([counting.final_lead(search, table), *leads], record.lead)))
    for name, found in zip(("final_score", "random games", "all stones alive"), np.transpose(errors), strict=True):
        print(f"{name}: of {len(found)} games, {(found == 0).sum()} exact and {(found <= 1).sum()} within a point")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (outputs, visits, counts)}
    if len(sys.argv) < 5 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    torch.set_num_threads(1)
    keep_freed_memory()
    parts[sys.argv[1]](*sys.argv[2:4], *map(int, sys.argv[4:]))
