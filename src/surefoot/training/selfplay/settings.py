"""Refuses settings that would have no effect on a run, or would not fit the machine."""

import functools
import math

import psutil

from surefoot.config.schema import Config, describe_keys
from surefoot.envs.game import Game
from surefoot.errors import UsageError
from surefoot.policy.board import BoardBlueprint
from surefoot.search.searcher import tree_bytes
from surefoot.training.selfplay.buffer import ReplayBuffer

_ONLY_FOR_GAMES = ("search.", "selfplay.", "network.blocks", "network.channels")
_FOR_BOTH = tuple(
    f"algorithm.{key}" for key in ("name", "learning_rate", "value_coef", "max_grad_norm", "decay.learning_rate")
)
_NOT_FOR_GAMES = ("algorithm.", "network.", "target_return", "env_workers", "guard.fault_reward", "eval.transcripts")
CPU_MULTIPLICATIONS_PER_SECOND = 5e10
"""Roughly, for each thread."""


def _changed(config: Config, starts: tuple[str, ...]) -> list[str]:
    defaults = {key: default for key, (default, _) in describe_keys().items() if key.startswith(starts)}
    return [key for key in defaults if functools.reduce(getattr, key.split("."), config) != defaults[key]]


def refuse_game_settings(config: Config) -> None:
    for key in _changed(config, _ONLY_FOR_GAMES):
        raise UsageError(f"{key} applies only to a Game, and {config.source} is an env.")


def check_settings(config: Config, game: Game) -> None:
    settings = config.selfplay
    unused = [key for key in _changed(config, _NOT_FOR_GAMES) if not key.startswith(_ONLY_FOR_GAMES + _FOR_BOTH)]
    for key in unused + [key for key in ("policies", "league", "curriculum", "imitation") if getattr(config, key)]:
        raise UsageError(f"{key} does not apply to a Game. See `surefoot explain selfplay` and `explain search`.")
    if settings.gate is not None and settings.match_every_steps is None:
        raise UsageError("selfplay.gate needs matches to judge by. Set selfplay.match_every_steps.")
    if settings.replay_start > settings.replay_size:
        raise UsageError(f"selfplay.replay_start={settings.replay_start} is more than selfplay.replay_size.")
    each_game = tree_bytes(game, config.search, config.search.simulations) + 2 * game.max_moves * game.actions
    needs = {
        "num_envs": (config.num_envs, each_game),
        "selfplay.replay_size": (settings.replay_size, ReplayBuffer.position_bytes(game)),
    }
    free = psutil.virtual_memory().available
    for key, (count, size) in needs.items():
        if count * size > free / 2:
            raise UsageError(
                f"{key}={count} needs {count * size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. "
                f"Try {key}={max(1, free // (8 * size))}."
            )


def slowness_notes(config: Config, sizes: BoardBlueprint) -> list[str]:
    inputs = sizes.planes + 2 * sizes.blocks * sizes.channels
    positions = config.num_envs * config.rollout_steps * (config.search.simulations + 1)
    multiplications = math.prod([positions, 9, inputs, sizes.channels, sizes.height, sizes.width])
    minutes = multiplications / (CPU_MULTIPLICATIONS_PER_SECOND * (config.threads or 1)) / 60
    if config.device != "cpu" or minutes < 1:
        return []
    return [
        f"On a CPU each round of self-play may take about {minutes:,.0f} minutes, and a run stops only between "
        "rounds. Use device=cuda, or lower num_envs, search.simulations or network.channels."
    ]
