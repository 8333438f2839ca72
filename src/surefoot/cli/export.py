"""`surefoot export`."""

from pathlib import Path
from typing import Annotated

import typer

from surefoot.cli.arguments import RunFolder, Settings, Trust, WhichCheckpoint


def export(
    run: RunFolder,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.onnx", help="The file to write.")],
    settings: Settings = None,
    unity: Annotated[bool, typer.Option("--unity", help="Write the form that Unity ML-Agents loads.")] = False,
    checkpoint: WhichCheckpoint = "last",
    group: Annotated[str | None, typer.Option("--as", metavar="GROUP", help="Whose policy to export.")] = None,
    trust: Trust = False,
) -> None:
    """Write a trained policy as an ONNX model, checked against torch."""
    from surefoot.api.export import write
    from surefoot.config.text import parse_overrides
    from surefoot.runs.trust import granted

    with granted(trust):
        file = write(run, output, unity, checkpoint, group, parse_overrides(settings or []))
    print(f"Wrote {file}, checked in onnxruntime.")
