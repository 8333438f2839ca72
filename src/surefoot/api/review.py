"""`review`: a recorded game of Go, judged by a run's network."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from surefoot.analysis.analyst import open_analyst
from surefoot.analysis.review.annotating import annotated
from surefoot.analysis.review.judging import review_game
from surefoot.analysis.review.page import page
from surefoot.errors import UsageError
from surefoot.output import output_path, write_output
from surefoot.runs.folder import Folder
from surefoot.runs.trust import granted
from surefoot.runtime.devices import borrowed_torch
from surefoot.tasks.go.records.sgf import blaming, read_game

MISTAKES = 10


def review(
    run: Folder,
    file: Folder,
    path: Folder,
    *,
    game: int | None = None,
    mistakes: int = MISTAKES,
    checkpoint: str | int = "last",
    trust: bool = False,
    **settings: Any,
) -> Path:
    """Write a review of the SGF `file` to `path`, as .html or .sgf. `game` picks one of several, from 1."""
    with granted(trust):
        return write(run, Path(file), path, game, mistakes, checkpoint, settings)


def write(
    run: Folder,
    file: Path,
    path: Folder,
    game: int | None,
    mistakes: int,
    which: str | int,
    settings: Mapping[str, Any],
    track: Callable[[Sequence[Any]], Iterable[Any]] = iter,
) -> Path:
    output, record = output_path(path, ".html", ".htm", ".sgf"), read_game(file, game)
    if output.exists() and output.samefile(file):
        raise UsageError(f"-o {output} is the game itself. Give another name.")
    if mistakes < 0:
        raise UsageError(f"--mistakes {mistakes}: should be 0 or more.")
    analyst, config = open_analyst(run, which, settings)
    with borrowed_torch(torch.device(config.device), config.seed, config.threads), blaming(file):
        found = review_game(analyst, record, track)
    if output.suffix.lower() == ".sgf":
        return write_output(output, annotated(found, found.mistakes(mistakes)))
    search = config.search
    effort = f"{search.seconds:g} seconds" if search.seconds else f"{search.play_simulations:,} simulations"
    return write_output(output, page(found, found.mistakes(mistakes), effort))
