"""From rows on disk to curves, variants and axes, on folders that are written here."""

import json

import numpy as np
import pytest

from surefoot.errors import UsageError
from surefoot.guard.incidents import Incident, IncidentLog
from surefoot.runs.report import charts, comparing
from surefoot.runs.report.page import page
from surefoot.runs.report.reading import POINTS, Curve, read_run


def folder(path, returns, **settings):
    path.mkdir(parents=True)
    (path / "config.yaml").write_text(json.dumps({"format": 1, "source": "cartpole", "seed": 0} | settings))
    (path / "summary.json").write_text('{"format": 1, "status": "running", "steps": 0}')
    rows = ({"format": 1, "step": 10 * update, "return": value} for update, value in enumerate(returns, 1))
    (path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_a_long_run_is_thinned_and_keeps_its_one_spike(tmp_path):
    run = read_run(folder(tmp_path / "run", [1e6 if update == 12_345 else 1.0 for update in range(20_000)]))
    curve = run.curves["return"]
    assert POINTS * 0.9 < len(curve.step) <= POINTS
    assert curve.high.max() == 1e6
    assert curve.step[curve.high.argmax()] == pytest.approx(123_450, abs=700)
    assert (curve.low == 1).all()
    assert run.totals["step"] == 200_000


@pytest.mark.parametrize(
    ("change", "damaged"),
    [
        (lambda text: text + b'{"format": 1, "step": 40, "ret', False),
        (lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n"), False),
        (lambda text: text.rstrip(), False),
        (lambda text: b'{"step": 5, "return": NaN}\n{"step": 6, "return": "7"}\n' + text, False),
        (lambda text: text.replace(b"\n", b"\n\0\0\xff\n[1]\n{}\n", 1), True),
    ],
)
def test_the_sound_rows_are_read_whatever_is_around_them(change, damaged, tmp_path):
    file = folder(tmp_path / "run", [1.0, 2, 3.5]) / "metrics.jsonl"
    file.write_bytes(change(file.read_bytes()))
    run = read_run(file.parent)
    assert run.curves["return"].mean.tolist() == [1, 2, 3.5]
    assert run.notes == ["Lines of metrics.jsonl that are damaged, and were left out: 3."] * damaged


@pytest.mark.parametrize("name", ["config.yaml", "summary.json", "metrics.jsonl", "incidents/0001/incident.json"])
def test_a_file_from_a_newer_version_is_refused(name, tmp_path):
    path = folder(tmp_path / "run", [1.0])
    IncidentLog(path).record(Incident("unknown", "Something."))
    (path / name).write_text((path / name).read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(UsageError, match=r"has format 2.*Upgrade"):
        read_run(path)


@pytest.mark.parametrize(
    "name", ["config.yaml", "summary.json", "incidents/0001/incident.json", "incidents/0001/tensors.safetensors"]
)
def test_a_damaged_file_is_named_and_the_rest_is_shown(name, tmp_path):
    path = folder(tmp_path / "run", [1.0])
    IncidentLog(path).record(Incident("unknown", "Something.", tensors={"x": np.ones(3)}))
    (path / name).write_text("{")
    html = page([read_run(path)], None)
    assert name.rpartition("/")[2] in html.partition('class="note">')[2].partition("</p>")[0]
    assert 'data-metric="return"' in html


def test_an_incidents_tensors_are_told_in_words(tmp_path):
    IncidentLog(tmp_path).record(Incident("unknown", "", tensors={"x": np.array([[-1, 2.5, np.nan, np.inf]])}))
    assert read_run(tmp_path).findings[0].tensors == {"x": "float64[1, 4], from -1 to 2.5, 1 NaN, 1 infinite"}


def test_seeds_share_a_band_and_other_settings_get_lines_of_their_own(tmp_path):
    runs = [
        read_run(folder(tmp_path / "a" / "run", [0.0, 2.0, 4.0], algorithm={"gamma": 0.9})),
        read_run(folder(tmp_path / "b" / "run", [2.0, 6.0], algorithm={"gamma": 0.9}, seed=1, steps=20)),
        read_run(folder(tmp_path / "c", [9.0], algorithm={"gamma": 0.5})),
    ]
    named = comparing.names(runs)
    assert [name.replace("\\", "/") for name in named.values()] == ["a/run", "b/run", "c"]
    both, single = comparing.variants(runs, named)
    assert (both.label, single.label) == ("algorithm.gamma=0.9", "algorithm.gamma=0.5")
    assert np.array(both.curve("return", 100)).tolist() == [[10, 20, 30], [1, 4, 4], [0, 2, 4], [2, 6, 4]]


@pytest.mark.parametrize(
    "values",
    [[0], [5, 5], [-3, 7], [1e-12, 1e30], [-1e300, 1e300], [1e-320, 1e300], [0, 5e-324], [1, 1 + 1e-15], [-1e-9, 0]],
)
def test_any_curve_lies_inside_axes_whose_labels_differ(values):
    y = np.array(values, float)
    drawn = charts.chart("x", [charts.Series("", "", Curve(np.arange(len(y)) + 1.0, y, y, y))], [], 2, (340, 170))
    left, top, right, bottom = drawn.box
    assert all(left <= x <= right and top <= y <= bottom for x, y in drawn.lines[0].dots)
    assert all(top <= y <= bottom for y, _ in drawn.y_ticks)
    assert 0 < len(drawn.y_ticks) == len({label for _, label in drawn.y_ticks})
