"""Sorts runs into variants, within which only the seed differs, and joins their curves."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.runs.report.reading import Curve, RunRecord

MAX_LABEL_KEYS = 3
_INCIDENTAL = re.compile(r"(seed|threads|steps|minutes|target_return|checkpoint|wandb)(\.|$)")
"""These decide where a curve ends, at most. `schedule_steps` is what changes its shape."""
_PALETTE = ("#2f7de1", "#e8793a", "#1fa88c", "#a05fe0", "#d4a514", "#dd5a9b", "#4cb4d8", "#7f9c2c")


@dataclass
class Variant:
    label: str
    colour: str
    runs: list[RunRecord]

    def curve(self, name: str, points: int) -> Curve | None:
        """The mean and the range: for several runs, over those that got that far; for one, over nearby updates."""
        curves = [run.curves[name] for run in self.runs if name in run.curves]
        if len(curves) < 2:
            return _thinned(curves[0], points) if curves else None
        curves = [_thinned(curve, points) for curve in curves]
        steps = np.unique(np.concatenate([curve.step for curve in curves]))
        steps = steps[np.unique(np.linspace(0, len(steps) - 1, points).round().astype(int))]
        values = np.array([np.interp(steps, curve.step, curve.mean, np.nan, np.nan) for curve in curves])
        return Curve(steps, np.nanmean(values, 0), np.nanmin(values, 0), np.nanmax(values, 0))


def _thinned(curve: Curve, points: int) -> Curve:
    starts = np.arange(0, len(curve.step), max(1, round(len(curve.step) / points)))
    counts = np.diff(starts, append=len(curve.step))
    step, mean = (np.add.reduceat(each, starts) / counts for each in (curve.step, curve.mean))
    return Curve(step, mean, np.minimum.reduceat(curve.low, starts), np.maximum.reduceat(curve.high, starts))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)


def names(runs: list[RunRecord]) -> dict[Path, str]:
    """Each run's path, without the folders that all share."""
    parts = [run.path.resolve().parts for run in runs]
    shared = next((i for i, here in enumerate(zip(*parts, strict=False)) if len(set(here)) > 1), len(parts[0]))
    shared = min(shared, *(len(each) - 1 for each in parts))
    return {run.path: str(Path(*each[shared:])) for run, each in zip(runs, parts, strict=True)}


def _same(one: Any, other: Any) -> bool:
    return one == other or repr(one) == repr(other)  # NaN differs from itself.


def differing(settings: list[dict[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if not all(_same(each.get(key), settings[0].get(key)) for each in settings)]


def _identity(run: RunRecord) -> dict[str, str]:
    """A lambda is stored under a name that ends in random digits."""
    kept = {key: as_text(value) for key, value in run.settings.items() if not _INCIDENTAL.match(key)}
    return {key: re.sub(r"^(python:.*)#[0-9a-f]{8}$", r"\1", text) for key, text in kept.items()}


def variants(runs: list[RunRecord], named: dict[Path, str]) -> list[Variant]:
    members: dict[frozenset[tuple[str, str]], list[RunRecord]] = {}
    for run in runs:
        members.setdefault(frozenset(_identity(run).items()), []).append(run)
    identities, found = [_identity(first) for first, *_ in members.values()], []
    several_sources = "source" in differing(identities)
    for number, (own, these) in enumerate(zip(identities, members.values(), strict=True)):
        keys = differing([each for each in identities if each.get("source") == own.get("source")])
        words = [f"{key}={own.get(key, 'null')}" for key in keys]
        if several_sources or not words:
            words.insert(0, re.split(r"[/\\]", own.get("source", named[these[0].path]))[-1])
        label = " ".join(words) if len(keys) <= MAX_LABEL_KEYS else named[these[0].path]
        colour = _PALETTE[number] if len(members) <= len(_PALETTE) else f"hsl({(215 + 137.5 * number) % 360} 62% 52%)"
        found.append(Variant(label, colour, these))
    return found
