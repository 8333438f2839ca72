"""sweep.json: what a sweep has tried and what came of it, which is all that it needs to go on."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import mean
from typing import Any

from surefoot.errors import UsageError, refuse_newer
from surefoot.guard.files import write_atomically
from surefoot.runs.folder import LEDGER

FORMAT = 1


@dataclass
class Outcome:
    """Of training one seed up to one rung. It has `scores`, or else an `error`."""

    seed: int
    rung: int
    scores: dict[str, float] = field(default_factory=dict)
    incidents: int = 0
    error: str | None = None
    cause: str | None = None
    """Of the numerical fault, if that was the error."""
    cut: float = 0.0
    """The share of the evaluation's episodes that an env fault cut, or whose rewards were far beyond all others."""


@dataclass
class Trial:
    number: int
    settings: dict[str, Any]
    status: str = "running"
    """Or done, pruned, diverged or failed."""
    rung: int = 0
    outcomes: list[Outcome] = field(default_factory=list)

    def folder(self, seed: int) -> str:
        return f"{self.number:03}-seed{seed}"

    def at(self, rung: int) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.rung == rung]

    def scores(self, metric: str, rung: int) -> list[float]:
        return [outcome.scores[metric] for outcome in self.at(rung) if metric in outcome.scores]

    def cut(self, rung: int) -> float:
        return max((outcome.cut for outcome in self.at(rung)), default=0.0)

    def mean(self, metric: str, rung: int) -> float:
        return mean(self.scores(metric, rung))


@dataclass
class Ledger:
    source: str
    words: list[str]
    rungs: list[float]
    """The shares of a run after which it is scored."""
    trials: list[Trial] = field(default_factory=list)

    def has_scored(self, metric: str) -> bool:
        return any(metric in outcome.scores for trial in self.trials for outcome in trial.outcomes)

    @classmethod
    def read(cls, folder: Path) -> "Ledger":
        path = folder / LEDGER
        try:
            stored = json.loads(path.read_bytes())
            refuse_newer(path, stored.pop("format"), FORMAT)
            trials = [each | {"outcomes": [Outcome(**o) for o in each["outcomes"]]} for each in stored.pop("trials")]
            ledger = cls(**stored, trials=[Trial(**each) for each in trials])
            if [trial.number for trial in ledger.trials] != list(range(len(trials))):
                raise ValueError("its trials are not numbered in order")  # A number names a folder.
            return ledger
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError(f"{path} is damaged ({error}). The runs beside it are not affected.") from None

    def write(self, folder: Path) -> None:
        write_atomically(
            folder / LEDGER, [json.dumps({"format": FORMAT, **asdict(self)}, indent=1).encode(), b"\n"], sync=True
        )
