"""Puts the report together. All text goes through Jinja's escaping, and the page holds no script."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from surefoot import __version__
from surefoot.config.schema import Config
from surefoot.config.secrets import scrubbed
from surefoot.guard.causes import CAUSES, WARNINGS
from surefoot.runs.display import clock, count, is_rating, number, printable
from surefoot.runs.report import charts, comparing
from surefoot.runs.report.charts import Mark, Series
from surefoot.runs.report.comparing import Variant
from surefoot.runs.report.reading import POINTS, Finding, RunRecord, dotted, is_number

LARGE, SMALL = (640, 360), (340, 170)
MAX_CHARTS, MAX_MARKS, MAX_EVIDENCE, MAX_TEXT = 120, 100, 200, 500
PAGE_POINTS, MIN_POINTS = 120_000, 12
"""All curves together have about this many, which bounds the file's size."""
TIME_PARTS = {
    "env": "the env",
    "policy": "choosing actions",
    "learn": "learning",
    "eval": "evaluating",
    "record": "recording",
}
_SCORES, _THE_RUN = "Scores", "The run"


@dataclass
class Video:
    """Of one run: a GIF, a transcript, or the reason why there is neither."""

    run: Path
    gif: bytes = b""
    text: str = ""
    excuse: str = ""


def _section(name: str) -> str:
    owner, slash, metric = name.partition("/")
    if owner == "agents" and "/" in metric:  # A group or a policy whose name is one of our headings.
        owner, _, metric = name.rpartition("/")
    if name in ("return", "length") or owner in ("env", "eval", "match") or metric == "return" or is_rating(name):
        return _SCORES
    return owner if slash else _THE_RUN


def _charted(names: list[str]) -> list[str]:
    """However many figures an env gives of its own, they do not crowd out ours."""

    def is_the_envs(name: str) -> bool:
        return name.startswith(("env/", "eval/")) and name not in ("eval/return", "eval/length")

    chosen = set(sorted(names, key=is_the_envs)[:MAX_CHARTS])
    return [name for name in names if name in chosen]


def _headline(names: list[str], runs: list[RunRecord]) -> str | None:
    """The return against oneself says nothing of strength, so a rating comes first if all the runs have one."""
    ratings = [name for name in names if is_rating(name) and all(name in run.curves for run in runs)]
    return next((name for name in (*ratings, "return", *names) if name in names), None)


def _marks(runs: list[RunRecord], findings: list[tuple[RunRecord, Finding]], named: dict[Path, str]) -> Iterator[Mark]:
    def where(run: RunRecord) -> str:
        return f" in {named[run.path]}" * (len(runs) > 1)

    for index, (run, finding) in enumerate(findings, 1):
        incident = finding.incident
        if run.trained and is_number(step := incident.evidence.get("step")):
            yield Mark(step, "incident", f"{incident.cause} {incident.when}{where(run)}", f"#incident-{index}")
    for run in runs:
        for warning, steps in run.warnings.items():
            yield Mark(steps[0], "warning", f"{warning} at step {steps[0]:,}{where(run)}", "#warnings")
    if len(runs) == 1:
        for stage, step in list(runs[0].stages.items())[1:]:
            yield Mark(step, "stage", f"{stage} from step {step:,}")


def _curves(runs: list[RunRecord], variants: list[Variant], marks: list[Mark]) -> dict[str, Any]:
    """The headline, and for each section its charts and the metrics that never changed."""
    recorded = dict.fromkeys(name for run in runs for name in run.curves)
    names = sorted(recorded, key=lambda name: _section(name) != _SCORES)
    charted = _charted(names)
    headline = _headline(charted, runs)
    last_step = max([*(run.totals.get("step", 0) for run in runs), *(mark.step for mark in marks)], default=0)
    points = max(MIN_POINTS, min(POINTS // 2, PAGE_POINTS // max(1, len(charted) * len(variants))))
    result: dict[str, Any] = {"left_out": len(names) - len(charted), "sections": {}}
    for name in charted:
        curves = ((each, each.curve(name, POINTS if name == headline else points)) for each in variants)
        series = [Series(each.label, each.colour, curve) for each, curve in curves if curve]
        if name == headline:
            result["headline"] = charts.chart(name, series, marks, last_step, LARGE)
            continue
        drawn, constant = result["sections"].setdefault(_section(name), ([], {}))
        values = {float(value) for each in series for value in (each.curve.low.min(), each.curve.high.max())}
        if len(values) == 1 and _section(name) != _SCORES:
            constant[name] = values.pop()
        else:
            drawn.append(charts.chart(name, series, marks, last_step, SMALL))
    result["sections"] = dict(sorted(result["sections"].items(), key=lambda item: item[0] == _THE_RUN))
    return result


def _time_shares(run: RunRecord) -> dict[str, float]:
    shares = run.summary.get("time_shares")
    return {part: shares[part] for part in TIME_PARTS if isinstance(shares, dict) and is_number(shares.get(part))}


def _brief(value: Any) -> str:
    text = f"{value:.6g}" if isinstance(value, float) else comparing.as_text(value)
    return text if len(text) <= MAX_TEXT else f"{text[:MAX_TEXT]}..."


def _filters() -> dict[str, Any]:
    def if_number(show: Any) -> Any:
        return lambda value: show(value) if is_number(value) else "\N{EN DASH}"

    return {
        "number": if_number(number),
        "count": if_number(count),
        "clock": if_number(lambda seconds: clock(seconds) if 10 <= seconds < 1e12 else f"{seconds:.2g} s"),
        "brief": _brief,
        "leaves": lambda tree: list(dotted(tree))[:MAX_EVIDENCE],
        "time_shares": _time_shares,
        "base64": lambda content: base64.b64encode(content).decode(),
    }


def page(records: list[RunRecord], video: Video | None) -> str:
    named, runs = comparing.names(records), [run for run in records if run.trained]
    variants, findings = comparing.variants(runs, named), [(run, each) for run in records for each in run.findings]
    marks = list(_marks(runs, findings, named))[:MAX_MARKS]
    differing = comparing.differing([run.settings for run in runs])
    if video:
        secrets = {secret for run in records for secret in run.secrets}
        video = replace(video, text=scrubbed(video.text, secrets), excuse=scrubbed(video.excuse, secrets))
    engine = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    engine.filters |= _filters()
    here = resources.files("surefoot.runs.report")
    html = engine.from_string(here.joinpath("page.html").read_text("utf-8")).render(
        style=here.joinpath("page.css").read_text("utf-8"),
        version=__version__,
        records=records,
        runs=runs,
        named=named,
        variants=variants,
        findings=findings,
        marked={mark.kind for mark in marks},
        video=video,
        differing=differing,
        shared={key: value for key, value in runs[0].settings.items() if key not in differing} if runs else {},
        defaults=dict(dotted(Config(source="").model_dump(mode="json"))),
        causes=CAUSES | WARNINGS,
        time_parts=TIME_PARTS,
        **_curves(runs, variants, marks),
    )
    return printable(html)
