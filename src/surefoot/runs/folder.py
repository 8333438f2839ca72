"""A run's folder: who may write to it, its settings and its summary."""

import contextlib
import itertools
import json
import os
import platform
import re
import shutil
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from surefoot import __version__
from surefoot.config.schema import Config
from surefoot.config.text import to_yaml
from surefoot.errors import UsageError
from surefoot.guard.files import write_atomically
from surefoot.runs.checkpoints import Checkpoints

Folder = str | os.PathLike[str]
FORMAT = 1
CONFIG, SUMMARY, METRICS, LOCK = "config.yaml", "summary.json", "metrics.jsonl", ".lock"
JOB_LOG = "output.log"
"""All that is in the folder of a sweep's job until its run starts."""
MATCHES = "matches"
_CONTENTS = (
    "checkpoints",
    "incidents",
    f"{MATCHES}/[0-9][0-9][0-9][0-9]",
    METRICS,
    "events.out.tfevents.*",
    CONFIG,
    SUMMARY,
)


def default_path(source: str, fresh: bool, suffix: str = "") -> Path:
    """`runs/NAME`, or with `fresh` the first of `runs/NAME`, `runs/NAME-2`, ... that does not exist."""
    last = re.split(r"[:/\\]", source.partition("#")[0].removesuffix(".yaml").removesuffix(".yml"))[-1]
    name = re.sub(r"[^\w.-]+", "-", last).strip("-.") or "run"
    name += suffix
    paths = (Path("runs", name if number == 1 else f"{name}-{number}") for number in itertools.count(1))
    return next(path for path in paths if not (fresh and path.exists()))


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path)

    def contents(self) -> list[Path]:
        """Whatever is here under a name that a run uses."""
        return [path for pattern in _CONTENTS for path in self.path.glob(pattern)]

    def is_run(self) -> bool:
        return self.checkpoints.folder.is_dir() and ((self.path / SUMMARY).exists() or (self.path / LOCK).exists())

    def can_resume(self) -> bool:
        return (self.path / CONFIG).exists() and bool(self.checkpoints.paths())

    def require_run(self) -> None:
        if not self.can_resume():
            raise UsageError(f"{self.path} is not a run folder: it needs {CONFIG} and a checkpoint.")

    def require_free(self, force: bool) -> None:
        """Refuse to start a run here if that would overwrite anything, unless it is a run and `force` is set."""
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"--out {self.path} is a file. Give a folder.")
        taken = self.contents()
        if taken and not self.is_run():
            raise UsageError(f"--out {self.path} is not a run, and its {taken[0].name} would be overwritten.")
        if self.checkpoints.paths() and not force:
            raise UsageError(f"--out {self.path} holds another run. Add --resume to go on, or --force to replace it.")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system drops the lock with its process, so a killed run never leaves a stale one."""
        lock = filelock.FileLock(self.path / LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise UsageError(f"Another process is writing to {self.path}. Stop it, or give another --out.") from None
        except OSError as error:
            raise UsageError(f"--out {self.path} cannot be written: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def clear(self) -> None:
        for path in self.contents():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        self.checkpoints.folder.mkdir()

    def write_config(self, config: Config) -> None:
        write_atomically(self.path / CONFIG, [to_yaml(config.model_dump(mode="json")).encode()])

    def settings_record(self, config: Config) -> dict[str, Any]:
        """What a checkpoint's record keeps of the settings."""
        return {}

    def write_summary(self, fields: dict[str, Any]) -> dict[str, Any]:
        libraries = {name: metadata.version(name) for name in ("torch", "numpy", "numba", "gymnasium")}
        versions = {"surefoot": __version__, "python": platform.python_version(), **libraries}
        summary = {"format": FORMAT, **fields, "versions": versions}
        write_atomically(self.path / SUMMARY, [json.dumps(summary, indent=1, allow_nan=False).encode(), b"\n"])
        return summary
