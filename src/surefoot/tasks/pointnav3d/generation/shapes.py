"""Collects rectangles and boxes, and gives their triangles."""

import cmath
from typing import Any, NamedTuple

import numpy as np

Pair = Any
"""x and y."""
CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
FACES = np.array([(3, 2, 1, 0), (4, 5, 6, 7), (0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7)])
HALVES = np.array([(0, 1, 2), (0, 2, 3)])


class Block(NamedTuple):
    """A box in the frame of a piece of furniture, whose length lies along x."""

    x: float
    y: float
    length: float
    width: float
    bottom: float
    top: float
    fall: float = 0.0
    """How much lower its top is at the near end than at the far one, as on a ramp."""


class Shapes:
    def __init__(self) -> None:
        self._quads: list[list[tuple[float, float, float]]] = []
        self._blocks: list[Block] = []
        self._frames: list[tuple[complex, complex]] = []

    def level(self, low: Pair, high: Pair, z: float) -> None:
        self._quads.append([(low[0], low[1], z), (high[0], low[1], z), (high[0], high[1], z), (low[0], high[1], z)])

    def upright(self, axis: int, at: float, start: float, end: float, bottom: float, top: float) -> None:
        """A rectangle across `axis`."""
        outline = [(start, bottom), (end, bottom), (end, top), (start, top)]
        self._quads.append([(along, at, z) if axis else (at, along, z) for along, z in outline])

    def place(self, blocks: list[Block], centre: Pair, angle: float) -> None:
        self._blocks += blocks
        self._frames += [(complex(*centre), cmath.exp(1j * angle))] * len(blocks)

    def triangles(self) -> np.ndarray:
        """[T, 3, 3]"""
        x, y, length, width, bottom, top, fall = np.reshape(self._blocks, (-1, len(Block._fields), 1)).swapaxes(0, 1)
        centre, turn = np.reshape(self._frames, (-1, 2, 1)).swapaxes(0, 1)
        outline = np.tile(centre + turn * (x + length * CORNERS[:, 0] + 1j * (y + width * CORNERS[:, 1])), 2)
        heights = np.hstack([np.tile(bottom, 4), top - fall * (CORNERS[:, 0] < 0)])
        boxes = np.stack([outline.real, outline.imag, heights], axis=2)
        quads = np.concatenate([self._quads, boxes[:, FACES].reshape(-1, 4, 3)])
        return quads[:, HALVES].reshape(-1, 3, 3)
