import math

import pytest

from surefoot.analysis.gtp.clock import clock_for


@pytest.mark.parametrize("words", ["none", "canadian 0 1 0", "canadian 0 0 0"])
def test_these_have_no_limit(words):
    assert clock_for(*words.split()).budget(81) == math.inf


@pytest.mark.parametrize(
    ("words", "main", "period", "stones", "increment"),
    [
        ("absolute 300", 300, 0, 1, 0),
        ("canadian 300 0 0", 300, 0, 1, 0),
        ("canadian 60 100 25", 60, 100, 25, 0),
        ("canadian 0 5 1", 0, 5, 1, 0),
        ("byoyomi 60 10 3", 60, 10, 1, 0),
        ("fischer 60 2", 60, 0, 1, 2),
    ],
)
def test_a_long_game_uses_most_of_the_time_and_is_never_lost_on_it(words, main, period, stones, increment):
    """The referee's clock is kept here, with a twentieth of a second of lag on each move."""
    clock, left, moves_left, spent, all_time = clock_for(*words.split()), period, stones, 0, main
    for move in range(150):
        seconds = clock.budget(361 - 2 * move) + 0.05
        clock.spend(seconds)
        spent, over, main = spent + seconds, seconds - main, max(0, main - seconds) + increment
        if over > 0:
            left, moves_left = left - over, moves_left - 1
            assert left > 0
        if not moves_left:
            left, moves_left = period, stones
    assert spent > 0.6 * (all_time + 150 * (period / stones + increment))


def test_time_left_counts_stones_or_periods():
    canadian, japanese = clock_for("canadian", "600", "300", "25"), clock_for("byoyomi", "600", "30", "5")
    for clock in (canadian, japanese):
        clock.tell(30, 3)
    assert (canadian.budget(100), japanese.budget(100)) == (9.5, 29.5)
