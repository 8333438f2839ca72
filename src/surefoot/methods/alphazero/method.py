"""AlphaZero, as the commands see it."""

import contextlib
from collections.abc import Mapping
from typing import Any

import torch

from surefoot.config import layers
from surefoot.config.layers import Layer
from surefoot.config.schema import Config, keys_under
from surefoot.envs.batch import BatchEnv
from surefoot.envs.game import Game
from surefoot.errors import UsageError
from surefoot.guard.incidents import Incident
from surefoot.methods.alphazero.actor_pool import ActorPool
from surefoot.methods.alphazero.agent import GameAgent
from surefoot.methods.alphazero.evaluation import GameEvaluator
from surefoot.methods.alphazero.learner import BoardLearner
from surefoot.methods.alphazero.networks import METHOD, game_for, load_network
from surefoot.methods.alphazero.trainer import AlphaZero
from surefoot.methods.alphazero.video import video_of
from surefoot.policy.board import BoardSpec, fastest_precision
from surefoot.policy.published.files import new_network
from surefoot.rollouts.video import Length, Video
from surefoot.runs.checkpoints import Checkpoint
from surefoot.runs.folder import Folder
from surefoot.runtime.devices import borrowed_torch
from surefoot.runtime.faults import Reporter
from surefoot.sources.making import World, make_game
from surefoot.sources.stored import Opened, opened, stored_settings
from surefoot.training.trainer import Trainer

_DEFAULTS: Layer = {
    "steps": 200_000,
    "num_envs": 128,
    "rollout_steps": 8,
    "algorithm": {
        "name": "alphazero",
        "learning_rate": 3e-3,
        "value_coef": 1.5,
        "max_grad_norm": 2.0,
        "decay": {"learning_rate": 0.1},
    },
    "eval": {"opponent": "random"},
}
_IMITATION: Layer = {"epochs": 12, "learning_rate": 4e-3}


class AlphaZeroMethod:
    name = METHOD
    algorithms: tuple[str, ...] = ("alphazero", "imitation")
    plays: type[BatchEnv | Game] = Game

    def keys(self, algorithm: str) -> tuple[str, ...]:
        return (
            *keys_under("search", "selfplay"),
            *("network.blocks", "network.channels", "algorithm.name", "algorithm.learning_rate", "workers"),
            *("algorithm.value_coef", "algorithm.max_grad_norm", "algorithm.decay.learning_rate", "imitation"),
        )

    def defaults(self, asked: Config) -> Layer:
        imitation = {"imitation": _IMITATION} if asked.imitation else {}
        return _DEFAULTS | imitation | {"precision": fastest_precision(asked.device)}

    def trainer(
        self, config: Config, world: World, reporter: Reporter, resumed: Checkpoint | None, stack: contextlib.ExitStack
    ) -> Trainer[Any]:
        game = make_game(config, world)
        if config.workers > 1 or config.ray.address:
            return ActorPool(config, game, reporter, resumed, stack)
        return AlphaZero(config, game, reporter, resumed)

    def learner(self, incident: Incident) -> BoardLearner:
        learner = BoardLearner(new_network(BoardSpec(**incident.evidence["board"])), Config(source=""))
        learner.coefficients = incident.evidence["coefficients"]
        return learner

    def evaluate(self, run: Opened, group: str) -> dict[str, Any]:
        game = make_game(run.config)
        return GameEvaluator(run.config, game, run.folder.path)(load_network(run.checkpoint, game))

    def load(
        self, run: Folder, checkpoint: Checkpoint, group: str, device: str, settings: Mapping[str, Any]
    ) -> GameAgent:
        _, config = stored_settings(run, {**settings, "device": device}, unused=["eval"])
        with borrowed_torch(torch.device("cpu"), 0):
            game = make_game(config)
            network = load_network(checkpoint, game)
            return GameAgent(game_for(network, game), network, config)

    def export(self, checkpoint: Checkpoint, group: str, unity: bool) -> bytes:
        from surefoot.policy.exporting.export import board_to_onnx

        if unity:
            raise UsageError("--unity: ML-Agents cannot run the network of a Game. Export it without that flag.")
        return board_to_onnx(load_network(checkpoint))

    def video(self, run: Folder, which: str | int, length: Length, settings: Layer) -> Video:
        given = layers.merge({"eval": {"opponent": "self"}}, settings)  # Beating random play is dull to watch.
        full_search = "play_simulations" in settings.get("search", {})
        with opened(run, given, which) as (_, checkpoint, config), borrowed_torch(torch.device("cpu"), config.seed, 1):
            return video_of(checkpoint, config, length, full_search)
