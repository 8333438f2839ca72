"""Using what a run has stored: `evaluate` and `load`."""

import contextlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from surefoot.config import layers
from surefoot.config.schema import Config
from surefoot.errors import UsageError
from surefoot.policy.agent import Agent
from surefoot.runs.checkpoints import RECORD, Checkpoint, find_checkpoint
from surefoot.runs.folder import CONFIG, Folder, RunFolder
from surefoot.training import roster, sources
from surefoot.training.devices import borrowed_torch
from surefoot.training.evaluation import Evaluator, evaluation_env
from surefoot.training.faults import LogOnce
from surefoot.training.selfplay.agent import GameAgent
from surefoot.training.selfplay.evaluation import GameEvaluator
from surefoot.training.selfplay.networks import load_network, plays_a_game

_log = logging.getLogger("surefoot")


def evaluate(
    run: Folder,
    *,
    episodes: int | None = None,
    checkpoint: str | int = "last",
    greedy: bool | None = None,
    opponent: Folder | None = None,
    group: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Score a checkpoint (`last`, `best` or a step) as `group`. The result is that of `surefoot eval --json`."""
    return score(run, settings | evaluation_settings(episodes, greedy, opponent), checkpoint, group)


def evaluation_settings(episodes: int | None, greedy: bool | None, opponent: Folder | None) -> dict[str, Any]:
    given = {"eval.episodes": episodes, "eval.greedy": greedy, "eval.opponent": opponent}
    return {key: value for key, value in given.items() if value is not None}


def stored_settings(run: Folder, settings: Mapping[str, Any]) -> tuple[RunFolder, Config]:
    """The run that `run` is, or is a checkpoint of, and its settings for use on this machine."""
    folder = RunFolder(Path(run).resolve().parents[1] if Path(run, RECORD).exists() else Path(run))
    folder.require_run()
    here = {
        "device": "cpu",
        "threads": None,
        "workers": 1,
        "guard": {"enabled": True},
    }  # The run may come from another machine.
    config = sources.configure(folder.path / CONFIG, layers.merge(here, layers.layer(settings)))
    sources.require_device(config.device)
    return folder, config


def score(run: Folder, settings: Mapping[str, Any], which: str | int, group: str | None) -> dict[str, Any]:
    checkpoint = find_checkpoint(run, which)
    folder, config = stored_settings(run, settings)
    name = roster.main_group(checkpoint, group)
    if plays_a_game(checkpoint):
        with borrowed_torch(torch.device(config.device), config.seed, config.threads):
            game = sources.make_game(config)
            return {**GameEvaluator(config, game, folder.path)(load_network(checkpoint, game)), "step": checkpoint.step}

    with (
        borrowed_torch(torch.device(config.device), config.seed, config.threads),
        contextlib.closing(evaluation_env(config)) as env,
    ):
        for line in env.left_out:
            _log.warning("%s", line)
        lineup = roster.load_lineup(checkpoint, env, config)
        return {**Evaluator(config, env, lineup, name, LogOnce())(), "step": checkpoint.step}


def game_agent(run: Folder, checkpoint: Checkpoint, settings: Mapping[str, Any]) -> GameAgent:
    config = stored_settings(run, settings)[1]
    with borrowed_torch(torch.device("cpu"), 0):
        return GameAgent(sources.make_game(config), checkpoint, config)


def load(
    run: Folder, checkpoint: str | int = "last", *, group: str | None = None, device: str = "cpu", **settings: Any
) -> Agent | GameAgent:
    """A run's policy for `group`, ready to act on raw observations. It needs no env.

    That of a `Game` acts on the game's states, by search, and takes `settings` for both.
    """
    sources.require_device(device)
    found = find_checkpoint(run, checkpoint)
    if plays_a_game(found):
        return game_agent(run, found, {**settings, "device": device})
    if settings:
        raise UsageError(f"{next(iter(settings))}: only the run of a Game takes settings in load().")
    with borrowed_torch(torch.device("cpu"), 0):  # Building a network draws random numbers.
        return roster.load_agent(found, group, device)
