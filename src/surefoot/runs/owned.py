"""Deletes the files that surefoot wrote, and no others."""

import contextlib
import re
from pathlib import Path


def entries(folder: Path, pattern: str) -> list[Path]:
    """What is in `folder` under a name that the regular expression matches."""
    return sorted(path for path in folder.glob("*") if re.fullmatch(pattern, path.name))


def remove_files(folder: Path, pattern: str) -> None:
    """Those that match, and those that a kill left half written. surefoot makes no links, so none is touched."""
    for path in entries(folder, rf"{pattern}|\.({pattern})\.\d+\.partial"):
        if path.is_file() and not path.is_symlink():
            path.unlink()


def remove_folder(folder: Path, pattern: str) -> None:
    """Its files that match; and the folder, unless somebody has put something else in it."""
    if not folder.is_symlink():
        remove_files(folder, pattern)
        remove_if_empty(folder)


def remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
