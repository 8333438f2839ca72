"""`train` and `resume`. Settings are keyword arguments, nested in dicts or with dotted names."""

import contextlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from surefoot.config import references
from surefoot.config.layers import LIMITS
from surefoot.config.schema import Config
from surefoot.envs.game import GameFound
from surefoot.errors import UsageError
from surefoot.runs.folder import CONFIG, Folder, RunFolder, default_path
from surefoot.training import sources
from surefoot.training.loop import Training
from surefoot.training.recorder import Audience, Callback
from surefoot.training.scale import follower, launch


@dataclass(frozen=True)
class Run:
    """A finished run. It can stand wherever a run's folder is asked for."""

    path: Path
    summary: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    source: Folder | Callable[..., Any] | Config,
    out: Folder | None = None,
    *,
    resume: bool = False,
    force: bool = False,
    quiet: bool = False,
    callback: Callback | None = None,
    **settings: Any,
) -> Run:
    """Train on a preset, a YAML file, `gym:ID`, `FILE.py:NAME`, or a function that makes an env or a `Game`.

    `out` is the run's folder, by default a new one under runs/. If it holds a run, `resume` goes on with that and
    `force` replaces it. `callback` gets each update's metrics, and stops the run by returning True.
    """
    return start(source, settings, out, resume, force, Audience(quiet, callback))


def start(
    source: Any, settings: Mapping[str, Any], out: Folder | None, resume: bool, force: bool, audience: Audience
) -> Run:
    if references.importing:
        raise UsageError(
            f'{references.importing[-1]} trains when imported. Put that under `if __name__ == "__main__":`.'
        )
    if resume and force:
        raise UsageError("Give --resume or --force, not both.")
    if _followed():
        return Run(Path(out or "."), {})
    try:
        return _start(source, settings, out, resume, force, audience, game=False)
    except GameFound:
        return _start(source, settings, out, resume, force, audience, game=True)


def _followed() -> bool:
    """Under torchrun, any rank but the first does its part of the run here. Only the first reads the settings."""
    outside = launch.outside_launcher()
    if outside is None or outside[0] == 0:
        return False
    follower.follow(launch.outside_ranks(), int(os.environ.get("LOCAL_RANK", 0)))
    return True


def _start(
    source: Any,
    settings: Mapping[str, Any],
    out: Folder | None,
    resume: bool,
    force: bool,
    audience: Audience,
    game: bool,
) -> Run:
    config = sources.configure(source, settings, game)
    name = config.source if callable(source) or isinstance(source, Config) else str(source)
    folder = RunFolder(Path(out) if out is not None else default_path(name, fresh=not (resume or force)))
    if resume and folder.can_resume():
        stored = sources.configure(folder.path / CONFIG, {})
        if sources.is_game(stored):
            config = sources.configure(source, settings, game=True)
        config.schedule_steps = config.schedule_steps or _kept_schedule(stored, config)
        return _go_on(folder, config, stored, audience)
    folder.require_free(force)
    with contextlib.ExitStack() as stack:
        training = Training(config, folder, None, audience, stack)
        with folder.locked():
            folder.require_free(force)
            return Run(folder.path, training.run())


def resume(run: Folder, *, quiet: bool = False, callback: Callback | None = None, **settings: Any) -> Run:
    """Go on from a run's last sound checkpoint. `steps` and `minutes` are totals."""
    return go_on(run, settings, Audience(quiet, callback))


def go_on(run: Folder, settings: Mapping[str, Any], audience: Audience) -> Run:
    if _followed():
        return Run(Path(run), {})
    folder = RunFolder(Path(run))
    folder.require_run()
    stored = sources.configure(folder.path / CONFIG, {})
    kept: dict[str, Any] = {}
    if settings.get("workers", stored.workers) != stored.workers:
        kept["threads"] = None  # The cores are shared out again.
    config = sources.configure(folder.path / CONFIG, {**kept, **settings})
    if "schedule_steps" not in settings:
        config.schedule_steps = _kept_schedule(stored, config)
    return _go_on(folder, config, stored, audience)


def _kept_schedule(stored: Config, config: Config) -> int | None:
    """The run's `schedule_steps`, unless its new limits may take it past them, to train on at the floor."""
    same_limits = all(getattr(stored, limit) == getattr(config, limit) for limit in LIMITS)
    ends_in_time = config.steps is not None and config.steps <= (stored.schedule_steps or 0)
    return stored.schedule_steps if same_limits or ends_in_time else None


def _go_on(folder: RunFolder, config: Config, stored: Config, audience: Audience) -> Run:
    now, then = _identity(config), _identity(stored)
    for key in now:
        if now[key] != then[key] and references.UNNAMED not in f"{now[key]}{then[key]}":
            raise UsageError(
                f"{folder.path} holds a run with {key}={then[key]}, which cannot become {now[key]} on resume. "
                f"Give another --out, with init_from={folder.path} to keep the weights."
            )
    with folder.locked(), contextlib.ExitStack() as stack:
        return Run(folder.path, Training(config, folder, folder.checkpoints.find(), audience, stack).run())


def _identity(config: Config) -> dict[str, Any]:
    """The settings that make a run the run it is."""
    roles = {name: (each.player, each.train) for name, each in config.policies.items()}
    return {
        "source": config.source,
        "seed": config.seed,
        "algorithm.name": config.algorithm.name,
        "policies": {name: role for name, role in roles.items() if role != ("network", True)},
        **{f"network.{key}": value for key, value in config.network.model_dump().items()},
    }
