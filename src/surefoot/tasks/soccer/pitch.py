"""The pitch's shape. Seen from above, x runs along it to the right and z across it, upwards.

It is the same in all four quadrants, so each function folds its point into the one where x and z are positive. There
the edge runs along the side wall, down the cut corner to the post, along the side net and across the back net.
"""

import math

HALF_LENGTH, HALF_WIDTH = 15.5, 7.5
HALF_MOUTH = 4.2
BACK_NET = HALF_LENGTH + 2.0
CORNER_X = 13.75
"""Where the cut corner meets the side wall."""
CORNER_LENGTH = math.hypot(HALF_LENGTH - CORNER_X, HALF_WIDTH - HALF_MOUTH)
OUT_X, OUT_Z = (HALF_WIDTH - HALF_MOUTH) / CORNER_LENGTH, (HALF_LENGTH - CORNER_X) / CORNER_LENGTH
"""The cut corner's normal, out of the pitch."""
TINY = 1e-9
"""Added to a distance before dividing by it: two centres on one spot would give 0/0."""


def sign(value: float) -> float:
    return 1.0 if value >= 0 else -1.0


def length(x: float, z: float) -> float:
    return math.sqrt(x * x + z * z)


def nearest_at_post(x: float, z: float) -> tuple[float, float, float]:
    """The distance to the wedge between the cut corner and the side net, and the unit vector that leads into it."""
    dx, dz = abs(x) - HALF_LENGTH, abs(z) - HALF_MOUTH
    to_corner, to_net = -(dx * OUT_X + dz * OUT_Z), -dz
    if dx >= 0 and to_net >= to_corner:
        return to_net, 0.0, sign(z)
    if dz * OUT_X - dx * OUT_Z >= 0:
        return to_corner, sign(x) * OUT_X, sign(z) * OUT_Z
    to_post = length(dx, dz) + TINY
    return to_post, -sign(x) * dx / to_post, -sign(z) * dz / to_post


def touches_net(x: float, z: float, radius: float) -> bool:
    if abs(x) >= HALF_LENGTH:
        return abs(x) + radius >= BACK_NET or abs(z) + radius >= HALF_MOUTH
    return length(abs(x) - HALF_LENGTH, abs(z) - HALF_MOUTH) <= radius


def cast_at_disc(x: float, z: float, dx: float, dz: float, radius: float) -> float:
    """How far a ray from the origin, along the unit vector (dx, dz), goes before it enters the disc at (x, z)."""
    along, across = x * dx + z * dz, x * dz - z * dx
    if along <= 0 or abs(across) >= radius:
        return math.inf
    return max(0.0, along - math.sqrt(radius * radius - across * across))


def _cast_in_quadrant(x: float, z: float, dx: float, dz: float, radius: float) -> tuple[float, bool]:
    x, z = x - HALF_LENGTH, z - HALF_MOUTH
    net, wall = cast_at_disc(-x, -z, dx, dz, radius), math.inf
    if dx > 0:
        net = min(net, (BACK_NET - HALF_LENGTH - radius - x) / dx)
    if dz > 0:
        wall = (HALF_WIDTH - HALF_MOUTH - radius - z) / dz
        to_side_net = (-radius - z) / dz
        if z < 0 and x + max(0.0, to_side_net) * dx >= 0:
            net = min(net, to_side_net)
    closing, beyond = dx * OUT_X + dz * OUT_Z, x * OUT_X + z * OUT_Z
    if closing > 0 and beyond < 0:
        to_corner = max(0.0, (-radius - beyond) / closing)
        if (z + to_corner * dz) * OUT_X - (x + to_corner * dx) * OUT_Z >= 0:
            wall = min(wall, to_corner)
    return max(0.0, min(net, wall)), net < wall


def cast_at_edge(x: float, z: float, dx: float, dz: float, radius: float) -> tuple[float, float]:
    """How far a disc can slide from (x, z) along (dx, dz), and what stops it: a wall (0), or the goal at -x or +x."""
    nearest, end = math.inf, 0.0
    for quadrant in range(4):
        fold_x, fold_z = 1.0 - 2 * (quadrant // 2), 1.0 - 2 * (quadrant % 2)
        distance, is_net = _cast_in_quadrant(fold_x * x, fold_z * z, fold_x * dx, fold_z * dz, radius)
        if distance < nearest:
            nearest, end = distance, fold_x if is_net else 0.0
    return nearest, end
