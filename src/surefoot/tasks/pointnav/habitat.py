"""Habitat's PointNav episode files. Its y is up, and its x and -z are the map's x and y."""

import glob
import gzip
import json
import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from surefoot.config.fields import validate
from surefoot.errors import UsageError
from surefoot.guard import archives
from surefoot.tasks.pointnav.episodes import MAX_EPISODES, Listed
from surefoot.tasks.pointnav.maps import reading

CONTENT = "{data_path}/content/{scene}.json.gz"
SUFFIXES = (".json", ".json.gz")
MAX_BYTES = 200_000_000


class _Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


class _Goal(_Record):
    position: tuple[float, float, float]


class _Episode(_Record):
    episode_id: str
    scene_id: str
    start_position: tuple[float, float, float]
    start_rotation: tuple[float, float, float, float]
    goals: list[_Goal] = Field(min_length=1)

    def listed(self) -> Listed:
        (x, y, z), (goal_x, goal_y, goal_z) = self.start_position, self.goals[0].position
        i, j, k, w = self.start_rotation
        yaw = math.atan2(2 * (w * j + i * k), w * w + k * k - i * i - j * j)
        return Listed(self.episode_id, self.scene_id, (x, -z), yaw + math.pi / 2, (goal_x, -goal_z), (y, goal_y))


def main_file(path: Path) -> Path:
    """`path`, or for the folder of a split, the file in it that is named after it, or else its only .json.gz."""
    if not path.is_dir():
        return path
    named = [path / (path.resolve().name + suffix) for suffix in SUFFIXES]
    packed = list(path.glob("*.json.gz"))
    usual = packed[0] if len(packed) == 1 and path.resolve().name != "content" else named[-1]
    return next((file for file in named if file.exists()), usual)


def read_episodes(path: Path) -> list[Listed]:
    """The episodes of a file, and of the files for single scenes that lie in content/ beside it."""
    episodes, pattern = _read_file(path)
    if path.parent.name != "content":
        pattern = pattern.replace("{data_path}", glob.escape(str(path.parent))).replace("{scene}", "*")
        for file in map(Path, sorted(glob.glob(pattern))):  # noqa: PTH207 (the pattern may be absolute)
            episodes += [] if file.samefile(path) else _read_file(file)[0]
            if len(episodes) > MAX_EPISODES:
                raise UsageError(f"{path} has over {MAX_EPISODES:,} episodes, the limit. Name one file of content/.")
    return episodes


def _read_file(path: Path) -> tuple[list[Listed], str]:
    with reading(path, "Habitat episodes"), (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        packed = path.stat().st_size
        try:
            text = file.read(min(MAX_BYTES, archives.TEXT.most_bytes(packed)) + 1)
        except zlib.error as error:
            raise UsageError(f"it is damaged ({error}).") from None
        if len(text) > MAX_BYTES:
            raise UsageError(f"it holds over {MAX_BYTES // 10**6} MB of JSON, the limit. Split it into content/.")
        archives.TEXT.require("it", len(text), packed)
        data = json.loads(text)
        if not isinstance(data, dict) or not isinstance(data.get("episodes"), list):
            raise UsageError('it should be an object with a list "episodes".')
        episodes = [validate(_Episode, one, f"episodes[{i}].").listed() for i, one in enumerate(data["episodes"])]
    return episodes, str(data.get("content_scenes_path") or CONTENT)


def write_episodes(path: Path, episodes: Sequence[Listed], lengths: Sequence[float], *, split: bool = False) -> None:
    """Write episodes with their geodesic `lengths`. With `split`, each scene's go to a file in content/."""
    records = [_record(episode, length) for episode, length in zip(episodes, lengths, strict=True)]
    if not split:
        _write_file(path, records)
        return
    by_scene: dict[str, list[dict[str, Any]]] = {}
    for record in records:
        by_scene.setdefault(Path(record["scene_id"]).stem, []).append(record)
    for scene, part in by_scene.items():
        _write_file(Path(CONTENT.format(data_path=path.parent, scene=scene)), part)
    _write_file(path, [])


def _record(episode: Listed, length: float) -> dict[str, Any]:
    yaw = episode.heading - math.pi / 2
    return {
        "episode_id": episode.id,
        "scene_id": episode.scene,
        "start_position": [episode.start[0], episode.heights[0], -episode.start[1]],
        "start_rotation": [0.0, math.sin(yaw / 2), 0.0, math.cos(yaw / 2)],
        "goals": [{"position": [episode.goal[0], episode.heights[1], -episode.goal[1]], "radius": None}],
        "info": {"geodesic_distance": length},
    }


def _write_file(path: Path, records: list[dict[str, Any]]) -> None:
    text = json.dumps({"episodes": records}, allow_nan=False).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text, mtime=0) if path.suffix == ".gz" else text)
