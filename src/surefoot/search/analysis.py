"""What the search of one game has found. All is from the side of the player to move."""

import math
from dataclasses import dataclass

import numpy as np

from surefoot.envs.game import Game
from surefoot.search.tree import ROOT
from surefoot.search.virtual_loss import (
    ENDED,
    MARGIN,
    MARGIN_SQUARED,
    VALUE,
    VALUE_SQUARED,
    Nodes,
    Rule,
    utility,
)

LONGEST_LINE = 15
DEVIATIONS, PRIOR_VARIANCE = 1.96, 0.1
"""Of the lower bound. The second stands in for what a few visits cannot show."""
CONTENDER_SHARE = 0.25
"""A move with this share of the most visits can be chosen for its lower bound."""


@dataclass(frozen=True)
class Candidate:
    action: int
    visits: int
    prior: float
    value: float
    """The expected result, from -1 to 1."""
    win_chance: float
    least_win_chance: float
    """A lower confidence bound."""
    margin: float
    """The expected lead in points, or 0 where the network cannot tell."""
    margin_deviation: float
    """Over the positions that were searched."""
    line: list[int]
    """This move, and the most visited ones after it."""


@dataclass(frozen=True)
class Analysis:
    visits: int
    prior: np.ndarray
    """[A] the network's own policy"""
    candidates: list[Candidate]
    """The moves that were tried, the best first. Without simulations, the network's first choice alone."""

    @property
    def best(self) -> Candidate:
        return self.candidates[0]


def _line(nodes: Nodes, node: int) -> list[int]:
    line = [int(nodes.action[node])]
    while len(line) < LONGEST_LINE and nodes.side[node] != ENDED:
        children = nodes.child[node][nodes.child[node] > 0]
        if not len(children):
            break
        node = children[nodes.visits[children].argmax()]
        line.append(int(nodes.action[node]))
    return line


def _doubt(nodes: Nodes, node: int) -> float:
    """How far below its mean a node's true value may lie."""
    if nodes.side[node] == ENDED:
        return 0.0
    visits = nodes.visits[node]
    variance = max(0.0, nodes.sums[node, VALUE_SQUARED] / visits - (nodes.sums[node, VALUE] / visits) ** 2)
    return DEVIATIONS * math.sqrt((variance + PRIOR_VARIANCE / visits) / visits)


def _candidate(game: Game, nodes: Nodes, node: int, line: list[int]) -> Candidate:
    means, side = nodes.sums[node] / nodes.visits[node], nodes.side[ROOT]
    value, margin = float(side * means[VALUE]), float(side * means[MARGIN])
    return Candidate(
        action=line[0],
        visits=int(nodes.visits[node]),
        prior=float(nodes.prior[ROOT, line[0]]),
        value=value,
        win_chance=game.win_chance(value, margin),
        least_win_chance=game.win_chance(max(-1.0, value - _doubt(nodes, node)), margin),
        margin=margin,
        margin_deviation=math.sqrt(max(0.0, means[MARGIN_SQUARED] - margin**2)),
        line=line,
    )


def read_tree(game: Game, nodes: Nodes, rule: Rule) -> Analysis:
    prior, visits = nodes.prior[ROOT].copy(), int(nodes.visits[ROOT])
    children = sorted(nodes.child[ROOT][nodes.child[ROOT] > 0].tolist(), key=lambda child: -nodes.visits[child])
    if not children:
        return Analysis(visits, prior, [_candidate(game, nodes, ROOT, [int(prior.argmax())])])
    enough = CONTENDER_SHARE * nodes.visits[children[0]]
    contenders = [child for child in children if nodes.visits[child] >= enough or nodes.side[child] == ENDED]
    best = max(contenders, key=lambda child: nodes.side[ROOT] * utility(nodes, rule, child) - _doubt(nodes, child))
    children.sort(key=lambda child: child != best)
    return Analysis(visits, prior, [_candidate(game, nodes, child, _line(nodes, child)) for child in children])
