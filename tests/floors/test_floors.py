"""`make test-floors` runs these, and a few other tests, with each dependency at its lower bound."""

import json
import os
import re
import shlex
import sys
from importlib import metadata

import pytest
from packaging.version import Version

import surefoot
from surefoot.cli import app
from tests.floors.pins import ROOT, floors, pins
from tests.tasks.dialogue.encoders import tiny_encoder
from tests.tasks.pointnav.worlds import ros_map

TINY = ["num_envs=4", "rollout_steps=16", "network.hidden=[8]"]
at_the_floors = pytest.mark.skipif("SUREFOOT_FLOORS_KEEP" not in os.environ, reason="is for `make test-floors`")


def test_every_dependency_of_users_declares_a_lower_bound():
    text = (ROOT / "pyproject.toml").read_text()
    declared = set(re.findall(r'"([\w-]+)[^"]*"', text[text.index("dependencies = [") : text.index("test = [")]))
    assert declared == set(floors())


@at_the_floors
def test_the_lower_bounds_are_what_is_installed():
    wanted = pins(os.environ["SUREFOOT_FLOORS_KEEP"].split())
    del wanted["numba-cuda"]  # It needs a GPU.
    installed = {name: Version(Version(metadata.version(name)).public) for name in wanted}
    assert installed == {name: Version(version) for name, version in wanted.items()}


@pytest.fixture
def succeeds(command):
    def run(*words):
        status, output, errors = command(*words)
        assert not status, output + errors
        return output

    return run


@at_the_floors
def test_every_command_shows_its_help(succeeds):
    for each in app.registered_commands:
        assert "usage:" in succeeds(each.name or each.callback.__name__, "--help").lower()


@at_the_floors
@pytest.mark.parametrize(
    "source",
    [["cartpole"], ["gym:Pendulum-v1", "fused=false"], ["pointnav", "env.maps=maps", "network.sequence_length=4"]],
)
def test_a_run_is_trained_resumed_evaluated_checked_and_reported(succeeds, tmp_path, source):
    ros_map(tmp_path / "maps", cell=0.1)
    succeeds("train", *source, *TINY, "steps=128", "--out", "run")
    succeeds("resume", "run", "steps=256")
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["steps"] == 256
    assert json.loads(succeeds("eval", "run", "--episodes", 2, "--json"))["episodes"] == 2
    succeeds("check", "run")
    succeeds("export", "run", "-o", "policy.onnx")
    succeeds("report", "run", "-o", "report.html")
    assert 'data-metric="steps_per_second"' in (tmp_path / "report.html").read_text("utf-8")


@at_the_floors
def test_dialogue_in_words_trains_and_replies(succeeds):
    small = [f"env.encoder={tiny_encoder()}", "env.understanding_steps=4", "env.rule_dialogues=20"]
    succeeds("train", "dialogue-text", *TINY, *small, "steps=192", "--out", "run")
    assert surefoot.load("run").converse().say("I need a hotel").text


@at_the_floors
def test_go_trains_and_its_games_are_recorded(succeeds, tmp_path):
    small = ["network.channels=8", "network.blocks=1", "search.simulations=4", "num_envs=4"]
    succeeds("train", "go5", *small, "steps=256", "--out", "run")
    engine = shlex.join([sys.executable, str(ROOT / "tests/tasks/go/fake_engine.py"), "pass"])
    succeeds("eval", "run", "--episodes", 2, "--opponent", f"gtp:{engine}")
    assert len(list(tmp_path.rglob("*.sgf"))) == 2
