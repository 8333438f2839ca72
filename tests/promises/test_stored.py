"""What a release has stored opens in every later one, and what a later one has stored is refused clearly."""

import json
import re
import shutil
from pathlib import Path

import pytest

import surefoot
from tests.promises.store import SWEEP, behaviour
from tests.toys import metrics, summary

STORED = Path(__file__).with_name("stored")
RELEASES = sorted(path.name for path in STORED.iterdir())
BEHAVIOURS = {release: json.loads((STORED / release / "behaviour.json").read_text()) for release in RELEASES}


@pytest.fixture(params=RELEASES, autouse=True)
def stored(request, tmp_path, monkeypatch):
    shutil.copytree(STORED / request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return request.param


def having(*runs):
    """The releases that stored these runs, or any, each with the run."""
    return [(release, run) for release in RELEASES for run in BEHAVIOURS[release] if run in runs or not runs]


@pytest.mark.parametrize(("stored", "run"), having(), indirect=["stored"])
def test_a_run_acts_as_it_did_and_goes_on(stored, run):
    assert behaviour(run) == pytest.approx(BEHAVIOURS[stored][run], abs=1e-4)
    before = summary(run)
    assert surefoot.evaluate(run, episodes=2)["step"] == before["checkpoint"]
    rows = [row for row in metrics(run) if row["step"] <= before["checkpoint"]]
    settings = {"steps": before["checkpoint"] + 1, "algorithm.learning_rate": 1e-3}
    assert surefoot.resume(run, quiet=True, **settings).summary["steps"] > before["checkpoint"]
    assert metrics(run)[:-1] == rows


@pytest.mark.parametrize(("stored", "run"), having("sac", "td3", "dqn"), indirect=["stored"])
def test_a_replay_buffer_is_whole(run):
    before = metrics(run)[-1]
    surefoot.resume(run, quiet=True, steps=before["step"] + 1)
    after = metrics(run)[-1]
    assert after["agent/buffer"] - before["agent/buffer"] == after["step"] - before["step"]


@pytest.mark.parametrize(("stored", "run"), having("dialogue-text"), indirect=["stored"])
def test_understanding_needs_no_encoder_folder(run):
    assert surefoot.load(run).converse().say("I need a hotel.").text


def test_incidents_are_reported_and_replayed(command):
    assert command("report", "Pendulum-v1", "watched", "--no-replay")[0] == 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert ("divergence" in page, "zero-sum-normalisation" in page) == (True, True)
    status, output, _ = command("replay", "watched/incidents/0001")
    assert (status, "It fails again" in output) == (3, True)


def test_settings_and_demonstrations_train():
    settings = {"steps": 1, "imitation.demonstrations": "demonstrations.npz", "quiet": True}
    assert metrics(surefoot.train("settings.yaml", "new", **settings))[0]["phase"] == "imitation"


def test_a_sweep_keeps_its_scores(command):
    scores = [
        trial["outcomes"][0]["scores"]["return"] for trial in json.loads(Path("sweep/sweep.json").read_text())["trials"]
    ]
    result = json.loads(command("sweep", *SWEEP, "--out", "sweep", "--resume", "--json")[1])
    assert [trial["mean"] for trial in result["trials"]] == sorted(scores, reverse=True)


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("cartpole/config.yaml", ["resume", "cartpole"]),
        ("cartpole/checkpoints/*/checkpoint.json", ["resume", "cartpole"]),
        ("cartpole/checkpoints/*/checkpoint.json", ["eval", "cartpole"]),
        ("cartpole/summary.json", ["report", "cartpole"]),
        ("cartpole/metrics.jsonl", ["report", "cartpole"]),
        ("watched/incidents/0001/incident.json", ["replay", "watched/incidents/0001"]),
        ("sweep/sweep.json", ["sweep", *SWEEP, "--out", "sweep", "--resume"]),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_newer_format_is_refused_and_left_alone(file, words, command):
    (path,) = Path().glob(file)
    newer = re.sub(r'(format"?: )\d+', r"\g<1>99", path.read_text())
    path.write_text(newer)
    status, _, error = command(*words)
    assert (status, "format 99" in error, "Upgrade" in error, path.read_text()) == (2, True, True, newer)
