"""Where an agent can walk in a scene: the height field's surface, less its rim, as nodes with four links each."""

import functools
import math
from typing import NamedTuple

import numpy as np

from surefoot.envs.kernels.launcher import inline, kernel
from surefoot.tasks.pointnav.grids import BUCKET, BUCKETS, DIAGONAL
from surefoot.tasks.pointnav.terrain import large_islands
from surefoot.tasks.pointnav3d.scenes import spans
from surefoot.tasks.pointnav3d.scenes.spans import NONE

MIN_ISLAND_AREA = 1.0
"""Square metres. Smaller islands, such as seats and the insides of cupboards, are dropped."""
MIN_FLOOR_WIDTH = 0.8
"""Metres. The tops and the insides of walls are nowhere so wide."""
MIN_FLOOR_SHARE = 0.03
"""Of the largest floor. The insides of crates and the boards of racks are smaller."""
MIN_WALLED_SHARE = 0.3
LOWEST_STOREY = 0.5
"""Metres above the bottom of the scene within which a floor needs no walls."""

_compiled = functools.partial(kernel, allocates=True)


class Body(NamedTuple):
    """All that decides where the agent can walk. Lengths are in metres, and the slope is in degrees."""

    radius: float
    height: float
    climb: float
    slope: float
    cell_size: float


class Ground(NamedTuple):
    """The agent may stand anywhere in the cell of a node. See `spans.Surface` for the first three fields."""

    cell: np.ndarray
    height: np.ndarray
    links: np.ndarray
    island: np.ndarray
    """[nodes] int32, equal where a path joins two nodes."""
    is_floor: np.ndarray
    """[islands] whether episodes are drawn on it. Roofs and the tops of furniture can be walked, but are no floors."""


def survey(triangles: np.ndarray, size: np.ndarray, body: Body) -> Ground:
    """The ground of `triangles` [T, 3, 3], which lie above z = 0, between the origin and `size` [2]."""
    surface = spans.surface(triangles, size, body.cell_size, body.height, body.climb, body.slope)
    rim = _rim(surface.links)
    reach = max(body.radius, MIN_FLOOR_WIDTH / 2) / body.cell_size
    clearance = distances(surface.links, rim, np.zeros(len(rim)), reach + 1) * body.cell_size
    # The gap between a cell and an obstacle is the cell's distance from the rim, less the solver's error.
    kept = clearance >= body.radius - body.cell_size / 10
    island = _islands(surface.links, kept)
    kept[kept] = (np.bincount(island[kept]) * body.cell_size**2 >= MIN_ISLAND_AREA)[island[kept]]
    links = _among(surface.links, kept)
    island = _islands(links, np.ones(len(links), bool))
    cell, height = surface.cell[kept], surface.height[kept]

    def anywhere(on_nodes: np.ndarray) -> np.ndarray:
        return np.bincount(island, on_nodes) > 0

    is_floor = large_islands(cell * body.cell_size, island) & anywhere(clearance[kept] >= MIN_FLOOR_WIDTH / 2)
    is_floor &= anywhere(_is_walled(surface)[kept] | (height < LOWEST_STOREY))
    nodes = np.bincount(island)
    is_floor &= nodes >= MIN_FLOOR_SHARE * nodes[is_floor].max(initial=0)
    return Ground(cell, height, links, island, is_floor)


def only(ground: Ground, kept: np.ndarray) -> Ground:
    """With the nodes that are `kept` [nodes], which must be whole islands."""
    return Ground(
        ground.cell[kept], ground.height[kept], _among(ground.links, kept), ground.island[kept], ground.is_floor
    )


def _among(links: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The links between the `kept` nodes [nodes], which are numbered anew."""
    renumbered = np.append(np.where(kept, np.cumsum(kept) - 1, NONE), NONE).astype(np.int32)
    return renumbered[links[kept]]


def _is_walled(surface: spans.Surface) -> np.ndarray:
    """[nodes] whether the piece of surface that a node is on ends at walls, as a storey does and a roof does not."""
    piece = _islands(surface.links, np.ones(len(surface.links), bool))
    walls, ledges = np.bincount(piece, surface.walls), np.bincount(piece, surface.ledges)
    return (walls > MIN_WALLED_SHARE * (walls + ledges))[piece]


@inline
def _across(links: np.ndarray, node: int, first: int, second: int) -> int:
    """The node that two steps lead to, or NONE."""
    between = links[node, first]
    return NONE if between == NONE else links[between, second]


@_compiled
def _rim(links: np.ndarray) -> np.ndarray:
    """The nodes that lack one of their eight neighbours."""
    lacks = np.zeros(len(links), np.bool_)
    for node in range(len(links)):
        for side in range(4):
            lacks[node] |= _across(links, node, side, (side + 1) % 4) == NONE
    return np.flatnonzero(lacks)


@_compiled
def _islands(links: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """[nodes] labels from 0 for the connected pieces of the `counted` nodes, and NONE for the rest."""
    island, stack, islands = np.full(len(links), NONE, np.int32), np.empty(len(links), np.int32), 0
    for seed in range(len(links)):
        if not counted[seed] or island[seed] != NONE:
            continue
        island[seed], stack[0], waiting = islands, seed, 1
        while waiting:
            waiting -= 1
            node = stack[waiting]
            for side in range(4):
                other = links[node, side]
                if other != NONE and counted[other] and island[other] == NONE:
                    island[other], stack[waiting] = islands, other
                    waiting += 1
        islands += 1
    return island


def distances(links: np.ndarray, sources: np.ndarray, start: np.ndarray, limit: float = math.inf) -> np.ndarray:
    """[nodes] the length in cells of the shortest path to a source, or inf. Lengths beyond `limit` may be inf too.

    `sources` [K] are at distances `start` [K] below 2. This is the flat task's any-angle solver, over links.
    """
    found = np.full(len(links), np.inf)
    found[sources] = start
    _spread(found, links, sources.astype(np.int64), limit, np.empty((BUCKETS, len(links)), np.int32))
    return found


@inline
def _offer(found: np.ndarray, queue: np.ndarray, waiting: np.ndarray, node: int, length: float, known: float) -> None:
    if length < known:
        found[node] = length
        bucket = int(length * (1 / BUCKET))
        if known * (1 / BUCKET) >= bucket + 1:
            queue[bucket % BUCKETS, waiting[bucket % BUCKETS]] = node
            waiting[bucket % BUCKETS] += 1


@_compiled
def _spread(found: np.ndarray, links: np.ndarray, sources: np.ndarray, limit: float, queue: np.ndarray) -> None:
    waiting = np.zeros(BUCKETS, np.int64)
    for node in sources:
        _offer(found, queue, waiting, node, found[node], np.inf)
    bucket = 0
    while waiting[0] + waiting[1] + waiting[2] + waiting[3] and bucket * BUCKET <= limit:
        for index in range(waiting[bucket % BUCKETS]):
            node = queue[bucket % BUCKETS, index]
            here = found[node]
            if here * (1 / BUCKET) < bucket:
                continue  # It has moved to an earlier bucket since.
            for side in range(4):
                left, right = (side + 1) % 4, (side + 3) % 4
                corner = max(_across(links, node, side, left), _across(links, node, left, side))
                if corner != NONE:
                    _offer(found, queue, waiting, corner, here + DIAGONAL, found[corner])
                ahead = links[node, side]
                if ahead != NONE and found[ahead] > here:
                    slope = 0.0
                    for beside in (links[node, left], links[node, right]):
                        if beside != NONE:
                            slope = max(slope, here - found[beside])
                    _offer(found, queue, waiting, ahead, here + math.sqrt(1 - min(slope * slope, 0.5)), found[ahead])
        waiting[bucket % BUCKETS] = 0
        bucket += 1
