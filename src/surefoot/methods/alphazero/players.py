"""A stored network at full strength: the search over a batch of games, and that of a single one."""

import contextlib
import logging
from collections.abc import Iterator

import numpy as np
import psutil
import torch

from surefoot.config.games import Search
from surefoot.config.schema import Config
from surefoot.envs.game import Game
from surefoot.errors import NumericalFault, UsageError
from surefoot.guard.incidents import render
from surefoot.methods.alphazero.inference import BadNetwork, Inference
from surefoot.policy.board import GameNetwork
from surefoot.runtime.seeds import derive_seed
from surefoot.search.one_game import Limits, OneGameSearch, Outputs
from surefoot.search.searcher import Searcher, tree_bytes

FEWEST_LEAVES, MOST_LEAVES_ON_A_CPU, LEAVES_ON_A_GPU = 8, 16, 64
_log = logging.getLogger("surefoot")


@contextlib.contextmanager
def _reporting(inference: Inference) -> Iterator[None]:
    """Bad outputs are logged, or raise NumericalFault."""
    try:
        yield
    except BadNetwork as bad:
        raise NumericalFault(render(bad.incident), bad.incident.cause) from None
    while inference.incidents:
        _log.warning("%s", render(inference.incidents.pop()))


def searcher(game: Game, network: GameNetwork, config: Config, games: int = 1) -> Searcher:
    """For up to that many games at once."""
    simulations, free = config.search.play_simulations, psutil.virtual_memory().available
    if (size := games * tree_bytes(game, config.search, simulations)) > free / 4:
        raise UsageError(
            f"search.play_simulations={simulations} needs {size / 1e9:,.1f} GB for each player, and "
            f"{free / 1e9:,.1f} GB is free. Try search.play_simulations={simulations * free // (8 * size)}."
        )
    inference = Inference(network, config.device, config.search.precision, config.fused)

    def evaluate(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with _reporting(inference):
            return inference(planes)

    return Searcher(game, evaluate, config.search, simulations)


def one_game_search(game: Game, network: GameNetwork, config: Config) -> OneGameSearch:
    """A batch is as small as the device runs at full speed: each virtual loss makes the search a little blinder."""
    inference = Inference(network, config.device, config.search.precision, config.fused)
    on_a_cpu = min(max(inference.rows, FEWEST_LEAVES), max(MOST_LEAVES_ON_A_CPU, 2 * torch.get_num_threads()))
    leaves = config.search.leaves or (on_a_cpu if config.device == "cpu" else LEAVES_ON_A_GPU)

    def predict(planes: np.ndarray) -> Outputs:
        with _reporting(inference):
            return inference.predict(planes)

    return OneGameSearch(game, predict, config.search.c_puct, leaves, derive_seed(config.seed, "symmetries"))


def move_limits(settings: Search) -> Limits:
    return Limits(seconds=settings.seconds) if settings.seconds else Limits(simulations=settings.play_simulations)
