"""`export`: from a verified checkpoint to a checked ONNX file. It only ever reads the run's folder."""

from pathlib import Path
from typing import Any

import torch

from surefoot.methods.choice import stored_method
from surefoot.output import output_path, write_output
from surefoot.rollouts.policies import main_group
from surefoot.runs.checkpoints import find_checkpoint
from surefoot.runs.folder import Folder
from surefoot.runs.trust import granted
from surefoot.runtime.devices import borrowed_torch
from surefoot.sources.stored import policy_checkpoint


def export(
    run: Folder,
    path: Folder,
    *,
    unity: bool = False,
    checkpoint: str | int = "last",
    group: str | None = None,
    trust: bool = False,
    **settings: Any,
) -> Path:
    """Write the policy of `group` as ONNX; with `unity`, in the form that the ML-Agents package loads.

    The only one of the `settings` that it takes is `network.encoder`.
    """
    with granted(trust):
        return write(run, path, unity=unity, which=checkpoint, group=group, settings=settings)


def write(
    run: Folder, path: Folder, unity: bool, which: str | int, group: str | None, settings: dict[str, Any]
) -> Path:
    file = output_path(path, ".onnx")
    found = policy_checkpoint(find_checkpoint(run, which), settings)
    with borrowed_torch(torch.device("cpu"), 0):
        model = stored_method(found.record).export(found, main_group(found, group), unity)
    return write_output(file, model)
