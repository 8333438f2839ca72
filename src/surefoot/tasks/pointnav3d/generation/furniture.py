"""Furniture, much of which a flat scan would miss or misjudge: table tops, low things, steps, and things overhead."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from surefoot.tasks.pointnav.floor_plans import Random
from surefoot.tasks.pointnav3d.generation.shapes import CORNERS, Block, Shapes


class Area(NamedTuple):
    low: np.ndarray
    high: np.ndarray

    def grown(self, by: float | np.ndarray) -> "Area":
        return Area(self.low - by, self.high + by)

    def overlaps(self, other: "Area") -> bool:
        (low, high), (other_low, other_high) = self, other
        return low[0] < other_high[0] and other_low[0] < high[0] and low[1] < other_high[1] and other_low[1] < high[1]


class Piece(NamedTuple):
    length: float
    width: float
    blocks: list[Block]


Maker = Callable[[Random], Piece]


def _solid(length: float, width: float, bottom: float, top: float) -> Piece:
    return Piece(length, width, [Block(0, 0, length, width, bottom, top)])


def _legs(length: float, width: float, top: float) -> list[Block]:
    return [Block(x * (length - 0.06), y * (width - 0.06), 0.05, 0.05, 0, top) for x, y in CORNERS.tolist()]


def table(rng: Random) -> Piece:
    length, width, top = rng.uniform((0.6, 0.5, 0.4), (2.4, 1.2, 1.1)).tolist()
    stand = _legs(length, width, top) if rng.random() < 0.6 else [Block(0, 0, 0.12, 0.12, 0, top)]
    return Piece(length, width, [Block(0, 0, length, width, top - 0.04, top), *stand])


def chair(rng: Random) -> Piece:
    back = Block(0, -0.2, 0.45, 0.04, 0.46, rng.uniform(0.75, 1.1))
    return Piece(0.45, 0.45, [Block(0, 0, 0.45, 0.45, 0.41, 0.46), back, Block(0, 0, 0.08, 0.08, 0, 0.41)])


def sofa(rng: Random) -> Piece:
    """Or a bed."""
    length, width, seat = rng.uniform((0.8, 0.7, 0.35), (2.4, 2.0, 0.65)).tolist()
    return Piece(length, width, [Block(0, 0, length, width, 0.1, seat), Block(0, 0.1 - width / 2, length, 0.2, 0, 0.9)])


def cupboard(rng: Random) -> Piece:
    length, width, top = rng.uniform((0.4, 0.3, 0.7), (2.5, 0.8, 2.2)).tolist()
    return _solid(length, width, 0, top)


def crate(rng: Random) -> Piece:
    """Too high to step on, and too low for the camera to see from close by."""
    length, width, top = rng.uniform((0.2, 0.2, 0.24), (1.3, 1.0, 0.7)).tolist()
    return _solid(length, width, 0, top)


def pillar(rng: Random) -> Piece:
    side = rng.uniform(0.03, 0.15) if rng.random() < 0.6 else rng.uniform(0.15, 0.7)
    return _solid(side, side, 0, rng.uniform(0.8, 2.4))


def overhang(rng: Random) -> Piece:
    """A shelf, a sign or a beam. The agent can pass under about half of them."""
    length, width, bottom = rng.uniform((0.5, 0.2, 1.1), (2.5, 0.6, 2.0)).tolist()
    return _solid(length, width, bottom, bottom + rng.uniform(0.1, 0.4))


def rack(rng: Random) -> Piece:
    """Open shelves, a screen or a counter."""
    length, width, top = rng.uniform((1.5, 0.15, 0.9), (6.0, 1.1, 2.4)).tolist()
    if rng.random() < 0.6:
        return _solid(length, width, 0, top)
    boards = np.arange(rng.uniform(0.25, 0.5), top, rng.uniform(0.4, 0.7)).tolist()
    return Piece(
        length, width, [*(Block(0, 0, length, width, z, z + 0.06) for z in boards), *_legs(length, width, top)]
    )


def platform(rng: Random) -> Piece:
    """A rug, a pallet or a dais, of steps that the agent can climb."""
    length, width, rise = rng.uniform((1.0, 1.0, 0.02), (3.5, 3.0, 0.18)).tolist()
    sizes = [(length - 0.7 * step, width - 0.7 * step) for step in range(rng.integers(1, 3))]
    return Piece(length, width, [Block(0, 0, x, y, 0, rise * (step + 1)) for step, (x, y) in enumerate(sizes)])


def stairs(rng: Random) -> Piece:
    """A short flight or a ramp, which is too high to mount from its far end."""
    steps, width, rise = int(rng.integers(2, 6)), rng.uniform(0.8, 1.6), rng.uniform(0.12, 0.18)
    if rng.random() < 0.3:
        return Piece(0.6 * steps, width, [Block(0, 0, 0.6 * steps, width, 0, rise * steps, rise * steps)])
    treads = [Block(0.3 * (step + 0.5 - steps / 2), 0, 0.3, width, 0, rise * (step + 1)) for step in range(steps)]
    return Piece(0.3 * steps, width, treads)


AT_WALLS: dict[Maker, float] = {cupboard: 0.08, sofa: 0.03, table: 0.03, chair: 0.02, overhang: 0.02, crate: 0.02}
"""Pieces for each metre of wall."""
IN_THE_OPEN: dict[Maker, float] = {
    table: 0.04,
    chair: 0.05,
    crate: 0.04,
    pillar: 0.04,
    sofa: 0.01,
    cupboard: 0.01,
    overhang: 0.01,
    platform: 0.012,
    stairs: 0.005,
}
"""Pieces for each square metre."""
RACKS = 0.03
"""For each square metre of a hall, however bare it is otherwise."""


class Furnisher:
    """Furnishes one room, and keeps its doors free."""

    def __init__(self, shapes: Shapes, inside: Area, kept_free: list[Area], rng: Random) -> None:
        self._shapes, self._inside, self._rng = shapes, inside, rng
        self._kept_free = [area for area in kept_free if area.overlaps(inside)]
        self._size = inside.high - inside.low

    def stairwell(self) -> Area | None:
        """A place for a hole in the floor, if the one that is drawn is free."""
        size = self._rng.uniform(0.2, 0.4, 2) * np.minimum(self._size, 8)
        low = self._rng.uniform(self._inside.low, self._inside.high - size)
        well = Area(low, low + size)
        if not self._is_free(well):
            return None
        self._kept_free.append(well)
        return well

    def furnish(self, clutter: float, is_corridor: bool) -> None:
        clutter *= 0.25 if is_corridor else 1.0
        for make, rate in AT_WALLS.items():
            for _ in range(self._rng.poisson(clutter * rate * 2 * self._size.sum())):
                self._against_a_wall(make(self._rng))
        for make, rate in IN_THE_OPEN.items():
            for _ in range(self._rng.poisson(clutter * rate * self._size.prod())):
                self._anywhere(make(self._rng))
        if self._size.min() > 6:
            for _ in range(self._rng.poisson(RACKS * self._size.prod())):
                self._anywhere(rack(self._rng))

    def _against_a_wall(self, piece: Piece) -> None:
        centre, side = self._rng.uniform(*self._inside), int(self._rng.integers(4))
        axis, is_high = 1 - side % 2, side in (1, 2)
        centre[axis] = self._inside[is_high][axis] + (-1 if is_high else 1) * (piece.width / 2 + 0.01)
        self._put(piece, centre, side * math.pi / 2)

    def _anywhere(self, piece: Piece) -> None:
        quarters = self._rng.uniform(0, 4)
        quarters = quarters if self._rng.random() < 0.35 else math.floor(quarters)
        self._put(piece, self._rng.uniform(*self._inside), quarters * math.pi / 2)

    def _put(self, piece: Piece, centre: np.ndarray, angle: float) -> None:
        """It is pushed into the room. It may run into other furniture, which makes shapes that no list has."""
        cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
        half = np.array([cos * piece.length + sin * piece.width, sin * piece.length + cos * piece.width]) / 2
        centre = np.minimum(np.maximum(centre, self._inside.low + half), self._inside.high - half)
        if (2 * half < self._size).all() and self._is_free(Area(centre - half, centre + half)):
            self._shapes.place(piece.blocks, centre, angle)

    def _is_free(self, area: Area) -> bool:
        return not any(area.overlaps(other) for other in self._kept_free)
