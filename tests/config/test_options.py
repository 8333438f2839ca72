"""An env gets the options that were given, whichever command makes it."""

import collections
import datetime
import math
from pathlib import Path

import numpy as np
import pytest

import surefoot
from surefoot.config import options
from surefoot.config.text import parse_overrides
from surefoot.methods.choice import configure
from surefoot.sweeps.space import Space
from tests.projects import TINY, files_in
from tests.toys import Counter

OPTIONS = {
    "numbers": [math.inf, -math.inf, math.nan, 3, 3.0, 10**30, 1e308, True, None],
    "texts": ["1e3", "no", "2024-01-01", "a.py:b", "\x1b\n", "$tuple"],
    "keys": {3: 10.0, "3": 1, (0, 1): 2, None: 3, "a.b": {1.5: 4}},
    "a.b": (1, (2, [3])),
    "others": [{1, 2}, Path("level.txt"), np.float32([[1, np.inf]]), math.sqrt, Counter],
}


def recording(seen):
    def make(**given):
        seen.append(repr(given))
        given.get("numbers", []).clear()
        return Counter()

    return make


def test_options_come_back_exactly(project):
    seen = []
    run = surefoot.train(recording(seen), "run", env=OPTIONS, **TINY)
    surefoot.evaluate(run)
    surefoot.resume(run, steps=32)
    surefoot.train("run/config.yaml", "again")
    assert set(seen) == {repr(OPTIONS)}


def test_a_sweep_keeps_its_values_exactly():
    choices = Space.parse(["env.x=.inf,{3: 1},1,1.0,true"]).choices["env.x"]
    envs = [options.for_env(configure("gym:X-v0", {"env.x": each}).env) for each in choices]
    assert repr([env["x"] for env in envs]) == "[inf, {3: 1}, 1, 1.0, True]"


def test_what_cannot_be_stored_is_refused_at_once(project):
    circle = {}
    circle["self"] = circle
    for value in (object(), datetime.date(2024, 1, 1), circle, "x" * 1_000_000):
        with pytest.raises(surefoot.UsageError, match=r"env|limit"):
            surefoot.train(Counter, env={"length": value})
    assert not Path("runs").exists()


@pytest.mark.parametrize("value", [collections.defaultdict(float), collections.Counter(), type("Row", (list,), {})()])
def test_a_subclass_does_not_become_a_plain_dict_or_list(value):
    with pytest.raises(surefoot.UsageError, match=f"env.table is a {type(value).__name__}"):
        configure(Counter, {"env": {"table": [value]}})
    assert configure(Counter, {"env": collections.OrderedDict(length=3)}).env == {"length": 3}


def test_a_variable_is_read_where_it_is_used_and_never_stored(project, monkeypatch, tmp_path):
    monkeypatch.setenv("SIMULATOR", "made-up-1234")
    seen = []
    run = surefoot.train(recording(seen), "run", **parse_overrides(["env.at=${env:SIMULATOR}/$${env:A}"]), **TINY)
    assert not any(b"made-up-1234" in content for content in files_in(tmp_path).values())
    monkeypatch.setenv("SIMULATOR", "other")
    surefoot.evaluate(run)
    assert (seen[0], seen[-1]) == ("{'at': 'made-up-1234/${env:A}'}", "{'at': 'other/${env:A}'}")
    monkeypatch.delenv("SIMULATOR")
    with pytest.raises(surefoot.UsageError, match="SIMULATOR"):
        surefoot.evaluate(run)


def test_an_error_that_quotes_a_variable_is_stored_without_it(project, monkeypatch, tmp_path):
    class Failing(Counter):
        def step(self, action):
            raise ConnectionError(f"cannot reach {self.ending}")

    monkeypatch.setenv("SIMULATOR", "made-up-1234")
    with pytest.raises(surefoot.EnvError, match="cannot reach"):
        surefoot.train(Failing, "run", env={"ending": "${env:SIMULATOR}"}, **TINY)
    assert "cannot reach ${env:SIMULATOR}" in Path("run/summary.json").read_text()
    assert [path for path, content in files_in(tmp_path).items() if b"made-up-1234" in content] == []


def test_a_preset_keeps_a_variable_too(monkeypatch):
    monkeypatch.setenv("LENGTH", "7")
    assert configure("cartpole", {"env.episode_length": "${env:LENGTH}"}).env == {"episode_length": "${env:LENGTH}"}


def test_a_policys_name_may_hold_dots():
    assert list(configure("gym:X-v0", {"policies.red.1.train": False}).policies) == ["red.1"]
