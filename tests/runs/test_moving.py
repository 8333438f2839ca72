"""A project moves with its runs, and its envs may live in packages."""

import shutil
from pathlib import Path

import pytest

import surefoot
from surefoot.methods.choice import configure
from surefoot.runs.checkpoints import find_checkpoint
from surefoot.sources.settings import plays_as_stored
from tests.projects import ENCODER, ENV, TINY

WRAPPER = "import gymnasium\nclass Same(gymnasium.Wrapper): ...\n"
PACKAGE = {"old/pack/base.py": ENV.format(length=3), "old/pack/task.py": "from .base import Task\n"}


def test_all_that_a_run_names_moves_with_it(project, monkeypatch, tmp_path):
    files = {"env.py": ENV.format(length=3), "nets.py": ENCODER, "wrap.py": WRAPPER, "level.txt": ""}
    project({f"old/{name}": text for name, text in files.items()})
    monkeypatch.chdir("old")
    settings = {"network.encoder": "nets.py:Encoder", "env.wrappers": ["wrap.py:Same", "wrap.Same"], **TINY}
    first = surefoot.train("env.py:Task", "runs/first", **settings)
    surefoot.train(
        "env.py:Task", "runs/a", init_from=first, **settings, **{"env.level": str(Path("level.txt").resolve())}
    )
    monkeypatch.chdir(tmp_path)
    Path("old").rename("new")
    project()
    assert surefoot.load("new/runs/a").act([0.0]) in (0, 1)
    assert surefoot.evaluate("new/runs/a")["return"] == 6
    assert surefoot.train("new/runs/a/config.yaml", "again").summary["status"] == "done"
    assert surefoot.resume("new/runs/a", steps=32).summary["steps"] == 32
    assert "/old/" not in Path("new/runs/a/config.yaml").read_text()
    assert surefoot.evaluate("new/runs/a", checkpoint=0)["return"] == 6


def test_a_copied_project_uses_its_own_files_and_a_run_that_moves_alone_keeps_the_old_ones(project):
    project({"old/env.py": ENV.format(length=3)})
    surefoot.train("old/env.py:Task", "old/runs/a", **TINY)
    shutil.copytree("old", "copy")
    project({"copy/env.py": ENV.format(length=12)})
    assert surefoot.evaluate("copy/runs/a")["length"] == 12
    assert surefoot.evaluate(shutil.move("old/runs/a", "alone"))["length"] == 3


@pytest.mark.parametrize("init", [{}, {"old/pack/__init__.py": ""}], ids=["namespace", "package"])
@pytest.mark.parametrize("source", ["pack/task.py:Task", "pack.task:Task"])
def test_an_env_in_a_package_is_found_from_any_folder(source, init, project, monkeypatch, tmp_path):
    project(PACKAGE | init | {"old/task.yaml": f"source: {source}"})
    surefoot.train("old/task.yaml", "old/runs/from-file", **TINY)
    project()
    monkeypatch.chdir("old")
    surefoot.train(source, "runs/a", **TINY)
    monkeypatch.chdir(tmp_path)
    Path("old").rename("new")
    for run in ("a", "from-file"):
        project()
        assert surefoot.evaluate(f"new/runs/{run}")["return"] == 6


def test_a_package_may_have_the_name_of_an_installed_one(project):
    project({"json/__init__.py": "", "json/base.py": ENV.format(length=2), "json/task.py": "from .base import Task"})
    assert surefoot.evaluate(surefoot.train("json/task.py:Task", "run", **TINY))["length"] == 2


def test_a_resume_takes_a_new_name_for_lost_code_but_not_other_code(project):
    project({"maze.py": ENV.format(length=3), "robot.py": ENV.format(length=2)})
    run = surefoot.train("maze.py:Task", "run", **TINY)
    with pytest.raises(surefoot.UsageError, match="cannot become"):
        surefoot.resume(run, source="robot.py:Task")
    Path("maze.py").rename("labyrinth.py")
    with pytest.raises(surefoot.UsageError, match="cannot become"):
        surefoot.train("robot.py:Task", run, resume=True, **TINY)
    assert surefoot.resume(run, source="labyrinth.py:Task", steps=32).summary["steps"] == 32


def test_a_presets_maps_move_with_the_project(project):
    project({"old/maps/room.map": "type octile\nheight 24\nwidth 24\nmap\n" + ("." * 24 + "\n") * 24})
    run = surefoot.train("pointnav", "old/runs/a", env={"maps": Path("old/maps")}, **TINY, **{"eval.max_steps": 4})
    Path("old").rename("new")
    assert surefoot.evaluate("new/runs/a")["step"] == run.summary["steps"]
    played = find_checkpoint("new/runs/a").record["state"]
    assert plays_as_stored(configure("new/runs/a/config.yaml", {}), played)
