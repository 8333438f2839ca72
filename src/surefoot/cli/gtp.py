"""`surefoot gtp` and `surefoot analysis`: the engines that other programs drive."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from surefoot.cli.arguments import RunFolder, Settings, Trust, WhichCheckpoint

if TYPE_CHECKING:
    from surefoot.analysis.analyst import Analyst

Name = Annotated[str, typer.Option(help="The reply to `name`. Lizzie needs one that starts with KataGo.")]
Resign = Annotated[float, typer.Option(min=0, max=0.5, help="Resign below this chance of winning; 0 never does.")]


def _analyst(run: Path, settings: list[str] | None, checkpoint: str, trust: bool) -> "Analyst":
    import torch

    from surefoot.analysis.analyst import open_analyst
    from surefoot.config.text import parse_overrides
    from surefoot.runs.trust import granted
    from surefoot.runtime.devices import keep_freed_memory

    keep_freed_memory()
    with granted(trust):
        analyst, config = open_analyst(run, checkpoint, {"threads": 1, **parse_overrides(settings or [])})
    torch.set_num_threads(config.threads or 1)
    return analyst


def _input() -> BinaryIO:
    """Not `sys.stdin` itself: Python aborts at its exit if a thread is still reading that."""
    return os.fdopen(os.dup(sys.stdin.fileno()), "rb")


def gtp(
    run: RunFolder,
    settings: Settings = None,
    name: Name = "surefoot",
    resign: Resign = 0.02,
    checkpoint: WhichCheckpoint = "last",
    trust: Trust = False,
) -> None:
    """Play and analyse Go, as a GTP 2 engine."""
    from surefoot.analysis.gtp.engine import Engine

    Engine(_analyst(run, settings, checkpoint, trust), " ".join(name.split()), resign).serve(
        _input(), sys.stdout.buffer
    )


def analysis(
    run: RunFolder, settings: Settings = None, checkpoint: WhichCheckpoint = "last", trust: Trust = False
) -> None:
    """Analyse Go positions as KataGo's JSON engine does, for KaTrain."""
    from surefoot.analysis.queries import QueryServer

    QueryServer(_analyst(run, settings, checkpoint, trust), sys.stdout.buffer).serve(_input())
