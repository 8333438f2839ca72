"""Episodes: drawn as Habitat draws them, or listed in a file and checked against the map."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from surefoot.errors import UsageError, did_you_mean
from surefoot.tasks.pointnav.maps import find_maps, reading
from surefoot.tasks.pointnav.terrain import NO_NODE, Terrain

MIN_DISTANCE, MAX_DISTANCE = 1.0, 30.0
EASY_RATIO = 1.1
ZERO_LENGTH = 1e-3
MAX_EPISODES = 1_000_000


class Listed(NamedTuple):
    """One episode as a file gives it, in the world's frame."""

    id: str
    scene: str
    start: tuple[float, float]
    heading: float
    goal: tuple[float, float]


@dataclass
class Episodes:
    """E episodes on one terrain, in its frame, which share G goals."""

    start: np.ndarray
    """[E, 3] x, y and heading."""
    goal: np.ndarray
    """[E] an index into `goals`."""
    goals: np.ndarray
    """[G, 2]"""
    ids: np.ndarray
    """[E] text from a file, or numbers."""

    def keep(self, mask: np.ndarray) -> None:
        self.start, self.goal, self.ids = self.start[mask], self.goal[mask], self.ids[mask]


def goal_nodes(terrain: Terrain) -> np.ndarray:
    """Where a goal may be drawn."""
    nodes = terrain.on_large_islands()
    if not len(nodes):
        raise UsageError(
            f"{terrain.plan.name} has no room for an episode: no area that an agent of radius {terrain.agent_radius} m "
            "can walk is 3 m across. Check env.agent_radius, and the map's resolution or env.cell_size."
        )
    return nodes


def draw_goals(terrain: Terrain, count: int, rng: np.random.Generator) -> np.ndarray:
    return terrain.position(rng.choice(goal_nodes(terrain), count))


def draw_starts(
    terrain: Terrain, goals: np.ndarray, fields: np.ndarray, count: int, limit: float, rng: np.random.Generator
) -> Episodes:
    """`count` episodes toward `goals` [G, 2], whose distance fields are `fields` [G, nodes].

    Pairs are uniform among those 1 m to `limit` apart, and nearly straight ones are thinned out as in Habitat.
    """
    in_range = np.array([np.count_nonzero((field >= MIN_DISTANCE) & (field <= limit)) for field in fields])
    if not in_range.any():
        raise UsageError(f"{terrain.plan.name} has no start {MIN_DISTANCE} to {limit} m from a goal.")
    starts, targets = [], []
    # An empty hall keeps one pair in 125.
    for goal, tries in enumerate(rng.multinomial(max(8 * count, 4000), in_range / in_range.sum())):
        nodes = rng.choice(np.flatnonzero((fields[goal] >= MIN_DISTANCE) & (fields[goal] <= limit)), tries)
        points = terrain.position(nodes)
        ratio = fields[goal, nodes] / np.hypot(*(points - goals[goal]).T)
        kept = (ratio >= EASY_RATIO) | (rng.random(tries) < 20 * (ratio - 0.98) ** 2)
        starts.append(points[kept])
        targets.append(np.full(kept.sum(), goal))
    start, target = np.concatenate(starts), np.concatenate(targets)
    chosen = np.resize(rng.permutation(len(start)), count)
    poses = np.column_stack([start[chosen], rng.uniform(-math.pi, math.pi, count)])
    return Episodes(poses, target[chosen], goals, np.arange(count))


def place(terrain: Terrain, listed: list[Listed]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The starts [E, 3] and goals [E, 2] on `terrain`, and why each episode [E] cannot be played, or ""."""
    given_start = terrain.plan.from_world(np.array([episode.start for episode in listed]))
    given_goal = terrain.plan.from_world(np.array([episode.goal for episode in listed]))
    (start, start_node), (goal, goal_node) = terrain.settle(given_start), terrain.settle(given_goal)
    too_near = f"too near a wall for an agent of radius {terrain.agent_radius} m"
    faults = {
        "starts outside the map": ~terrain.contains(given_start),
        "starts in a wall": terrain.in_wall(given_start),
        f"starts {too_near}": start_node == NO_NODE,
        "unreachable: the goal is outside the map": ~terrain.contains(given_goal),
        "unreachable: the goal is in a wall": terrain.in_wall(given_goal),
        f"unreachable: the goal is {too_near}": goal_node == NO_NODE,
        "unreachable: no path joins the start and the goal": terrain.island[start_node] != terrain.island[goal_node],
        "zero length: it starts at its goal": np.hypot(*(start - goal).T) < ZERO_LENGTH,
    }
    heading = np.array([episode.heading for episode in listed]) - terrain.plan.origin[2]
    return np.column_stack([start, heading]), goal, np.select(list(faults.values()), list(faults), "")


def find_scenes(scenes: set[str], maps: Path) -> dict[str, Path]:
    """The map of each scene: the file under `maps` with the same stem, and of several, the same folders."""
    by_stem: dict[str, list[Path]] = {}
    for file in find_maps(maps):
        by_stem.setdefault(file.stem, []).append(file)
    found = {}
    for scene in sorted(scenes):
        named = Path(scene.replace("\\", "/"))
        files = by_stem.get(named.stem) or by_stem.get(named.name, [])
        if not files:
            raise UsageError(
                f"The scene {scene} needs a map named {named.stem}.yaml or {named.stem}.map, and {maps} has none. "
                f"Set env.maps to the folder that holds it.{did_you_mean(named.stem, by_stem)}"
            )
        if len(files) > 1:
            files = [file for file in files if file.parent.name == named.parent.name] or files
        if len(files) > 1:
            raise UsageError(f"The scene {scene} could be {files[0]} or {files[1]}. Narrow env.maps, or rename one.")
        found[scene] = files[0]
    return found


class Problem(NamedTuple):
    """One line of a MovingAI scenario. Cells are (column, row) from the top left."""

    line: int
    map: str
    size: tuple[int, int]
    start: tuple[int, int]
    goal: tuple[int, int]
    optimal_length: float

    def as_episode(self, cell_size: float) -> Listed:
        start, goal = (
            ((x + 0.5) * cell_size, (self.size[1] - y - 0.5) * cell_size) for x, y in (self.start, self.goal)
        )
        golden_angle = math.pi * (3 - math.sqrt(5))  # The format has no headings. These are evenly spread.
        return Listed(f"line {self.line}", self.map, start, self.line * golden_angle % math.tau, goal)


def read_scenario(path: Path) -> list[Problem]:
    problems = []
    with reading(path, "a MovingAI scenario"), path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if not line.strip() or line.lstrip().lower().startswith("version"):
                continue
            try:
                head, *whole, length = line.rsplit(maxsplit=7)
                width, height, x, y, goal_x, goal_y = map(int, whole)
                _bucket, name = head.split(maxsplit=1)
                problems.append(Problem(number, name, (width, height), (x, y), (goal_x, goal_y), float(length)))
            except ValueError:
                raise UsageError(
                    f"line {number} should hold bucket, map, width, height, start x and y, goal x and y, and length."
                ) from None
            if len(problems) > MAX_EPISODES:
                raise UsageError(f"it has over {MAX_EPISODES:,} problems, the limit.")
    return problems
