"""What a reader gives, and the limits that it holds a file to."""

from typing import NamedTuple

import numpy as np

from surefoot.errors import UsageError

MAX_TRIANGLES = 10_000_000
MAX_PARTS = 200_000
"""Placed meshes. A few nested instances can make any number of them."""


class Mesh(NamedTuple):
    triangles: np.ndarray
    """[T, 3, 3] float64, in the file's own axes and units."""
    metres: float = 1.0
    """In one of its units."""
    up: str | None = None
    """The up axis, if the file states it."""


def require_few(triangles: int, parts: int = 1) -> None:
    if triangles > MAX_TRIANGLES:
        raise UsageError(f"it has {triangles:,} triangles, and the limit is {MAX_TRIANGLES:,}. Decimate it.")
    if parts > MAX_PARTS:
        raise UsageError(f"it places {parts:,} meshes, and the limit is {MAX_PARTS:,}. Join them.")


def require_all(triangles: int, faces: int) -> None:
    """The libraries pass over broken parts in silence."""
    if triangles < faces:
        raise UsageError(f"only {triangles:,} of its {faces:,} faces can be read. Export it again, as triangles.")
