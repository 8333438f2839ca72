"""One step of a rollout: from raw observations to actions, their log-probabilities and values."""

import math
from typing import NamedTuple

import numpy as np
import torch

from surefoot.fused import heads
from surefoot.fused.compiling import entry, inlined, lesser, share_out
from surefoot.fused.coverage import fuses_attention
from surefoot.fused.heads import Head
from surefoot.fused.lanes import store
from surefoot.fused.matrices import NARROW
from surefoot.fused.mlp import TILE_ROWS, Mlp, Tile, flat_weights, forward, make_mlp, make_tile, multiply_adds, pack
from surefoot.fused.poca import FusedPoca
from surefoot.policy.network import Policy
from surefoot.policy.normalisers import OBSERVATION_BOUND

SHIFT, SCALE, BOUND = range(3)
_NO_NUMBERS, _NO_ROWS = np.zeros(0, np.float32), np.zeros((0, 0), np.float32)


class Rows(NamedTuple):
    """Contiguous, and [B, ...]. The last three are results, and each is computed only if it has rows."""

    observation: np.ndarray
    mask: np.ndarray = np.zeros((0, 0), bool)
    noise: np.ndarray = _NO_ROWS  # Like `action`: uniform, but normal for real numbers.
    action: np.ndarray = _NO_ROWS
    log_prob: np.ndarray = _NO_NUMBERS
    value: np.ndarray = _NO_NUMBERS


@inlined
def _normalise(raw: np.ndarray, normaliser: np.ndarray, seen: np.ndarray) -> None:
    for j in range(len(raw)):
        x, bound = (raw[j] - normaliser[SHIFT, j]) * normaliser[SCALE, j], normaliser[BOUND, j]
        seen[j] = bound if x > bound else -bound if x < -bound else x


@inlined
def _act(head: Head, outputs: np.ndarray, row: int, rows: Rows, first: int, count: int) -> bool:
    """Sample for the `count` rows from `first` on, whose outputs start at `row`."""
    for lane in range(NARROW):
        own = lane if lane < count else 0
        heads.take_row(head, lane, outputs, row + own, rows.mask, first + own)
        for k in range(len(head.action)):
            head.action[k, lane] = rows.noise[first + own, k]
    heads.softmax(head)
    heads.sample(head)
    store(head.odds, 0, 0, heads.log_prob_and_entropy(head)[0])  # The odds have served.
    sound = True
    for lane in range(count):
        for k in range(len(head.action)):
            rows.action[first + lane, k] = head.action[k, lane]
        if len(rows.log_prob):
            rows.log_prob[first + lane] = head.odds[0, lane]
        sound &= math.isfinite(head.odds[0, lane])
    return sound


@entry
def _sample(mlp: Mlp, head: Head, tile: Tile, normaliser: np.ndarray, rows: Rows, start: int, stop: int) -> bool:
    depth, sound = len(mlp.layers) if len(rows.value) else mlp.actor, True
    for first in range(start, stop, TILE_ROWS):
        count = lesser(TILE_ROWS, stop - first)
        for row in range(count):
            _normalise(rows.observation[first + row], normaliser, tile.values[0, row])
        forward(mlp, tile, count, 0, depth)
        for row in range(0, count if len(rows.action) else 0, NARROW):
            sound &= _act(head, tile.values[mlp.actor], row, rows, first + row, lesser(NARROW, count - row))
        for row in range(count if len(rows.value) else 0):
            rows.value[first + row] = tile.values[depth, row, 0]
            sound &= math.isfinite(rows.value[first + row])
    return sound


class FusedSampler:
    """Acts for a policy that `fusion` accepts, with the weights that it had at the last `refresh`."""

    def __init__(self, policy: Policy, threads: int, is_learning: bool = False) -> None:
        self.policy, self._layout = policy, policy.actions.layout
        self._parameters = list(policy.parameters())
        self._mlp, self._heads = make_mlp(policy), [heads.make_head(policy.actions) for _ in range(threads)]
        self._tiles = [make_tile(self._mlp) for _ in range(threads)]
        self._cost = multiply_adds(self._mlp)
        self._normaliser = np.array([[0], [1], [np.inf]], np.float32).repeat(policy.observation_layout.size, 1)
        self.poca = FusedPoca(policy, threads) if is_learning and fuses_attention(policy) else None
        self.has_value = len(self._mlp.layers) > self._mlp.actor
        self.refresh()
        self(Rows(_NO_ROWS))  # Compiles.

    def refresh(self) -> None:
        policy, weights = self.policy, flat_weights(self._parameters)
        pack(self._mlp, weights)
        if self.poca:
            self.poca.load(weights)
        for head in self._heads:
            heads.set_noise(head, policy.actions.log_std.detach().numpy())
        if policy.normaliser is not None:
            self._normaliser[SHIFT] = policy.normaliser.shift.numpy()
            self._normaliser[SCALE] = policy.normaliser.scale.numpy()
            self._normaliser[BOUND] = OBSERVATION_BOUND

    def noise(self, rows: int) -> np.ndarray:
        """From torch's generator, like all of a run's randomness."""
        size, reals = self._layout.size, self._layout.reals
        if reals in (0, size):
            return (torch.randn if reals else torch.rand)(rows, size).numpy()
        return torch.cat([torch.rand(rows, size - reals), torch.randn(rows, reals)], 1).numpy()

    def __call__(self, rows: Rows) -> bool:
        """Fill in the results. False if a probability or a value was invalid."""

        def work(thread: int, start: int, stop: int) -> bool:
            return _sample(self._mlp, self._heads[thread], self._tiles[thread], self._normaliser, rows, start, stop)

        return all(share_out(work, len(rows.observation), self._cost, len(self._tiles)))
