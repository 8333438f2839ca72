"""Positions with their targets, as they are stored and as a gradient step takes them."""

from typing import Any, NamedTuple

import numpy as np
import torch

from surefoot.envs.game import Game, permutations, plane_shape


class Examples(NamedTuple):
    """From the mover's side. Arrays where they are stored, and tensors in a minibatch."""

    planes: Any
    """[B, P, H, W]"""
    legal: Any
    """[B, A]"""
    policy: Any
    """[B, A]"""
    value: Any
    """[B]"""
    ownership: Any
    """[B, H x W]"""
    played_out: Any
    """[B] whether `ownership` and `margin` are known"""
    decided: Any = 1.0
    """[B] whether `value` is known. An incident of format 1 has neither this nor `margin`."""
    margin: Any = 0.0
    """[B] the lead in points at the end"""


def blank_examples(game: Game, rows: int) -> Examples:
    shape = plane_shape(game)
    return Examples(
        planes=np.zeros((rows, *shape), np.float16),
        legal=np.zeros((rows, game.actions), bool),
        policy=np.zeros((rows, game.actions), np.float16),
        value=np.zeros(rows, np.float32),
        ownership=np.zeros((rows, shape[1] * shape[2]), np.float16),
        played_out=np.zeros(rows, bool),
        decided=np.zeros(rows, bool),
        margin=np.zeros(rows, np.float32),
    )


class Symmetries:
    def __init__(self, game: Game) -> None:
        self._points, self._actions = map(torch.from_numpy, permutations(game))

    def minibatch(self, stored: Examples, rows: np.ndarray, device: torch.device) -> Examples:
        """Those rows, each under a random symmetry from torch's generator."""
        batch = Examples(*(torch.from_numpy(field[rows]).to(device) for field in stored))
        turn = torch.randint(len(self._points), (len(rows),))
        points, actions = self._points[turn].to(device), self._actions[turn].to(device)
        planes = batch.planes.flatten(2).float().gather(2, points[:, None].expand(-1, batch.planes.shape[1], -1))
        return batch._replace(
            planes=planes.view(batch.planes.shape),
            legal=batch.legal.gather(1, actions),
            policy=batch.policy.gather(1, actions).float(),
            ownership=batch.ownership.gather(1, points).float(),
        )
