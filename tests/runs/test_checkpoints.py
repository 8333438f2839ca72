import json

import pytest
import torch

from surefoot import NumericalFault, UsageError
from surefoot.runs.checkpoints import RECORD, STATE, WEIGHTS, Checkpoints


def write(checkpoints, step, score=None, weight=1.0):
    state = {"nested": [{"x": torch.arange(3)}, None, 2.5]}
    return checkpoints.write(step, {"agent": {"w": torch.tensor([weight])}}, state, score=score)


def test_what_is_written_is_read(tmp_path):
    write(Checkpoints(tmp_path), 5)
    found = Checkpoints(tmp_path).find(5)
    assert found.weights("agent") == {"w": 1}
    torch.testing.assert_close(found.state(), {"nested": [{"x": torch.arange(3)}, None, 2.5]})


def test_a_bad_number_is_never_written(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    write(checkpoints, 1)
    with pytest.raises(NumericalFault, match="agent/w"):
        write(checkpoints, 2, weight=torch.inf)
    assert checkpoints.find().step == 1


def test_the_last_few_and_the_best_are_kept(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    for step, score in enumerate([None, -3.0, -1.0, -2.0, None, -5.0]):
        write(checkpoints, step, score)
        checkpoints.prune(keep=2)
    assert [int(path.name) for path in checkpoints.paths()] == [2, 4, 5]
    assert checkpoints.find("best").step == 2


@pytest.mark.parametrize("name", [RECORD, WEIGHTS, STATE])
@pytest.mark.parametrize("harm", ["truncate", "alter", "delete"])
def test_a_damaged_checkpoint_is_named_and_passed_over(name, harm, tmp_path, caplog):
    checkpoints = Checkpoints(tmp_path)
    write(checkpoints, 1)
    file = write(checkpoints, 2).path / name
    data = file.read_bytes()
    file.write_bytes(data[:-3] if harm == "truncate" else data.replace(b"2.5", b"3.5")[:-1] + b"}")
    if harm == "delete":
        file.unlink()
    assert checkpoints.find().step == 1
    assert name in caplog.text
    with pytest.raises(UsageError, match="damaged"):
        checkpoints.find(2)


def test_a_newer_format_is_refused_not_passed_over(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    write(checkpoints, 1)
    file = write(checkpoints, 2).path / RECORD
    file.write_text(json.dumps({**json.loads(file.read_text()), "format": 99}))
    with pytest.raises(UsageError, match="Upgrade"):
        checkpoints.find()


def test_any_name_of_a_policy_is_kept_apart(tmp_path):
    names = ["a", "a/b", "a/w", "/a", "", "a.b", "$tensor", "$$tensor", "$number"]
    weights = {name: {"w": torch.tensor([index])} for index, name in enumerate(names)}
    state = {name: {"w": torch.tensor([index])} for index, name in enumerate(names)} | {
        "a/w": torch.ones(1),
        "x": 1e999,
    }
    Checkpoints(tmp_path).write(1, weights, state, score=1e999)
    found = Checkpoints(tmp_path).find("best")
    assert ({name: found.weights(name) for name in names}, found.state()) == (weights, state)


def test_the_best_comes_from_the_latest_env_options_and_lesson(tmp_path):
    for step, (task, score) in enumerate([([0, 5], 9.0), ([1, 1], 2.0), ([1, 1], 1.0), ([1, 0], 8.0), ([1, 2], None)]):
        Checkpoints(tmp_path).write(step, {}, {}, score=score, task=task)
    assert Checkpoints(tmp_path).find("best").step == 1
