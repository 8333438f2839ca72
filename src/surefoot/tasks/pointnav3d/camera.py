"""The depth camera: a rasteriser that walks the scene's tree from near to far, and passes over the boxes it cannot see.

An image is drawn in tiles, each by itself. A CPU draws it as one tile, and a GPU gives each small tile a thread.
Until a tile is finished, its pixels hold 1 / depth, which is linear across a triangle, and is 0 where nothing is hit.

A point in the camera's frame is (u, v, w): w is its depth, and it is seen in column u / w and row v / w.
"""

import math

import numpy as np

from surefoot.envs.kernels.phases import over
from surefoot.tasks.pointnav.agent import HEADING, MAP, X, Y
from surefoot.tasks.pointnav3d.rules import FIRST_BOX, FIRST_TRIANGLE, Arrays, Constants, feet
from surefoot.tasks.pointnav3d.scenes.tree import COUNT, FIRST

Z = 2
LOW, HIGH = range(2)
NEAR = 0.01
"""Metres, as in Habitat. The agent's radius keeps everything further off."""
FAR_OFF = 1e30
EDGE = 1e-6
"""In pixels. A triangle reaches this much beyond its edges, so that no pixel on an edge is lost to rounding."""

Eye = tuple[float, float, float, float, float]
"""x, y and z, and the cosine and sine of the heading."""
Window = tuple[int, int, int, int]
"""The first and the last row, and the first and the last column. It is empty if a last comes before a first."""
Point = tuple[float, float, float]


def middle(s: Arrays) -> float:
    """The row, and the column, of the optical axis."""
    return (s.depth.shape[2] - 1) / 2


def seen_from(s: Arrays, o: Constants, eye: Eye, triangle: int, corner: int) -> Point:
    x, y, z, cos, sin = eye
    dx, dy = s.triangles[triangle, corner, X] - x, s.triangles[triangle, corner, Y] - y
    right, down, ahead = dx * sin - dy * cos, z - s.triangles[triangle, corner, Z], dx * cos + dy * sin
    return o.focal_length * right + middle(s) * ahead, o.focal_length * down + middle(s) * ahead, ahead


def between(low: float, high: float, first: int, last: int) -> tuple[int, int]:
    """The first and the last of the pixels `first` to `last` that lie between two coordinates."""
    low, high = min(max(low - EDGE, first), last + 1), max(min(high + EDGE, last), first - 1)
    return int(math.ceil(low)), int(math.floor(high))  # noqa: RUF046  # On CUDA, both give floats.


def projected(low: float, high: float, near: float, far: float) -> tuple[float, float]:
    """The bounds of an offset from the axis times a scale, for offsets `low` to `high` and scales `far` to `near`."""
    return low * (near if low < 0 else far), high * (far if high < 0 else near)


def may_show(s: Arrays, o: Constants, e: int, eye: Eye, tile: Window, box: int) -> bool:
    """Whether some pixel of the tile looks toward the box, and has nothing in front of it yet."""
    x, y, z, cos, sin = eye
    half_x, half_y = (
        (s.boxes[box, HIGH, X] - s.boxes[box, LOW, X]) / 2,
        (s.boxes[box, HIGH, Y] - s.boxes[box, LOW, Y]) / 2,
    )
    half_x, half_y = half_x + 1e-4, half_y + 1e-4  # For the rounding of float32.
    dx, dy = s.boxes[box, LOW, X] + half_x - x, s.boxes[box, LOW, Y] + half_y - y
    ahead, deep = dx * cos + dy * sin, half_x * abs(cos) + half_y * abs(sin) + 2e-4
    if ahead + deep < NEAR:
        return False
    right, wide = dx * sin - dy * cos, half_x * abs(sin) + half_y * abs(cos) + 2e-4
    nearness = 1 / max(ahead - deep, NEAR)
    near, far = o.focal_length * nearness, o.focal_length / (ahead + deep)
    low, high = projected(right - wide, right + wide, near, far)
    first_column, last_column = between(middle(s) + low, middle(s) + high, tile[2], tile[3])
    if first_column > last_column:
        return False
    low, high = projected(z - s.boxes[box, HIGH, Z], z - s.boxes[box, LOW, Z], near, far)
    first_row, last_row = between(middle(s) + low, middle(s) + high, tile[0], tile[1])
    limit = np.float32(nearness)
    for row in range(max(first_row, 0), last_row + 1):
        behind = 0
        for column in range(max(first_column, 0), last_column + 1):
            behind += s.depth[e, 0, row, column, 0] < limit
        if behind:
            return True
    return False


def widen(low: float, high: float, axis: int, a: Point, b: Point) -> tuple[float, float]:
    """Bounds on an image's axis, widened to hold corner `a`, and where its edge to `b` cuts the near plane."""
    on_a, on_b = (a[0], b[0]) if axis == 0 else (a[1], b[1])
    if a[2] >= NEAR:
        low, high = min(low, on_a / a[2]), max(high, on_a / a[2])
    if (a[2] < NEAR) != (b[2] < NEAR):
        cut = (on_a + (on_b - on_a) * (NEAR - a[2]) / (b[2] - a[2])) / NEAR
        low, high = min(low, cut), max(high, cut)
    return low, high


def covered(axis: int, a: Point, b: Point, c: Point, first: int, last: int) -> tuple[int, int]:
    """The first and the last of the columns (axis 0) or rows `first` to `last` that a triangle reaches."""
    low, high = widen(FAR_OFF, -FAR_OFF, axis, a, b)
    low, high = widen(low, high, axis, b, c)
    low, high = widen(low, high, axis, c, a)
    return between(low, high, first, last)


def cross(a: Point, b: Point) -> Point:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def border(edge: Point, volume: float) -> tuple[float, float, bool]:
    """The column at which an edge crosses row 0, how far it moves each row, and whether the inside is to its right."""
    across = edge[0] if abs(edge[0]) > 1e-30 else 1e-30  # A level edge crosses a row far off on one side or the other.
    return -edge[2] / across, -edge[1] / across, (across > 0) == (volume > 0)


def narrow(low: float, high: float, side: tuple[float, float, bool], row: int) -> tuple[float, float]:
    column = side[0] + side[1] * row
    return (max(low, column), high) if side[2] else (low, min(high, column))


def draw_triangle(s: Arrays, o: Constants, e: int, eye: Eye, tile: Window, triangle: int) -> None:
    """With edge functions in homogeneous coordinates, which need no clipping (Olano and Greer 1997)."""
    a, b, c = seen_from(s, o, eye, triangle, 0), seen_from(s, o, eye, triangle, 1), seen_from(s, o, eye, triangle, 2)
    first_column, last_column = covered(0, a, b, c, tile[2], tile[3])
    if first_column > last_column:
        return
    first_row, last_row = covered(1, a, b, c, tile[0], tile[1])
    if first_row > last_row:
        return
    bc, ca, ab = cross(b, c), cross(c, a), cross(a, b)
    volume = a[0] * bc[0] + a[1] * bc[1] + a[2] * bc[2]
    if abs(volume) < 1e-12:  # It is seen edge on, or has no area, and its depth would be 0 / 0.
        return
    per_column, per_row = (bc[0] + ca[0] + ab[0]) / volume, (bc[1] + ca[1] + ab[1]) / volume
    at_origin = (bc[2] + ca[2] + ab[2]) / volume
    side_a, side_b, side_c = border(bc, volume), border(ca, volume), border(ab, volume)
    for row in range(max(first_row, 0), last_row + 1):  # Loops compile to less if no index can be negative.
        low, high = narrow(-FAR_OFF, FAR_OFF, side_a, row)
        low, high = narrow(low, high, side_b, row)
        low, high = narrow(low, high, side_c, row)
        first, last = between(low, high, first_column, last_column)
        at_row = at_origin + per_row * row
        for column in range(max(first, 0), last + 1):
            s.depth[e, 0, row, column, 0] = max(s.depth[e, 0, row, column, 0], np.float32(at_row + per_column * column))


def gap(s: Arrays, eye: Eye, box: int) -> float:
    """The square of the distance on the plan from the eye to a box."""
    dx = max(max(s.boxes[box, LOW, X] - eye[X], eye[X] - s.boxes[box, HIGH, X]), 0.0)
    dy = max(max(s.boxes[box, LOW, Y] - eye[Y], eye[Y] - s.boxes[box, HIGH, Y]), 0.0)
    return dx * dx + dy * dy


@over("tiles")
def draw(s: Arrays, o: Constants, e: int, a: int, i: int, j: int) -> None:
    """Habitat's depth: along the optical axis, clipped at `max_depth` and scaled to 0..1; 0 where nothing is hit."""
    pixels, tiles, scene = s.depth.shape[2], s.tiles.shape[2], s.setting[s.episode[e], MAP]
    tile = i * pixels // tiles, (i + 1) * pixels // tiles - 1, j * pixels // tiles, (j + 1) * pixels // tiles - 1
    heading = s.pose[e, HEADING]
    eye = s.pose[e, X], s.pose[e, Y], feet(s, e) + o.camera_height, math.cos(heading), math.sin(heading)
    for row in range(max(tile[0], 0), tile[1] + 1):
        for column in range(max(tile[2], 0), tile[3] + 1):
            s.depth[e, 0, row, column, 0] = 0.0

    first_box, first_triangle = s.layout[scene, FIRST_BOX], s.layout[scene, FIRST_TRIANGLE]
    s.waiting[e, i, j, 0], waiting, drawn = 0, 1, 0
    while waiting:
        waiting -= 1
        box = first_box + s.waiting[e, i, j, waiting]
        if not may_show(s, o, e, eye, tile, box):
            continue
        first, count = s.branches[box, FIRST], s.branches[box, COUNT]
        for triangle in range(first_triangle + first, first_triangle + first + count):
            draw_triangle(s, o, e, eye, tile, triangle)
        drawn += count
        if not count:
            nearer = 1 if gap(s, eye, first_box + first + 1) < gap(s, eye, first_box + first) else 0
            s.waiting[e, i, j, waiting], s.waiting[e, i, j, waiting + 1] = first + 1 - nearer, first + nearer
            waiting += 2
    s.tiles[e, 0, i, j] = drawn

    scale, one = np.float32(1 / o.max_depth), np.float32(1)
    for row in range(max(tile[0], 0), tile[1] + 1):
        for column in range(max(tile[2], 0), tile[3] + 1):
            nearness = s.depth[e, 0, row, column, 0]
            s.depth[e, 0, row, column, 0] = min(scale / nearness, one) if nearness > 0 else np.float32(0)
