"""Where, by whom and with which settings a run was made. It is kept in origin.json and in each checkpoint."""

import contextlib
import glob
import json
import os
import sys
import sysconfig
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from surefoot import tasks
from surefoot.config import modules, paths, references
from surefoot.config.layers import Layer
from surefoot.config.text import to_yaml
from surefoot.errors import refuse_newer
from surefoot.guard.files import write_atomically
from surefoot.runs import signing, trust
from surefoot.runs.trust import Reference

FORMAT = 1
ORIGIN = "origin.json"
END = "# End of the settings.\n"
"""The last line of stored settings, by which a file that was cut short differs from one whose last key was deleted."""


@dataclass(frozen=True)
class Origin:
    folders: list[str] = field(default_factory=list)
    """The run's own: as it was reached, and without links."""
    imports: list[str] = field(default_factory=list)
    """The folders in which the user's modules were found."""
    signatures: list[str] = field(default_factory=list)
    settings: str = ""
    """As they were written."""

    @classmethod
    def of(cls, values: Layer, folder: Path, heading: str = "", signed: bool = True) -> "Origin":
        """For settings that are about to be stored in `folder`."""
        folders, imports = _spellings(folder), _imports(values)
        found = trust.references_in(values, values["source"]) if signed else []
        signatures = [signing.sign(message) for message in (*found, [folders, imports])] if found else []
        return cls(folders, imports, signatures, heading + to_yaml(values) + END)

    @classmethod
    def parse(cls, record: Any) -> "Origin | None":
        try:
            return _ADAPTER.validate_python(record)
        except ValueError:
            return None

    @classmethod
    def read(cls, folder: Path) -> "Origin | None":
        """None if the file is missing or damaged."""
        try:
            record = json.loads((folder / ORIGIN).read_bytes())
            refuse_newer(folder / ORIGIN, record["format"], FORMAT)
            return cls.parse(record) if "signatures" in record else None
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            return None

    def write(self, folder: Path) -> None:
        write_atomically(folder / ORIGIN, [json.dumps({"format": FORMAT, **asdict(self)}, indent=1).encode(), b"\n"])

    def is_yours(self) -> bool:
        return signing.is_signed([self.folders, self.imports], self.signatures)

    def vouches_for(self, reference: Reference) -> bool:
        """The folders are signed too, since they decide which file a signed name leads to."""
        return self.is_yours() and signing.is_signed(reference, self.signatures)

    def moved(self, path: str, folder: Path) -> str:
        """Where `path` is for a run that is now in `folder`: at the same place beside it, or else where it was."""
        now = _spellings(folder)
        if not Path(path).is_absolute() or now[-1:] == self.folders[-1:]:
            return path
        for old in (Path(each) for each in self.folders if Path(each).anchor == Path(path).anchor):
            for new in now:
                if _exists(beside := os.path.normpath(Path(new, os.path.relpath(path, old)))):
                    return beside
        return path

    def relocate(self, values: Layer, folder: Path) -> Layer:
        """`values`, with the paths that have moved along with the run."""
        values, preset = paths.map_paths(values, lambda path: self.moved(path, folder)), values.get("source")

        def option(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: option(item) for name, item in value.items()}
            if isinstance(value, list):
                return [option(item) for item in value]
            # A text for the user's env may be no path at all, so it changes only once it leads nowhere.
            is_path = isinstance(value, str) and (str(preset) in tasks.presets() or not _exists(value))
            return self.moved(value, folder) if is_path else value

        return values | {"env": option(values["env"])} if "env" in values else values

    def search_imports(self, folder: Path) -> None:
        """Let imports find the modules that the run found."""
        if trust.grant().everything or self.is_yours():
            for place in self.imports:
                modules.search(Path(self.moved(place, folder)))


_ADAPTER = TypeAdapter(Origin)


def _spellings(folder: Path) -> list[str]:
    return list(dict.fromkeys([os.path.normpath(folder.absolute()), os.path.realpath(folder)]))


def _exists(path: str) -> bool:
    """A Unity build is named without its ending."""
    given = Path(path)
    with contextlib.suppress(OSError, ValueError):  # An option may be any text.
        return given.exists() or (given.is_absolute() and any(given.parent.glob(f"{glob.escape(given.name)}.*")))
    return False


def _imports(values: Layer) -> list[str]:
    """The folders that imports search and that hold the user's code. What is installed is found anyway."""
    searched = {Path(place).resolve() for place in (*sys.path, ".")}
    files = [Path(file) for file in map(references.file_of, paths.code_in(values)) if file]
    roots = [root for root in map(modules.root_of, paths.modules_in(values)) if root]
    roots += [folder for file in files for folder in file.parents[1:] if folder in searched]
    installed = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
    return list(dict.fromkeys(str(root) for root in roots if not any(map(root.is_relative_to, installed))))
