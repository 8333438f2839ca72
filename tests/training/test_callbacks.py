"""The callback, and Weights & Biases."""

import json
import sys
import types

import pytest

import surefoot
from tests.presets import small_run
from tests.processes import finished, sealed
from tests.toys import metrics, summary

SMALL = small_run("cartpole")


def test_a_callback_gets_each_row_and_can_stop_the_run(tmp_path):
    rows = []
    run = surefoot.train("cartpole", tmp_path, callback=lambda row: rows.append(row) or row["update"] == 3, **SMALL)
    assert (run.summary["status"], run.summary["checkpoint"]) == ("stopped", 768)
    assert [{"format": 1} | row for row in rows] == metrics(run)
    assert surefoot.resume(run, steps=1024, quiet=True, callback=rows.append).summary["status"] == "done"
    assert [row["update"] for row in rows] == [1, 2, 3, 4]


def test_an_error_in_a_callback_costs_no_step(tmp_path):
    with pytest.raises(ZeroDivisionError):
        surefoot.train("cartpole", tmp_path, callback=lambda row: 0 / (2 - row["update"]), **SMALL)
    assert (summary(tmp_path)["status"], summary(tmp_path)["checkpoint"]) == ("failed", 512)


@pytest.mark.parametrize("failing", ["init", "log", "finish"])
def test_a_failing_logger_costs_one_warning(failing, tmp_path, monkeypatch, capfd):
    def fail(*_, **__):
        raise ConnectionError("the server has gone")

    fake = types.SimpleNamespace(Settings=dict, init=lambda **_: fake, log=len, finish=list)
    fake.define_metric = lambda *_, **__: None
    setattr(fake, failing, fail)
    monkeypatch.setitem(sys.modules, "wandb", fake)
    run = surefoot.train("cartpole", tmp_path, steps=1024, wandb={"project": "tests"}, **SMALL)
    assert (run.summary["status"], capfd.readouterr().err.count("the server has gone")) == ("done", 1)


def test_without_the_extra_the_message_gives_the_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(surefoot.UsageError, match=r"\[wandb\]"):
        surefoot.train("cartpole", tmp_path, wandb={"project": "tests"})


def test_the_real_library_logs_offline_and_a_resumed_run_keeps_its_id(tmp_path):
    settings = SMALL | {"steps": 512, "wandb": {"project": "tests", "mode": "offline"}}
    code = f"import surefoot; surefoot.resume(surefoot.train('cartpole', 'run', **{settings}), steps=1024)"
    quiet = ["env", "WANDB_ERROR_REPORTING=false", f"HOME={tmp_path}"]
    status, output = finished(*sealed(*quiet, sys.executable, "-c", code), cwd=tmp_path)
    assert (status, "Weights & Biases failed" in output) == (0, False), output
    files = sorted(tmp_path.glob("run/wandb/offline-run-*/*.wandb"))
    assert len({file.name for file in files}) == 1
    logged = b"".join(file.read_bytes() for file in files)
    assert json.dumps(metrics(tmp_path / "run")[-1]["return"]).encode() in logged
