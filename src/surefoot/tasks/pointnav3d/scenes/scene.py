"""A building as the rules need it. Its frame is in metres, with z up and the origin at its lowest corner."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from surefoot.tasks.pointnav3d.scenes import ground, tree
from surefoot.tasks.pointnav3d.scenes.ground import Body, Ground
from surefoot.tasks.pointnav3d.scenes.spans import NONE
from surefoot.tasks.pointnav3d.scenes.tree import Tree

SNAP = np.array([2.0, 2.0, 4.0])
"""How far Habitat moves a point along each axis to bring it onto the walkable area."""
ON_TOP = 0.3
"""Metres. A point further than this from a roof or a table top was not meant to be on it."""
INSIDE = 0.499
"""In cells from a node. A point this far out still lies in the node's own cell, whatever its rounding."""


@dataclass(frozen=True, eq=False)
class Scene:
    name: str
    origin: np.ndarray
    """[3] where the scene's frame lies in the world's."""
    cell_size: float
    tree: Tree
    ground: Ground
    notes: tuple[str, ...] = ()
    """What the user should know of how its file was read."""
    key: str | None = None
    """Its name in the cache, if it comes from a file."""

    @classmethod
    def build(cls, name: str, triangles: np.ndarray, body: Body, box: np.ndarray | None = None) -> "Scene":
        """Of `triangles` [T, 3, 3] in the world's frame. It can be walked inside `box` [2, 3], or all over."""
        low, high = (triangles.min((0, 1)), triangles.max((0, 1))) if box is None else box
        local = (triangles - low).astype(np.float32)  # Far from the origin, float32 would be coarser than a cell.
        return cls(name, low, body.cell_size, tree.build(local), ground.survey(local, (high - low)[:2], body))

    def __len__(self) -> int:
        return len(self.ground.links)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self.tree, *self.ground))

    def position(self, nodes: np.ndarray) -> np.ndarray:
        """The points [..., 2] in the middle of the cells of `nodes` [...]."""
        return (self.ground.cell[nodes] + 0.5) * self.cell_size

    def only(self, kept: np.ndarray) -> "Scene":
        """With the islands whose nodes are `kept` [nodes]. Roofs are often half of all nodes, and so of every field."""
        key = self.key and f"{self.key}, islands {np.flatnonzero(np.bincount(self.ground.island, kept)).tolist()}"
        return replace(self, ground=ground.only(self.ground, kept), key=key)

    def on_floors(self) -> "Scene":
        return self.only(self.ground.is_floor[self.ground.island])

    def floor_nodes(self) -> np.ndarray:
        return np.flatnonzero(self.ground.is_floor[self.ground.island])

    def snap(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For `points` [P, 3]: the nearest place to stand [P, 2], its node [P], and whether it is near enough [P]."""
        places = np.column_stack([self.position(np.arange(len(self))), self.ground.height])
        points = points.clip(-1e9, 1e9)  # The square of a distance must be finite.
        gaps, nodes = _nearest(places, points)
        strays = np.flatnonzero((gaps > ON_TOP) & ~self.ground.is_floor[self.ground.island[nodes]])
        if len(strays) and len(floor := self.floor_nodes()):
            on_floor = floor[_nearest(places[floor], points[strays])[1]]
            is_near = (np.abs(points[strays] - places[on_floor]) <= SNAP).all(axis=1)
            nodes[strays[is_near]] = on_floor[is_near]
        offsets, half = points - places[nodes], INSIDE * self.cell_size
        return places[nodes, :2] + offsets[:, :2].clip(-half, half), nodes, (np.abs(offsets) <= SNAP).all(axis=1)

    def distances_to(self, goal: np.ndarray) -> np.ndarray:
        """[nodes] the geodesic distance in metres to a `goal`, which is x, y and a node, or inf."""
        sources = np.append(self.ground.links[int(goal[2])], int(goal[2]))
        sources = sources[sources != NONE]
        start = np.hypot(*(self.position(sources) - goal[:2]).T) / self.cell_size
        return ground.distances(self.ground.links, sources, start) * self.cell_size


def _nearest(places: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of the `points`, the distance to the nearest of the `places`, and its index."""
    return KDTree(places, balanced_tree=False, compact_nodes=False).query(points)
