"""Gumbel search (Danihelka et al. 2022) and PUCT (Silver et al. 2017) over a batch of games."""

import functools
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from surefoot.config.games import Search
from surefoot.envs.game import STAY, Game, advance, describe, flaws
from surefoot.search import tree as trees
from surefoot.search.tree import LEAST_PRIOR, ROOT

Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From planes [B, P, H, W] to finite float32 logits [B, A], and values [B] from -1 to 1 for the mover."""
TOTAL_CONCENTRATION = 10.83
"""AlphaZero's Dirichlet(0.03) over 361 points, which KataGo shares among the legal moves of any board."""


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


def tree_bytes(game: Game, simulations: int) -> int:
    """What one game's tree takes."""
    return (simulations + 1) * (8 * game.actions + game.start().nbytes + 32)


class Searcher:
    """Each simulation adds one leaf to every tree, and calls `evaluate` once on all of them."""

    def __init__(self, game: Game, evaluate: Evaluate, settings: Search, simulations: int) -> None:
        self.game, self.evaluate, self.settings, self.simulations = game, evaluate, settings, simulations
        self._gumbel = settings.method == "gumbel"
        self._rows = np.arange(0)
        self.game_seconds = 0.0

    def _allocate(self, states: np.ndarray) -> None:
        self._rows = np.arange(len(states))
        self.tree = trees.new_tree(len(states), self.simulations + 1, self.game.actions)
        self._states = np.zeros((self.simulations + 1, *states.shape), states.dtype)
        self._leaves = describe(self.game, states)

    def __call__(self, states: np.ndarray, random: np.random.Generator | None = None) -> Found:
        """Search from `states` [B, ...]. With `random` the roots are explored with noise, as in self-play."""
        if len(states) != len(self._rows):
            self._allocate(states)
        tree, found_flaws = self.tree, {}
        self._states[ROOT], tree.reached[:], tree.action[:] = states, ROOT, STAY
        for node in range(self.simulations + 1):
            if node != ROOT:
                trees.descend(tree, node - 1, self._gumbel, self.settings.c_puct)
            found_flaws |= self._expand(node)
            if node == ROOT:
                self._prepare_roots(random)
        policy, value = np.empty(tree.noisy_logit.shape, np.float32), np.empty(len(states), np.float32)
        trees.conclude(tree, self._gumbel, policy, value)
        return Found(tree.action.copy(), policy, value.clip(-1, 1), tree.side[:, ROOT].copy(), found_flaws)

    def _expand(self, node: int) -> dict[int, tuple[str, str]]:
        tree, leaves, start = self.tree, self._leaves, time.perf_counter()
        leaves.states[...] = self._states[tree.reached, self._rows]
        advance(self.game, leaves, tree.action)
        self._states[node] = leaves.states
        if found := flaws(leaves):
            rows = list(found)
            leaves.planes[rows], leaves.ended[rows], leaves.result[rows] = 0, True, 0
        self.game_seconds += time.perf_counter() - start
        trees.grow(tree, node, leaves, *self.evaluate(leaves.planes))
        return found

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
            # Every round of halving needs a simulation for each move that is left.
            most = min(settings.considered, max(2, self.simulations // 2))
            for row, count in enumerate(np.minimum(moves, most).tolist()):
                tree.due_visits[row, :-1] = halving_schedule(count, self.simulations)
