"""Generated buildings: the flat task's rooms and doors, with walls, ceilings, stairwells and furniture."""

import numpy as np

from surefoot.tasks.pointnav import floor_plans
from surefoot.tasks.pointnav.floor_plans import Random
from surefoot.tasks.pointnav3d.generation.furniture import Area, Furnisher
from surefoot.tasks.pointnav3d.generation.shapes import Shapes

DOOR_HEIGHT = 2.05
DOOR_CLEARANCE = 0.5
"""Metres that are kept free of furniture on each side of a door."""


def generate(rng: Random) -> np.ndarray:
    """[T, 3, 3] triangles in metres, with z up."""
    style, _, rooms, wall = floor_plans.lay_out(rng)
    height = rng.uniform(2.4, 3.2) if rng.random() < 0.8 else rng.uniform(3.2, 8)
    has_ceiling = rng.random() < 0.75
    clutter = rng.uniform(0.3, 1.3) ** 2 if rng.random() < 0.9 else 0.0
    shapes, doorways = Shapes(), []
    openings = list(floor_plans.doors(rooms, wall, rng.uniform(*style.extra_doors), rng))
    for centre, extent in openings:
        across = 0 if any(np.isclose(centre[0], room.low[0]) for room in rooms) else 1
        half = np.where(np.arange(2) == across, wall, extent) / 2
        doorways.append((across, Area(centre - half, centre + half)))
        _doorway(shapes, *doorways[-1])
    kept_free = [door.grown(DOOR_CLEARANCE * (np.arange(2) == across)) for across, door in doorways]
    for room in rooms:
        inside = Area(room.low + wall / 2, room.high - wall / 2)
        furnisher = Furnisher(shapes, inside, kept_free, rng)
        _floor(shapes, inside, furnisher.stairwell() if not room.corridor and rng.random() < 0.08 else None, rng)
        _walls(shapes, inside, doorways, height)
        if has_ceiling:
            shapes.level(inside.low, inside.high, height)
        furnisher.furnish(clutter, room.corridor)
    return shapes.triangles()


def _doorway(shapes: Shapes, across: int, door: Area) -> None:
    for z in (0.0, DOOR_HEIGHT):
        shapes.level(door.low, door.high, z)
    for corner in door:
        shapes.upright(1 - across, corner[1 - across], door.low[across], door.high[across], 0.0, DOOR_HEIGHT)


def _walls(shapes: Shapes, inside: Area, doorways: list[tuple[int, Area]], height: float) -> None:
    for across in range(2):
        along = 1 - across
        for at in (inside.low[across], inside.high[across]):
            touching = (door for axis, door in doorways if axis == across and door.overlaps(inside.grown(1e-6)))
            gaps = [
                (d.low[along], d.high[along]) for d in touching if d.low[across] - 1e-6 < at < d.high[across] + 1e-6
            ]
            start = inside.low[along]
            for low, high in sorted(gaps):
                shapes.upright(across, at, start, low, 0.0, height)
                shapes.upright(across, at, low, high, DOOR_HEIGHT, height)
                start = high
            shapes.upright(across, at, start, inside.high[along], 0.0, height)


def _floor(shapes: Shapes, inside: Area, well: Area | None, rng: Random) -> None:
    if well is None:
        shapes.level(inside.low, inside.high, 0.0)
        return
    shapes.level(inside.low, (well.low[0], inside.high[1]), 0.0)
    shapes.level((well.high[0], inside.low[1]), inside.high, 0.0)
    shapes.level((well.low[0], inside.low[1]), (well.high[0], well.low[1]), 0.0)
    shapes.level((well.low[0], well.high[1]), (well.high[0], inside.high[1]), 0.0)
    bottom = -rng.uniform(0.3, 0.9)
    shapes.level(well.low, well.high, bottom)
    for across in range(2):
        for corner in well:
            shapes.upright(across, corner[across], well.low[1 - across], well.high[1 - across], bottom, 0.0)
