"""Only what surefoot wrote is deleted, and damage to one file blocks nothing else."""

import json
import shutil
from pathlib import Path

import pytest

import surefoot
from surefoot.runs import naming
from tests.projects import ENV, TINY, edit_settings, files_in
from tests.toys import HERE, Counter, metrics


@pytest.mark.parametrize("flags", [{}, {"force": True}, {"resume": True}], ids=str)
@pytest.mark.parametrize(
    "theirs",
    [
        {"checkpoints/epoch_9.pt": "", "summary.json": '{"accuracy": 1}', "config.yaml": "model: resnet"},
        {"checkpoints/1000/state": "", ".lock": "", "config.yaml": "model: resnet"},
        {"incidents/0001/notes.txt": ""},
        {"origin.json": '{"format": 1}'},
    ],
    ids=str,
)
def test_another_programs_folder_is_refused(theirs, flags, project, tmp_path):
    project({f"out/{name}": text for name, text in theirs.items()})
    before = files_in(tmp_path)
    with pytest.raises(surefoot.UsageError, match="not a run"):
        surefoot.train(Counter, "out", **flags, **TINY)
    assert files_in(tmp_path) == before


def test_a_users_files_inside_a_run_survive_pruning_and_force(project):
    run = surefoot.train(Counter, "run", **TINY)
    names = ["checkpoints/000000000000/notes", "checkpoints/7/model.pt", "checkpoints/best.pt", "incidents/0001/notes"]
    mine = {f"run/{name}": "mine" for name in [*names, "events.out.tfevents.1700000000.host", "matches/0001/mine.sgf"]}
    project(mine)
    surefoot.resume(run, steps=64, checkpoint={"keep": 1, "every_steps": 1})
    assert not Path("run/checkpoints/000000000000/policy.safetensors").exists()
    assert surefoot.evaluate(surefoot.train(Counter, "run", force=True, **TINY), checkpoint=0)["step"] == 0
    assert {name: Path(name).read_text() for name in mine} == mine


@pytest.mark.parametrize("name", ["checkpoints", "checkpoints/000000000016", "metrics.jsonl"])
def test_nothing_is_deleted_through_a_link(name, project, tmp_path):
    other, run = (surefoot.train(Counter, out, **TINY).path for out in ("other", "run"))
    (run / name).rename("aside")
    (run / name).symlink_to((other / name).resolve())
    before = files_in(other)
    with pytest.raises(surefoot.UsageError, match="link"):
        surefoot.train(Counter, run, force=True, **TINY)
    assert files_in(other) == before


def test_force_and_resume_without_out_find_the_run_that_is_meant(project):
    project({"maze.py": ENV.format(length=3), "robot.py": ENV.format(length=2)})
    ways = [("maze.py:Task", 0), ("robot.py:Task", 0), ("robot.py:Task", 1)]
    paths = [surefoot.train(source, seed=seed, resume=True, **TINY).path for source, seed in ways]
    assert len(set(paths)) == 3
    for flag in ("force", "resume"):
        assert [surefoot.train(source, seed=seed, **{flag: True}, **TINY).path for source, seed in ways] == paths
    surefoot.train("maze.py:Task", **TINY)
    with pytest.raises(surefoot.UsageError, match="--out"):
        surefoot.train("maze.py:Task", force=True, **TINY)


def test_runs_that_start_together_get_their_own_folders(project):
    with naming.new_folder("a") as first, naming.new_folder("a") as second:
        assert (first, second) == (Path("runs/a"), Path("runs/a-2"))
    assert not Path("runs").exists()


def test_a_report_does_not_replace_a_page_of_the_users(project):
    run = surefoot.train(Counter, "run", **TINY)
    assert surefoot.report(run, replay=False) == surefoot.report(run, replay=False)
    project({"report.html": "mine"})
    with pytest.raises(surefoot.UsageError, match="not written by surefoot"):
        surefoot.report(run, replay=False)


@pytest.mark.parametrize("keep", [0, 0.5, -26, -27, None], ids=str)
def test_settings_that_are_cut_short_are_noticed_and_restored(keep, project, caplog):
    run = surefoot.train(Counter, "run", env={"length": 12}, **TINY)
    whole = (file := run.path / "config.yaml").read_bytes()
    file.unlink() if keep is None else file.write_bytes(whole[: int(len(whole) * keep) if keep > 0 else keep])
    assert (surefoot.evaluate(run)["length"], "damaged" in caplog.text) == (12, True)
    surefoot.resume(run)
    assert file.read_bytes() == whole


def test_an_edit_of_the_settings_is_used_and_named(project, caplog):
    run = surefoot.train(Counter, "run", env={"length": 12}, **TINY)
    (file := run.path / "config.yaml").write_text(file.read_text().replace("  length: 12\n", ""))
    assert surefoot.evaluate(run)["length"] == 3
    edit_settings(run.path, env={"length": 5}, steps=32)
    assert (surefoot.evaluate(run)["length"], surefoot.resume(run).summary["steps"]) == (5, 32)
    assert "env.length" in caplog.text
    edit_settings(run.path, network={"hidden": [], "activation": "relu"})
    with pytest.raises(surefoot.UsageError, match=r"network\.activation"):
        surefoot.resume(run)


@pytest.mark.parametrize("ending", ["guard:", "  episode_length: 50"])
def test_the_cut_settings_of_a_first_release_run_are_refused(ending, project):
    run = Path(shutil.copytree(HERE.with_name("promises") / "stored/format-1/cartpole", "run"))
    (file := run / "config.yaml").write_text("".join(file.read_text().partition(ending)[:2]))
    with pytest.raises(surefoot.UsageError, match="damaged"):
        surefoot.evaluate(run)


@pytest.mark.parametrize("content", ["", "[]", '{"format": 1, "cause"', "[" * 100_000], ids=lambda text: text[:9])
def test_damaged_side_files_block_nothing(content, project):
    run = surefoot.train(f"{HERE}:Counter", "run", **TINY | {"steps": 32})
    project({f"run/{name}": content for name in ("incidents/0001/incident.json", "summary.json", "origin.json")})
    (file := run.path / "metrics.jsonl").write_bytes(file.read_bytes()[:-9])
    assert surefoot.evaluate(run)["return"] == 6
    assert surefoot.report(run, replay=False).exists()
    assert [row["step"] for row in metrics(surefoot.resume(run, steps=48))] == [16, 48]


@pytest.mark.parametrize("setting", [{"network.activation": "relu"}, {"network.encoder": "a:b"}, {"init_from": "run"}])
def test_a_setting_that_a_stored_policy_would_ignore_is_refused(setting, project):
    run = surefoot.train(Counter, "run", **TINY)
    for use in (surefoot.evaluate, surefoot.resume, surefoot.load):
        with pytest.raises(surefoot.UsageError, match=next(iter(setting))):
            use(run, **setting)


def test_the_largest_settings_are_stored(project):
    huge = {"steps": 10**400, "seed": 2**63 - 1, "target_return": 1e308, "minutes": 1e308, "checkpoint.keep": 10**30}
    run = surefoot.train(Counter, "run", callback=lambda row: True, **TINY | huge)
    assert json.loads((run.path / "summary.json").read_text())["status"] == "stopped"
    assert surefoot.resume(run, callback=lambda row: True).summary["steps"] == 32
