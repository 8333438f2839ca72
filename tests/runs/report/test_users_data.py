"""Users' secrets, names and numbers in a report."""

import json

import pytest

from surefoot.guard.incidents import Incident, IncidentLog
from surefoot.runs.report.page import MAX_CHARTS, Video, page
from surefoot.runs.report.reading import read_run


def folder(path, rows=({"return": 1.0},), summary=None, **env):
    path.mkdir()
    (path / "config.yaml").write_text(json.dumps({"format": 1, "source": "cartpole", "seed": 0, "env": env}))
    (path / "summary.json").write_text(json.dumps({"format": 1, "status": "done"} | (summary or {})))
    lines = (json.dumps({"format": 1, "step": step} | row) + "\n" for step, row in enumerate(rows, 1))
    (path / "metrics.jsonl").write_text("".join(lines))
    return path


def test_no_secret_is_shown_in_settings_labels_errors_incidents_or_the_video(tmp_path, monkeypatch):
    monkeypatch.setenv("SIM_LOGIN", "hush-variable")
    runs = []
    for name in "ab":
        said = f"refused hush-{name} and hush-variable at db://ann:hush-url@host"
        options = {"api_key": f"hush-{name}", "url": f"db://{name}:hush-too@host", "password": "${env:SIM_LOGIN}"}
        runs.append(folder(tmp_path / name, summary={"error": said}, max_tokens=512, **options))
        evidence = {"info": {"token": "hush-info"}, "traceback": [said]}
        incident = Incident("bad-reward", said, path=[said], source="f(token='hush-code')", evidence=evidence)
        IncidentLog(runs[-1]).record(incident)
    html = page([read_run(run) for run in runs], Video(runs[0], excuse="no login with hush-a"))
    assert "hush" not in html
    assert all(kept in html for kept in ("db://b:***@host", "${env:SIM_LOGIN}", "512", "refused *** and ***"))


def test_an_envs_figures_neither_pass_for_ours_nor_crowd_them_out(tmp_path):
    theirs = {f"env/{index}": index for index in range(MAX_CHARTS)} | {"env/elo": 1500, "eval/elo": 9}
    ours = [{"return": value, "eval/return": value, "agent/entropy": value} for value in (1.0, 2.0)]
    run = read_run(folder(tmp_path / "run", [theirs | row for row in ours]))
    html = page([run], None)
    assert run.rating is None
    assert html.partition('data-metric="')[2].startswith('return"')
    assert all(f'data-metric="{name}"' in html for name in ours[0])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [(1e-300, 1e300), (-1e300, 1e300), (1e-323, 1e-323), (10**30, 10**400)])
def test_any_number_and_any_name_can_be_shown(tmp_path, values):
    rows = [
        {"step": 10**30 + step, "seconds": value, "return": value, "env/\x1b[2J\0\udc80": 1}
        for step, value in enumerate(values)
    ]
    html = page([read_run(folder(tmp_path / "run", rows, {"return": values[1]}, size=values[1]))], None)
    assert ("\\x1b[2J\\x00" in html, "\x1b" in html, 'data-metric="return"' in html) == (True, False, True)


def test_a_summary_that_is_too_deep_is_left_out(tmp_path):
    (folder(tmp_path / "run") / "summary.json").write_text('{"a": ' + "[" * 100_000)
    assert read_run(tmp_path / "run").notes == ["summary.json is damaged, and was left out."]
