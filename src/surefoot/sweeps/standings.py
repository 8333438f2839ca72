"""The end of a sweep: its trials in order, as data and as a table, and the best settings as a file."""

import json
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from surefoot.config.text import read_yaml, to_yaml
from surefoot.guard.files import write_atomically
from surefoot.runs.display import number
from surefoot.runs.folder import CONFIG
from surefoot.sweeps.ledger import Ledger, Trial
from surefoot.sweeps.search import Goal

BEST = "best.yaml"
_ORDER = ("done", "pruned", "diverged", "failed")


def _standing(trial: Trial, folder: Path, ledger: Ledger, metric: str) -> dict[str, Any]:
    last, scores = sorted(trial.at(trial.rung), key=lambda each: each.seed), trial.scores(metric, trial.rung)
    return {
        "trial": trial.number,
        "settings": trial.settings,
        "status": trial.status,
        "share_trained": ledger.rungs[trial.rung],
        "mean": fmean(scores) if scores else None,
        "deviation": stdev(scores) if len(scores) > 1 else None,
        "runs": [
            {"path": str(folder / trial.folder(each.seed)), "seed": each.seed, "score": each.scores.get(metric)}
            | {"incidents": each.incidents, "cause": each.cause, "error": each.error}
            for each in last
        ],
    }


def standings(folder: Path, ledger: Ledger, goal: Goal) -> list[dict[str, Any]]:
    """The best first. Settings under which even one seed diverged come after all that are sound."""

    def place(row: dict[str, Any]) -> tuple[int, float, float]:
        return _ORDER.index(row["status"]), -row["share_trained"], (row["mean"] or 0) * (1 if goal.minimize else -1)

    return sorted((_standing(trial, folder, ledger, goal.metric) for trial in ledger.trials), key=place)


def write_best(folder: Path, best: dict[str, Any], metric: str, keep_threads: bool) -> Path:
    """The whole settings of the best trial's first run, so that the file does not depend on its source's."""
    settings = read_yaml(Path(best["runs"][0]["path"], CONFIG)) | ({} if keep_threads else {"threads": None})
    head = [f"Trial {best['trial']}, with a mean {metric} of {number(best['mean'])}."]
    head += [f"  {key}={json.dumps(value)}" for key, value in best["settings"].items()]
    write_atomically(folder / BEST, ["".join(f"# {line}\n" for line in head).encode(), to_yaml(settings).encode()])
    return folder / BEST


def _verdict(row: dict[str, Any]) -> str:
    runs = row["runs"]
    if row["status"] == "pruned":
        return f"pruned at {row['share_trained']:.0%}"
    if row["status"] == "done":
        return ""
    reasons = dict.fromkeys(run["cause"] or run["error"].splitlines()[0] for run in runs if run["error"])
    share = f" in {sum(bool(run['error']) for run in runs)} of {len(runs)} seeds" if len(runs) > 1 else ""
    return f"{row['status']}{share}: {', '.join(reasons)}"


def _cells(row: dict[str, Any], metric: str) -> dict[str, str]:
    scores = [run["score"] for run in row["runs"] if run["score"] is not None]
    return {
        "trial": str(row["trial"]),
        **{key: x if isinstance(x, str) else json.dumps(x) for key, x in row["settings"].items()},
        metric: number(row["mean"]) if scores else "",
        "deviation": number(row["deviation"]) if len(scores) > 1 else "",
        "over seeds": f"{number(min(scores))} to {number(max(scores))}" if len(scores) > 1 else "",
        "incidents": str(sum(run["incidents"] for run in row["runs"]) or ""),
        "": _verdict(row),
    }


def table(rows: list[dict[str, Any]], metric: str) -> str:
    cells = [_cells(row, metric) for row in rows]
    columns = [[name, *(row[name] for row in cells)] for name in cells[0] if any(row[name] for row in cells)]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True))
