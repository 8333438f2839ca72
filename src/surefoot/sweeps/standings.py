"""The end of a sweep: its trials in order, as data and as a table, and the best settings as a file."""

import json
import sys
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from surefoot.config.secrets import masked
from surefoot.guard.files import write_atomically
from surefoot.runs import stored, trust
from surefoot.runs.display import number, printable
from surefoot.runs.folder import BEST, CONFIG
from surefoot.runs.origin import Origin
from surefoot.sweeps.ledger import Ledger, Trial
from surefoot.sweeps.search import Goal

_ORDER = ("done", "pruned", "diverged", "failed")


def _deviation(scores: list[float]) -> float:
    """In units of the largest score, whose square may overflow."""
    unit = max(map(abs, scores)) or 1.0
    return min(stdev(score / unit for score in scores) * unit, sys.float_info.max)


def _standing(trial: Trial, folder: Path, ledger: Ledger, metric: str) -> dict[str, Any]:
    last, scores = sorted(trial.at(trial.rung), key=lambda each: each.seed), trial.scores(metric, trial.rung)
    return {
        "trial": trial.number,
        "settings": trial.settings,
        "status": trial.status,
        "share_trained": ledger.rungs[trial.rung],
        "mean": mean(scores) if scores else None,
        "deviation": _deviation(scores) if len(scores) > 1 else None,
        "cut_share": trial.cut(trial.rung),
        "runs": [
            {"path": str(folder / trial.folder(each.seed)), "seed": each.seed, "score": each.scores.get(metric)}
            | {"incidents": each.incidents, "cause": each.cause, "error": each.error}
            for each in last
        ],
    }


def standings(folder: Path, ledger: Ledger, goal: Goal) -> list[dict[str, Any]]:
    """The best first. Settings under which even one seed diverged come after all that are sound.

    Among those that came as far, a score that cut episodes may have flattered comes after those that have none.
    """

    def place(row: dict[str, Any]) -> tuple[int, float, float, float]:
        trial, score = ledger.trials[row["trial"]], (row["mean"] or 0) * (1 if goal.minimize else -1)
        return _ORDER.index(row["status"]), -row["share_trained"], goal.doubt(trial, trial.rung), score

    return sorted((_standing(trial, folder, ledger, goal.metric) for trial in ledger.trials), key=place)


def write_best(folder: Path, best: dict[str, Any], metric: str, keep_threads: bool) -> Path:
    """The whole settings of the best trial's first run, so that the file does not depend on its source's."""
    run = stored.read_settings(Path(best["runs"][0]["path"], CONFIG))
    settings = run.values | ({} if keep_threads else {"threads": None})
    head = [f"Trial {best['trial']}, with a mean {metric} of {number(best['mean'])}."]
    head += [f"  {key}={json.dumps(value)}" for key, value in masked(best["settings"]).items()]
    heading = "".join(f"# {ascii(line)[1:-1]}\n" for line in head)
    signed = trust.grant().everything or not run.unsigned(settings.get("source"))
    origin = Origin.of(settings, folder, heading, signed)
    write_atomically(folder / BEST, [origin.settings.encode()])
    origin.write(folder)
    return folder / BEST


def _verdict(row: dict[str, Any]) -> str:
    runs = row["runs"]
    if row["status"] == "pruned":
        return f"pruned at {row['share_trained']:.0%}"
    if row["status"] == "done":
        return f"faults cut {row['cut_share']:.0%} of the episodes" if row["cut_share"] else ""
    reasons = dict.fromkeys(run["cause"] or run["error"].splitlines()[0] for run in runs if run["error"])
    share = f" in {sum(bool(run['error']) for run in runs)} of {len(runs)} seeds" if len(runs) > 1 else ""
    return f"{row['status']}{share}: {', '.join(reasons)}"


def _cells(row: dict[str, Any], metric: str) -> list[tuple[str, str]]:
    """A heading and a text for each column. A metric may have the name of another column."""
    scores = [run["score"] for run in row["runs"] if run["score"] is not None]
    return [
        ("trial", str(row["trial"])),
        *((key, x if isinstance(x, str) else json.dumps(x)) for key, x in row["settings"].items()),
        (metric, number(row["mean"]) if scores else ""),
        ("deviation", number(row["deviation"]) if len(scores) > 1 else ""),
        ("over seeds", f"{number(min(scores))} to {number(max(scores))}" if len(scores) > 1 else ""),
        ("incidents", str(sum(run["incidents"] for run in row["runs"]) or "")),
        ("", _verdict(row)),
    ]


def table(rows: list[dict[str, Any]], metric: str) -> str:
    cells = zip(*(_cells(row, metric) for row in rows), strict=True)
    texts = ([column[0][0], *(text for _, text in column)] for column in cells)
    columns = [list(map(printable, column)) for column in texts if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True))
