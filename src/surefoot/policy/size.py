"""Refuses a network that cannot fit in memory, before any of it is allocated."""

from surefoot.envs.room import free_bytes
from surefoot.errors import UsageError

COPIES_TO_PLAY = 2
"""The weights, and those that are read from a checkpoint."""
COPIES_TO_TRAIN = 16
"""The weights, their gradient and Adam's two moments, and the copies for rollbacks and for a checkpoint."""


def require_room(weights: int, copies: int, settings: str, device: str = "cpu") -> None:
    """`settings` names those that make the network smaller."""
    size, free = 4 * weights * copies, free_bytes(device)
    if size > free:
        raise UsageError(
            f"The network has about {weights:,} weights, which need {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB "
            f"is free. Lower {settings}."
        )
