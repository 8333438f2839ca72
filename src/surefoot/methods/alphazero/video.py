"""Games of a stored network, drawn into a GIF."""

import math
from typing import Any

import numpy as np

from surefoot.config.paths import ENGINE
from surefoot.config.schema import Config
from surefoot.envs.game import Game, calling, plane_shape, random_opening
from surefoot.errors import UsageError
from surefoot.methods.alphazero import matches
from surefoot.methods.alphazero.evaluation import GameEvaluator
from surefoot.methods.alphazero.networks import load_network
from surefoot.policy.board import GameNetwork
from surefoot.rollouts.video import Length, Video
from surefoot.runs.checkpoints import Checkpoint
from surefoot.runtime.seeds import derive_seed
from surefoot.sources.making import make_game

FPS = 2
MOST_WORK_SECONDS = 8
SIMULATION_SECONDS, PRODUCTS_PER_SECOND = 6e-4, 2e10
"""Roughly what search costs on one core: a fixed part, and a product for each weight at each point of the board."""


def _simulations_within(seconds: float, game: Game, network: GameNetwork) -> int:
    """For each move of the longest game. It is reckoned, not timed, so that a run always gives the same game."""
    products = sum(weight.numel() for weight in network.parameters()) * math.prod(plane_shape(game)[1:])
    return int(seconds / game.max_moves / (SIMULATION_SECONDS + products / PRODUCTS_PER_SECOND))


def video_of(checkpoint: Checkpoint, config: Config, length: Length, full_search: bool) -> Video:
    game, opponent = make_game(config), config.eval.opponent
    video = Video(game, length, FPS, call="render(state)", plays_to_the_end=True)
    random = np.random.default_rng(derive_seed(config.seed, "evaluation"))
    if opponent == "scripted" or opponent.startswith(ENGINE):
        raise UsageError(f"--opponent {opponent}: a Game is drawn against random, self or a run folder.")
    network = load_network(checkpoint, game)
    if not full_search:
        affordable = _simulations_within(min(length.work_seconds, MOST_WORK_SECONDS), game, network)
        config.search.play_simulations = min(config.search.play_simulations, affordable)
    evaluator = GameEvaluator(config, game)
    _play(
        video,
        evaluator.referee(network),
        evaluator.players(network, random),
        config.selfplay.match_opening_moves,
        random,
    )
    return video


def _play(
    video: Video, game: Any, players: list[matches.Player], opening_moves: int, random: np.random.Generator
) -> None:
    """The first of the two `players` always moves first. Each game opens at random, or all would be the same."""
    with calling(game):
        while not video.is_full:
            if not video.steps:
                state, opening = game.start(), random_opening(game, game.start(), opening_moves, random, game.openers)
            over = game.result(state) is not None or video.steps >= game.max_moves
            video.shoot(lambda: game.render(state), last=over)  # noqa: B023
            if over:
                video.end_episode()
            else:
                game.play(state, opening.pop(0) if opening else int(players[game.player(state)](state[None])[0]))
