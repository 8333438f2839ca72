import pytest

import surefoot
from surefoot.errors import NewerFormat
from surefoot.methods.choice import stored_method
from surefoot.runs.checkpoints import find_checkpoint
from tests.games import SMALL, TicTacToe
from tests.toys import Counter


@pytest.mark.parametrize(
    ("kind", "settings", "method", "copies"),
    [(Counter, {"num_envs": 3, "quiet": True}, "on-policy", 3), (TicTacToe, SMALL, "alphazero", 1)],
)
def test_a_source_is_called_once_for_each_copy_and_decides_the_method(kind, settings, method, copies, tmp_path):
    made = []
    run = surefoot.train(lambda: made.append(kind()) or made[-1], tmp_path, steps=1, **settings)
    assert (len(made), find_checkpoint(run).record["method"]) == (copies, method)


@pytest.mark.parametrize(
    ("source", "settings", "complaint"),
    [
        (Counter, {"search.simulations": 3}, "search.simulations does not apply to an env"),
        (Counter, {"algorithm.name": "alphazero"}, "needs a surefoot.Game"),
        (TicTacToe, {"algorithm.gamma": 0.5}, "algorithm.gamma does not apply to a Game"),
        (TicTacToe, {"algorithm.name": "a2c"}, "Use alphazero"),
    ],
)
def test_what_only_another_method_reads_is_refused(source, settings, complaint, tmp_path):
    with pytest.raises(surefoot.UsageError, match=complaint):
        surefoot.train(source, tmp_path, steps=1, **settings)


def test_a_stored_method_is_found_by_its_name_or_else_by_its_fields():
    assert [stored_method(record).name for record in ({}, {"board": {}})] == ["on-policy", "alphazero"]
    with pytest.raises(NewerFormat, match="the method sac"):
        stored_method({"method": "sac"})
