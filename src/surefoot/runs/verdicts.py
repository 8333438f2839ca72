"""Which checkpoints in a folder are sound, be they a run's or anybody's."""

from pathlib import Path

from surefoot.errors import UsageError
from surefoot.guard.inspection import Verdict, checkpoint_files, inspect_file
from surefoot.runs.checkpoints import RECORD, STATE, WEIGHTS, Checkpoint


def inspect_folder(folder: Path) -> list[Verdict]:
    # A checkpoint of `surefoot train` is a folder, and is judged whole.
    ours = {file.parent for name in (RECORD, STATE) for file in folder.rglob(name) if file.parent.name.isdecimal()}
    others = [path for path in checkpoint_files(folder) if path.parent not in ours]
    if not ours and not others:
        raise UsageError(f"{folder} holds no checkpoint: no safetensors, torch, SB3 or ONNX file.")
    return [_judge(path) for path in (*others, *sorted(ours))]


def _judge(path: Path) -> Verdict:
    verdict = Verdict(path)
    try:
        for part in map(inspect_file, [path / WEIGHTS, path / STATE] if path.is_dir() else [path]):
            verdict.tensors, verdict.faults = verdict.tensors + part.tensors, verdict.faults | part.faults
        if path.is_dir():
            Checkpoint.read(path).verify()
    except UsageError as error:
        verdict.error = str(error)
    return verdict
