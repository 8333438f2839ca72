"""The search trees of a batch of games, and the compiled steps of one wave of simulations.

Axes: B games, N nodes, A actions, L leaves. Node 0 is the root, and a simulation adds at most one. Values are
player 0's. A round of Gumbel search visits several of the root's moves once each. Their subtrees are disjoint, so the
whole round is one wave, with no need for virtual losses. A wave of PUCT is one simulation in each tree.
"""

import math
from typing import NamedTuple

import numpy as np

from surefoot.envs.game import STAY, Positions
from surefoot.envs.kernels.launcher import inline, kernel

ROOT, UNVISITED = 0, 0
"""The root is nobody's child, so its number can mark an edge that has none."""
LEAST_PRIOR = 1e-20
"""A legal move keeps this much, so that it can be told from an illegal one, and no sum of priors is 0."""
VISITS_OFFSET, VALUE_SCALE = 50.0, 0.1
"""Gumbel search weighs values by VALUE_SCALE * (VISITS_OFFSET + the most visits) (Danihelka et al. 2022)."""
LEAST_SPREAD = 0.05
"""Values are scaled by their range. A smaller one is the network's noise, and that of equal values would be 0."""


class Tree(NamedTuple):
    prior: np.ndarray
    """[B, N, A] float32, 0 where illegal"""
    child: np.ndarray
    """[B, N, A] int32"""
    parent: np.ndarray
    """[B, N] int32"""
    visits: np.ndarray
    """[B, N] int32, counting the one that made the node"""
    estimate: np.ndarray
    """[B, N] the network's value, or the result"""
    total: np.ndarray
    """[B, N] the sum of the values of all visits"""
    side: np.ndarray
    """[B, N] 1 where player 0 moves, -1 where player 1 does, and 0 where the game has ended or its result is proven"""
    noisy_logit: np.ndarray
    """[B, A] Gumbel: the root's log-prior plus noise"""
    due_visits: np.ndarray
    """[B, N] Gumbel: each simulation goes to the best of the root's moves that has this many visits"""
    spent: np.ndarray
    """[B] simulations so far. Each numbers the node that it may add."""
    firsts: np.ndarray
    """[A] room for the root's moves in one wave"""
    q: np.ndarray
    """[A] room for one node's values, for its mover"""
    tried: np.ndarray
    """[A] room for its edges' visits"""
    weight: np.ndarray
    """[A] room for its improved policy"""


class Wave(NamedTuple):
    """The nodes that wait for their positions, each [L]."""

    game: np.ndarray
    node: np.ndarray
    parent: np.ndarray
    action: np.ndarray


def new_tree(games: int, nodes: int, actions: int) -> Tree:
    edges, each = (games, nodes, actions), (games, nodes)
    return Tree(
        prior=np.zeros(edges, np.float32),
        child=np.zeros(edges, np.int32),
        parent=np.zeros(each, np.int32),
        visits=np.zeros(each, np.int32),
        estimate=np.zeros(each),
        total=np.zeros(each),
        side=np.zeros(each, np.int8),
        noisy_logit=np.zeros((games, actions)),
        due_visits=np.zeros(each, np.int32),
        spent=np.zeros(games, np.int64),
        firsts=np.zeros(actions, np.int64),
        q=np.zeros(actions),
        tried=np.zeros(actions),
        weight=np.zeros(actions),
    )


def first_games(tree: Tree, games: int) -> Tree:
    """A view."""
    return tree._replace(**{name: getattr(tree, name)[:games] for name in Tree._fields[: Tree._fields.index("firsts")]})


@inline
def _read_edges(tree: Tree, b: int, node: int, gumbel: bool) -> None:
    """Fill `tried` and `q`. An unvisited edge takes a blend of the node's own estimate and its visited siblings."""
    side, visited, mass, weighted, plain = tree.side[b, node], 0, 0.0, 0.0, 0.0
    for a in range(len(tree.q)):
        child = tree.child[b, node, a]
        tree.tried[a] = 0
        if child != UNVISITED:
            tree.tried[a] = tree.visits[b, child]
            tree.q[a] = side * tree.total[b, child] / tree.visits[b, child]
            visited, plain = visited + 1, plain + tree.q[a]
            mass, weighted = mass + tree.prior[b, node, a], weighted + tree.prior[b, node, a] * tree.q[a]
    own, below = side * tree.estimate[b, node], tree.visits[b, node] - 1
    blend = (own + below * weighted / mass) / (1 + below) if gumbel and visited else (own + plain) / (1 + visited)
    for a in range(len(tree.q)):
        tree.q[a] = tree.q[a] if tree.tried[a] else blend


@inline
def _value_scale(tree: Tree, b: int, node: int) -> tuple[float, float]:
    """`scale` and `best`, such that `scale * (q - best)` is what a value adds to a logit. That is never above 0."""
    worst, best, most = 1.0, -1.0, 0.0
    for a in range(len(tree.q)):
        if tree.prior[b, node, a] > 0:
            worst, best, most = min(worst, tree.q[a]), max(best, tree.q[a]), max(most, tree.tried[a])
    return VALUE_SCALE * (VISITS_OFFSET + most) / max(best - worst, LEAST_SPREAD), best


@inline
def _improve(tree: Tree, b: int, node: int) -> float:
    """Fill `weight` with softmax(logit + scaled value), but for the sum, which is returned and is above 0."""
    scale, best = _value_scale(tree, b, node)
    total, last_q, factor = 0.0, best, 1.0
    for a in range(len(tree.q)):
        if tree.prior[b, node, a] > 0 and tree.q[a] != last_q:  # All unvisited edges share one exp().
            last_q, factor = tree.q[a], math.exp(scale * (tree.q[a] - best))
        tree.weight[a] = tree.prior[b, node, a] * factor
        total += tree.weight[a]
    return total


@inline
def _take_best(tree: Tree, b: int, visits: float, scale: float) -> int:
    """The best of the root's moves that have that many visits. The next call passes it over."""
    choice, highest = STAY, -np.inf
    for a in range(len(tree.q)):
        score = tree.noisy_logit[b, a] + scale * tree.q[a]
        if score > highest and tree.prior[b, ROOT, a] > 0 and tree.tried[a] == visits:
            choice, highest = a, score
    tree.tried[choice] = -1
    return choice


@inline
def _gumbel_choice(tree: Tree, b: int, node: int) -> int:
    """The move whose visits lag furthest behind the improved policy."""
    per_weight, per_visit = 1 / _improve(tree, b, node), 1 / tree.visits[b, node]
    choice, highest = STAY, -np.inf
    for a in range(len(tree.q)):
        score = tree.weight[a] * per_weight - tree.tried[a] * per_visit
        if score > highest and tree.prior[b, node, a] > 0:
            choice, highest = a, score
    return choice


@inline
def _puct_choice(tree: Tree, b: int, node: int, c_puct: float) -> int:
    urge = c_puct * math.sqrt(tree.visits[b, node])
    choice, highest = STAY, -np.inf
    for a in range(len(tree.q)):
        score = tree.q[a] + urge * tree.prior[b, node, a] / (1 + tree.tried[a])
        if score > highest and tree.prior[b, node, a] > 0:
            choice, highest = a, score
    return choice


@inline
def _choose_firsts(tree: Tree, b: int, simulations: int, gumbel: bool, c_puct: float) -> int:
    """Fill `firsts`, and return how many there are."""
    _read_edges(tree, b, ROOT, gumbel)
    if not gumbel:
        tree.firsts[0] = _puct_choice(tree, b, ROOT, c_puct)
        return 1
    scale, _ = _value_scale(tree, b, ROOT)
    spent, count = tree.spent[b], 0
    while spent + count < simulations and tree.due_visits[b, spent + count] == tree.due_visits[b, spent]:
        tree.firsts[count] = _take_best(tree, b, tree.due_visits[b, spent], scale)
        count += 1
    return count


@inline
def _follow(tree: Tree, b: int, action: int, gumbel: bool, c_puct: float) -> tuple[int, int]:
    """From that move of the root to a node and its unvisited edge, or to a known result and STAY."""
    node = ROOT
    while tree.child[b, node, action] != UNVISITED:
        node = tree.child[b, node, action]
        if tree.side[b, node] == 0:
            return node, STAY
        _read_edges(tree, b, node, gumbel)
        action = _gumbel_choice(tree, b, node) if gumbel else _puct_choice(tree, b, node, c_puct)
    return node, action


@inline
def _try_to_prove(tree: Tree, b: int, node: int) -> None:
    """A node's result is known once that of every move is, or one move wins outright (Winands et al. 2008).

    Means alone would go on counting the mistakes that search tried on the way there.
    """
    side, best, open_moves = tree.side[b, node], -1.0, 0
    for a in range(len(tree.q)):
        child = tree.child[b, node, a]
        if child != UNVISITED and tree.side[b, child] == 0:
            best = max(best, side * tree.estimate[b, child])
        elif tree.prior[b, node, a] > 0:
            open_moves += 1
    if best == 1 or open_moves == 0:
        tree.side[b, node], tree.estimate[b, node] = 0, side * best
        tree.total[b, node] = side * best * tree.visits[b, node]


@inline
def _back_up(tree: Tree, b: int, node: int) -> None:
    value = tree.estimate[b, node]
    while True:
        tree.visits[b, node] += 1
        tree.total[b, node] += value
        if node == ROOT:
            return
        if tree.side[b, node] == 0 and tree.parent[b, node] != ROOT:
            _try_to_prove(tree, b, tree.parent[b, node])
        node = tree.parent[b, node]
        value = value if tree.side[b, node] else tree.estimate[b, node]


@kernel
def descend(tree: Tree, wave: Wave, simulations: int, gumbel: bool, c_puct: float) -> int:
    """Fill `wave`, and return its length, which is 0 once every tree has had its simulations."""
    leaves = 0
    for b in range(len(tree.spent)):
        before = leaves
        while leaves == before and tree.spent[b] < simulations and tree.side[b, ROOT] != 0:
            for index in range(_choose_firsts(tree, b, simulations, gumbel, c_puct)):
                node, action = _follow(tree, b, tree.firsts[index], gumbel, c_puct)
                tree.spent[b] += 1
                if action == STAY:
                    _back_up(tree, b, node)
                    continue
                wave.game[leaves], wave.parent[leaves], wave.action[leaves] = b, node, action
                wave.node[leaves] = tree.child[b, node, action] = tree.spent[b]
                leaves += 1
    return leaves


@inline
def set_prior(prior: np.ndarray, logits: np.ndarray, legal: np.ndarray) -> None:
    highest, total = -np.inf, 0.0
    for a in range(len(prior)):
        highest = max(highest, logits[a]) if legal[a] else highest
    for a in range(len(prior)):
        prior[a] = math.exp(np.float32(logits[a] - highest)) if legal[a] else 0.0
        total += prior[a]
    for a in range(len(prior)):
        prior[a] = max(prior[a] / total, LEAST_PRIOR) if legal[a] else 0.0


@kernel
def grow(tree: Tree, wave: Wave, leaves: Positions, rows: np.ndarray, logits: np.ndarray, values: np.ndarray) -> None:
    """Make the nodes of `wave`. `logits` and the movers' `values` hold, at `rows`, the leaves that go on."""
    for leaf in range(len(leaves.ended)):
        b, node = wave.game[leaf], wave.node[leaf]
        tree.child[b, node] = UNVISITED
        tree.parent[b, node], tree.visits[b, node], tree.total[b, node] = wave.parent[leaf], 0, 0.0
        if leaves.ended[leaf]:
            tree.side[b, node], tree.estimate[b, node] = 0, leaves.result[leaf]
        else:
            tree.side[b, node] = -1 if leaves.player[leaf] else 1
            tree.estimate[b, node] = tree.side[b, node] * values[rows[leaf]]
            set_prior(tree.prior[b, node], logits[rows[leaf]], leaves.legal[leaf])
        _back_up(tree, b, node)


@kernel
def conclude(tree: Tree, gumbel: bool, action: np.ndarray, policy: np.ndarray, value: np.ndarray) -> None:
    """Write each root's best `action` [B], its target `policy` [B, A] and its `value` [B] for the mover."""
    for b in range(len(action)):
        policy[b], value[b], action[b] = 0, 0, STAY
        if tree.side[b, ROOT] == 0:
            continue
        _read_edges(tree, b, ROOT, gumbel)
        # The root is made before the first simulation, so there is a visit to share out. Else it would be 0 / 0.
        by_visits = not gumbel and tree.visits[b, ROOT] > 1
        total = tree.visits[b, ROOT] - 1.0 if by_visits else _improve(tree, b, ROOT)
        most = 0.0
        for a in range(len(tree.q)):
            policy[b, a] = (tree.tried[a] if by_visits else tree.weight[a]) / total
            value[b] += policy[b, a] * tree.q[a]
            most = max(most, tree.tried[a])
        action[b] = _take_best(tree, b, most, _value_scale(tree, b, ROOT)[0])
