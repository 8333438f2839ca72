"""The folder under runs/ for a run or a sweep that was given none."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from surefoot.errors import UsageError
from surefoot.runs import owned

ROOT = Path("runs")
MAX_NAME = 60


def default_name(source: str) -> str:
    last = re.split(r"[:/\\]", source.partition("#")[0].removesuffix(".yaml").removesuffix(".yml"))[-1]
    return re.sub(r"[^\w.-]+", "-", last)[:MAX_NAME].strip("-.") or "run"


def taken(name: str) -> list[Path]:
    """Those of `runs/NAME`, `runs/NAME-2`, ... that exist."""
    return owned.entries(ROOT, rf"{re.escape(name)}(-\d+)?")


@contextlib.contextmanager
def new_folder(name: str) -> Iterator[Path]:
    """The first that is free. mkdir is atomic, so no two processes get the same one. It goes again if left empty."""
    had_root = ROOT.exists()
    paths = (ROOT / (name if number == 1 else f"{name}-{number}") for number in itertools.count(1))
    path = next(filter(_claim, paths))
    try:
        yield path
    finally:
        owned.remove_if_empty(path)
        if not had_root:
            owned.remove_if_empty(ROOT)


def _claim(path: Path) -> bool:
    try:
        path.mkdir(parents=True)
    except OSError as error:
        if not (isinstance(error, FileExistsError) and ROOT.is_dir()):
            raise UsageError(f"{path} cannot be made: {error.strerror}. Give --out DIR.") from None
        return False
    return True
