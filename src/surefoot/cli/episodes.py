"""`surefoot episodes`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from surefoot.cli.arguments import Settings
from surefoot.errors import UsageError

PRESETS = ("pointnav", "pointnav3d")


def episodes(
    out: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A new .json or .json.gz file.")],
    settings: Settings = None,
    count: Annotated[
        int | None, typer.Option("--episodes", metavar="N", min=1, help="By default 1000, or all those of a file.")
    ] = None,
    training: Annotated[bool, typer.Option("--training", help="Those of training, not of evaluation.")] = False,
    split: Annotated[bool, typer.Option("--split", help="Write a file for each scene, in content/.")] = False,
    preset: Annotated[str, typer.Option("--preset", metavar="NAME", help="pointnav or pointnav3d.")] = "pointnav",
) -> None:
    """Write PointNav episodes in Habitat's format. They are those that `eval` or `train` plays with these settings."""
    from surefoot.config.text import parse_overrides
    from surefoot.methods.choice import configure
    from surefoot.rollouts.evaluation import evaluation_env
    from surefoot.runtime.seeds import derive_seed
    from surefoot.sources.making import make_env
    from surefoot.tasks.pointnav import export
    from surefoot.tasks.pointnav.base import Navigation

    if preset not in PRESETS:
        raise UsageError(f"--preset {preset}: should be {' or '.join(PRESETS)}.")
    export.require_new(out)
    config = configure(preset, parse_overrides(settings or []) | {"device": "cpu"})
    seed = derive_seed(config.seed, "training", 0)
    env = make_env(config, seed) if training else evaluation_env(config)
    assert isinstance(env, Navigation)
    for line in env.left_out:
        print(line, file=sys.stderr)
    print(f"Wrote {export.write(env, out, count, split=split):,} episodes to {out}")
