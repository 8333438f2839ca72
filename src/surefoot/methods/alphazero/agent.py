"""What `surefoot.load` returns for a `Game`: its network, playing by search."""

import numpy as np

from surefoot.config.schema import Config
from surefoot.envs.game import STAY, Game
from surefoot.errors import UsageError
from surefoot.methods.alphazero import matches
from surefoot.methods.alphazero.evaluation import searcher
from surefoot.methods.alphazero.networks import load_network
from surefoot.runs.checkpoints import Checkpoint


class GameAgent:
    def __init__(self, game: Game, checkpoint: Checkpoint, config: Config) -> None:
        self.game, self.config = game, config
        self._search = searcher(game, load_network(checkpoint, game), config)
        self._random = np.random.default_rng(config.seed)

    def act(self, state: np.ndarray, *, greedy: bool = True) -> int | np.ndarray:
        """The move for one state of `game`, or [B] for a batch. Unless `greedy`, it varies as in self-play."""
        start, given = self.game.start(), np.asarray(state)
        if start.shape not in (given.shape, given.shape[1:]):
            name = type(self.game).__name__
            raise UsageError(f"A state of {name} is {list(start.shape)}, and this is {list(given.shape)}.")
        player = matches.searching_player(self._search, None if greedy else self._random)
        actions = player(given.astype(start.dtype).reshape(-1, *start.shape))
        if (actions == STAY).any():
            raise UsageError("That game has ended, so there is no move to make.")
        return int(actions[0]) if given.shape == start.shape else actions

    __call__ = act
