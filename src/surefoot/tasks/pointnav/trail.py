"""The trail: how much time the agent has spent at points around it.

It tells nothing of the map. The goal sensor and the agent's own turns fix its path exactly, so a policy could keep
this count itself; a small one does not learn to, and paces up and down in a dead end.
"""

import math

import numpy as np

from surefoot.tasks.pointnav.agent import HEADING, Arrays, Constants, X, Y

STEPS_PER_CRUMB = 4
CRUMBS = 128
AHEAD, LEFT, FALLOFF = range(3)
PROBES = np.array(
    [(0.0, 0.0, 0.7**-2)]
    + [
        (distance * math.cos(k * math.tau / 8), distance * math.sin(k * math.tau / 8), reach**-2)
        for distance, reach in ((1.0, 0.8), (2.5, 1.5))
        for k in range(8)
    ]
)
"""Metres ahead of the agent, metres to its left, and 1 / the square of the distance within which a crumb counts."""
FURTHEST = max(math.hypot(ahead, left) + falloff**-0.5 for ahead, left, falloff in PROBES.tolist())


def sense_trail(s: Arrays, o: Constants, e: int) -> None:
    """Drop a crumb every few steps, and write the last columns of the observation."""
    x, y, dropped = s.pose[e, X], s.pose[e, Y], s.time[e] // STEPS_PER_CRUMB
    if s.time[e] % STEPS_PER_CRUMB == 0:
        s.crumbs[e, dropped % CRUMBS, X], s.crumbs[e, dropped % CRUMBS, Y] = x, y
    cos, sin = math.cos(s.pose[e, HEADING]), math.sin(s.pose[e, HEADING])
    probes = s.probes.shape[1]
    first = max(s.observation.shape[2] - probes, 0)  # Loops compile to vector instructions if no index can be negative.
    for probe in range(probes):
        s.observation[e, 0, first + probe] = 1.0
    for crumb in range(min(dropped + 1, CRUMBS)):
        dx, dy = s.crumbs[e, crumb, X] - x, s.crumbs[e, crumb, Y] - y
        if dx * dx + dy * dy < FURTHEST**2:
            ahead, left = cos * dx + sin * dy, cos * dy - sin * dx
            for probe in range(probes):
                square = (ahead - s.probes[AHEAD, probe]) ** 2 + (left - s.probes[LEFT, probe]) ** 2
                s.observation[e, 0, first + probe] += max(1 - s.probes[FALLOFF, probe] * square, 0.0)
    for i in range(first, first + probes):  # Read back as float32, whose logarithm is quicker.
        s.observation[e, 0, i] = math.log(s.observation[e, 0, i])
