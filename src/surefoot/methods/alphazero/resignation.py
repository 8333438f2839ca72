"""When self-play may give a game up. The threshold comes from games that were played out, as in AlphaGo Zero."""

import numpy as np

from surefoot.methods.alphazero.actor import NEVER
from surefoot.methods.alphazero.buffer import Accepted

FEWEST_GAMES, MOST_GAMES = 40, 1000
HIGHEST_THRESHOLD = -0.5
"""However seldom winners were in trouble, nobody resigns a close game."""


def winners_lowest_values(earlier: list[float], games: list[Accepted]) -> list[float]:
    """`earlier`, and for each of `games` that had to be played out, the worst that its winner thought of it."""
    lowest = [
        float((game.sides * game.record.values)[game.sides == np.sign(game.result)].min(initial=1))
        for game in games
        if game.result and not game.record.may_resign
    ]
    return [*earlier, *lowest][-MOST_GAMES:]


def resign_threshold(lowest_values: list[float], mistakes: float) -> float:
    """The value below which at most that share of the winners had been."""
    if len(lowest_values) < FEWEST_GAMES:
        return NEVER
    return min(float(np.quantile(lowest_values, mistakes, method="lower")), HIGHEST_THRESHOLD)
