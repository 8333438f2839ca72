"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Settings = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings; see `explain`.")]
RunFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The run's folder.")]
WhichCheckpoint = Annotated[str, typer.Option(metavar="best|last|STEP", help="Which checkpoint.")]
Trust = Annotated[bool, typer.Option("--trust", help="Run the code that somebody else's run names.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
