"""A run's folder: who may write to it, its settings and its summary."""

import contextlib
import json
import math
import os
import platform
import re
from collections.abc import Iterator
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from surefoot import __version__
from surefoot.config import layers
from surefoot.config.schema import Config
from surefoot.config.secrets import scrubbed, secrets_in
from surefoot.config.text import read_yaml
from surefoot.config.variables import put_back
from surefoot.errors import UsageError
from surefoot.guard import incidents
from surefoot.guard.files import write_atomically
from surefoot.runs import owned
from surefoot.runs.checkpoints import Checkpoints
from surefoot.runs.origin import ORIGIN, Origin

Folder = str | os.PathLike[str]
FORMAT = 1
CONFIG, SUMMARY, METRICS, LOCK = "config.yaml", "summary.json", "metrics.jsonl", ".lock"
JOB_LOG = "output.log"
"""All that is in the folder of a sweep's job until its run starts."""
LEDGER, BEST = "sweep.json", "best.yaml"
"""In the folder of a sweep."""
MATCHES, INCIDENTS = "matches", "incidents"
_FILES = (CONFIG, SUMMARY, METRICS, ORIGIN)
_EVENTS = r"events\.out\.tfevents\.\d+\.\d{6}"
_NUMBERED = r"\d{4,}"
_IN_NUMBERED = {INCIDENTS: f"{re.escape(incidents.RECORD)}|{re.escape(incidents.TENSORS)}", MATCHES: r"\d{4,}\.sgf"}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path)
        self._origin: Origin | None = None
        self._settings: layers.Layer = {}

    def contents(self) -> list[Path]:
        """Whatever is here under a name that a run uses."""
        files = owned.entries(self.path, "|".join([*map(re.escape, _FILES), r"events\.out\.tfevents\..*"]))
        folders = [self.checkpoints.folder, self.path / INCIDENTS]
        filled = [path for path in folders if path.is_file() or any(path.glob("*"))]
        return [*filled, *owned.entries(self.path / MATCHES, _NUMBERED), *files]

    def is_run(self) -> bool:
        """By what its files hold. Other trainers use the same names."""
        if (self.path / LEDGER).exists():
            return False
        return bool(Origin.read(self.path) or self.checkpoints.last_record() or self._has_own_summary())

    def _has_own_summary(self) -> bool:
        return layers.at(self.summary(), "versions", "surefoot") is not None

    def summary(self) -> dict[str, Any]:
        """Empty if it is missing or damaged."""
        try:
            found = json.loads((self.path / SUMMARY).read_bytes())
        except (OSError, ValueError, RecursionError):
            return {}
        return found if isinstance(found, dict) else {}

    def can_resume(self) -> bool:
        has_settings = (self.path / CONFIG).exists() or self.is_run()
        return has_settings and bool(self.checkpoints.paths())

    def require_run(self) -> None:
        if not self.can_resume():
            raise UsageError(f"{self.path} is not a run folder: it needs {CONFIG} and a checkpoint.")

    def require_free(self, force: bool) -> None:
        """Refuse to start a run here if that would overwrite anything, unless it is a run and `force` is set."""
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"--out {self.path} is a file. Give a folder.")
        if (self.path / LEDGER).exists():
            raise UsageError(f"--out {self.path} holds a sweep. Give another folder.")
        taken = self.contents()
        if taken and not self.is_run():
            raise UsageError(f"--out {self.path} is not a run, and holds {taken[0].name}. Give another folder.")
        has_rows = (self.path / METRICS).is_file() and (self.path / METRICS).stat().st_size > 0
        if self.checkpoints.paths() and not force:
            raise UsageError(f"--out {self.path} holds another run. Add --resume to go on, or --force to replace it.")
        if has_rows and not force:
            raise UsageError(f"--out {self.path} holds a run that has no checkpoint left. --force replaces it.")
        self.require_own_files()
        linked = [path for path in (*taken, *self.checkpoints.paths()) if path.is_symlink()]
        if links := [path for path in linked if not path.name.startswith("events.")]:
            raise UsageError(
                f"{links[0]} is a link, and what it leads to is not this folder's to replace. Remove the link."
            )

    def require_own_files(self) -> None:
        """Refuse if a file that a run writes to has become somebody else's."""
        for path in (self.path / METRICS, self.path / LOCK):
            if path.is_symlink():
                raise UsageError(
                    f"{path} is a link, and a run would write over what it leads to. Put a copy in its place."
                )
        settings = {}
        with contextlib.suppress(UsageError):
            settings = read_yaml(self.path / CONFIG)
        for name, values in ((CONFIG, settings), (SUMMARY, self.summary())):
            if values and not values.keys() & {"format", "source"}:
                raise UsageError(f"{self.path / name} was not written by surefoot. Move it, or give another --out.")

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

    def delete(self) -> None:
        """The files that a run wrote. Anything else stays where it is."""
        self.checkpoints.delete()
        for name, files in _IN_NUMBERED.items():
            if not (self.path / name).is_symlink():
                for folder in owned.entries(self.path / name, _NUMBERED):
                    owned.remove_folder(folder, files)
            owned.remove_if_empty(self.path / name)
        owned.remove_files(self.path, "|".join([_EVENTS, *map(re.escape, _FILES)]))

    def clear(self) -> None:
        """Make way for a new run."""
        self.delete()
        Origin().write(self.path)  # From here on it is known as a run, however soon that is killed.
        self.checkpoints.folder.mkdir(exist_ok=True)

    def write_config(self, config: Config) -> None:
        """It signs what the settings name, so they must be the user's own, or vetted."""
        self._settings = layers.as_stored(config)
        self._origin = Origin.of(self._settings, self.path)
        write_atomically(self.path / CONFIG, [self._origin.settings.encode()])
        self._origin.write(self.path)

    def incident_log(self, config: Config) -> incidents.IncidentLog:
        settings = layers.as_stored(config)
        return incidents.IncidentLog(self.path, clean=lambda texts: discreet(texts, settings))

    def settings_record(self, config: Config) -> dict[str, Any]:
        """What a checkpoint's record keeps of the settings."""
        return {"origin": asdict(self._origin or Origin.of(layers.as_stored(config), self.path))}

    def write_summary(self, fields: dict[str, Any]) -> dict[str, Any]:
        libraries = {name: metadata.version(name) for name in ("torch", "numpy", "numba", "gymnasium")}
        versions = {"surefoot": __version__, "python": platform.python_version(), **libraries}
        if fields.get("error"):
            fields = fields | {"error": discreet(fields["error"], self._settings)}
        summary = _finite({"format": FORMAT, **fields, "versions": versions})
        write_atomically(self.path / SUMMARY, [json.dumps(summary, indent=1, allow_nan=False).encode(), b"\n"])
        return summary


def discreet(texts: Any, settings: layers.Layer) -> Any:
    """Messages as they may be stored. An env's errors like to quote its options, with their secrets and variables."""
    return scrubbed(put_back(texts, settings), secrets_in(settings))


def _finite(value: Any) -> Any:
    """With null for a number that has overflowed, which JSON cannot hold."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
