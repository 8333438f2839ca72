"""`surefoot import`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from surefoot.cli.arguments import Settings


def import_network(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A KataGo network, or one in Leela Zero's format.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The new run's folder.")],
    settings: Settings = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the run in the folder.")] = False,
) -> None:
    """Make a run of a published Go network."""
    from surefoot.api.import_network import make_run
    from surefoot.config.text import parse_overrides
    from surefoot.runs.display import printable

    run, description = make_run(file, out, force, parse_overrides(settings or []))
    print(printable(f"Imported {description}.\nTo play it: surefoot gtp {shlex.quote(str(run.path))}"))
