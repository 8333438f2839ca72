"""Go players with simple opinions, in the place of a network."""

import functools

import numpy as np

from surefoot.analysis.analyst import Analyst
from surefoot.search.one_game import Limits, OneGameSearch, Outputs
from surefoot.tasks.go import rules
from tests.games import go


def first_legal(planes):
    """Asked without search, it takes the lowest point."""
    logits = -np.arange(planes[0, 0].size + 1, dtype=np.float32)
    return Outputs(np.tile(logits, (len(planes), 1)), np.zeros(len(planes)), None, None)


def greedy(planes):
    """It counts the stones on the board and the komi, and likes to play beside a stone in atari."""
    ownership = (planes[:, rules.OURS] - planes[:, rules.THEIRS]).reshape(len(planes), -1)
    atari = np.pad(planes[:, rules.THEIR_LIBERTIES], ((0, 0), (1, 1), (1, 1)))
    beside = atari[:, :-2, 1:-1] + atari[:, 2:, 1:-1] + atari[:, 1:-1, :-2] + atari[:, 1:-1, 2:]
    logits = np.pad(5 * beside.reshape(len(planes), -1), ((0, 0), (0, 1)), constant_values=-5)
    margin = ownership.sum(1) + 10 * planes[:, rules.KOMI, 0, 0] + 0.5
    return Outputs(logits, np.tanh(margin / 3), ownership, margin)


def analyst(predict=first_legal, simulations=0, size=5):
    search_on = functools.cache(lambda size: OneGameSearch(go(size, score_weight=0), predict, 1.25, 4, seed=0))
    return Analyst(search_on, size, 7.5, Limits(simulations), Limits(), None)
