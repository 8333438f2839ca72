"""The tree of one game, and the compiled steps that gather a batch of its leaves (Chaslot et al. 2008).

A simulation that waits for the network counts as a loss along its path, so the next one goes elsewhere.
Axes: N nodes, A actions, L leaves. Node 0 is the root, and a parent comes before its children. Values are player 0's.
"""

import math
from typing import NamedTuple

import numpy as np

from surefoot.envs.kernels.launcher import inline, kernel
from surefoot.search.tree import ROOT, UNVISITED, set_prior

VALUE, MARGIN, VALUE_SQUARED, MARGIN_SQUARED = range(4)
ENDED = 0
FIRST_PLAY_REDUCTION = 0.2
"""An untried move is taken to be worse than its parent by this, times the root of the tried moves' prior (Wu 2019)."""
C_PUCT_GROWTH, C_PUCT_VISITS = 0.45, 500.0
"""The prior's weight grows with the logarithm of the visits, as in AlphaZero."""
TRIES_FOR_EACH_LEAF = 3


class Nodes(NamedTuple):
    prior: np.ndarray
    """[N, A] float32, 0 where illegal"""
    child: np.ndarray
    """[N, A] int32"""
    parent: np.ndarray
    """[N]"""
    action: np.ndarray
    """[N] the move that leads there"""
    side: np.ndarray
    """[N] 1 where player 0 moves, -1 where player 1 does, or ENDED"""
    visits: np.ndarray
    """[N] 0 while the node waits for the network"""
    waiting: np.ndarray
    """[N] the virtual losses"""
    estimate: np.ndarray
    """[N, 2] the node's own VALUE and MARGIN"""
    sums: np.ndarray
    """[N, 4] over all visits"""


class Rule(NamedTuple):
    c_puct: float
    margin_weight: float
    """The most that the margin adds to a value, so that a side that is sure to win or lose still plays for points."""
    margin_scale: float
    """Half of that is reached so many points from the margin that the root expects."""


def new_nodes(count: int, actions: int) -> Nodes:
    whole = {name: np.zeros(count, np.int64) for name in ("parent", "action", "side", "visits", "waiting")}
    edges = np.zeros((count, actions), np.float32), np.zeros((count, actions), np.int32)
    return Nodes(*edges, estimate=np.zeros((count, 2)), sums=np.zeros((count, 4)), **whole)


@kernel
def utility(nodes: Nodes, rule: Rule, node: int) -> float:
    """What search maximises for player 0."""
    value, margin = nodes.sums[node, VALUE] / nodes.visits[node], nodes.sums[node, MARGIN] / nodes.visits[node]
    gain = (margin - nodes.sums[ROOT, MARGIN] / nodes.visits[ROOT]) / rule.margin_scale
    return value + rule.margin_weight * gain / (1 + abs(gain))


@inline
def _choose(nodes: Nodes, rule: Rule, node: int) -> int:
    side, visits = nodes.side[node], nodes.visits[node] + nodes.waiting[node]
    urge = (rule.c_puct + C_PUCT_GROWTH * math.log1p(visits / C_PUCT_VISITS)) * math.sqrt(visits)
    choice, highest, untried, untried_prior, tried_prior = 0, -np.inf, 0, 0.0, 0.0
    for action in range(nodes.prior.shape[1]):
        prior, child = nodes.prior[node, action], nodes.child[node, action]
        if child == UNVISITED:
            if prior > untried_prior:
                untried, untried_prior = action, prior
            continue
        done, waiting = nodes.visits[child], nodes.waiting[child]
        total = side * utility(nodes, rule, child) * done if done else 0.0
        score = (total - waiting) / (done + waiting) + urge * prior / (1 + done + waiting)
        tried_prior += prior
        if score > highest:
            choice, highest = action, score
    guess = side * utility(nodes, rule, node) - FIRST_PLAY_REDUCTION * math.sqrt(tried_prior)
    return untried if untried_prior > 0 and guess + urge * untried_prior > highest else choice


@inline
def _add_waiting(nodes: Nodes, node: int, change: int) -> None:
    nodes.waiting[node] += change
    while node != ROOT:
        node = nodes.parent[node]
        nodes.waiting[node] += change


@inline
def _back_up(nodes: Nodes, node: int) -> None:
    value, margin = nodes.estimate[node, VALUE], nodes.estimate[node, MARGIN]
    while True:
        nodes.visits[node] += 1
        nodes.sums[node, VALUE] += value
        nodes.sums[node, MARGIN] += margin
        nodes.sums[node, VALUE_SQUARED] += value**2
        nodes.sums[node, MARGIN_SQUARED] += margin**2
        if node == ROOT:
            return
        node = nodes.parent[node]


@kernel
def gather(nodes: Nodes, rule: Rule, first: int, simulations: int, met_again: np.ndarray) -> int:
    """Begin up to that many simulations, and return how many have made a node. Those are numbered from `first` on.

    One that reaches the end of the game is finished at once. `met_again` is room for those that meet a waiting node.
    """
    made = finished = collided = 0
    while made + finished < simulations and collided < min(len(met_again), TRIES_FOR_EACH_LEAF * simulations):
        node, action = ROOT, _choose(nodes, rule, ROOT)
        while nodes.child[node, action] != UNVISITED:
            node = nodes.child[node, action]
            if nodes.visits[node] == 0 or nodes.side[node] == ENDED:
                break
            action = _choose(nodes, rule, node)
        if nodes.visits[node] == 0:
            _add_waiting(nodes, node, 1)
            met_again[collided] = node
            collided += 1
        elif nodes.side[node] == ENDED:
            _back_up(nodes, node)
            finished += 1
        else:
            leaf = nodes.child[node, action] = first + made
            nodes.parent[leaf], nodes.action[leaf], nodes.visits[leaf], nodes.waiting[leaf] = node, action, 0, 0
            _add_waiting(nodes, leaf, 1)
            made += 1
    for index in range(collided):
        _add_waiting(nodes, met_again[index], -1)
    return made


@kernel
def settle(nodes: Nodes, first: int, logits: np.ndarray, legal: np.ndarray) -> None:
    """Finish the simulations of the L nodes from `first` on, whose `side` and `estimate` are set."""
    for leaf in range(len(logits)):
        node = first + leaf
        nodes.child[node], nodes.sums[node] = UNVISITED, 0.0
        set_prior(nodes.prior[node], logits[leaf], legal[leaf])
        _add_waiting(nodes, node, -1)
        _back_up(nodes, node)


@kernel
def find_branches(nodes: Nodes, top: int, branch: np.ndarray) -> None:
    """Fill `branch` [N] with the child of `top` that each node is or lies under, and with ROOT where there is none."""
    for node in range(len(branch)):
        parent = nodes.parent[node]
        branch[node] = ROOT if node <= top else node if parent == top else branch[parent]
