"""Plays a batch of games against itself. Weights go in and finished games come out; it knows of nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from surefoot.config.references import USER_ERRORS
from surefoot.config.schema import Config
from surefoot.envs.game import STAY, Game, calling, describe, flaws, raised, random_opening, try_advance
from surefoot.errors import EnvError
from surefoot.guard.incidents import Incident
from surefoot.methods.alphazero.inference import Inference
from surefoot.methods.alphazero.records import Record, pack, unpack
from surefoot.policy.board import GameNetwork
from surefoot.search.searcher import Found, Searcher

NEVER = -2.0
"""A threshold for resigning that no value is below."""
MAX_OPENINGS = 8
"""A game that raises in this many openings in a row will not get better."""


@dataclass
class GameBatch:
    """What a spell of play gave. It is plain data, so it can come from another process."""

    steps: int = 0
    records: list[Record] = field(default_factory=list)
    cut_lengths: list[int] = field(default_factory=list)
    """Of the games that were dropped because the `Game` gave something unusable."""
    faults: list[Incident] = field(default_factory=list)
    """One for each of those."""
    incidents: list[Incident] = field(default_factory=list)
    """Of the network, and of openings."""
    env_seconds: float = 0.0


class SelfPlayActor:
    def __init__(self, game: Game, network: GameNetwork, config: Config, seed: int) -> None:
        self._game, self._config, self._random = game, config, np.random.default_rng(seed)
        self.inference = Inference(network, config.device, config.search.precision, config.fused)
        self.search = Searcher(game, self.inference, config.search, config.search.simulations)
        self._resign_below, self._false_starts = NEVER, list[Incident]()
        games, moves = config.num_envs, game.max_moves
        self._starts = np.stack([game.start()] * games)
        self.positions = describe(game, self._starts)
        self._lengths, self._may_resign = np.zeros(games, np.int64), np.zeros(games, bool)
        self._actions, self._values = np.zeros((games, moves), np.int64), np.zeros((games, moves), np.float32)
        self._policies = np.zeros((games, moves, game.actions), np.float16)

    def set_weights(self, weights: Mapping[str, Tensor], resign_below: float = NEVER) -> None:
        """Games under way go on with these."""
        self.inference.set_weights(weights)
        self._resign_below = resign_below

    def restart(self) -> None:
        for row in range(len(self._starts)):
            self._begin(row)

    def _open(self) -> np.ndarray:
        game, random = self._game, self._random
        state = game.varied_start(random)
        random_opening(game, state, int(random.integers(self._config.selfplay.opening_moves + 1)), random, game.legal)
        return state

    def _first_state(self) -> np.ndarray:
        for _ in range(MAX_OPENINGS - 1):
            try:
                return self._open()
            except USER_ERRORS as error:
                cause, text = raised(error)
                message = f"{type(self._game).__name__}.{text}, in an opening."
                self._false_starts.append(Incident(cause, message, action="Began another game and went on."))
        with calling(self._game):
            return self._open()

    def _begin(self, row: int) -> None:
        settings, random, state = self._config.selfplay, self._random, self._first_state()
        self._starts[row] = self.positions.states[row] = state
        self._lengths[row], self._may_resign[row] = 0, settings.resign and random.random() >= settings.resign_playouts

    def play(self, moves: int) -> GameBatch:
        """Make that many moves in every game, starting a new game where one ends. Raises BadNetwork."""
        played, self.search.game_seconds = GameBatch(steps=moves * len(self._starts)), 0.0
        for _ in range(moves):
            self._move(played)
        played.incidents, self.inference.incidents = self.inference.incidents + self._false_starts, []
        self._false_starts = []
        played.env_seconds = self.search.game_seconds
        return played

    def _move(self, played: GameBatch) -> None:
        positions, rows = self.positions, np.arange(len(self._starts))
        found = self.search(positions.states, self._random)
        actions, at = self._choose(found), (rows, self._lengths)
        self._actions[at], self._policies[at], self._values[at] = actions, found.policy, found.value * found.side
        self._lengths += 1
        resigns = self._may_resign & (found.value < self._resign_below)
        errors = try_advance(self._game, positions, np.where(resigns, STAY, actions))
        flawed = flaws(positions) | errors | found.flaws
        for row, (cause, text) in flawed.items():
            message = f"{type(self._game).__name__}.{text}, in a search after move {self._lengths[row] - 1}."
            tensors: dict[str, Any] = {"start": self._starts[row].copy(), "actions": self._record(row).actions}
            played.faults.append(Incident(cause, message, action="Dropped that game and went on.", tensors=tensors))
            played.cut_lengths.append(int(self._lengths[row]))
            self._begin(row)
        for row in np.flatnonzero(positions.ended | resigns).tolist():
            if row not in flawed:
                played.records.append(self._record(row, bool(resigns[row])))
                self._begin(row)
        if self._lengths.max() >= self._game.max_moves:
            raise EnvError(f"A game of {type(self._game).__name__} went on past max_moves={self._game.max_moves}.")

    def _choose(self, found: Found) -> np.ndarray:
        """Gumbel's noise has varied the move already. PUCT samples the first ones by their visits."""
        if self._config.search.method == "gumbel":
            return found.action
        sampled = (found.policy / self._random.exponential(size=found.policy.shape)).argmax(1)
        early = self._lengths < self._config.search.sampled_moves
        return np.where(early & (found.action != STAY), sampled, found.action)

    def _record(self, row: int, resigned: bool = False) -> Record:
        at = row, slice(self._lengths[row])
        moves = self._actions[at].copy(), self._policies[at].copy(), self._values[at].copy()
        return Record(self._starts[row].copy(), *moves, bool(self._may_resign[row]), resigned)

    def state_dict(self) -> dict[str, Any]:
        games = pack([self._record(row) for row in range(len(self._starts))])
        return {"games": games, "states": self.positions.states, "random": self._random.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any], with_games: bool = True) -> None:
        self._random.bit_generator.state = state["random"]
        if not with_games:
            return self.restart()
        self.positions.states[...] = np.asarray(state["states"])
        for row, game in enumerate(unpack(state["games"])):
            self._starts[row], self._lengths[row], self._may_resign[row] = game.start, len(game), game.may_resign
            at = row, slice(len(game))
            self._actions[at], self._policies[at], self._values[at] = game.actions, game.policies, game.values
