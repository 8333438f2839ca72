"""PUCT for a single game: its leaves are evaluated in batches, and its subtree is kept from move to move."""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import psutil

from surefoot.envs.game import STAY, Game, Positions, advance, blank_positions, calling, flaws, permutations
from surefoot.errors import NumericalFault, UsageError
from surefoot.search import virtual_loss
from surefoot.search.analysis import Analysis, read_tree
from surefoot.search.tree import ROOT
from surefoot.search.virtual_loss import ENDED, MARGIN, VALUE, Nodes, Rule

MAX_TREE_BYTES, MAX_VISITS = 2**31, 10**7
MARGIN_WEIGHT = 0.4
LEAST_SECONDS = 1e-6
OWNERSHIP_UNIT = 127
ROWS_AT_A_TIME = 1024


class Outputs(NamedTuple):
    """Of a network, finite and for the player to move."""

    logits: np.ndarray
    """[B, A]"""
    value: np.ndarray
    """[B] from -1 to 1"""
    ownership: np.ndarray | None
    """[B, H x W] from -1 to 1"""
    margin: np.ndarray | None
    """[B] in points"""


class Limits(NamedTuple):
    """For one move. The first that is reached ends the search."""

    simulations: float = math.inf
    seconds: float = math.inf


class OneGameSearch:
    def __init__(self, game: Game, predict: Callable[[np.ndarray], Outputs], c_puct: float, leaves: int, seed: int):
        """`predict` takes planes [B, P, H, W], of up to so many `leaves`."""
        self.game, self._predict, self._most_leaves = game, predict, leaves
        self._random, self._symmetries = np.random.default_rng(seed), permutations(game)
        self._leaves = blank_positions(game, leaves)
        self._met_again = np.zeros(virtual_loss.TRIES_FOR_EACH_LEAF * leaves, np.int64)
        self._points = self._symmetries[0].shape[1]
        self._rule = Rule(c_puct, 0.0, math.sqrt(self._points))
        self._states = np.zeros((0, 0))
        self._count, self._seconds_for_a_leaf = 0, LEAST_SECONDS
        self._narrowing: bytes | None = None
        """Of the root's moves."""
        self.evaluations = 0
        self.knows_ownership = self.knows_margin = False
        """Both are set by the first search."""

    def _allocate(self, state: np.ndarray) -> None:
        """The system gives the memory only as the tree grows into it."""
        node_bytes = state.nbytes + 8 * self.game.actions + self._points + 100
        room = max(2, min(MAX_TREE_BYTES, psutil.virtual_memory().available // 4) // node_bytes)
        self._nodes, self._count = virtual_loss.new_nodes(room, self.game.actions), 0
        self._states = np.zeros((room, *state.shape), state.dtype)
        self._ownership = np.zeros((room, self._points), np.int8)

    def forget(self) -> None:
        self._count = 0

    def look_at(self, state: np.ndarray, allowed: np.ndarray | None = None) -> None:
        """Make `state` the root, with its subtree if it lies up to two moves on. `allowed` [A] narrows its moves."""
        if self._states.shape[1:] != state.shape:
            self._allocate(state)
        known, narrowing = self._find(state), None if allowed is None else allowed.tobytes()
        if known is None or narrowing != (self._narrowing if known == ROOT else None):
            self._plant(state, allowed)
        elif known != ROOT:
            self._keep_subtree(known)
        self._narrowing = narrowing

    def _find(self, state: np.ndarray) -> int | None:
        parent = self._nodes.parent[: self._count]
        near = np.flatnonzero((parent[parent] == ROOT) & (self._nodes.side[: self._count] != ENDED))
        same = near[(self._states[near] == state).all(tuple(range(1, state.ndim + 1)))]
        return int(same[0]) if len(same) else None

    def _plant(self, state: np.ndarray, allowed: np.ndarray | None) -> None:
        nodes = self._nodes
        self._states[ROOT], self._count = state, 0
        nodes.parent[ROOT], nodes.action[ROOT], nodes.visits[ROOT], nodes.waiting[ROOT] = ROOT, STAY, 0, 1
        self._evaluate(1)
        if allowed is not None:
            nodes.prior[ROOT] *= allowed
            nodes.prior[ROOT] /= nodes.prior[ROOT].sum() or 1
        if nodes.side[ROOT] == ENDED or not nodes.prior[ROOT].any():
            self.forget()
            raise UsageError("There is no move to search: the game has ended, or no legal move is allowed.")

    def _branches(self, top: int) -> np.ndarray:
        branch = np.zeros(self._count, np.int64)
        virtual_loss.find_branches(self._nodes, top, branch)
        return branch

    def _keep_subtree(self, top: int) -> None:
        """Its nodes move to the front, in their order, so none is written over before it has moved."""
        nodes, kept = self._nodes, np.append(top, np.flatnonzero(self._branches(top)))
        number = np.zeros(self._count, np.int32)
        number[kept] = np.arange(len(kept))
        for first in range(0, len(kept), ROWS_AT_A_TIME):
            part = kept[first : first + ROWS_AT_A_TIME]
            rows = slice(first, first + len(part))
            for field in (*nodes, self._states, self._ownership):
                field[rows] = field[part]
            nodes.child[rows], nodes.parent[rows] = number[nodes.child[rows]], number[nodes.parent[rows]]
        self._count = len(kept)

    @property
    def visits(self) -> int:
        return int(self._nodes.visits[ROOT])

    @property
    def is_full(self) -> bool:
        return self._count == len(self._states) or self.visits >= MAX_VISITS

    def batches(self, limits: Limits) -> Iterator[float]:
        """Search, a batch for each item, which is how many more simulations the `limits` seem to leave."""
        start, before = time.monotonic(), self.visits
        while not self.is_full:
            spent, done = time.monotonic() - start, self.visits - before
            # The first leaf is always tried: one stall of the machine would otherwise end all later searches too.
            affordable = max((limits.seconds - spent) / self._seconds_for_a_leaf, not done and limits.seconds > 0)
            if (left := min(limits.simulations - done, affordable)) < 1:
                return
            at_this_pace = (limits.seconds - spent) * done / spent if done and spent else math.inf
            yield min(limits.simulations - done, max(affordable, at_this_pace))
            # A young tree has too few good leaves for a whole batch.
            wanted = int(min(left, self._most_leaves, 1 + self.visits // 2, len(self._states) - self._count))
            if made := virtual_loss.gather(self._nodes, self._rule, self._count, wanted, self._met_again):
                self._evaluate(made)

    def analyse(self, state: np.ndarray, limits: Limits) -> Analysis:
        self.look_at(state)
        for _ in self.batches(limits):
            pass
        return self.analysis()

    def choose(self, state: np.ndarray, limits: Limits) -> int:
        """The best move. It stops as soon as that `is_decided`."""
        self.look_at(state)
        for left in self.batches(limits):
            if self.is_decided(left):
                break
        return self.analysis().best.action

    def is_decided(self, simulations: float) -> bool:
        """Whether no other move could get as many visits as the first, in so many more."""
        children = self._nodes.child[ROOT]
        second, first = np.sort(np.append(self._nodes.visits[children[children > 0]], [0, 0]))[-2:]
        return bool(first - second > simulations)

    def analysis(self) -> Analysis:
        return read_tree(self.game, self._nodes, self._rule)

    def ownership(self, action: int | None = None) -> np.ndarray:
        """[H x W] for the player to move: the mean over the tree, or over the part below a move that was tried."""
        nodes, count = self._nodes, self._count
        weights = np.where(nodes.side[:count] == ENDED, nodes.visits[:count], 1)
        if action is not None and (child := nodes.child[ROOT, action]):
            weights *= self._branches(ROOT) == child
        rows = np.flatnonzero(weights)
        total = np.einsum("n,np->p", weights[rows], self._ownership[rows])
        return nodes.side[ROOT] * total / (weights.sum() * OWNERSHIP_UNIT)

    def _evaluate(self, count: int) -> None:
        """Finish the simulations of that many new nodes. If this raises, the tree is given up."""
        start, nodes, first = time.monotonic(), self._nodes, self._count
        rows, self._count = slice(first, first + count), 0
        leaves = Positions(self._states[rows], *(field[:count] for field in self._leaves[1:]))
        leaves.states[...] = self._states[nodes.parent[rows]]
        advance(self.game, leaves, nodes.action[rows])
        for cause, text in flaws(leaves).values():
            raise NumericalFault(f"{cause}: {type(self.game).__name__}.{text}, in a search.", cause)
        logits = np.zeros((count, self.game.actions), np.float32)
        if len(going := np.flatnonzero(~leaves.ended)):
            logits[going] = self._judge(nodes, leaves, going, first)
        for leaf in np.flatnonzero(leaves.ended).tolist():
            self._record_end(nodes, first + leaf, leaves.result[leaf])
        virtual_loss.settle(nodes, first, logits, leaves.legal)
        self._count, self.evaluations = first + count, self.evaluations + len(going)
        if len(going):  # It follows a fall at once, and a rise slowly.
            each = max((time.monotonic() - start) / len(going), LEAST_SECONDS)
            earlier = self._seconds_for_a_leaf if self.evaluations > len(going) else each
            self._seconds_for_a_leaf = min(each, (each + 3 * earlier) / 4)

    def _judge(self, nodes: Nodes, leaves: Positions, going: np.ndarray, first: int) -> np.ndarray:
        """Store what the network expects of those leaves, and give their logits."""
        found = self._predict_turned(leaves.planes[going], is_root=first == ROOT)
        states, side, rows = leaves.states[going], 1 - 2 * leaves.player[going].astype(np.int64), first + going
        margin = None if found.margin is None else side * found.margin
        if found.ownership is not None:
            ownership = side[:, None] * found.ownership
            self._ownership[rows] = np.rint(OWNERSHIP_UNIT * ownership)
            margin = self.game.forecast(states, ownership) if margin is None else margin
        self.knows_ownership, self.knows_margin = found.ownership is not None, margin is not None
        # A network without an output for the margin has that in its value already.
        self._rule = self._rule._replace(margin_weight=MARGIN_WEIGHT * (found.margin is not None))
        nodes.side[rows], nodes.estimate[rows, VALUE] = side, side * found.value
        nodes.estimate[rows, MARGIN] = 0 if margin is None else margin
        endings = self.game.ending_moves(states)
        for leaf in np.flatnonzero(endings != STAY).tolist():
            if self._raise_to_ending(nodes, rows[leaf], endings[leaf]):
                found.logits[leaf, endings[leaf]] = found.logits[leaf].max()
        return found.logits

    def _raise_to_ending(self, nodes: Nodes, node: int, action: int) -> bool:
        """A player who can end the game gets at least that result. Returns whether it is as good as was expected."""
        state, side = self._states[node].copy(), nodes.side[node]
        with calling(self.game):
            self.game.play(state, action)
            end = np.array([self.game.result(state), (self.game.margin(state) or 0) * self.knows_margin])
        is_enough = side * end[VALUE] >= side * nodes.estimate[node, VALUE]
        if is_enough:
            nodes.estimate[node] = side * np.maximum(side * end, side * nodes.estimate[node])
        return is_enough

    def _predict_turned(self, planes: np.ndarray, is_root: bool) -> Outputs:
        """Each leaf is shown under a random symmetry, so that the network's errors average out."""
        turns = self._random.integers(1 if is_root else len(self._symmetries[0]), size=len(planes))
        points, actions = (orders[turns] for orders in self._symmetries)
        for leaf, order in zip(planes.reshape(len(planes), -1, self._points), points, strict=True):
            leaf[...] = leaf.take(order, 1)
        found = self._predict(planes)
        for turned, order in ((found.logits, actions), (found.ownership, points)):
            if turned is not None:
                np.put_along_axis(turned, order, turned.copy(), 1)
        return found

    def _record_end(self, nodes: Nodes, node: int, result: float) -> None:
        with calling(self.game):
            margin, owners = self.game.margin(self._states[node]), self.game.ownership(self._states[node])
        nodes.side[node], nodes.estimate[node] = ENDED, (result, (margin or 0) * self.knows_margin)
        self._ownership[node] = 0 if owners is None else np.rint(OWNERSHIP_UNIT * np.ravel(owners))
