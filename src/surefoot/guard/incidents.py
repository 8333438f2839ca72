"""An incident: what went wrong, where, and what was done. How it is stored, read back and shown."""

import json
import linecache
import logging
import math
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from surefoot.errors import NewerFormat, UsageError, refuse_newer
from surefoot.guard.causes import CAUSES, WARNINGS
from surefoot.guard.files import claim_folder, read_tensors, write_atomically, write_tensors

FORMAT = 1
RECORD, TENSORS = "incident.json", "tensors.safetensors"
_WIDTH = 116
_TEXTS = ("message", "advice", "action", "source", "path", "key")
_PLAIN_FIELDS = {
    **dict.fromkeys(("message", "advice", "action", "when", "source"), str),
    "path": list,
    "count": int,
    "evidence": dict,
}


@dataclass(frozen=True)
class Origin:
    file: str
    line: int

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.line}"


@dataclass
class Incident:
    cause: str
    message: str
    advice: str = ""  # by default, the cause's
    action: str = ""  # a sentence: what was done about it
    origin: Origin | None = None
    when: str = ""  # such as "at step 38,784 (update 100)"
    path: list[str] = field(default_factory=list)  # from the origin to the harm, one line each
    evidence: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Tensor | np.ndarray] = field(default_factory=dict, compare=False)
    count: int = 1
    source: str = ""  # by default the origin's line of code, as it reads now: the file may be edited later

    def __post_init__(self) -> None:
        if not self.advice and (known := CAUSES.get(self.cause) or WARNINGS.get(self.cause)):
            self.advice = known.advice
        if not self.source and self.origin:
            self.source = linecache.getline(self.origin.file, self.origin.line).strip()


class IncidentLog:
    """The numbered folders under `out_dir/incidents`. Nothing is created until there is something to record."""

    def __init__(self, out_dir: str | Path, resume: bool = True, clean: Callable[[Any], Any] | None = None) -> None:
        """With `resume`, the incidents already there belong to this run; without, they are only left alone.

        `clean` takes the secrets out of a record's texts before it is written.
        """
        self._clean = clean or (lambda texts: texts)
        self._root = Path(out_dir) / "incidents"
        self._entries: dict[str, tuple[Incident, Path]] = {}
        self._changed: set[str] = set()
        if resume:
            self._read_stored()

    def _read_stored(self) -> None:
        for path in sorted(self._root.glob(f"*/{RECORD}")):
            try:
                incident, key = _read_record(path)
            except NewerFormat:
                raise
            except UsageError as damage:
                logging.getLogger("surefoot").warning("%s Passing over it.", damage)
                continue
            self._entries[path.parent.name if key in self._entries else key] = incident, path.parent

    @property
    def incidents(self) -> list[Incident]:
        return [incident for incident, _ in self._entries.values()]

    def __len__(self) -> int:
        return len(self._entries)

    def record(self, incident: Incident, key: str | None = None) -> Path | None:
        """Store a new incident and return its folder. A repeat only raises the count, which `flush` writes."""
        key = key or f"{incident.cause} {incident.origin.file if incident.origin else ''} {incident.origin or ''}"
        if key in self._entries:
            self._entries[key][0].count += incident.count
            self._changed.add(key)
            return None
        folder = claim_folder(self._root, len(self._entries) + 1)
        if incident.tensors:
            arrays = [name for name, value in incident.tensors.items() if not isinstance(value, Tensor)]
            write_tensors(folder / TENSORS, incident.tensors, {"format": str(FORMAT), "numpy": json.dumps(arrays)})
        # A copy without the tensors: the log lives as long as the run, and the caller may record its object again.
        self._entries[key] = Incident(**{**vars(incident), "tensors": {}}), folder
        self._write(key)
        return folder

    def flush(self) -> None:
        while self._changed:
            self._write(self._changed.pop())

    def _write(self, key: str) -> None:
        incident, folder = self._entries[key]
        folder.mkdir(parents=True, exist_ok=True)  # Somebody may have tidied up while the run goes on.
        record = {"format": FORMAT, **as_json(incident), "key": key}
        record |= {name: self._clean(record[name]) for name in _TEXTS}
        if "traceback" in record["evidence"]:
            record["evidence"]["traceback"] = self._clean(record["evidence"]["traceback"])
        write_atomically(folder / RECORD, [json.dumps(record, indent=1, allow_nan=False).encode(), b"\n"], sync=True)


def as_json(incident: Incident) -> dict[str, Any]:
    """All but the tensors, as strict JSON: a number that is not finite becomes "nan", "inf" or "-inf"."""
    origin = vars(incident.origin) if incident.origin else None
    fields = {name: getattr(incident, name) for name in _PLAIN_FIELDS}
    return _strict({"cause": incident.cause, "origin": origin, **fields})


def _strict(value: Any) -> Any:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and math.isfinite(value):
        return value
    return value if value is None or isinstance(value, str | int) else str(value)


def read_incident(path: str | Path) -> Incident:
    """Read an incident, with its tensors, from its folder or its incident.json."""
    path = Path(path) / RECORD if Path(path).is_dir() else Path(path)
    incident, _ = _read_record(path)
    if path.with_name(TENSORS).exists():
        tensors, metadata = read_tensors(path.with_name(TENSORS))
        try:
            arrays = json.loads(metadata.get("numpy", "[]"))
            incident.tensors = {name: value.numpy() if name in arrays else value for name, value in tensors.items()}
        except (ValueError, TypeError, AttributeError) as error:
            raise UsageError(f"{path.with_name(TENSORS)} is damaged ({error}).") from error
    return incident


def _read_record(path: Path) -> tuple[Incident, str]:
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
        refuse_newer(path, record["format"], FORMAT)
        for name, kind in (_PLAIN_FIELDS | {"cause": str, "key": str}).items():
            if not isinstance(record[name], kind):
                raise TypeError(f"{name} should be a {kind.__name__}")
        origin = Origin(str(record["origin"]["file"]), int(record["origin"]["line"])) if record["origin"] else None
        incident = Incident(record["cause"], origin=origin, **{name: record[name] for name in _PLAIN_FIELDS})
        return incident, record["key"]
    except FileNotFoundError:
        raise UsageError(f"There is no incident at {path}. Give a folder such as DIR/incidents/0001.") from None
    except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise UsageError(f"{path} is not an incident record ({type(error).__name__}: {error}).") from error


def render(incident: Incident, folder: Path | None = None) -> str:
    """The report: what, where, how it spread, what was done, and what to do next."""
    repeats = f"({incident.count:,} times)" if incident.count > 1 else ""
    lines = [" ".join(filter(None, [incident.cause, incident.when, repeats])), *_paragraph(incident.message)]
    if incident.origin:
        lines.append(f"    {incident.origin}   {incident.source}"[:_WIDTH].rstrip())
    if incident.path:
        lines += ["  From there:", *(f"    {step}"[:_WIDTH] for step in incident.path)]
    lines += _paragraph(incident.action, f"Evidence: {folder}" if folder else "")
    lines += _paragraph(incident.advice, f"More: surefoot explain {incident.cause}")
    return "\n".join(lines)


def _paragraph(text: str, pointer: str = "") -> list[str]:
    """Wrapped text, then a path or a command, which stays in one piece so that it can be copied."""
    lines = [
        f"  {line}"
        for part in text.splitlines()
        for line in textwrap.wrap(part, _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    ]
    if pointer and lines and len(lines[-1]) + len(pointer) + 2 <= _WIDTH:
        lines[-1] += f"  {pointer}"
    elif pointer:
        lines.append(f"  {pointer}")
    return lines
