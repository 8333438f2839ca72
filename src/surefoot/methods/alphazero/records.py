"""A game as an actor hands it over and a checkpoint stores it: the moves and the targets, without the positions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

_PER_MOVE = ("actions", "policies", "values")
_PER_GAME = ("start", "may_resign", "resigned")


@dataclass
class Record:
    """T is the number of moves."""

    start: np.ndarray
    """The state before the first move that was searched."""
    actions: np.ndarray
    """[T] int64"""
    policies: np.ndarray
    """[T, A] float16: what search found"""
    values: np.ndarray
    """[T] float32: what it expected, for player 0"""
    may_resign: bool
    resigned: bool
    """The mover gave up at the last position. Its move is recorded, but was not played."""

    def __len__(self) -> int:
        return len(self.actions)


def pack(records: list[Record]) -> dict[str, np.ndarray] | None:
    """A few long arrays, for a checkpoint."""
    if not records:
        return None
    packed = {name: np.concatenate([getattr(record, name) for record in records]) for name in _PER_MOVE}
    packed |= {name: np.array([getattr(record, name) for record in records]) for name in _PER_GAME}
    return packed | {"lengths": np.array([len(record) for record in records])}


def unpack(packed: dict[str, Any] | None) -> list[Record]:
    if packed is None:
        return []
    arrays = {name: np.asarray(array) for name, array in packed.items()}
    moves = [np.split(arrays[name], arrays["lengths"].cumsum()[:-1]) for name in _PER_MOVE]
    fields = arrays["start"], *moves, arrays["may_resign"].tolist(), arrays["resigned"].tolist()
    return [Record(*game) for game in zip(*fields, strict=True)]
