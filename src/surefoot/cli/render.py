"""`surefoot render`."""

from pathlib import Path
from typing import Annotated

import typer

from surefoot.cli.arguments import RunFolder, Settings, Trust, WhichCheckpoint


def render(
    run: RunFolder,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .gif; for dialogue, a .txt.")],
    settings: Settings = None,
    episodes: Annotated[int | None, typer.Option(metavar="N", help="By default 15 to 30 seconds' worth.")] = None,
    checkpoint: WhichCheckpoint = "last",
    opponent: Annotated[str | None, typer.Option(metavar="random|scripted|self|DIR", help="The other team.")] = None,
    trust: Trust = False,
) -> None:
    """Show a trained policy at play, as a GIF or a transcript."""
    from surefoot.api.evaluate import evaluation_settings
    from surefoot.api.render import write
    from surefoot.config.text import parse_overrides
    from surefoot.runs.trust import granted

    overrides = parse_overrides(settings or []) | evaluation_settings(None, None, opponent)
    with granted(trust):
        print(f"Wrote {write(run, output, episodes, checkpoint, overrides)}")
