import pytest

from surefoot.errors import UsageError
from surefoot.sweeps.ledger import Outcome, Trial
from surefoot.sweeps.search import Goal, Optuna
from surefoot.sweeps.space import Range, Space


def test_words_become_fixed_values_choices_ranges_and_seeds():
    words = ["a=[64,64]", "b=[8],[8,8]", "c=3e-4, 1e-3", "d=log:1e-5..1e-2", "e=2..8", "seed=0..2", "f=../maps", "g="]
    assert Space.parse(words) == Space(
        fixed={"a": [64, 64], "f": "../maps", "g": None},
        choices={"b": [[8], [8, 8]], "c": [3e-4, 1e-3]},
        ranges={"d": Range(1e-5, 1e-2, True), "e": Range(2, 8, False)},
        seeds=[0, 1, 2],
    )


@pytest.mark.parametrize(
    "words", [["a"], ["a=1", "a=2"], ["a=2..1"], ["a=log:0..1"], ["seed=0,0"], ["a=[1,2"]], ids=str
)
def test_bad_words_are_refused(words):
    with pytest.raises(UsageError):
        Space.parse(words)


def scored(number, settings, score, status="done"):
    rungs = range(3 if status == "done" else 1)
    return Trial(number, settings, status, rungs[-1], [Outcome(0, rung, {"return": score}) for rung in rungs])


@pytest.mark.parametrize("minimize", [False, True])
def test_the_search_closes_in_on_the_best_and_keeps_away_from_divergence(minimize):
    search, trials = Optuna(Space.parse(["x=0.0..10.0", "y=[1],[2]"]), Goal("return", minimize)), []
    for number in range(50):
        settings = search.propose(trials)
        score = abs(settings["x"] - 2) * (1 if minimize else -1)
        trials.append(scored(number, settings, score, "diverged" if settings["x"] > 5 else "done"))
    late = sorted(abs(trial.settings["x"] - 2) for trial in trials[30:])
    assert late[10] < 1


def test_a_trial_below_the_median_is_given_up():
    search = Optuna(Space.parse(["x=0..9"]), Goal("return", False))
    ended = [scored(number, {"x": number}, number) for number in range(3)]
    for score, given_up in [(0.5, True), (1.5, False)]:
        trial = scored(3, {"x": 3}, score, "running")
        assert search.gives_up(trial, [*ended, trial]) == given_up
