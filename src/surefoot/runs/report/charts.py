"""The geometry of a chart: its axes, lines, bands and marks, in the pixels of an SVG."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surefoot.runs.report.reading import Curve

LEFT, RIGHT, TOP, BOTTOM = 46, 14, 12, 22
LOG_SPAN = 1e4
"""Positive numbers that lie further apart than this get a logarithmic axis, or one spike would flatten the rest."""
MAX_DOTS, READINGS, MAX_READING_LINES = 30, 24, 8


class Series(NamedTuple):
    label: str
    colour: str
    curve: Curve


class Mark(NamedTuple):
    """Something that happened at a step. `kind` is incident, warning or stage."""

    step: float
    kind: str
    text: str
    link: str = ""


class Line(NamedTuple):
    colour: str
    points: str
    band: str
    dots: list[tuple[float, float]]


@dataclass
class Chart:
    name: str
    width: int
    height: int
    logarithmic: bool
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[Line]
    marks: list[tuple[float, Mark]]
    readings: list[tuple[float, float, str]]
    """The left edge and the width of a strip, and what it says under the pointer."""
    latest: str

    @property
    def box(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom of the area inside the axes."""
        return LEFT, TOP, self.width - RIGHT, self.height - BOTTOM


def short(value: float, digits: int = 4) -> str:
    if 1e3 <= abs(value) < 1e4:
        return f"{value:,.0f}"
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1000 * size:
            return f"{value / size:.{digits}g}{letter}"
    return f"{value + 0.0:.{digits}g}"  # Adding 0 turns -0 into 0.


def ticks(low: float, high: float, most: int, least_gap: float = 0) -> np.ndarray:
    """Up to about `most` round numbers between the two."""
    rough = (high - low) / most
    unit = 10.0 ** math.floor(math.log10(rough))
    gap = max(least_gap, next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= rough))
    return np.arange(math.ceil(low / gap), math.floor(high / gap) + 1) * float(gap)


def _pairs(x: np.ndarray, y: np.ndarray) -> str:
    return " ".join(f"{across:g},{down:g}" for across, down in zip(x.tolist(), y.tolist(), strict=True))


def chart(name: str, series: Sequence[Series], marks: Sequence[Mark], last_step: float, size: tuple[int, int]) -> Chart:
    (width, height), curves = size, [each.curve for each in series]
    low = min(float(curve.low.min()) for curve in curves)
    high = max(float(curve.high.max()) for curve in curves)
    logarithmic = low > 0 and high > LOG_SPAN * low
    if logarithmic:
        low, high = math.log10(low), math.log10(high)
    margin = max(0.06 * (high - low), 0.01 * abs(high)) if high > low else abs(high) / 2 or 1
    margin = max(margin, 1e-300)
    low, high, last_step = low - margin, high + margin, max(last_step, 1)

    def across(steps: np.ndarray | float) -> np.ndarray:
        return np.asarray(np.interp(steps, (0, last_step), (LEFT, width - RIGHT))).round(1)

    def down(values: np.ndarray) -> np.ndarray:
        shares = ((np.log10(values) if logarithmic else values) - low) / (high - low)
        return np.round(height - BOTTOM - shares * (height - BOTTOM - TOP), 1)

    lines = []
    for _, colour, curve in series:
        x, y = across(curve.step), down(curve.mean)
        outline = np.append(x, x[::-1]), down(np.append(curve.low, curve.high[::-1]))
        dots = list(zip(x.tolist(), y.tolist(), strict=True)) if len(x) <= MAX_DOTS else []
        lines.append(Line(colour, _pairs(x, y), _pairs(*outline) if (curve.low < curve.high).any() else "", dots))
    x_ticks, y_ticks = ticks(0, last_step, width // 65, 1), ticks(low, high, height // 34, logarithmic)
    if logarithmic:
        y_ticks = 10.0 ** y_ticks[np.abs(y_ticks) <= sys.float_info.max_10_exp]
    edges = np.linspace(0, last_step, READINGS + 1)
    strip = round((width - LEFT - RIGHT) / READINGS, 1)
    readings = [
        (float(across(start)), strip, _reading(series, start, end)) for start, end in np.c_[edges[:-1], edges[1:]]
    ]
    return Chart(
        name=name,
        width=width,
        height=height,
        logarithmic=logarithmic,
        x_ticks=list(zip(across(x_ticks).tolist(), map(short, x_ticks), strict=True)),
        y_ticks=list(zip(down(y_ticks).tolist(), map(short, y_ticks), strict=True)),
        lines=lines,
        marks=[(float(across(mark.step)), mark) for mark in marks],
        readings=[reading for reading in readings if reading[2]],
        latest=short(curves[0].mean[-1]) if len(curves) == 1 else "",
    )


def _reading(series: Sequence[Series], start: float, end: float) -> str:
    """Each curve's mean between two steps, the highest first."""
    inside = ((each.label, each.curve.mean[(each.curve.step > start) & (each.curve.step <= end)]) for each in series)
    means = sorted(((values.mean(), label) for label, values in inside if len(values)), reverse=True)
    lines = [short(mean) + f"  {label}" * (len(series) > 1) for mean, label in means[:MAX_READING_LINES]]
    return "\n".join([f"steps {short(start, 3)} to {short(end, 3)}", *lines]) if lines else ""
