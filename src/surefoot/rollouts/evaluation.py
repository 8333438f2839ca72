"""Scores policies on envs and random streams of its own."""

import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import numpy as np
import torch

from surefoot.config.schema import Config
from surefoot.envs.batch import DRAW, BatchEnv
from surefoot.errors import EnvError, NumericalFault, UsageError
from surefoot.guard.incidents import render
from surefoot.rollouts.borders.env_guard import BrokenEnv
from surefoot.rollouts.borders.sampler import BadOutputs
from surefoot.rollouts.buffers import Actor, PolicyMap
from surefoot.rollouts.collector import Collector
from surefoot.rollouts.curriculum import Curriculum
from surefoot.rollouts.episodes import Episodes
from surefoot.rollouts.policies import load_policy
from surefoot.rollouts.rows import apart
from surefoot.rollouts.scores import Scoreboard, steady_mean
from surefoot.runs import trees
from surefoot.runs.checkpoints import find_checkpoint
from surefoot.runtime.devices import borrowed_torch
from surefoot.runtime.faults import ENV_ERROR, Listener
from surefoot.runtime.seeds import borrowed_generators, derive_seed
from surefoot.sources.making import make_env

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
    seed = derive_seed(config.seed, "evaluation")
    with borrowed_generators(seed):
        return make_env(config, seed, min(config.num_envs, config.eval.episodes), evaluation=True)


def against_opponent(env: BatchEnv, policy_map: PolicyMap, team: int, config: Config) -> PolicyMap:
    """`policy_map` for evaluation, with `eval.opponent` in charge of the other teams."""
    opponent = config.eval.opponent
    if opponent != "self" and len(env.teams) < 2:
        raise UsageError(f"--opponent {opponent}: this env has no opposing team.")
    actors = {name: Actor(actor.policy, greedy=config.eval.greedy) for name, actor in policy_map.items()}
    for group in (group for group in env.groups if group.team != team and opponent != "self"):
        if opponent in ("random", "scripted"):
            actors[group.name] = Actor("random" if opponent == "random" else "scripted")
        else:
            policy = load_policy(find_checkpoint(opponent), group.policy, config.device, group)
            actors[group.name] = Actor(policy, greedy=config.eval.greedy)
    return actors


def _take(episodes: Episodes, wanted: np.ndarray) -> Episodes:
    """Those that their envs still owe, which are taken off `wanted` [N]."""
    kept = np.zeros(len(episodes), bool)
    for index, env in enumerate(episodes.env):
        kept[index] = wanted[env] > 0
        wanted[env] -= kept[index]
    return episodes.take(kept)


def _known(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    finite = {name: values[np.isfinite(values)].astype(np.float64) for name, values in columns.items()}
    return {name: values for name, values in finite.items() if len(values)}


class Evaluator:
    """On an env that can be saved, every call plays the same episodes, so that scores can be compared."""

    def __init__(self, config: Config, env: BatchEnv, policy_map: PolicyMap, group: str, report: Listener) -> None:
        self._config, self._env, self._group = config, env, group
        self._team = next(each.team for each in env.groups if each.name == group)
        self._lineup = against_opponent(env, policy_map, self._team, config)
        self._collector = Collector(env, self._lineup, config, STEPS_AT_A_TIME, report)
        self._told = env.keep_transcripts() if config.eval.transcripts else []
        self._transcripts: dict[int, str] = {}
        self._start = trees.clone(self._collector.state_dict())
        self._curriculum = Curriculum(config, env, group)
        self._scoreboard = Scoreboard(env, config.guard, report)

    def __call__(self, training: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """`training` is the trainer's state, which says what lessons it has reached and what returns it has seen."""
        training = training or {}
        # The first release did not note which rewards it had seen, so all of a policy from there are taken as real.
        self._collector.screens = self._config.guard.enabled and "screens" in training
        self._collector.screen.load_state_dict(training.get("screens", {}).get("rewards", {}))
        seed = derive_seed(self._config.seed, "evaluation actions")
        with borrowed_torch(self._collector.device, seed), borrowed_generators(seed):
            try:
                episodes, unfinished = self._play(training.get("curriculum"))
            except (BadOutputs, BrokenEnv) as fault:
                if fault.incident.cause == ENV_ERROR:
                    raise EnvError(fault.incident.evidence.get("traceback", "") + render(fault.incident)) from None
                raise NumericalFault(render(fault.incident), fault.incident.cause) from None
        self._scoreboard.load_state_dict(training.get("scores", {}), with_recent=False)
        self._scoreboard.score(episodes)
        return self._summarise(episodes, unfinished)

    def _play(self, lessons: Mapping[str, Any] | None) -> tuple[Episodes, int]:
        """Each env plays a set number of episodes. Taking the first to end would favour the short ones."""
        collector, settings = self._collector, self._config.eval
        if self._start is not None:
            collector.load_state_dict(self._start)
        self._curriculum.repeat(lessons, draws=0)
        collector.restart()
        wanted = np.bincount(np.arange(settings.episodes) % self._env.num_envs, minlength=self._env.num_envs)
        parts: list[Episodes] = []
        self._transcripts, played, unfinished = {}, np.zeros_like(wanted), 0
        while wanted.any():
            episodes = collector.collect(self._lineup).episodes
            if self._told:
                self._take_transcripts(episodes, played)
            parts.append(_take(episodes, wanted))
            self._curriculum.repeat(lessons, draws=len(parts))
            if (overdue := collector.log.lengths() >= settings.max_steps).any():
                parts.append(_take(collector.log.under_way(overdue), wanted))
                unfinished += len(parts[-1])
                collector.restart(torch.from_numpy(overdue))
        return Episodes.join(parts), unfinished

    def _take_transcripts(self, episodes: Episodes, played: np.ndarray) -> None:
        """Those of the first episodes to begin, counted across the envs. The first to end would be the short ones."""
        settings = self._config.eval
        for env in episodes.env[~episodes.cut]:
            text, number = self._told[env].pop(0), int(played[env] * len(played) + env)
            if number < min(settings.transcripts, settings.episodes):
                self._transcripts[number] = text
            played[env] += 1

    def _metrics(self, episodes: Episodes) -> dict[str, np.ndarray]:
        if len(self._env.teams) < 2:
            return episodes.metrics
        won = episodes.winner == self._team
        drawn = (episodes.winner == DRAW) & ~episodes.faulty  # A fault is no way out of a lost game.
        rates = {"win_rate": won, "draw_rate": drawn, "loss_rate": ~won & ~drawn}
        return {apart(name, tuple(rates)): values for name, values in episodes.metrics.items()} | rates

    def _summarise(self, episodes: Episodes, unfinished: int) -> dict[str, Any]:
        returns = episodes.returns[self._group]
        scores = _known({"return": returns, "length": episodes.length[~episodes.faulty]})
        metrics = _known(self._metrics(episodes))
        intervals = {apart(name): interval(x, bool(np.isin(x, (0, 1)).all())) for name, x in metrics.items()}
        means = {name: float(values.mean()) for name, values in metrics.items()}
        if perception := self._env.perception:
            means |= {f"{perception.name}_{name}": score for name, score in perception.scores().items()}
        return {
            "episodes": len(episodes),
            **{name: float(scores[name].mean()) if name in scores else None for name in ("return", "length")},
            "steady_return": steady_mean(scores["return"].tolist()) if "return" in scores else None,
            "metrics": means,
            "intervals": intervals | {name: interval(values, False) for name, values in scores.items()},
            "cut_episodes": int(episodes.cut.sum()),
            "outlying_episodes": int(episodes.outlying.sum()),
            "unfinished_episodes": unfinished,
            "group": self._group,
            "greedy": self._config.eval.greedy,
            "opponent": self._config.eval.opponent if len(self._env.teams) > 1 else None,
            **({"transcripts": [text for _, text in sorted(self._transcripts.items())]} if self._told else {}),
        }
