import json
import re

import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from surefoot.cli import app
from surefoot.errors import UsageError
from surefoot.guard.files import write_tensors
from tests.guard.programs import LOSSES, stopped, train

pytestmark = pytest.mark.filterwarnings("ignore")


def replay(out):
    return CliRunner().invoke(app, ["replay", str(out / "incidents" / "0001")], catch_exceptions=False)


def half_adam():
    net = nn.Linear(2, 1).half()
    optimizer = torch.optim.Adam(net.parameters())
    (net(torch.zeros(2).half())).backward()
    optimizer.step()


def numpy_weights(out):
    scores = np.float32([1, 2, 3, 100])
    return (out * torch.from_numpy(np.exp(scores))).sum()


@pytest.mark.parametrize("trace", [False, True])
@pytest.mark.parametrize(("cause", "loss_of"), LOSSES)
def test_the_failing_operator_fails_again(tmp_path, cause, loss_of, trace):
    stopped(tmp_path, lambda: train(loss_of), trace=trace)
    result = replay(tmp_path)
    assert result.exit_code == 3
    assert re.search(r"(gives|gradient \d is) .*(NaN|inf)", result.stdout.partition("Run again:")[2])


@pytest.mark.parametrize(
    ("program", "shown"),
    [
        (half_adam, "torch.optim.Adam"),
        (lambda: train(numpy_weights), "numpy.exp"),
        (lambda: torch.distributions.Normal(torch.zeros(1), -torch.ones(1)), "raises ValueError"),
        (lambda: np.random.default_rng(0).choice(2, p=[2.0, -1.0]), "raises ValueError"),
    ],
)
def test_so_do_an_optimiser_numpy_and_a_sampler(tmp_path, program, shown):
    stopped(tmp_path, program)
    result = replay(tmp_path)
    assert result.exit_code == 3
    assert shown in result.stdout.partition("Run again:")[2]


def test_the_operator_is_really_run(tmp_path):
    stopped(tmp_path, lambda: train(LOSSES[0][1]))
    write_tensors(tmp_path / "incidents" / "0001" / "tensors.safetensors", {"input0": torch.ones(2)}, {})
    assert replay(tmp_path).exit_code == 0


@pytest.mark.parametrize("function", ["torch.load", "numpy.load", "aten.from_file.default", "os.system"])
def test_an_incident_cannot_name_just_any_function(tmp_path, function):
    stopped(tmp_path, lambda: train(LOSSES[0][1]))
    record = json.loads((path := tmp_path / "incidents" / "0001" / "incident.json").read_text())
    record["evidence"]["call"]["function"] = function
    path.write_text(json.dumps(record))
    with pytest.raises(UsageError, match="not an operator that can be replayed"):
        replay(tmp_path)


def test_an_incident_with_no_operator_says_so(tmp_path):
    stopped(tmp_path, lambda: train(lambda out: out.sum() * torch.nan))
    with pytest.raises(UsageError, match="nothing to run again"):
        replay(tmp_path)
