"""Keeps the hosts busy with jobs until every trial has ended, and writes down each outcome as it comes."""

import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from surefoot.errors import Interrupted, UsageError, did_you_mean
from surefoot.runs import trust
from surefoot.runs.display import number, printable
from surefoot.sweeps.hosts import POLL_SECONDS, Here, OnRay, Order
from surefoot.sweeps.ledger import Ledger, Outcome, Trial
from surefoot.sweeps.search import Goal, Grid, Optuna
from surefoot.sweeps.signals import stop_requests


@dataclass
class Sweep:
    folder: Path
    ledger: Ledger
    fixed: dict[str, Any]
    seeds: list[int]
    search: Grid | Optuna
    goal: Goal
    trials: int

    def run(self, host: Here | OnRay, jobs: int) -> None:
        running: dict[tuple[int, int], Any] = {}
        """By trial and seed."""
        with stop_requests() as stop:
            try:
                while not stop:
                    while len(running) < jobs and (due := self._next(running)):
                        running[due] = host.start(self._order(self.ledger.trials[due[0]], due[1]))
                    if not running:
                        return
                    time.sleep(POLL_SECONDS)
                    for (index, seed), job in list(running.items()):
                        if (answer := host.answer(job)) and not stop:  # A scheduler signals the jobs too.
                            del running[index, seed]
                            self._record(self.ledger.trials[index], seed, answer)
            finally:
                host.stop(running.values())
        name = signal.Signals(stop[0]).name
        raise Interrupted(f"Stopped by {name}. To go on, give the same command --out {self.folder} --resume", stop[0])

    def _next(self, running: dict[tuple[int, int], Any]) -> tuple[int, int] | None:
        trials = self.ledger.trials
        for trial in (each for each in trials if each.status == "running"):
            for seed in self.seeds:
                if (trial.number, seed) not in running and all(each.seed != seed for each in trial.at(trial.rung)):
                    return trial.number, seed
        if len(trials) >= self.trials:
            return None
        trials.append(Trial(len(trials), self.search.propose(trials)))
        self.ledger.write(self.folder)
        return trials[-1].number, self.seeds[0]

    def _order(self, trial: Trial, seed: int) -> Order:
        settings = self.fixed | trial.settings | {"seed": seed}
        run, share = str(self.folder.resolve() / trial.folder(seed)), self.ledger.rungs[trial.rung]
        return Order(self.ledger.source, settings, run, share, trust.grant().everything, str(Path.cwd()))

    def _record(self, trial: Trial, seed: int, answer: dict[str, Any]) -> None:
        outcome, metric = Outcome(seed, trial.rung, **answer), self.goal.metric
        if not outcome.error and metric not in outcome.scores:
            if not self.ledger.has_scored(metric) and not outcome.cut:
                known = f"{did_you_mean(metric, outcome.scores)} `eval` gives {', '.join(outcome.scores)}."
                raise UsageError(f"--metric {metric} is not a score of this task.{known} Go on with --resume.")
            outcome.error = f"Its evaluation gave no {metric}."
        trial.outcomes.append(outcome)
        share = self.ledger.rungs[trial.rung]
        if len(trial.at(trial.rung)) == len(self.seeds):
            self._judge(trial)
        self.ledger.write(self.folder)
        if outcome.error:
            what = f"diverged: {outcome.cause}" if outcome.cause else f"failed: {outcome.error}"
        else:
            what = f"{metric} {number(outcome.scores[metric])}" + (f" at {share:.0%}" if share < 1 else "")
        ended = sum(each.status != "running" for each in self.ledger.trials)
        pruned = ", pruned" if trial.status == "pruned" else ""
        print(f"[{ended}/{self.trials}] {trial.folder(seed)}  {printable(what)}{pruned}", file=sys.stderr, flush=True)

    def _judge(self, trial: Trial) -> None:
        """All its seeds have reached its rung, or ended on the way."""
        if errors := [outcome for outcome in trial.at(trial.rung) if outcome.error]:
            trial.status = "diverged" if any(outcome.cause for outcome in errors) else "failed"
        elif trial.rung == len(self.ledger.rungs) - 1:
            trial.status = "done"
        elif self.search.gives_up(trial, self.ledger.trials):
            trial.status = "pruned"
        else:
            trial.rung += 1
