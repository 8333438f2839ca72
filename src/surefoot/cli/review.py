"""`surefoot review`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from surefoot.cli.arguments import RunFolder, Settings, Trust, WhichCheckpoint


def review(
    run: RunFolder,
    file: Annotated[Path, typer.Argument(metavar="GAME.sgf", help="The game.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The .html or .sgf file to write.")],
    settings: Settings = None,
    game: Annotated[int | None, typer.Option(min=1, metavar="N", help="Which game, if the file has several.")] = None,
    mistakes: Annotated[int, typer.Option(min=0, metavar="N", help="How many mistakes to show, at most.")] = 10,
    checkpoint: WhichCheckpoint = "last",
    trust: Trust = False,
) -> None:
    """Find the mistakes in a game of Go."""
    from rich import console, progress

    from surefoot.api.review import write
    from surefoot.config.text import parse_overrides
    from surefoot.runs.trust import granted
    from surefoot.runtime.devices import keep_freed_memory

    def track(positions: Sequence[Any]) -> Iterable[Any]:
        screen = console.Console(stderr=True)
        return progress.track(positions, "Searching", console=screen, transient=True, disable=not screen.is_terminal)

    keep_freed_memory()
    with granted(trust):
        written = write(run, file, output, game, mistakes, checkpoint, parse_overrides(settings or []), track)
    print(f"Wrote {written}")
