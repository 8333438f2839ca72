"""`surefoot export`."""

from pathlib import Path
from typing import Annotated

import typer

from surefoot.cli.arguments import RunFolder, WhichCheckpoint


def export(
    run: RunFolder,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.onnx", help="The file to write.")],
    unity: Annotated[bool, typer.Option("--unity", help="Write the form that Unity ML-Agents loads.")] = False,
    checkpoint: WhichCheckpoint = "last",
    group: Annotated[str | None, typer.Option("--as", metavar="GROUP", help="Whose policy to export.")] = None,
) -> None:
    """Write a trained policy as an ONNX model, checked against torch."""
    from surefoot.training.export import export as write

    print(f"Wrote {write(run, output, unity=unity, checkpoint=checkpoint, group=group)}, checked in onnxruntime.")
