"""`import_network`: a run that holds a published Go network."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from surefoot import tasks
from surefoot.api.train import Run, start
from surefoot.config import layers
from surefoot.errors import UsageError
from surefoot.methods.alphazero.networks import reading_once
from surefoot.runs.folder import Folder

FULL_SIZE = 19
_FOR_TRAINING_ON = {"selfplay": {"replay_size": 20_000}}
"""A position with KataGo's planes takes twice the room of one with surefoot's."""


def import_network(file: Folder, out: Folder, *, force: bool = False, **settings: Any) -> Run:
    """Make a run of a KataGo network, or of one in Leela Zero's format. `force` replaces a run that is in `out`."""
    return make_run(Path(file), out, force, settings)[0]


def make_run(file: Path, out: Folder, force: bool, settings: Mapping[str, Any]) -> tuple[Run, str]:
    """Also gives a description of the network."""
    given, file = layers.layer(settings), file.expanduser()
    if fixed := [key for key in ("source", "init_from", "network", "imitation", *layers.LIMITS) if key in given]:
        raise UsageError(f"{fixed[0]} does not apply to an import. To train on, use `surefoot resume` afterwards.")
    with reading_once(file) as found:
        size = layers.at(given, "env", "size") or found.design.get("size", FULL_SIZE)
        preset = f"go{size}" if f"go{size}" in tasks.presets() else f"go{FULL_SIZE}"
        own = {"steps": 0, "init_from": str(file), "env": {"size": size}}
        own["network"] = {"blocks": found.blocks, "channels": found.channels}
        run = start(preset, layers.merge(own | _FOR_TRAINING_ON, given), out, resume=False, force=force, quiet=True)
    weights = sum(weight.size for weight in found.weights.values())
    return run, f"{found.title}, with {found.blocks} blocks of {found.channels} channels and {weights:,} weights"
