"""`export`: from a verified checkpoint to a checked ONNX file. It only ever reads the run's folder."""

from pathlib import Path
from typing import Any

import torch

from surefoot.errors import UsageError
from surefoot.output import output_path, write_output
from surefoot.policy.export import board_to_onnx, to_onnx
from surefoot.runs.checkpoints import find_checkpoint
from surefoot.runs.folder import Folder
from surefoot.runs.trust import granted
from surefoot.training import roster, trained
from surefoot.training.devices import borrowed_torch
from surefoot.training.selfplay.networks import load_network, plays_a_game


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
        return write(run, path, unity, checkpoint, group, settings)


def write(
    run: Folder, path: Folder, unity: bool, which: str | int, group: str | None, settings: dict[str, Any]
) -> Path:
    file = output_path(path, ".onnx")
    found = trained.policy_checkpoint(find_checkpoint(run, which), settings)
    name = found.record["groups"][roster.main_group(found, group)]
    if unity and plays_a_game(found):
        raise UsageError("--unity: ML-Agents cannot run the network of a Game. Export it without that flag.")
    with borrowed_torch(torch.device("cpu"), 0):
        model = (
            board_to_onnx(load_network(found))
            if plays_a_game(found)
            else to_onnx(roster.load_policy(found, name), unity)
        )
    return write_output(file, model)
