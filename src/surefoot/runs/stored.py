"""Reads the settings that a run or a sweep has stored, which may be damaged, moved, or somebody else's."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from surefoot.config import layers
from surefoot.config.layers import Layer, at
from surefoot.config.schema import FORMAT
from surefoot.config.secrets import scrubbed, secrets_in
from surefoot.config.text import parse_overrides, read_yaml, to_yaml
from surefoot.errors import Untrusted, UsageError, refuse_newer
from surefoot.runs import trust
from surefoot.runs.checkpoints import Checkpoints
from surefoot.runs.folder import BEST, CONFIG, LEDGER, RunFolder
from surefoot.runs.origin import END, Origin
from surefoot.runs.trust import Reference

_log = logging.getLogger("surefoot")


@dataclass(frozen=True)
class StoredSettings:
    file: Path
    values: Layer
    """Unchecked, with the paths as they are after any move. Use `vetted` for anything that is to be run."""
    trained: Layer
    """As `values`, but without what a person has edited since."""
    _as_written: Layer
    _origins: list[Origin]

    def unsigned(self, source: Any) -> list[Reference]:
        found = trust.references_in(self._as_written, source)
        first = self._origins[:1]  # It says where the files are.
        origins = self._origins if all(origin.is_yours() for origin in first) else []
        return [each for each in found if not any(origin.vouches_for(each) for origin in origins)]

    def vetted(self, overrides: Layer, unused: Collection[str] = ()) -> Layer:
        """The settings to lay under the user's `overrides`. The caller promises not to act on the `unused` keys."""
        merged = layers.merge(self.values, overrides)
        standing = [
            each
            for each in self.unsigned(merged.get("source"))
            if at(merged, *each.route) != at(overrides, *each.route)
            and not any(f"{'.'.join(each.route)}.".startswith(f"{key}.") for key in unused)
        ]
        if standing and not trust.grant().everything:
            raise Untrusted(self.file, scrubbed(list(map(str, standing)), secrets_in(self.values)))
        for origin in self._origins[:1]:
            origin.search_imports(self.file.parent)
        return self.values


def is_stored(file: Path) -> bool:
    """Whether it is a run's or a sweep's own. Any other settings file is the user's word, as a script is."""
    folder, name = RunFolder(file.parent), file.name.lower()
    if (folder.path / LEDGER).exists():
        return name == BEST or (name == CONFIG and bool(folder.checkpoints.paths()))
    return name == CONFIG and (bool(folder.checkpoints.paths()) or folder.is_run())


def read_settings(file: Path, quiet: bool = False) -> StoredSettings:
    folder, record = file.parent, Checkpoints(file.parent).last_record()
    found = (Origin.read(folder), Origin.parse(record.get("origin")))
    own_name = BEST if (folder / LEDGER).exists() else CONFIG
    origins = [each for each in found if each and each.settings and file.name.lower() == own_name]
    if not origins:
        values = _without_origin(file, record)
        return StoredSettings(file, values, values, values, [])
    origin = origins[0]
    written = layers.nest(_parse(origin.settings, file))
    values = _beside_copy(file, origin.settings, written, quiet)
    return StoredSettings(file, _placed(values, origin, folder), _placed(written, origin, folder), values, origins)


def _placed(values: Layer, origin: Origin, folder: Path) -> Layer:
    return layers.layer(origin.relocate(values, folder), folder, resolved=True)


def _parse(text: str, file: Path) -> Layer:
    try:
        values = parse_overrides([f"settings={text}"])["settings"]
    except UsageError:
        values = None
    if not isinstance(values, dict):
        raise UsageError(f"The copy of {file} that is stored beside it is damaged.")
    refuse_newer(file, values.get("format"), FORMAT)
    return values


def _beside_copy(file: Path, copy: str, written: Layer, quiet: bool) -> Layer:
    """The file's settings, or those that were `written` if it has lost its end."""
    warn = _log.debug if quiet else _log.warning
    content = _content(file)
    if content == copy.encode():
        return written
    if copy.encode().startswith(content.rstrip(b"\0\r\n")):
        warn("%s is damaged: it is missing or cut short. Its stored copy is used.", file)
        return written
    way_out = f"Mend it, or delete it to use the copy that {file.parent} keeps."
    try:
        values = read_yaml(file)
    except UsageError as error:
        raise UsageError(f"{error} {way_out}") from None
    refuse_newer(file, values.get("format"), FORMAT)
    values = layers.nest(values)
    if END.strip().encode() not in content and not {"source", "env"} <= values.keys():
        raise UsageError(f"{file} is damaged: it has lost its end. {way_out}")
    if changed := list(_differences(written, values)):
        warn("%s differs from what the run wrote, in %s. It is used as it is now.", file, ", ".join(changed))
    return values


def _content(file: Path) -> bytes:
    try:
        return file.read_bytes() if file.is_file() else b""
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None


def _differences(before: Any, after: Any, key: str = "") -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for name in dict.fromkeys([*before, *after]):
            yield from _differences(before.get(name), after.get(name), f"{key}.{name}" if key else str(name))
    elif repr(before) != repr(after):  # NaN is not equal to itself.
        yield key


def _without_origin(file: Path, record: dict[str, Any]) -> Layer:
    """The first release kept no copy of the settings, but for the `env` section, which comes last."""
    values = read_yaml(file)
    refuse_newer(file, values.get("format"), FORMAT)
    env = at(record, "state", "env", "env")
    section = b"".join(_content(file).partition(b"\nenv:")[1:]).strip()
    cut_in_env = env is not None and values.get("env") != env and to_yaml({"env": env}).encode().startswith(section)
    if "source" not in values or "env" not in values or (section and cut_in_env):
        raise UsageError(f"{file} is damaged: it has lost its end. Copy it again, or put its last lines back.")
    # That release stored `schedule_steps` even if nobody had set it.
    if not layers.ends_by(values.get("steps"), values.get("schedule_steps")):
        values["schedule_steps"] = None
    return layers.layer(values, file.parent, resolved=True)
