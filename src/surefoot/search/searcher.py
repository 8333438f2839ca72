"""Gumbel search (Danihelka et al. 2022) and PUCT (Silver et al. 2017) over a batch of games."""

import functools
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from surefoot.config.games import Search
from surefoot.envs.game import STAY, Game, Positions, blank_positions, flaws, plane_shape, try_advance
from surefoot.search import tree as trees
from surefoot.search.tree import LEAST_PRIOR, ROOT

Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From planes [B, P, H, W] to finite float32 logits [B, A], and values [B] from -1 to 1 for the mover."""
TOTAL_CONCENTRATION = 10.83
"""AlphaZero's Dirichlet(0.03) over 361 points, which KataGo shares among the legal moves of any board."""
_NO_OUTPUTS = np.zeros((0, 0), np.float32), np.zeros(0, np.float32)


class Found(NamedTuple):
    action: np.ndarray
    """[B] the move to play, or STAY where the game has ended"""
    policy: np.ndarray
    """[B, A] the target for the network: it sums to 1, over legal moves"""
    value: np.ndarray
    """[B] for the mover"""
    side: np.ndarray
    """[B] 1 where that is player 0, else -1"""
    flaws: dict[int, tuple[str, str]]
    """The rows in whose trees the game gave something unusable, which counted as a draw."""


@functools.cache
def halving_schedule(considered: int, simulations: int) -> np.ndarray:
    """Sequential halving: for each simulation, how many visits the move that gets it has had."""
    rounds, alive, visits = max(1, math.ceil(math.log2(considered))), considered, 0
    due: list[int] = []
    while len(due) < simulations:
        for _ in range(max(1, simulations // (rounds * alive))):
            due += [visits] * alive
            visits += 1
        alive = min(alive, max(2, alive // 2))
    return np.array(due[:simulations], np.int32)


def _width(settings: Search, simulations: int) -> int:
    """The most leaves that one tree adds to a wave. As in mctx, only the simulations cap the moves considered."""
    return min(settings.considered, max(1, simulations)) if settings.method == "gumbel" else 1


def tree_bytes(game: Game, settings: Search, simulations: int) -> int:
    """What the search of one game takes."""
    node = 8 * game.actions + game.start().nbytes + 32
    return (simulations + 1) * node + _width(settings, simulations) * (node + 8 * math.prod(plane_shape(game)))


def _close_up(planes: np.ndarray, ended: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The planes of the leaves that have not ended, and each one's row. The last fill the gaps, so few are copied."""
    going, rows = len(ended) - np.count_nonzero(ended), np.arange(len(ended))
    if going < len(ended):
        gaps, last = np.flatnonzero(ended[:going]), going + np.flatnonzero(~ended[going:])
        planes[gaps], rows[last] = planes[last], gaps
    return planes[:going], rows


class Searcher:
    """Grows all the trees in waves, and calls `evaluate` once for each, on the leaves where the game goes on."""

    def __init__(self, game: Game, evaluate: Evaluate, settings: Search, simulations: int) -> None:
        self.game, self.evaluate, self.settings, self.simulations = game, evaluate, settings, simulations
        self._gumbel, self._width = settings.method == "gumbel", _width(settings, simulations)
        self._games = 0
        self.game_seconds = 0.0

    def _allocate(self, states: np.ndarray) -> None:
        self._games = len(states)
        self._room = trees.new_tree(len(states), self.simulations + 1, self.game.actions)
        self._states = np.zeros((len(states), self.simulations + 1, *states.shape[1:]), states.dtype)
        self._wave = trees.Wave(*np.zeros((4, len(states) * self._width), np.int64))
        self._leaves = blank_positions(self.game, len(states) * self._width)

    def __call__(self, states: np.ndarray, random: np.random.Generator | None = None) -> Found:
        """Search from `states` [B, ...]. With `random` the roots are explored with noise, as in self-play."""
        if (games := len(states)) > self._games:
            self._allocate(states)
        tree, wave = trees.first_games(self._room, games), self._wave
        self.tree, self._states[:games, ROOT], tree.spent[:] = tree, states, 0
        wave.game[:games], wave.node[:], wave.parent[:], wave.action[:] = np.arange(games), ROOT, ROOT, STAY
        found_flaws = self._expand(games)
        self._prepare_roots(random)
        while leaves := trees.descend(tree, wave, self.simulations, self._gumbel, self.settings.c_puct):
            found_flaws |= self._expand(leaves)
        action, value = np.empty(games, np.int64), np.empty(games, np.float32)
        policy = np.empty((games, self.game.actions), np.float32)
        trees.conclude(tree, self._gumbel, action, policy, value)
        return Found(action, policy, value.clip(-1, 1), tree.side[:, ROOT].copy(), found_flaws)

    def _expand(self, count: int) -> dict[int, tuple[str, str]]:
        start = time.perf_counter()
        wave = trees.Wave(*(field[:count] for field in self._wave))
        leaves = Positions(self._states[wave.game, wave.parent], *(field[:count] for field in self._leaves[1:]))
        errors = try_advance(self.game, leaves, wave.action)
        self._states[wave.game, wave.node] = leaves.states
        if found := flaws(leaves) | errors:
            leaves.ended[list(found)], leaves.result[list(found)] = True, 0
        self.game_seconds += time.perf_counter() - start
        planes, rows = _close_up(leaves.planes, leaves.ended)
        trees.grow(self.tree, wave, leaves, rows, *(self.evaluate(planes) if len(planes) else _NO_OUTPUTS))
        return {int(wave.game[leaf]): flaw for leaf, flaw in found.items()}

    def _prepare_roots(self, random: np.random.Generator | None) -> None:
        tree, settings = self.tree, self.settings
        prior = tree.prior[:, ROOT]
        legal = prior > 0
        moves = np.maximum(legal.sum(1), 1)
        if random and not self._gumbel:
            alpha = settings.dirichlet_alpha or TOTAL_CONCENTRATION / moves[:, None]
            # A small alpha rounds every draw to 0, and their sum with them.
            noise = np.maximum(random.gamma(alpha, size=prior.shape), 1e-300) * legal
            noise /= np.maximum(noise.sum(1, keepdims=True), 1e-300)
            prior[:] = np.maximum(prior + settings.dirichlet_share * (noise - prior), LEAST_PRIOR) * legal
        tree.noisy_logit[:] = np.log(np.maximum(prior, LEAST_PRIOR))
        if self._gumbel:
            tree.noisy_logit[:] += random.gumbel(size=prior.shape) if random else 0
            for row, count in enumerate(np.minimum(moves, self._width).tolist()):
                tree.due_visits[row, :-1] = halving_schedule(count, self.simulations)
