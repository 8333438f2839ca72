"""`surefoot train`."""

from pathlib import Path
from typing import Annotated

import typer

from surefoot.cli.arguments import Settings, Trust


def train(
    source: Annotated[str, typer.Argument(help="A preset, a YAML file, gym:ID, unity:PATH or FILE.py:NAME.")],
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The run's folder; by default under runs/.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on if the folder holds this run, else start.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the run in the folder.")] = False,
    trust: Trust = False,
) -> None:
    """Train a policy, with the guard on."""
    from surefoot.config.text import parse_overrides

    overrides = parse_overrides(settings or [])
    from surefoot.api.train import start
    from surefoot.runs.trust import granted
    from surefoot.runtime import devices

    devices.keep_freed_memory()
    with granted(trust):
        start(source, overrides, out, resume=resume, force=force)
