"""Scores a lineup on envs and random streams of its own."""

import math
from collections import defaultdict
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np

from surefoot.config.schema import Config
from surefoot.envs.batch import DRAW, BatchEnv
from surefoot.errors import NumericalFault, UsageError
from surefoot.guard.incidents import render
from surefoot.runs import trees
from surefoot.runs.checkpoints import find_checkpoint
from surefoot.training import roster, sources
from surefoot.training.collector import Collector
from surefoot.training.devices import borrowed_torch
from surefoot.training.env_guard import BrokenEnv
from surefoot.training.episodes import Episodes
from surefoot.training.faults import Listener
from surefoot.training.sampler import BadOutputs
from surefoot.training.seats import Lineup, Player

STEPS_AT_A_TIME = 32
Z = NormalDist().inv_cdf(0.975)


def interval(values: np.ndarray, is_rate: bool) -> list[float]:
    """A 95% confidence interval for the mean: Wilson's for a rate, else the normal one."""
    n, mean = len(values), float(values.mean())
    if is_rate:
        centre = (mean + Z**2 / (2 * n)) / (1 + Z**2 / n)
        half = Z * math.sqrt(mean * (1 - mean) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
        return [max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))]
    half = Z * float(values.std(ddof=1)) / math.sqrt(n) if n > 1 else 0.0
    return [mean - half, mean + half]


def evaluation_env(config: Config) -> BatchEnv:
    seed = sources.derive_seed(config.seed, "evaluation")
    return sources.make_env(config, seed, min(config.num_envs, config.eval.episodes), evaluation=True)


def against_opponent(env: BatchEnv, lineup: Lineup, team: int, config: Config) -> Lineup:
    """`lineup` for evaluation, with `eval.opponent` in charge of the other teams."""
    opponent = config.eval.opponent
    if opponent != "self" and len(env.teams) < 2:
        raise UsageError(f"--opponent {opponent}: this env has no opposing team.")
    players = {name: replace(player, learns=False, greedy=config.eval.greedy) for name, player in lineup.items()}
    for group in (group for group in env.groups if group.team != team and opponent != "self"):
        if opponent in ("random", "scripted"):
            players[group.name] = Player("random" if opponent == "random" else "scripted")
        else:
            policy = roster.load_policy(find_checkpoint(opponent), group.policy, config.device, group)
            players[group.name] = Player(policy, greedy=config.eval.greedy)
    return players


class Evaluator:
    """On an env that can be saved, every call plays the same episodes, so that scores can be compared."""

    def __init__(self, config: Config, env: BatchEnv, lineup: Lineup, group: str, report: Listener) -> None:
        self._config, self._env, self._group = config, env, group
        self._team = next(each.team for each in env.groups if each.name == group)
        self._lineup = against_opponent(env, lineup, self._team, config)
        self._collector = Collector(env, self._lineup, config, STEPS_AT_A_TIME, report)
        self._told = env.keep_transcripts() if config.eval.transcripts else []
        self._transcripts: dict[int, str] = {}
        self._start = trees.clone(self._collector.state_dict())

    def __call__(self) -> dict[str, Any]:
        with borrowed_torch(self._collector.device, sources.derive_seed(self._config.seed, "evaluation actions")):
            try:
                return self._summarise(self._play())
            except (BadOutputs, BrokenEnv) as fault:
                raise NumericalFault(render(fault.incident), fault.incident.cause) from None

    def _play(self) -> dict[str, list[float]]:
        """Each env plays a set number of episodes. Taking the first to end would favour the short ones."""
        collector, settings = self._collector, self._config.eval
        if self._start is not None:
            collector.load_state_dict(self._start)
        collector.restart()
        wanted = np.bincount(np.arange(settings.episodes) % self._env.num_envs, minlength=self._env.num_envs)
        columns: dict[str, list[float]] = defaultdict(list)
        self._transcripts, played = {}, np.zeros_like(wanted)
        while wanted.any():
            episodes = collector.collect(self._lineup).episodes
            self._take_transcripts(episodes, played)
            self._take(episodes, wanted, columns)
            if (overdue := collector.log.running[:, 0] >= settings.max_steps).any():
                columns["unfinished"] += [1.0] * self._take(collector.log.under_way(overdue), wanted, columns)
                collector.restart(overdue)
        return columns

    def _take_transcripts(self, episodes: Episodes, played: np.ndarray) -> None:
        """Those of the first episodes to begin, counted across the envs. The first to end would be the short ones."""
        settings = self._config.eval
        for env in episodes.env[~episodes.cut] if self._told else ():
            text, number = self._told[env].pop(0), int(played[env] * len(played) + env)
            if number < min(settings.transcripts, settings.episodes):
                self._transcripts[number] = text
            played[env] += 1

    def _take(self, episodes: Episodes, wanted: np.ndarray, columns: dict[str, list[float]]) -> int:
        found = {"return": episodes.returns[self._group], "length": episodes.length, "cut": episodes.cut}
        found |= {f"metrics/{name}": values for name, values in episodes.metrics.items()}
        if len(self._env.teams) > 1:
            won, drawn = episodes.winner == self._team, episodes.winner == DRAW
            found |= {"metrics/win_rate": won, "metrics/draw_rate": drawn, "metrics/loss_rate": ~won & ~drawn}
        before = wanted.sum()
        for index, env in enumerate(episodes.env):
            if wanted[env]:
                wanted[env] -= 1
                for name, values in found.items():
                    columns[name] += [float(values[index])] if np.isfinite(values[index]) else []
        return int(before - wanted.sum())

    def _summarise(self, columns: dict[str, list[float]]) -> dict[str, Any]:
        metrics = {key.removeprefix("metrics/"): np.array(v) for key, v in columns.items() if "/" in key and v}
        scores = {"return": np.array(columns["return"]), "length": np.array(columns["length"])}
        rates = {name for name, values in metrics.items() if np.isin(values, (0, 1)).all()}
        return {
            "episodes": len(columns["return"]),
            **{name: float(values.mean()) for name, values in scores.items()},
            "metrics": {name: float(values.mean()) for name, values in metrics.items()},
            "intervals": {name: interval(values, name in rates) for name, values in (metrics | scores).items()},
            "cut_episodes": int(sum(columns["cut"])),
            "unfinished_episodes": len(columns["unfinished"]),
            "group": self._group,
            "greedy": self._config.eval.greedy,
            "opponent": self._config.eval.opponent if len(self._env.teams) > 1 else None,
            **({"transcripts": [text for _, text in sorted(self._transcripts.items())]} if self._told else {}),
        }
