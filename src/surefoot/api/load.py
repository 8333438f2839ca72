"""`load`: a stored policy, ready to act."""

from typing import Any

from surefoot.methods.choice import stored_method
from surefoot.rollouts.policies import main_group
from surefoot.runs.checkpoints import find_checkpoint
from surefoot.runs.folder import Folder
from surefoot.runs.trust import granted
from surefoot.runtime.devices import require_device


def load(
    run: Folder,
    checkpoint: str | int = "last",
    *,
    group: str | None = None,
    device: str = "cpu",
    trust: bool = False,
    **settings: Any,
) -> Any:
    """A run's policy for `group`, ready to act on raw observations. It needs no env, and takes `network.encoder`.

    That of a `Game` acts on the game's states, by search, and takes `settings` for both.
    """
    require_device(device)
    with granted(trust):
        found = find_checkpoint(run, checkpoint)
        return stored_method(found.record).load(run, found, main_group(found, group), device, settings)
