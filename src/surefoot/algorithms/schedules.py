"""Coefficients that follow the step count, never the clock."""

import numpy as np


def scheduled(setting: float | list[tuple[int, float]], step: int, horizon: int, left: float = 1.0) -> float:
    """A list of (step, value) points, read at `step`; or a number that falls in a line to `left` of itself."""
    points = setting if isinstance(setting, list) else [(0, setting), (horizon, setting * left)]
    return float(np.interp(step, [at for at, _ in points], [value for _, value in points]))
