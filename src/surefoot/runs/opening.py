"""Makes a checkpoint's record safe to act on: its paths follow a move, and a stranger's encoder cannot be imported."""

import copy
import os
from pathlib import Path
from typing import Any

from surefoot import tasks
from surefoot.config import options, references
from surefoot.config.layers import at
from surefoot.runs import trust
from surefoot.runs.origin import Origin
from surefoot.runs.trust import ENCODER, Reference


def run_of(part: Path) -> Path:
    """The run that a checkpoint's or an incident's folder lies in, if it still does."""
    reached = Path(os.path.normpath(part.absolute()))
    return (part.resolve() if part.is_symlink() else reached).parent.parent


def networks_in(record: dict[str, Any]) -> list[dict[str, Any]]:
    """The `network` settings of each policy."""
    return [policy["network"] for policy in record.get("policies", {}).values()]


def opened_record(record: dict[str, Any], path: Path) -> dict[str, Any]:
    record, run = copy.deepcopy(record), run_of(path)
    origin = Origin.parse(record.get("origin")) or Origin.read(run) or Origin()
    if isinstance(at(record, "state", "env"), dict):
        record["state"]["env"] = origin.relocate(_harmless(record["state"]["env"], origin), run)
    for network in networks_in(record):
        if network.get("encoder") is not None:
            network["encoder"] = _usable(
                Reference(ENCODER, str(network["encoder"])), origin, run, trust.grant().encoder
            )
    return record


def _harmless(played: dict[str, Any], origin: Origin) -> dict[str, Any]:
    """A loaded policy may start its preset's env from these settings, so what they name must not be read unasked."""
    if str(played.get("source")) in tasks.presets() and not trust.grant().everything:
        for each in trust.references_in({"source": played["source"], "env": played.get("env")}, played["source"]):
            if not origin.vouches_for(each):
                return played | {"env": {each.route[-1]: {options.CALLABLE: references.UNTRUSTED + each.name}}}
    return played


def _usable(stored: Reference, origin: Origin, run: Path, given: str | None) -> str:
    """The name by which to import a stored encoder or loss. `given` is one that the user has vouched for."""
    file = references.file_of(stored.name)
    name = origin.moved(file, run) + stored.name.removeprefix(file) if file else stored.name
    if given and name not in references.handed_over and references.same_code(name, given):
        return given
    latest = Origin.read(run) or origin  # `resume --trust` signs there for the checkpoints that it found.
    signed = origin.vouches_for(stored) or latest.vouches_for(stored._replace(name=name))
    if not signed and not trust.grant().everything and name != given:
        return references.UNTRUSTED + name
    for each in (origin, latest):
        each.search_imports(run)
    return name
