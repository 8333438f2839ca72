"""The built-in multi-agent tasks for other trainers, through PettingZoo."""

from typing import Any

from surefoot import tasks
from surefoot.config.fields import validate
from surefoot.config.text import read_yaml
from surefoot.envs.game import Game
from surefoot.errors import UsageError, did_you_mean, import_extra


def parallel_env(preset: str, **options: Any) -> Any:
    """A preset's env as a PettingZoo `ParallelEnv`. Keyword arguments are laid over the preset's `env.*` options."""
    import_extra("pettingzoo", "pettingzoo")
    from surefoot.envs.views.pettingzoo import ParallelView

    presets = tasks.presets()
    if preset not in presets:
        raise UsageError(f"There is no preset {preset}.{did_you_mean(preset, presets)}")
    task = tasks.env_class(preset)
    if issubclass(task, Game):
        raise UsageError(f"{preset} is a Game, whose players take turns. It has no parallel form.")
    settings = validate(task.Options, read_yaml(presets[preset]).get("env", {}) | options, "env.")
    return ParallelView(preset, lambda setup: task(settings, setup))
