import math

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from surefoot.runs.display import Display, Status
from surefoot.runs.metrics import MetricsLog
from tests.toys import metrics

ROW = {"step": 4096, "seconds": 61.0, "steps_per_second": 67.0, "return": 12.5, "env/[red]score": 3.0}
STATUS = Status(ROW, 0.5, 61.0, {"env": 0.25, "learn": 0.75}, {"bad-reward": 2})


def show_on(monkeypatch, terminal):
    monkeypatch.setattr("rich.console.Console.is_terminal", terminal)
    monkeypatch.setenv("TERM", "xterm")


def shown(capsys, *statuses):
    display = Display("[bold]title")
    for status in statuses or [STATUS]:
        display.update(status, last=True)
    display.close()
    return capsys.readouterr().out


def test_piped_output_is_plain_lines(capsys, monkeypatch):
    show_on(monkeypatch, terminal=False)
    assert shown(capsys) == "step 4,096  67/s  0:01:01  0:01:01 left  return 12.5  [red]score 3\n"


def test_a_terminal_gets_the_panel_with_names_as_text(capsys, monkeypatch):
    show_on(monkeypatch, terminal=True)
    panel = shown(capsys)
    assert all(part in panel for part in ("[bold]title", "[red]score 3", "learn 75%", "bad-reward x2", "left"))


@pytest.fixture(params=[False, True], ids=["lines", "panel"])
def either_way(request, monkeypatch):
    show_on(monkeypatch, request.param)
    monkeypatch.setenv("COLUMNS", "300")


def test_an_envs_figures_never_take_the_place_of_ours(capsys, either_way):
    theirs = {f"env/{name}": 77 for name in ("return", "eval/return", "entropy", "a/elo", *"abcdefgh")}
    text = shown(capsys, Status(theirs | ROW | {"eval/return": 5, "eval/entropy": 1}, None, None, {}))
    assert "entropy 1" not in text
    assert "return 12.5  eval/return 5  env/return 77  env/eval/return 77  env/entropy 77  env/a/elo 77  a 77" in text


def test_a_policy_may_have_the_name_of_a_line_of_the_panel(capsys, monkeypatch):
    show_on(monkeypatch, terminal=True)
    losses = {f"{policy}/{name}": 0.5 for policy in ("progress", "a/b") for name in ("entropy", "learning_rate")}
    panel = shown(capsys, Status(ROW | losses, None, None, {}))
    assert ("step 4,096" in panel, "policy progress" in panel, panel.count("entropy 0.5") >= 2) == (True, True, True)


def test_escapes_are_spelt_out_and_any_number_is_shown(capsys, either_way):
    rows = (ROW | {"return": value, "env/\x1b]0;x\x07\n\udc80": 1} for value in (math.nan, -1.7e308, 1.7e308))
    text = shown(capsys, *(Status(row, 1e-300, 1e300, {}) for row in rows))
    assert "over 100 years left" in text
    assert r"return 1.7e+308  [red]score 3  \x1b]0;x\x07\n\udc80 1" in text


def test_metrics_reach_both_files_and_a_resume_drops_the_rows_it_will_redo(tmp_path):
    log = MetricsLog(tmp_path, 0, 0)
    log.write({"step": 1, "return": 1.0, "kl": float("nan")})
    size = log.size
    log.write({"step": 2, "return": 99.0, "eval/return": 0.0})
    log.close()
    log = MetricsLog(tmp_path, size, 1)
    log.write({"step": 2, "return": 2.0})
    log.close()
    assert metrics(tmp_path) == [{"format": 1, "step": 1, "return": 1}, {"format": 1, "step": 2, "return": 2}]
    events = EventAccumulator(str(tmp_path)).Reload().Scalars("return")
    assert [(event.step, event.value) for event in events] == [(1, 1), (2, 2)]
