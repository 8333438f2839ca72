"""The file that a command writes with `-o`."""

import os
from pathlib import Path

from surefoot.errors import StorageError, UsageError
from surefoot.guard.files import write_atomically


def output_path(name: str | os.PathLike[str], *endings: str) -> Path:
    """Refuse a hopeless name before any work is done."""
    path = Path(name)
    if path.suffix.lower() not in endings:
        raise UsageError(f"-o {path}: the name should end in {' or '.join(endings)}.")
    try:
        existing = next(place for place in (path, *path.absolute().parents) if place.exists())
    except OSError as error:
        raise UsageError(f"-o {path}: {error.strerror}.") from None
    if existing == path and path.is_dir():
        raise UsageError(f"-o {path} is a folder. Give a file.")
    if existing != path and not existing.is_dir():
        raise UsageError(f"-o {path}: {existing} is a file, not a folder.")
    return path


def write_output(path: Path, content: bytes) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, [content])
    except OSError as error:
        raise StorageError(f"Writing {path} failed: {error.strerror}.") from error
    return path
