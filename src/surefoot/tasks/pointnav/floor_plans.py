"""Generated floor plans: flats, offices and halls, furnished, at any angle and resolution, and as a laser maps them."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from surefoot.tasks.pointnav import grids
from surefoot.tasks.pointnav.maps import FloorPlan

CELL_SIZES = (0.03, 0.05, 0.05, 0.05, 0.075, 0.1, 0.1, 0.1)
MIN_DOOR = 0.55
Random = np.random.Generator


class Style(NamedTuple):
    """Ranges, in metres, from which each plan draws its own values."""

    side: tuple[float, float]
    largest_room: tuple[float, float]
    corridors: int
    """How many levels of the subdivision are cut by a corridor, not by a wall."""
    extra_doors: tuple[float, float]
    """The chance of a door that the plan does not need in order to be connected."""


STYLES = {
    "flat": Style(side=(7, 15), largest_room=(4.5, 8), corridors=0, extra_doors=(0.3, 0.9)),
    "house": Style(side=(9, 17), largest_room=(4.5, 8), corridors=1, extra_doors=(0.1, 0.6)),
    "office": Style(side=(13, 24), largest_room=(5, 10), corridors=2, extra_doors=(0.0, 0.5)),
    "hall": Style(side=(10, 24), largest_room=(11, 24), corridors=0, extra_doors=(0.5, 1.0)),
}


class Room(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    corridor: bool = False


def lay_out(rng: Random) -> tuple[Style, np.ndarray, list[Room], float]:
    """A building's style, its size [2], its rooms, and the thickness of its walls."""
    style = list(STYLES.values())[rng.integers(len(STYLES))]
    size = rng.uniform(*style.side, 2)
    rooms = list(_subdivide(Room(np.zeros(2), size), style.corridors, rng.uniform(*style.largest_room), rng))
    if len(rooms) > 3:  # An outline that is no rectangle.
        rooms = [room for room in rooms if room.corridor or (room.low > 0).any() or rng.random() < 0.5]
    wall = rng.uniform(0.12, 0.3) if rng.random() < 0.85 else rng.uniform(0.3, 0.7)
    return style, size, rooms, wall


def generate(name: str, rng: Random) -> FloorPlan:
    style, size, rooms, wall = lay_out(rng)
    canvas = Canvas(size, rng.uniform(0, math.tau) if rng.random() < 0.6 else 0.0, float(rng.choice(CELL_SIZES)))
    clutter = rng.uniform(0, 1.3) ** 2 if rng.random() < 0.85 else 0.0
    for room in rooms:
        canvas.box((room.low + room.high) / 2, room.high - room.low - wall, free=True)
    for room in rooms:
        _furnish(canvas, room, clutter, rng)
    for centre, extent in doors(rooms, wall, rng.uniform(*style.extra_doors), rng):
        canvas.box(centre, extent, free=True)
    free = canvas.free()
    if rng.random() < 0.5:
        free = _as_scanned(free, canvas.cell_size, rng)
    return FloorPlan(name, free, canvas.cell_size)


class Canvas:
    """Draws a building that is turned by `angle` on a grid of wall."""

    def __init__(self, size: np.ndarray, angle: float, cell_size: float) -> None:
        self.cell_size = cell_size
        self.middle = complex(*size) / 2
        self.turn = complex(math.cos(angle), math.sin(angle)) / cell_size
        self.side = int(math.hypot(*size) / cell_size) + 8
        self.image = Image.new("1", (self.side, self.side))
        self.draw = ImageDraw.Draw(self.image)

    def box(self, centre: np.ndarray, extent: np.ndarray, angle: float = 0.0, *, free: bool = False) -> None:
        x, y = np.maximum(extent - self.cell_size, 0) / 2  # Pillow also fills the cells that the outline touches.
        self._polygon(centre, [complex(x, y), complex(-x, y), complex(-x, -y), complex(x, -y)], angle, free)

    def disc(self, centre: np.ndarray, radius: float) -> None:
        self._polygon(centre, [radius * 1j ** (k / 3) for k in range(12)], 0.0, free=False)

    def _polygon(self, centre: np.ndarray, outline: list[complex], angle: float, free: bool) -> None:
        offset, turn = complex(*centre) - self.middle, complex(math.cos(angle), math.sin(angle))
        points = [(offset + point * turn) * self.turn + (1 + 1j) * self.side / 2 for point in outline]
        self.draw.polygon([(point.real, point.imag) for point in points], fill=int(free))

    def free(self) -> np.ndarray:
        return np.pad(np.asarray(self.image)[1:-1, 1:-1] != 0, 1)


def _subdivide(room: Room, corridors: int, largest: float, rng: Random) -> Iterator[Room]:
    extent = room.high - room.low
    # Corridors run along the building and then across it; walls halve the longer side.
    axis = int(extent.argmin() if corridors and not room.low.any() and extent.min() > 8 else extent.argmax())
    if extent.max() < largest * rng.uniform(0.8, 1.2):
        yield room
        return
    cut = room.low[axis] + extent[axis] * rng.uniform(0.35, 0.65)
    half_width = rng.uniform(0.65, 1.25) if corridors and extent[axis] > 7 else 0.0
    before, after = (np.where(np.arange(2) == axis, cut + side * half_width, room[:2]) for side in (-1, 1))
    if half_width:
        yield Room(before[0], after[1], corridor=True)
    for part in (Room(room.low, before[1]), Room(after[0], room.high)):
        yield from _subdivide(part, max(corridors - 1, 0), largest, rng)


def doors(rooms: list[Room], wall: float, extra: float, rng: Random) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The centre and extent of each opening: a spanning tree that prefers corridors, and some more."""
    pairs = list(itertools.combinations(range(len(rooms)), 2))
    pairs.sort(key=lambda pair: rng.random() - sum(rooms[index].corridor for index in pair))
    joined = np.arange(len(rooms))
    for a, b in pairs:
        low, high = np.maximum(rooms[a].low, rooms[b].low), np.minimum(rooms[a].high, rooms[b].high)
        along = int((high - low).argmax())
        shared, corridors = (high - low)[along] - wall, rooms[a].corridor + rooms[b].corridor
        if (high - low).min() < -1e-9 or shared < MIN_DOOR:
            continue
        if joined[a] == joined[b] and rng.random() > (extra, 0.7, 1.0)[corridors]:
            continue
        joined[joined == joined[a]] = joined[b]
        width = rng.uniform(MIN_DOOR, 1.2) if rng.random() < 0.7 else rng.uniform(1.2, 4.0)
        width = shared if corridors == 2 else min(width, shared)
        centre, extent = (low + high) / 2, np.full(2, wall + 0.7)  # Deeper than the wall, to clear the furniture.
        centre[along] += rng.uniform(-0.5, 0.5) * (shared - width)
        extent[along] = width
        yield centre, extent


def _furnish(canvas: Canvas, room: Room, clutter: float, rng: Random) -> None:
    extent = room.high - room.low
    area = extent.prod() * (0.3 if room.corridor else 1.0)
    for _ in range(rng.poisson(0.15 * clutter * area)):  # Chair legs, pillars and bins.
        canvas.disc(rng.uniform(room.low, room.high), rng.uniform(0.01, 0.1 if rng.random() < 0.7 else 0.3))
    if room.corridor:
        return
    for _ in range(rng.poisson(0.15 * clutter * 2 * extent.sum())):  # Cupboards and beds, against a wall.
        centre, axis = rng.uniform(room.low, room.high), rng.integers(2)
        centre[axis] = (room.low, room.high)[rng.integers(2)][axis]
        canvas.box(centre, rng.uniform(0.4, 1.8, 2))
    for _ in range(rng.poisson(0.04 * clutter * area)):  # Tables and crates.
        canvas.box(rng.uniform(room.low, room.high), rng.uniform(0.4, 1.6, 2), rng.uniform(0, 3) * rng.integers(2))
    if extent.min() > 6:
        for _ in range(rng.poisson(0.03 * area)):  # Shelves and screens.
            shelf = np.array([rng.uniform(1.5, 6), rng.uniform(0.15, 1.0)])
            canvas.box(rng.uniform(room.low + 1, room.high - 1), shelf, rng.integers(2) * math.pi / 2)


def _as_scanned(free: np.ndarray, cell_size: float, rng: Random) -> np.ndarray:
    """Ragged walls, stray returns, and fans of beams in the rooms that the robot only looked into."""
    edge = ndimage.binary_dilation(~free) & free
    free = free & (rng.random(free.shape) > np.where(edge, rng.uniform(0, 0.4), rng.uniform(0, 0.1) * cell_size**2))
    cells = np.argwhere(free)[:, ::-1]
    poses = rng.choice(cells, 4 + int(len(cells) * cell_size**2 * rng.uniform(0.03, 0.3))) + 0.5
    beams = int(rng.uniform(20, 60) / cell_size)
    angles = rng.uniform(0, math.tau, (len(poses), 1)) + np.linspace(0, 1.5 * math.pi, beams)
    return grids.survey(free, poses, angles, rng.uniform(5, 15) / cell_size)
