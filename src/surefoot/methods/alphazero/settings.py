"""Refuses settings that contradict each other, or would not fit the machine."""

import math

import psutil

from surefoot.config.schema import Config
from surefoot.envs.game import Game
from surefoot.errors import UsageError
from surefoot.methods.alphazero.buffer import ReplayBuffer
from surefoot.policy.board import BoardSpec
from surefoot.search.searcher import tree_bytes

CPU_MULTIPLICATIONS_PER_SECOND = 5e10
"""Roughly, for each thread."""


def check_settings(config: Config, game: Game) -> None:
    settings = config.selfplay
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


def training_notes(config: Config, sizes: BoardSpec) -> list[str]:
    notes = _slowness_notes(config, sizes)
    if sizes.family:
        notes.append(
            f"A published network keeps its own {sizes.blocks} blocks of {sizes.channels} channels, and learns at "
            f"selfplay.fine_tuning_rate={config.selfplay.fine_tuning_rate:g} in place of any other learning rate."
        )
    return notes


def _slowness_notes(config: Config, sizes: BoardSpec) -> list[str]:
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
