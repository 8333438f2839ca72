"""What `surefoot.load` returns for a `Game`: its network, playing by search."""

import functools

import numpy as np
import torch

from surefoot.config.schema import Config
from surefoot.envs.game import STAY, Game, describe
from surefoot.errors import UsageError
from surefoot.methods.alphazero import matches
from surefoot.methods.alphazero.players import move_limits, one_game_search, searcher
from surefoot.policy.board import GameNetwork
from surefoot.search.analysis import Analysis
from surefoot.search.one_game import OneGameSearch

_ENDED = "That game has ended, so there is no move to make."


class GameAgent:
    def __init__(self, game: Game, network: GameNetwork, config: Config) -> None:
        self.game, self.config = game, config
        self.module = network
        self._search = searcher(game, network, config)
        self._random = np.random.default_rng(config.seed)

    def act(self, state: np.ndarray, *, greedy: bool = True) -> int | np.ndarray:
        """The move for one state of `game`, or [B] for a batch. Unless `greedy`, it varies as in self-play."""
        states, is_batch = self._states(state)
        player = matches.searching_player(self._search, None if greedy else self._random)
        if self.config.search.seconds and greedy:
            player = matches.one_game_player(self._one_game, move_limits(self.config.search))
        actions = player(states)
        if (actions == STAY).any():
            raise UsageError(_ENDED)
        return actions if is_batch else int(actions[0])

    __call__ = act

    def analyse(self, state: np.ndarray) -> Analysis:
        """The moves that search tries in one state, the best first. It builds on the last call's tree where it can."""
        states, is_batch = self._states(state)
        if is_batch:
            raise UsageError("analyse() takes one state, not a batch.")
        return self._one_game.analyse(states[0], move_limits(self.config.search))

    @functools.cached_property
    def _one_game(self) -> OneGameSearch:
        return one_game_search(self.game, self.module, self.config)

    def value(self, state: np.ndarray) -> float | np.ndarray:
        """The result that the network expects for the player to move, from -1 to 1, without search."""
        states, is_batch = self._states(state)
        values = self._predict(states)[1]
        return values if is_batch else float(values[0])

    def probabilities(self, state: np.ndarray) -> np.ndarray:
        """[A] the network's prior over the legal moves, without search."""
        states, is_batch = self._states(state)
        return self._predict(states)[0][slice(None) if is_batch else 0]

    @torch.no_grad()
    def _predict(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        positions = describe(self.game, states)
        if any(self.game.result(state) is not None for state in states):
            raise UsageError(_ENDED)
        prediction = self.module(torch.as_tensor(positions.planes).to(next(self.module.parameters())))
        logits = prediction.logits.cpu().masked_fill(~torch.as_tensor(positions.legal), -torch.inf)
        return logits.softmax(1).numpy(), prediction.value.tanh().cpu().numpy()

    def _states(self, state: np.ndarray) -> tuple[np.ndarray, bool]:
        """[B, ...], and whether they came as a batch."""
        start, given = self.game.start(), np.asarray(state)
        if start.shape not in (given.shape, given.shape[1:]):
            name = type(self.game).__name__
            raise UsageError(f"A state of {name} is {list(start.shape)}, and this is {list(given.shape)}.")
        return given.astype(start.dtype).reshape(-1, *start.shape), given.shape != start.shape
