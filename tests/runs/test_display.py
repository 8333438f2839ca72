from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from surefoot.runs.display import Display, Status
from surefoot.runs.metrics import MetricsLog
from tests.toys import metrics

ROW = {"step": 4096, "seconds": 61.0, "steps_per_second": 67.0, "return": 12.5, "env/[red]score": 3.0}
STATUS = Status(ROW, 0.5, 61.0, {"env": 0.25, "learn": 0.75}, {"bad-reward": 2})


def shown(capsys):
    display = Display("[bold]title")
    display.update(STATUS)
    display.close()
    return capsys.readouterr().out


def test_piped_output_is_plain_lines(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    assert shown(capsys) == "step 4,096  67/s  0:01:01  0:01:01 left  return 12.5  [red]score 3\n"


def test_a_terminal_gets_the_panel_with_names_as_text(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    panel = shown(capsys)
    assert all(part in panel for part in ("[bold]title", "[red]score 3", "learn 75%", "bad-reward x2", "left"))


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
