"""From the command line to a finished sweep. Everything that can be checked is, before anything is written."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from surefoot.config.schema import Config
from surefoot.errors import UsageError
from surefoot.methods.choice import configure, method_for, refuse_unused
from surefoot.runs import naming
from surefoot.runs.folder import LEDGER, RunFolder
from surefoot.runtime import cluster
from surefoot.runtime.devices import require_device
from surefoot.sources.settings import cores, default_threads
from surefoot.sweeps import folders
from surefoot.sweeps.hosts import Here, OnRay
from surefoot.sweeps.ledger import Ledger
from surefoot.sweeps.search import Goal, Grid, Optuna
from surefoot.sweeps.space import ALGORITHM, Space
from surefoot.sweeps.standings import standings, write_best
from surefoot.sweeps.sweep import Sweep

DEFAULT_TRIALS, MAX_TRIALS = 20, 10_000
MOST_SEARCHES_AT_ONCE = 4
"""By default. Trials that start together learn nothing from each other, and none of them is pruned."""


@dataclass(frozen=True)
class Options:
    out: Path | None
    trials: int | None
    jobs: int | None
    goal: Goal
    ray: bool
    resume: bool
    force: bool


def sweep(source: str, words: list[str], options: Options) -> dict[str, Any]:
    """Run a sweep to its end. The result is that of `surefoot sweep --json`."""
    space = Space.parse(words)
    if not space.varied and len(space.seeds) < 2:
        raise UsageError("Nothing varies. Give KEY=A,B or KEY=LOW..HIGH, as in algorithm.learning_rate=1e-3,3e-4.")
    address = space.fixed.pop("ray.address", None)  # It says where the jobs go, and is none of their business.
    config, *_ = (_checked(source, space.fixed | sample) for sample in space.samples())
    trials = options.trials or (DEFAULT_TRIALS if space.ranges else space.grid_size)
    if trials > MAX_TRIALS:
        raise UsageError(f"That is {trials:,} trials, and the limit is {MAX_TRIALS:,}. Search with --trials N.")
    name, out = f"{naming.default_name(source)}-sweep", options.out
    if out is None and (options.resume or options.force):
        out = folders.meant_sweep(naming.taken(name), source, words)
    with contextlib.nullcontext(out) if out else naming.new_folder(name) as folder:
        return _run(source, words, space, config, trials=trials, address=address, options=replace(options, out=folder))


def _checked(source: str, settings: dict[str, Any]) -> Config:
    config = configure(source, settings)
    if ALGORITHM in settings:  # Otherwise the method depends on what the source makes, which only a job finds out.
        refuse_unused(config, method_for(config))
    return config


def _run(
    source: str, words: list[str], space: Space, config: Config, *, trials: int, address: str | None, options: Options
) -> dict[str, Any]:
    folder, goal = options.out, options.goal
    assert folder is not None
    was_search = options.resume and (folder / LEDGER).exists() and len(Ledger.read(folder).rungs) > 1
    search = Optuna(space, goal) if space.ranges or trials < space.grid_size or was_search else Grid(space)
    trials = int(min(trials, space.size))
    fresh = Ledger(source, words, search.rungs if config.steps or config.minutes else Grid.rungs)
    seeds = space.seeds or [config.seed]
    _ledger(folder, fresh, space, options)  # Refuses before Ray starts or the folder is made. The lock makes it final.
    at_once = trials if isinstance(search, Grid) or options.jobs else min(trials, MOST_SEARCHES_AT_ONCE)
    with contextlib.ExitStack() as stack:
        host, jobs, threads = _host(config, space, options, address, at_once * len(seeds), stack)
        stack.enter_context(RunFolder(folder).locked())
        if (ledger := _ledger(folder, fresh, space, options)) is fresh:
            folders.clear(folder)
        fixed = {"threads": threads} | space.fixed
        Sweep(folder, ledger, fixed=fixed, seeds=seeds, search=search, goal=goal, trials=trials).run(host, jobs)
        rows = standings(folder, ledger, goal)
        chosen_threads = "threads" in (*space.fixed, *space.varied)
        best = write_best(folder, rows[0], goal.metric, chosen_threads) if rows[0]["status"] == "done" else None
    return {"path": str(folder), "metric": goal.metric, "best": best and str(best), "trials": rows}


def _ledger(folder: Path, fresh: Ledger, space: Space, options: Options) -> Ledger:
    """The stored one, if the sweep is to go on from it; else `fresh`, if that would overwrite nothing unasked."""
    if options.resume and options.force:
        raise UsageError("Give --resume or --force, not both.")
    if options.force or not (folder / LEDGER).exists():
        folders.require_replaceable(folder)
        return fresh
    if not options.resume:
        raise UsageError(f"--out {folder} holds another sweep. Add --resume to go on, or --force to replace it.")
    stored = Ledger.read(folder)
    if (stored.source, stored.words) != (fresh.source, fresh.words) or len(stored.rungs) != len(fresh.rungs):
        kind = "a search" if len(stored.rungs) > 1 else "a grid"
        raise UsageError(f"{folder} holds {kind} over: {stored.source} {' '.join(stored.words)}. Give another --out.")
    if stored.rungs != fresh.rungs or not all(space.holds(trial.settings) for trial in stored.trials):
        raise UsageError(f"{folder / LEDGER} is damaged: it holds a trial that these words do not give.")
    for trial in stored.trials:
        if any(not each.error and options.goal.metric not in each.scores for each in trial.outcomes):
            raise UsageError(f"--metric {options.goal.metric} is not among the scores in {folder / LEDGER}.")
        if trial.status == "failed":  # Unlike a divergence, that may have been the machine's doing.
            trial.status, trial.outcomes = "running", [each for each in trial.outcomes if not each.error]
    return stored


def _host(
    config: Config, space: Space, options: Options, address: str | None, runs: int, stack: contextlib.ExitStack
) -> tuple[Here | OnRay, int, int]:
    """Where the jobs run, how many at once, and the threads of each."""
    threads, on_gpu = space.fixed.get("threads"), config.device.startswith("cuda")
    cpus = config.workers * ((threads or 1) + config.env_workers)
    gpus = (config.ray.gpus if config.workers == 1 else config.workers) * on_gpu
    if address:
        ray = stack.enter_context(cluster.connection(address, 0))
        jobs = options.jobs or min(runs, max(1, int(ray.cluster_resources().get("CPU", 0)) // cpus))
        return OnRay(ray, cpus, gpus), jobs, threads or 1
    require_device(config.device)
    one_at_a_time = on_gpu or config.source.startswith("unity:")  # Its jobs would share a port.
    jobs = min(runs, options.jobs or (1 if one_at_a_time else max(1, cores() // cpus)))
    host = OnRay(stack.enter_context(cluster.connection(None, jobs)), 1, gpus) if options.ray else Here()
    return host, jobs, threads or default_threads(jobs * config.workers, config.env_workers)
