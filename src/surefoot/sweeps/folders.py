"""A sweep's folder: which one a command means, and what in it is the sweep's to delete."""

import contextlib
import json
import re
from pathlib import Path

from surefoot.errors import UsageError
from surefoot.runs import owned
from surefoot.runs.folder import BEST, JOB_LOG, LEDGER, LOCK, RunFolder
from surefoot.runs.origin import ORIGIN
from surefoot.sweeps import job
from surefoot.sweeps.ledger import Ledger


def meant_sweep(folders: list[Path], source: str, words: list[str]) -> Path | None:
    """The one that holds a sweep of the same source and words, if there is one."""
    alike = []
    for folder in folders:
        with contextlib.suppress(UsageError):
            ledger = Ledger.read(folder)
            alike += [folder] if (ledger.source, ledger.words) == (source, words) else []
    if len(alike) > 1:
        raise UsageError(f"That may mean the sweep in {' or '.join(map(str, alike))}. Name the folder with --out.")
    return alike[0] if alike else None


def _runs(folder: Path) -> list[Path]:
    return owned.entries(folder, r"\d{3,}-seed\d+")


def _is_ours(file: Path, start: bytes) -> bool:
    """Also one that was cut short."""
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as opened:
        return start.startswith(opened.read(len(start)).rstrip(b"\0"))


def _is_ledger(file: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
        return {"format", "words", "rungs", "trials"} <= set(json.loads(file.read_bytes()))
    return _is_ours(file, b'{\n "format"')


def require_replaceable(folder: Path) -> None:
    """Refuse if a new sweep would overwrite anything but an earlier one's files."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"--out {folder} is a file. Give a folder.")
    if not _is_ledger(folder / LEDGER):
        if taken := [*folder.glob(LEDGER), *RunFolder(folder).contents(), *_runs(folder), *folder.glob(BEST)]:
            raise UsageError(f"--out {folder} is not a sweep, and holds {taken[0].name}. Give another folder.")
        return
    if (folder / BEST).exists() and not _is_ours(folder / BEST, b"# Trial "):
        raise UsageError(f"{folder / BEST} was not written by surefoot. Move it, or give another --out.")
    for run in _runs(folder):
        if run.is_symlink():
            raise UsageError(f"{run} is a link, and what it leads to is not this sweep's to replace. Remove the link.")
        RunFolder(run).require_free(force=True)


def clear(folder: Path) -> None:
    for path in _runs(folder):
        with RunFolder(path).locked():  # Somebody may have resumed it.
            RunFolder(path).delete()
        owned.remove_folder(path, "|".join(map(re.escape, (JOB_LOG, LOCK, job.LOCK))))
    owned.remove_files(folder, "|".join(map(re.escape, (BEST, ORIGIN))))
