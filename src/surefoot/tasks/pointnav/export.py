"""An env's episodes as Habitat files, with its generated plans as ROS maps or meshes beside them."""

import math
from pathlib import Path

from surefoot.errors import StorageError, UsageError
from surefoot.tasks.pointnav import habitat
from surefoot.tasks.pointnav.agent import MAP
from surefoot.tasks.pointnav.base import Navigation

USUAL_COUNT = 1000


def require_new(path: Path) -> None:
    if not path.name.endswith(habitat.SUFFIXES):
        raise UsageError(f"{path} should end in .json or .json.gz.")
    if path.exists():
        raise UsageError(f"{path} exists. Give another name.")
    if any((path.parent / "content").glob("*.json.gz")):
        raise UsageError(f"The files in {path.parent / 'content'} would be read as part of {path}. Use another folder.")


def write(env: Navigation, path: Path, count: int | None = None, *, split: bool = False) -> int:
    """Write the first `count` episodes of an env on the CPU, and return how many that was."""
    require_new(path)
    from_file = env.ids.dtype.kind == "U"
    count = count or (len(env.ids) if from_file else min(USUAL_COUNT, len(env.ids)))
    if count > len(env.ids):
        raise UsageError(f"--episodes {count}: these maps and settings give {len(env.ids):,}.")
    episodes = [env.listed(index) for index in range(count)]
    lengths = [env.shortest(index) for index in range(count)]
    if math.inf in lengths:
        raise UsageError(f"Episode {episodes[lengths.index(math.inf)].id} has no path. Set env.check_episodes=true.")
    terrains, scene_ids = env.setting[:count, MAP], dict(enumerate(env.scene_ids))
    try:
        if env.is_generated:
            for index in set(terrains):
                scene_ids[index] = env.write_generated(index, path.parent).relative_to(path.parent).as_posix()
        episodes = [one._replace(scene=scene_ids[at]) for one, at in zip(episodes, terrains, strict=True)]
        habitat.write_episodes(path, episodes, lengths, split=split)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error}") from None
    return count
