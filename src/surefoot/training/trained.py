"""Using what a run has stored: `evaluate` and `load`."""

import contextlib
import logging
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from surefoot.config import layers
from surefoot.config.schema import Config
from surefoot.errors import UsageError
from surefoot.policy.agent import Agent
from surefoot.runs import stored, trees
from surefoot.runs.checkpoints import RECORD, Checkpoint, find_checkpoint, with_encoder
from surefoot.runs.folder import CONFIG, Folder, RunFolder
from surefoot.runs.opening import networks_in, run_of
from surefoot.runs.trust import granted
from surefoot.training import identity, roster, sources
from surefoot.training.devices import borrowed_torch
from surefoot.training.evaluation import Evaluator, evaluation_env
from surefoot.training.faults import LogOnce
from surefoot.training.rows import SCORES, apart
from surefoot.training.selfplay.agent import GameAgent
from surefoot.training.selfplay.evaluation import GameEvaluator
from surefoot.training.selfplay.networks import load_network, plays_a_game

_log = logging.getLogger("surefoot")
_HERE = {"device": "cpu", "threads": None, "workers": 1, "guard": {"enabled": True}}
"""The run may come from another machine."""
_ONLY_IN_TRAINING = ("algorithm.loss", "ray", "wandb", "init_from", "imitation")


class Opened(NamedTuple):
    folder: RunFolder
    checkpoint: Checkpoint
    config: Config


def evaluate(
    run: Folder,
    *,
    episodes: int | None = None,
    checkpoint: str | int = "last",
    greedy: bool | None = None,
    opponent: Folder | None = None,
    group: str | None = None,
    trust: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Score a checkpoint (`last`, `best` or a step) as `group`. The result is that of `surefoot eval --json`."""
    with granted(trust):
        return score(run, settings | evaluation_settings(episodes, greedy, opponent), checkpoint, group)


def evaluation_settings(episodes: int | None, greedy: bool | None, opponent: Folder | None) -> dict[str, Any]:
    given = {"eval.episodes": episodes, "eval.greedy": greedy, "eval.opponent": opponent}
    return {key: value for key, value in given.items() if value is not None}


def stored_settings(run: Folder, settings: Mapping[str, Any], unused: Collection[str] = ()) -> tuple[RunFolder, Config]:
    """The run that `run` is, or is a checkpoint of, and its settings for use on this machine."""
    folder = RunFolder(run_of(Path(run)) if Path(run, RECORD).exists() else Path(run))
    folder.require_run()
    before, given = stored.read_settings(folder.path / CONFIG), layers.merge(_HERE, layers.layer(settings))
    identity.refuse_first_weights(before, given)
    config = sources.settle([before.vetted(given, [*_ONLY_IN_TRAINING, *unused]), given])
    identity.require_same_network(before, config)
    for name in given.get("env") or ():
        config.curriculum.pop(name, None)  # An option that the user gives wins over its lesson.
    sources.require_device(config.device)
    return folder, config


@contextlib.contextmanager
def opened(run: Folder, settings: Mapping[str, Any], which: str | int) -> Iterator[Opened]:
    """A checkpoint with its run's settings. Within the block, an opponent may use the same encoder."""
    checkpoint = find_checkpoint(run, which)
    folder, config = stored_settings(run, settings)
    with granted(encoder=config.network.encoder):
        yield Opened(folder, with_encoder(checkpoint, config.network.encoder), config)


def score(run: Folder, settings: Mapping[str, Any], which: str | int, group: str | None) -> dict[str, Any]:
    with opened(run, settings, which) as (folder, checkpoint, config):
        return _score(folder, checkpoint, config, group)


def named_scores(result: Mapping[str, Any]) -> dict[str, float | None]:
    """All the scores of an evaluation, named as its intervals are. An env's own `return` is `env/return`."""
    ours = {name: result[name] for name in SCORES}
    return ours | {apart(name): mean for name, mean in result["metrics"].items()}


def trainer_state(checkpoint: Checkpoint) -> dict[str, Any]:
    """Without its tensors. It says which lessons the run had reached, and what returns it had seen."""
    state = checkpoint.record["state"]["trainer"]
    return trees.join({key: state[key] for key in ("curriculum", "scores") if key in state}, {})


def _score(folder: RunFolder, checkpoint: Checkpoint, config: Config, group: str | None) -> dict[str, Any]:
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
        return {**Evaluator(config, env, lineup, name, LogOnce())(trainer_state(checkpoint)), "step": checkpoint.step}


def game_agent(run: Folder, checkpoint: Checkpoint, settings: Mapping[str, Any]) -> GameAgent:
    config = stored_settings(run, settings, unused=["eval"])[1]
    with borrowed_torch(torch.device("cpu"), 0):
        return GameAgent(sources.make_game(config), checkpoint, config)


def policy_checkpoint(found: Checkpoint, settings: Mapping[str, Any]) -> Checkpoint:
    """For a use that needs no env. The encoder is then the only setting that can be given."""
    given = layers.layer(settings)
    encoder = layers.at(given, "network", "encoder")
    if given and not (isinstance(encoder, str) and given == {"network": {"encoder": encoder}}):
        raise UsageError(f"{', '.join(settings)}: a stored policy takes no setting but network.encoder.")
    if encoder and not any(network["encoder"] for network in networks_in(found.record)):
        raise UsageError(f"network.encoder={encoder}: the policy in {found.path} was trained without an encoder.")
    return with_encoder(found, encoder)


def load(
    run: Folder,
    checkpoint: str | int = "last",
    *,
    group: str | None = None,
    device: str = "cpu",
    trust: bool = False,
    **settings: Any,
) -> Agent | GameAgent:
    """A run's policy for `group`, ready to act on raw observations. It needs no env, and takes `network.encoder`.

    That of a `Game` acts on the game's states, by search, and takes `settings` for both.
    """
    sources.require_device(device)
    with granted(trust):
        found = find_checkpoint(run, checkpoint)
        if plays_a_game(found):
            return game_agent(run, found, {**settings, "device": device})
    with borrowed_torch(torch.device("cpu"), 0):  # Building a network draws random numbers.
        return roster.load_agent(policy_checkpoint(found, settings), group, device)
