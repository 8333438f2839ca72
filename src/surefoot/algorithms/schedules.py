"""Coefficients that follow a run's progress."""

import math
from typing import NamedTuple

import numpy as np


class Position(NamedTuple):
    """Where a run stands in its schedules."""

    step: int
    horizon: float = math.inf
    """The step at which the run is expected to end."""


def scheduled(setting: float | list[tuple[int, float]], step: int, horizon: float, left: float = 1.0) -> float:
    """A list of (step, value) points, read at `step`; or a number that falls in a line to `left` of itself."""
    if isinstance(setting, list):
        return float(np.interp(float(step), [float(at) for at, _ in setting], [value for _, value in setting]))
    return setting * (1 - (1 - left) * min(step / horizon, 1.0))
