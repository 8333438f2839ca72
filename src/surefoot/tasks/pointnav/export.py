"""An env's episodes as Habitat files, with its generated plans as ROS maps beside them."""

import math
from pathlib import Path

from surefoot.errors import StorageError, UsageError
from surefoot.tasks.pointnav import habitat, rules
from surefoot.tasks.pointnav.env import PointNav
from surefoot.tasks.pointnav.maps import write_ros

USUAL_COUNT = 1000


def require_new(path: Path) -> None:
    if not path.name.endswith(habitat.SUFFIXES):
        raise UsageError(f"{path} should end in .json or .json.gz.")
    if path.exists():
        raise UsageError(f"{path} exists. Give another name.")
    if any((path.parent / "content").glob("*.json.gz")):
        raise UsageError(f"The files in {path.parent / 'content'} would be read as part of {path}. Use another folder.")


def write(env: PointNav, path: Path, count: int | None = None, *, split: bool = False) -> int:
    """Write the first `count` episodes of an env on the CPU, and return how many that was."""
    require_new(path)
    from_file = env.ids.dtype.kind == "U"
    count = count or (len(env.ids) if from_file else min(USUAL_COUNT, len(env.ids)))
    if count > len(env.ids):
        raise UsageError(f"--episodes {count}: these maps and settings give {len(env.ids):,}.")
    episodes = [env.listed(index) for index in range(count)]
    lengths = [rules.geodesic(env.s, env.o, index, *env.route[index, :2]) for index in range(count)]
    if math.inf in lengths:
        raise UsageError(f"Episode {episodes[lengths.index(math.inf)].id} has no path. Set env.check_episodes=true.")
    try:
        if not (env.options.maps or env.options.episodes):
            (path.parent / "maps").mkdir(parents=True, exist_ok=True)
            for plan in (env.plans[index] for index in set(env.setting[:count, rules.MAP])):
                write_ros(plan, path.parent / "maps" / f"{plan.name}.yaml")
            episodes = [episode._replace(scene=f"maps/{episode.scene}.yaml") for episode in episodes]
        habitat.write_episodes(path, episodes, lengths, split=split)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error}") from None
    return count
