"""The trail: how much time the agent has spent at points around it.

It tells nothing of the map. The goal sensor and the agent's own turns fix its path exactly, so a policy could keep
this count itself; a small one does not learn to, and paces up and down in a dead end.
"""

import math

import numpy as np

from surefoot.tasks.pointnav.rules import HEADING, Arrays, Constants, X, Y

STEPS_PER_CRUMB = 4
CRUMBS = 128
REACH = 2
PROBES = np.array(
    [(0.0, 0.0, 0.7)]
    + [
        (distance * math.cos(k * math.tau / 8), distance * math.sin(k * math.tau / 8), reach)
        for distance, reach in ((1.0, 0.8), (2.5, 1.5))
        for k in range(8)
    ]
)
"""Metres ahead of the agent, metres to its left, and the distance within which a crumb counts."""


def sense_trail(s: Arrays, o: Constants, e: int) -> None:
    """Drop a crumb every few steps, and write the last columns of the observation."""
    x, y, dropped = s.pose[e, X], s.pose[e, Y], s.time[e] // STEPS_PER_CRUMB
    if s.time[e] % STEPS_PER_CRUMB == 0:
        s.crumbs[e, dropped % CRUMBS, X], s.crumbs[e, dropped % CRUMBS, Y] = x, y
    cos, sin = math.cos(s.pose[e, HEADING]), math.sin(s.pose[e, HEADING])
    probes = s.probes.shape[0]
    first = s.observation.shape[2] - probes
    for probe in range(probes):
        probe_x = x + cos * s.probes[probe, X] - sin * s.probes[probe, Y]
        probe_y = y + sin * s.probes[probe, X] + cos * s.probes[probe, Y]
        falloff, found = 1 / s.probes[probe, REACH] ** 2, 0.0
        for crumb in range(min(dropped + 1, CRUMBS)):
            dx, dy = s.crumbs[e, crumb, X] - probe_x, s.crumbs[e, crumb, Y] - probe_y
            found += max(1 - falloff * (dx * dx + dy * dy), 0.0)
        s.observation[e, 0, first + probe] = 1 + found
    for i in range(first, first + probes):  # Read back as float32, whose logarithm is quicker.
        s.observation[e, 0, i] = math.log(s.observation[e, 0, i])
