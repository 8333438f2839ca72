"""Scores a `Game`'s network, with search, against random play, another run or an outside engine."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from surefoot.config.paths import ENGINE
from surefoot.config.schema import Config
from surefoot.config.variables import expand
from surefoot.envs.game import Game, Outcome
from surefoot.errors import StorageError, UsageError
from surefoot.guard.files import claim_folder
from surefoot.methods.alphazero import matches
from surefoot.methods.alphazero.networks import NAME, game_for, load_network
from surefoot.methods.alphazero.players import move_limits, one_game_search, searcher
from surefoot.policy.board import GameNetwork
from surefoot.rollouts.evaluation import interval
from surefoot.runs.checkpoints import find_checkpoint
from surefoot.runs.folder import MATCHES
from surefoot.runtime.devices import borrowed_torch
from surefoot.runtime.seeds import derive_seed


@contextlib.contextmanager
def _new_folder(parent: Path) -> Iterator[Path]:
    """It goes again if it stays empty."""
    try:
        folder = claim_folder(parent)
    except OSError as error:
        raise StorageError(f"The games cannot be saved in {parent}: {error.strerror}.") from None
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):
            folder.rmdir()
            parent.rmdir()


class GameEvaluator:
    """Every call plays the same openings, so that scores can be compared."""

    def __init__(self, config: Config, game: Game, run: Path | None = None) -> None:
        """Games against an engine are saved in the `run`'s folder."""
        self._config, self._game, self._run, opponent = config, game, run, config.eval.opponent
        if opponent == "scripted":
            raise UsageError("--opponent scripted: a Game has no script. Give random, self, a run or gtp:COMMAND.")
        if opponent.startswith(ENGINE) and run is None:
            raise UsageError("eval.every_steps cannot play a GTP engine. Use `surefoot eval` while the run goes on.")
        self._rival = None
        if opponent not in ("random", "self") and not opponent.startswith(ENGINE):
            with borrowed_torch(torch.device("cpu"), 0):
                self._rival = load_network(find_checkpoint(opponent), game)

    def __call__(self, network: GameNetwork) -> dict[str, Any]:
        config, game, settings = self._config, self.referee(network), self._config.eval
        random = np.random.default_rng(derive_seed(config.seed, "evaluation"))
        games = matches.pairings(game, settings.episodes, config.selfplay.match_opening_moves, random)
        engine = settings.opponent.startswith(ENGINE)
        at_a_time = 1 if engine or config.search.seconds else min(len(games), matches.GAMES_AT_A_TIME)

        ours, theirs = self.players(network, random, at_a_time)
        if engine:
            assert self._run is not None
            with _new_folder(self._run / MATCHES) as folder:
                command = expand(settings.opponent.removeprefix(ENGINE))
                played = list(game.play_engine(command, lambda state: int(ours(state[None])[0]), games, folder))
            return self._summarise(played, games) | {"records": str(folder)}
        return self._summarise(matches.play_match(game, ours, theirs, games, at_a_time=at_a_time), games)

    def referee(self, network: GameNetwork) -> Game:
        """The game whose states hold all that either network looks at."""
        games = [game_for(each, self._game) for each in (network, self._rival) if each]
        return max(games, key=lambda game: game.start().size)

    def players(self, network: GameNetwork, random: np.random.Generator, at_a_time: int = 1) -> list[matches.Player]:
        """Ours, and the opponent unless that is an engine."""
        config = self._config
        has_one_game = config.eval.opponent.startswith(ENGINE) and config.eval.greedy

        def player(weights: GameNetwork) -> matches.Player:
            game = game_for(weights, self._game)
            if has_one_game or config.search.seconds:
                return matches.one_game_player(one_game_search(game, weights, config), move_limits(config.search))
            search = searcher(game, weights, config, at_a_time)
            return matches.searching_player(search, None if config.eval.greedy else random)

        ours = player(network)
        if config.eval.opponent == "random":
            return [ours, matches.random_player(self.referee(network), random)]
        return [ours, player(self._rival) if self._rival else ours]

    def _summarise(self, outcomes: list[Outcome], games: list[matches.Pairing]) -> dict[str, Any]:
        results, first = np.array([each.result for each in outcomes]), np.array([player == 0 for _, player in games])
        scores = {"return": results, "length": np.array([each.length for each in outcomes])}
        metrics = {"win_rate": results > 0, "draw_rate": results == 0, "loss_rate": results < 0}
        metrics |= {"win_rate_first": results[first] > 0, "win_rate_second": results[~first] > 0}
        metrics["score_margin"] = np.array([each.margin for each in outcomes if each.margin is not None])
        metrics = {name: values for name, values in metrics.items() if len(values)}
        return {
            "episodes": len(outcomes),
            **{name: float(values.mean()) for name, values in scores.items()},
            "metrics": {name: float(values.mean()) for name, values in metrics.items()},
            "intervals": {name: interval(values, values.dtype == bool) for name, values in (metrics | scores).items()},
            "cut_episodes": 0,
            "outlying_episodes": 0,
            "unfinished_episodes": 0,
            "group": NAME,
            "greedy": self._config.eval.greedy,
            "opponent": self._config.eval.opponent,
            "simulations": None if self._config.search.seconds else self._config.search.play_simulations,
        }
