"""Checkpoints: `checkpoints/STEP/` folders of safetensors and JSON, verified, checksummed and written atomically."""

import hashlib
import json
import logging
import os
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from surefoot.errors import NumericalFault, UsageError, refuse_newer
from surefoot.runs import trees

FORMAT = 1
RECORD, WEIGHTS, STATE = "checkpoint.json", "policy.safetensors", "state.safetensors"
_log = logging.getLogger("surefoot")


class Damaged(UsageError):
    """A checkpoint is not as it was written."""


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _seal(record: dict[str, Any]) -> str:
    return _sha256(json.dumps({**record, "seal": None}, sort_keys=True).encode())


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    record: dict[str, Any]
    files: dict[str, bytes] = field(default_factory=dict, repr=False)

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        """Read the record alone. `verify` checks the tensors."""
        try:
            record = json.loads((path / RECORD).read_bytes())
            refuse_newer(path, record["format"], FORMAT)
            sealed = record["seal"] == _seal(record)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise Damaged(f"Checkpoint {path} is damaged: {RECORD} cannot be read ({error}).") from error
        if not sealed:
            raise Damaged(f"Checkpoint {path} is damaged: {RECORD} does not match its checksum.")
        return cls(path, record)

    @property
    def step(self) -> int:
        return self.record["step"]

    def verify(self) -> "Checkpoint":
        for name in (WEIGHTS, STATE):
            self._bytes(name)
        return self

    def in_memory(self) -> "Checkpoint":
        """A copy that can be sent to a machine that does not see `path`."""
        return replace(self, files={name: self._bytes(name) for name in (WEIGHTS, STATE)})

    def _bytes(self, name: str) -> bytes:
        try:
            data = self.files.get(name) or (self.path / name).read_bytes()
        except OSError as error:
            raise Damaged(f"Checkpoint {self.path} is damaged: {name} cannot be read ({error.strerror}).") from error
        if _sha256(data) != self.record["sha256"][name]:
            raise Damaged(f"Checkpoint {self.path} is damaged: {name} does not match its checksum.")
        return data

    def weights(self, policy: str) -> dict[str, Tensor]:
        tensors, prefix = safetensors.torch.load(self._bytes(WEIGHTS)), f"{policy}/"
        return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

    def state(self) -> dict[str, Any]:
        return trees.join(self.record["state"], safetensors.torch.load(self._bytes(STATE)))


class Checkpoints:
    """The checkpoints of one run."""

    def __init__(self, run: Path) -> None:
        self.folder = run / "checkpoints"

    def paths(self) -> list[Path]:
        """Oldest first."""
        return sorted((path for path in self.folder.glob("*") if path.name.isdecimal()), key=lambda p: int(p.name))

    def find(self, which: str | int = "last") -> Checkpoint:
        """`last`, `best` or a step. For the first two, a damaged checkpoint is reported and passed over."""
        if str(which).isdecimal():
            steps = {int(path.name): path for path in self.paths()}
            if int(which) not in steps:
                raise UsageError(f"There is no checkpoint at step {which}. There are: {', '.join(map(str, steps))}.")
            return Checkpoint.read(steps[int(which)]).verify()
        if which not in ("last", "best"):
            raise UsageError(f"--checkpoint {which}: should be best, last or a step.")
        for path in reversed(self.paths() if which == "last" else self._by_score()):
            try:
                return Checkpoint.read(path).verify()
            except Damaged as damage:
                _log.warning("%s Passing over it.", damage)
        raise UsageError(f"{self.folder} holds no sound checkpoint.")

    def _by_score(self) -> list[Path]:
        def score(path: Path) -> tuple[bool, float]:
            try:
                value = Checkpoint.read(path).record["score"]
            except Damaged:
                value = None
            return value is not None, value or 0.0

        return sorted(self.paths(), key=score)

    def write(self, step: int, weights: dict[str, Any], state: dict[str, Any], **details: Any) -> Checkpoint:
        """Store the `weights` of each policy and the `state` for resuming. `details` include the `score`, or None."""
        skeleton, state_tensors = trees.split(state)
        files = {WEIGHTS: trees.split(weights)[1], STATE: state_tensors}
        if bad := trees.not_finite(files):
            raise NumericalFault(f"{bad[0]} is not finite, so no checkpoint was written. The last one is intact.")
        data = {name: safetensors.torch.save(tensors) for name, tensors in files.items()}
        sums = {name: _sha256(content) for name, content in data.items()}
        record = json.loads(json.dumps({"format": FORMAT, "step": step, **details, "sha256": sums, "state": skeleton}))
        record["seal"] = _seal(record)
        data[RECORD] = json.dumps(record, allow_nan=False).encode()

        path, partial = self.folder / f"{step:012d}", self.folder / ".partial"
        shutil.rmtree(partial, ignore_errors=True)
        try:
            partial.mkdir(parents=True)
            for name, content in data.items():
                with (partial / name).open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())  # Or a power cut could leave the new name on empty files.
            partial.rename(path)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return Checkpoint(path, record)

    def prune(self, keep: int) -> None:
        """Delete all but the last `keep` and the best."""
        for path in set(self.paths()[:-keep]) - set(self._by_score()[-1:]):
            shutil.rmtree(self.folder / ".old", ignore_errors=True)
            shutil.rmtree(path.rename(self.folder / ".old"))  # A kill leaves no half of one under its name.

    def set_aside_after(self, step: int) -> None:
        """Rename the damaged checkpoints that a resumed run passed over, since it will reach their steps again."""
        for path in self.paths():
            if int(path.name) > step:
                shutil.rmtree(path.with_suffix(".damaged"), ignore_errors=True)
                path.rename(path.with_suffix(".damaged"))


def find_checkpoint(path: str | os.PathLike[str], which: str | int = "last") -> Checkpoint:
    """From a run folder, or from one checkpoint's own folder."""
    folder = Path(path)
    if (folder / RECORD).exists():
        return Checkpoint.read(folder).verify()
    if not Checkpoints(folder).folder.is_dir():
        raise UsageError(f"{folder} is not a run folder: it has no checkpoints/.")
    return Checkpoints(folder).find(which)
