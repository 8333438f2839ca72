"""A floor plan as an agent of some radius finds it.

The depth scan sees the plan's own cells. Motion and geodesic distance both use one lattice of nodes laid over it,
whatever the plan's resolution, so that wherever the agent can slide to, the distance to the goal is finite.
"""

import math

import numpy as np
from scipy import ndimage

from surefoot.errors import UsageError
from surefoot.tasks.pointnav import grids
from surefoot.tasks.pointnav.maps import FloorPlan
from surefoot.tasks.pointnav.scan import in_bands

MAX_SPACING = 0.1
MAX_NODES = 30_000_000
MARGIN = 0.2
"""In spacings. A node must clear the walls by this much more than the radius, so no passage has zero width."""
MIN_ISLAND_RADIUS = 1.5
CORNERS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
NO_NODE = -1


def node_spacing(agent_radius: float) -> float:
    return min(agent_radius, MAX_SPACING)


def large_islands(points: np.ndarray, island: np.ndarray) -> np.ndarray:
    """[islands] which reach 1.5 m from their centre, as Habitat measures them. `island` [P] labels `points` [P, 2]."""
    sums = np.stack([np.bincount(island, axis) for axis in points.T], axis=1)
    centres = sums / np.bincount(island)[:, None]
    far_out = np.hypot(*(points - centres[island]).T) >= MIN_ISLAND_RADIUS
    return np.bincount(island, far_out) > 0


class Terrain:
    """Points are (x, y) in metres from the lower-left corner of `plan`. Only nodes with room for the agent count."""

    def __init__(self, plan: FloorPlan, agent_radius: float) -> None:
        self.file_cells = plan.free.shape[::-1]
        """Columns and rows, before the margin is trimmed."""
        self.plan = plan = plan.trimmed()
        self.agent_radius = agent_radius
        self.spacing = spacing = node_spacing(agent_radius)
        self.size = np.array(plan.free.shape[::-1]) * plan.cell_size
        if np.prod(self.size / spacing + 2) > MAX_NODES:
            raise UsageError(
                f"{plan.name} spans {self.size[0]:,.0f} x {self.size[1]:,.0f} m, and the limit is "
                f"{MAX_NODES * spacing**2:,.0f} square metres. Crop it, or check its resolution or env.cell_size."
            )
        squares = grids.free_squares(plan.free)
        self.squares = in_bands(squares)
        self.clearance = np.empty([math.ceil(side / spacing) + 1 for side in self.size[::-1]], np.float32)
        """Metres from each lattice point to a wall. The agent may stand where it interpolates to its radius."""
        limit = agent_radius + 2 * spacing
        grids.measure_clearance(squares, spacing / plan.cell_size, limit / plan.cell_size, self.clearance)
        self.clearance *= plan.cell_size
        self.walkable = _without_pinches(self.clearance >= agent_radius + MARGIN * spacing)
        # Wherever the agent stands, one of the four points around it is then a node.
        np.minimum(self.clearance, agent_radius - MARGIN / 2 * spacing, out=self.clearance, where=~self.walkable)
        self.flat = np.flatnonzero(self.walkable).astype(np.int32)
        """[nodes] where each node lies in the flattened lattice."""
        if not len(self.flat):
            raise UsageError(
                f"{plan.name} has no room for an agent of radius {agent_radius} m. "
                "Check env.agent_radius, and the map's resolution or env.cell_size."
            )
        self.node_at = np.full(self.walkable.shape, NO_NODE, np.int32)
        self.node_at[self.walkable] = np.arange(len(self.flat))
        self.island = ndimage.label(self.walkable)[0][self.walkable] - 1
        """[nodes] equal where a path joins two nodes."""

    @property
    def name(self) -> str:
        return self.plan.name

    @property
    def nbytes(self) -> int:
        return self.squares.nbytes + self.clearance.nbytes + self.node_at.nbytes

    def __len__(self) -> int:
        return len(self.flat)

    def position(self, nodes: np.ndarray) -> np.ndarray:
        """The points [..., 2] of nodes [...]."""
        row, column = np.divmod(self.flat[nodes], self.walkable.shape[1])
        return (np.stack([column, row], axis=-1) + 0.5) * self.spacing

    def on_large_islands(self) -> np.ndarray:
        return np.flatnonzero(large_islands(self.position(np.arange(len(self))), self.island)[self.island])

    def contains(self, points: np.ndarray) -> np.ndarray:
        return ((points >= 0) & (points <= self.size)).all(axis=1)

    def in_wall(self, points: np.ndarray) -> np.ndarray:
        column, row = (self._clip(points) / self.plan.cell_size).astype(int).T
        return ~self.plan.free[row, column]

    def _clip(self, points: np.ndarray) -> np.ndarray:
        return points.clip(0, self.size - self.plan.cell_size / 2)

    def _around(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The four lattice points around each point [P, 2]: flat indices [P, 4] and offsets [P, 4, 2] in spacings."""
        scaled = np.maximum(points / self.spacing - 0.5, 0)
        corners = scaled.astype(int)[:, None] + CORNERS
        return corners[..., 1] * self.walkable.shape[1] + corners[..., 0], corners - scaled[:, None]

    def settle(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where an agent put at `points` [P, 2] stands, and the nearest node [P], or NO_NODE if it has no room.

        A point that is only a little too near a wall moves to that node. Any other stays, or comes inside the plan.
        """
        points = self._clip(points)
        corners, offsets = self._around(points)
        nodes = self.node_at.ravel()[corners]
        nearest = np.where(nodes == NO_NODE, np.inf, np.linalg.norm(offsets, axis=2)).argmin(axis=1)
        node = np.where(self.in_wall(points), NO_NODE, nodes[np.arange(len(points)), nearest])
        clearance = (self.clearance.ravel()[corners] * (1 - np.abs(offsets)).prod(axis=2)).sum(axis=1)
        moves = (node != NO_NODE) & (clearance < self.agent_radius)
        return np.where(moves[:, None], self.position(node), points), node

    def distances_to(self, goal: np.ndarray) -> np.ndarray:
        """[nodes] the geodesic distance in metres to a point [2], or inf."""
        (corners,), (offsets,) = self._around(goal[None])
        sources = self.walkable.ravel()[corners]
        start = np.linalg.norm(offsets[sources], axis=1)
        return grids.distances(self.walkable, corners[sources], start, any_angle=True)[self.walkable] * self.spacing


def _without_pinches(walkable: np.ndarray) -> np.ndarray:
    """Drop nodes that touch only at a corner: the agent could slide between them, but no path does."""
    while True:
        low_left, low_right, top_left, top_right = (
            walkable[y : len(walkable) - 1 + y, x : walkable.shape[1] - 1 + x] for x, y in CORNERS
        )
        pinched = (low_left == top_right) & (low_right == top_left) & (low_left != low_right)
        if not pinched.any():
            return walkable
        low_left[pinched] = low_right[pinched] = False
