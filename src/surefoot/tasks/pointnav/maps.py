"""Floor plans, and the files that hold them: ROS occupancy maps and MovingAI grids."""

import contextlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from surefoot.config.bounded_yaml import Bounded
from surefoot.config.fields import validate
from surefoot.errors import UsageError
from surefoot.tasks.pointnav.ros_images import RosMap, find_image, free_cells, refuse_too_large

MAX_YAML_BYTES = 100_000
ROS_SUFFIXES = (".yaml", ".yml")
PASSABLE, BLOCKED = b".GS", b"@OTW"


@dataclass(frozen=True, eq=False)
class FloorPlan:
    name: str
    free: np.ndarray
    """[rows, columns] bool, with row 0 at the bottom. Walls and unknown cells are both false."""
    cell_size: float
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The world's x, y and yaw of the lower-left corner."""

    def to_world(self, points: np.ndarray) -> np.ndarray:
        """Points [..., 2] in metres from the lower-left corner, in the world's frame."""
        return points @ self._rotation().T + self.origin[:2]

    def from_world(self, points: np.ndarray) -> np.ndarray:
        return (points - self.origin[:2]) @ self._rotation()

    def _rotation(self) -> np.ndarray:
        cos, sin = math.cos(self.origin[2]), math.sin(self.origin[2])
        return np.array([[cos, -sin], [sin, cos]])

    def trimmed(self) -> "FloorPlan":
        """The same floor inside a wall one cell thick. SLAM maps are mostly unknown margin."""
        rows, columns = np.flatnonzero(self.free.any(axis=1)), np.flatnonzero(self.free.any(axis=0))
        if not len(rows):
            raise UsageError(f"{self.name} has no free cell. In a ROS map, check negate and free_thresh.")
        free = np.pad(self.free[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], 1)
        x, y = self.to_world(np.array([columns[0] - 1, rows[0] - 1]) * self.cell_size)
        return FloorPlan(self.name, free, self.cell_size, (x, y, self.origin[2]))


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever is wrong with a user's file into a UsageError that names it."""
    try:
        yield
    except RecursionError:
        raise UsageError(f"Cannot read {path} as {kind}: it is nested too deeply.") from None
    # Pillow reports some damage as a SyntaxError.
    except (OSError, EOFError, SyntaxError, ValueError, UsageError, yaml.YAMLError) as error:
        raise UsageError(f"Cannot read {path} as {kind}: {getattr(error, 'strerror', None) or error}") from None


def find_maps(path: Path) -> list[Path]:
    """`path` itself, or the maps anywhere under it. A robot's other YAML files name no image and are passed over."""
    if not path.exists():
        raise UsageError(f"env.maps={path}: no such file or folder.")
    if not path.is_dir():
        return [path]
    files = (file for file in sorted(path.rglob("*")) if file.is_file() and not file.name.startswith("."))
    found = [file for file in files if file.suffix.lower() == ".map" or _names_an_image(file)]
    if not found:
        raise UsageError(f"{path} holds no maps. Set env.maps to ROS maps (.yaml) or MovingAI maps (.map).")
    return found


def _names_an_image(path: Path) -> bool:
    if path.suffix.lower() not in ROS_SUFFIXES:
        return False
    try:
        return "image" in _read_yaml(path)
    except OSError:
        return True  # It may be a map, and reading it will say what is wrong.
    except yaml.YAMLError:  # A damaged map, or another program's template.
        return bool(re.search(rb"(?m)^\W*(image|resolution):", path.read_bytes()))


def read_map(path: Path, movingai_cell_size: float) -> FloorPlan:
    if path.suffix.lower() in ROS_SUFFIXES:
        return read_ros(path)
    if path.suffix.lower() == ".map":
        return read_movingai(path, movingai_cell_size)
    raise UsageError(f"{path} is not a map. Give a ROS map's .yaml file, or a MovingAI .map or .scen file.")


class _Loader(Bounded, yaml.BaseLoader):
    """All values are text, so the tags of other programs do no harm."""


def _read_yaml(path: Path) -> dict:
    if path.stat().st_size > MAX_YAML_BYTES:
        return {}
    values = yaml.load(path.read_bytes(), _Loader)
    return values if isinstance(values, dict) else {}


def read_ros(path: Path) -> FloorPlan:
    with reading(path, "a ROS map"):
        values = _read_yaml(path)
        if "image" not in values:
            raise UsageError("it names no image.")
        ros = validate(RosMap, values)
        image = find_image(ros.image, path.parent)
    with reading(image, f"the image of {path.name}"):
        free = free_cells(image, ros)
    return FloorPlan(path.name, free[::-1], ros.resolution, ros.origin)


def write_ros(plan: FloorPlan, path: Path) -> None:
    """Write `path`, a YAML file, and a PNG beside it."""
    image = path.with_suffix(".png")
    Image.fromarray(plan.free[::-1].astype(np.uint8) * 254).save(image)
    ros = RosMap(image=image.name, resolution=plan.cell_size, origin=plan.origin)
    path.write_text(yaml.safe_dump(ros.model_dump(mode="json") | {"negate": 0}, sort_keys=False), encoding="utf-8")


def read_movingai(path: Path, cell_size: float) -> FloorPlan:
    with reading(path, "a MovingAI map"), path.open(encoding="utf-8-sig") as file:
        lines = filter(None, map(str.strip, file))
        header = dict(next(lines, "").lower().replace("\t", " ").partition(" ")[::2] for _ in range(4))
        if header.keys() != {"type", "height", "width", "map"}:
            raise UsageError("it should start with the lines type, height, width and map.")
        width, height = int(header["width"]), int(header["height"])
        refuse_too_large(width, height)
        rows = [line.encode() for line in lines]
        if len(rows) != height:
            raise UsageError(f"its header says height {height}, but it has {len(rows)} rows.")
        for number, row in enumerate(rows, 1):
            if unknown := row.translate(None, PASSABLE + BLOCKED):
                raise UsageError(f"row {number} has {unknown.decode()[0]!r}, which is none of .GS@OTW")
            if len(row) != width:
                raise UsageError(f"its header says width {width}, but row {number} has {len(row)} cells.")
        cells = np.frombuffer(b"".join(rows), np.uint8).reshape(height, width)
    return FloorPlan(path.name, np.isin(cells, list(PASSABLE))[::-1], cell_size)
