"""Registers the single-agent tasks with Gymnasium: `gymnasium.make("surefoot.gym:surefoot/PointNav-v0")`.

The part before the colon makes Gymnasium import this module. Importing surefoot alone registers nothing.
"""

import logging
from typing import Any

import gymnasium

from surefoot import tasks
from surefoot.config.fields import validate
from surefoot.envs.batch import Setup
from surefoot.envs.views.gymnasium import GymnasiumView
from surefoot.errors import UsageError


def _make(
    task: str, *, world_seed: int = 0, evaluation: bool = False, render_mode: str | None = None, **options: Any
) -> GymnasiumView:
    """`options` are the task's `env.*` keys. `world_seed` decides its levels, and `reset(seed=...)` all the rest."""
    if render_mode is not None:
        raise UsageError(f"render_mode={render_mode}: {task} does not render through Gymnasium.")
    cls = tasks.env_class(task)
    env = cls(validate(cls.Options, options), Setup(seed=world_seed, evaluation=evaluation))
    for line in env.left_out:
        logging.getLogger("surefoot").warning("%s", line)
    return GymnasiumView(env)


gymnasium.register("surefoot/CartPole-v1", "surefoot.gym:_make", reward_threshold=475, kwargs={"task": "cartpole"})
gymnasium.register("surefoot/PointNav-v0", "surefoot.gym:_make", kwargs={"task": "pointnav", "num_maps": 200})
gymnasium.register("surefoot/PointNav3D-v0", "surefoot.gym:_make", kwargs={"task": "pointnav3d", "num_buildings": 100})
gymnasium.register("surefoot/Dialogue-v0", "surefoot.gym:_make", kwargs={"task": "dialogue"})
