"""Episodes: drawn as Habitat draws them, or listed in a file and checked against the map."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from surefoot.errors import UsageError, did_you_mean
from surefoot.tasks.pointnav.maps import reading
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
    heights: tuple[float, float] = (0.0, 0.0)
    """Of the start and the goal."""


class Walkable(Protocol):
    """A flat map or a building, as the nodes that an agent can stand on."""

    @property
    def name(self) -> str: ...
    @property
    def nbytes(self) -> int: ...
    def __len__(self) -> int: ...
    def position(self, nodes: np.ndarray) -> np.ndarray: ...
    def distances_to(self, goal: np.ndarray) -> np.ndarray: ...


@dataclass
class Episodes:
    """E episodes on one terrain, in its frame, which share G goals."""

    start: np.ndarray
    """[E, 3] x, y and heading. In a building, a fourth column holds the node."""
    goal: np.ndarray
    """[E] an index into `goals`."""
    goals: np.ndarray
    """[G, 2] x and y. In a building, a third column holds the node."""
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


def draw_starts(
    terrain: Walkable, goals: np.ndarray, fields: np.ndarray, count: int, limit: float, rng: np.random.Generator
) -> tuple[Episodes, np.ndarray]:
    """`count` episodes toward `goals` [G, 2+], whose distance fields are `fields` [G, nodes], and their first nodes.

    Pairs are uniform among those 1 m to `limit` apart, and nearly straight ones are thinned out as in Habitat.
    """
    in_range = np.array([np.count_nonzero((field >= MIN_DISTANCE) & (field <= limit)) for field in fields])
    if not in_range.any():
        raise UsageError(f"{terrain.name} has no start {MIN_DISTANCE} to {limit} m from a goal.")
    starts, targets = [], []
    # An empty hall keeps one pair in 125.
    for goal, tries in enumerate(rng.multinomial(max(8 * count, 4000), in_range / in_range.sum())):
        nodes = rng.choice(np.flatnonzero((fields[goal] >= MIN_DISTANCE) & (fields[goal] <= limit)), tries)
        ratio = fields[goal, nodes] / np.hypot(*(terrain.position(nodes) - goals[goal, :2]).T)
        kept = (ratio >= EASY_RATIO) | (rng.random(tries) < 20 * (ratio - 0.98) ** 2)
        starts.append(nodes[kept])
        targets.append(np.full(kept.sum(), goal))
    start, target = np.concatenate(starts), np.concatenate(targets)
    chosen = np.resize(rng.permutation(len(start)), count)
    poses = np.column_stack([terrain.position(start[chosen]), rng.uniform(-math.pi, math.pi, count)])
    return Episodes(poses, target[chosen], goals, np.arange(count)), start[chosen]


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


def find_scenes(scenes: set[str], files: list[Path], missing: Callable[[str], str], key: str) -> dict[str, Path]:
    """The file of each scene: that with the same stem, and of several, the same folders and then the same suffix.

    `missing(stem)` says what a scene without one needs, and `key` is the setting that names the files.
    """
    by_stem: dict[str, list[Path]] = {}
    for file in files:
        by_stem.setdefault(file.stem, []).append(file)
    found, taken = {}, dict[Path, list[Path]]()
    for scene in sorted(scenes):
        named = Path(scene.replace("\\", "/"))
        alike = by_stem.get(named.stem) or by_stem.get(named.name, [])
        if not alike:
            raise UsageError(
                f"The scene {scene} needs {missing(named.stem)}. "
                f"Set {key} to the folder that holds it.{did_you_mean(named.stem, by_stem)}"
            )
        most = max(_shared_folders(named, file.absolute()) for file in alike)
        alike = [file for file in alike if _shared_folders(named, file.absolute()) == most]
        alike = [file for file in alike if file.suffix.lower() == named.suffix.lower()] or alike
        if len(alike) > 1:
            raise UsageError(f"The scene {scene} could be {alike[0]} or {alike[1]}. Narrow {key}, or rename one.")
        found[scene] = file = alike[0]
        for other in taken.setdefault(file, []):
            if _are_two_scenes(named, other, file.absolute()):
                raise UsageError(
                    f"The scenes {other} and {named} would both be played on {file}. "
                    f"Set {key} to a folder that holds both, in folders of those names."
                )
        taken[file].append(named)
    return found


def scene_id(file: Path, files: list[Path]) -> str:
    """The name of `file`, with as many of its folders as `find_scenes` needs to tell it from the other `files`."""
    namesakes = (other.absolute() for other in files if other.name == file.name and other != file)
    folders = max((_shared_folders(file.absolute(), other) + 1 for other in namesakes), default=0)
    return Path(*file.absolute().parts[-folders - 1 :]).as_posix()


def _shared_folders(one: Path, other: Path) -> int:
    """How many of the innermost folders of two files have the same names."""
    pairs = zip(reversed(one.parent.parts), reversed(other.parent.parts), strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _are_two_scenes(one: Path, other: Path, file: Path) -> bool:
    """Whether two names that lead to `file` differ by more than where their dataset was kept."""
    shared = _shared_folders(one, other)
    if shared == min(len(one.parent.parts), len(other.parent.parts)):
        return False
    return not shared or _shared_folders(one, file) != _shared_folders(other, file)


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
